#include "support/support.h"

#include <gpuctx/body.hpp>
#include <gpuctx/device.cuh>

struct on_device : test_body {
    __device__ void operator()() const
    {
        if (blockIdx.x > 0)
            return;
        if (gathered && threadIdx.x < TEST_GATHERED)
            gathered[threadIdx.x] = zeroed[threadIdx.x * step];
        __syncthreads();
        for (size_t i = threadIdx.x; zeroed && i < bytes; i += blockDim.x)
            zeroed[i] = 0;
        if (threadIdx.x > 0)
            return;
        if (errors)
            gpuctx_kernel_raise(errors, code, "a body's error");
        if (!word)
            return;
        const uint32_t folded = *word * 31 + a;
        if (result.slot)
            gpuctx_kernel_publish(result, folded);
        __threadfence_system();
        *word = folded;
    }
};

/* Asking about a kernel loads it. */
bool test_cuda_bodies_load(void)
{
    cudaFuncAttributes unused{};
    return cudaFuncGetAttributes(&unused, gpuctxx::detail::run_alone<on_device>) == cudaSuccess &&
           cudaFuncGetAttributes(&unused, gpuctxx::detail::run_resident<>) == cudaSuccess;
}

gpuctx_status test_cuda_body(const gpuctx_op *op, unsigned blocks, const test_body *body)
{
    return gpuctxx::run(*op, blocks, on_device{*body});
}
