/* What libnd4j's ops call in place of <<<>>>, so that a gpuctxx::burst can hold their launches. */
#ifndef LIBND4J_LAUNCH_KERNEL_CUH
#define LIBND4J_LAUNCH_KERNEL_CUH

#include "launch_context.hpp"

#include <gpuctx/burst.hpp>

namespace sd
{

/* As in libnd4j, `launchDims` holds the blocks, the threads and the bytes of shared memory. */
template <typename... Parameters, typename... Arguments>
void launchKernel(const LaunchContext *context, void (*kernel)(Parameters...), dim3 launchDims,
                  const Arguments &...arguments)
{
    context->runOp([&](const gpuctx_op &op) {
        return gpuctxx::launch(op, kernel, launchDims.x, {launchDims.y, launchDims.z},
                               arguments...);
    });
}

} // namespace sd

#endif
