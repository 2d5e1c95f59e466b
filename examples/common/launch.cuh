/* A kernel launch that returns a status. Unlike <<<>>>, it needs no cudaGetLastError, which would
 * also pick up an error that the caller had left there. */
#ifndef EXAMPLE_LAUNCH_CUH
#define EXAMPLE_LAUNCH_CUH

#include <gpuctx/library.h>

#include <cuda_runtime.h>

static inline gpuctx_status from_cuda(cudaError_t error, const char *what)
{
    if (error == cudaSuccess)
        return GPUCTX_OK;
    return gpuctx_fail(GPUCTX_ERR_CUDA, error, "%s: %s", what, cudaGetErrorString(error));
}

/* Keeps the arguments out of deduction, so that they convert to the kernel's parameter types. */
template <typename T> struct parameter {
    using type = T;
};

template <typename... Parameters>
static gpuctx_status launch(void (*kernel)(Parameters...), dim3 grid, dim3 block,
                            cudaStream_t stream, typename parameter<Parameters>::type... arguments)
{
    void *addresses[] = {&arguments...};

    return from_cuda(
        cudaLaunchKernel(reinterpret_cast<const void *>(kernel), grid, block, addresses, 0, stream),
        "kernel launch");
}

#endif
