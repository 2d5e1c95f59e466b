/* A part of tests/cpp/rmm. It is linked first, so the linker prefers its inline functions. */
#define GPUCTX_NO_RMM
#include <gpuctx/cccl.hpp>

void *allocate_without_rmm(size_t bytes)
{
    return gpuctxx::memory_resource().allocate_sync(bytes);
}
