/* How a peer's module reports a failed CUDA call. */
#ifndef BENCH_REQUIRE_H
#define BENCH_REQUIRE_H

#include <cuda_runtime_api.h>
#include <stdexcept>

inline void require(cudaError_t error)
{
    if (error != cudaSuccess)
        throw std::runtime_error(cudaGetErrorString(error));
}

#endif
