/* Succeeds if CUDA can use a GPU, and prints why not otherwise. It does not ask the library, whose
 * faults must not move its own tests off the GPU. */
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void)
{
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaSuccess && count > 0)
        return 0;
    puts(cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
    return 1;
}
