/* Sums over the threads of a one-dimensional block or grid, in a fixed order. */
#ifndef EXAMPLE_BLOCK_SUM_CUH
#define EXAMPLE_BLOCK_SUM_CUH

#include <gpuctx/device.cuh>

/* Right in thread 0 only. A barrier must come between two calls. */
template <unsigned THREADS, typename T> static __device__ T block_sum(T value)
{
    constexpr unsigned warp_threads = 32;
    constexpr unsigned warps = THREADS / warp_threads;
    __shared__ T warp_sums[warps];

    for (unsigned distance = warp_threads / 2; distance > 0; distance /= 2)
        value += __shfl_down_sync(~0U, value, distance);
    if (threadIdx.x % warp_threads == 0)
        warp_sums[threadIdx.x / warp_threads] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (unsigned warp = 1; warp < warps; warp++)
            value += warp_sums[warp];
    return value;
}

/* True in one thread of the grid, whose `value` is then the sum. `partials` has room for each
 * block. */
template <unsigned THREADS, typename T>
static __device__ bool grid_sum(T *value, T *partials, unsigned *ticket)
{
    T sum = block_sum<THREADS>(*value);

    if (threadIdx.x == 0)
        partials[blockIdx.x] = sum;
    if (!gpuctx_last_block(ticket))
        return false;

    sum = 0;
    for (unsigned block = threadIdx.x; block < gridDim.x; block += THREADS)
        sum += partials[block];
    *value = block_sum<THREADS>(sum);
    return threadIdx.x == 0;
}

#endif
