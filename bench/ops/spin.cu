/* Long kernels that leave the device nearly idle. */
#include "clock.cuh"
#include "plain.h"

static __global__ void spin(uint64_t nanoseconds, volatile int *started)
{
    *started = 1;
    __threadfence_system();
    spin_for(nanoseconds);
}

void launch_spin(cudaStream_t stream, double milliseconds, volatile int *started)
{
    spin<<<1, 1, 0, stream>>>(static_cast<uint64_t>(milliseconds * 1e6), started);
    BENCH_CUDA(cudaPeekAtLastError());
}

static __global__ void gate(uint64_t most_nanoseconds, const volatile int *opened)
{
    for (const uint64_t start = device_ns(); !*opened && device_ns() - start < most_nanoseconds;) {
    }
}

void launch_gate(cudaStream_t stream, double most_milliseconds, const volatile int *opened)
{
    gate<<<1, 1, 0, stream>>>(static_cast<uint64_t>(most_milliseconds * 1e6), opened);
    BENCH_CUDA(cudaPeekAtLastError());
}
