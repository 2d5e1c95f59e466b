/* The device's clock, for kernels that take a set time. */
#ifndef BENCH_CLOCK_CUH
#define BENCH_CLOCK_CUH

#include <cstdint>

static inline __device__ uint64_t device_ns()
{
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

static inline __device__ void spin_for(uint64_t nanoseconds)
{
    for (const uint64_t start = device_ns(); device_ns() - start < nanoseconds;) {
    }
}

#endif
