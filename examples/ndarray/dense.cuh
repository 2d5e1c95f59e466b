/* Sum and dot of aligned arrays without gaps, at the speed of memory. */
#ifndef ND_DENSE_CUH
#define ND_DENSE_CUH

#include "arithmetic.h"

#include "../common/block_sum.cuh"

constexpr unsigned LOADS_IN_FLIGHT = 4;

/* This thread's share, when `blocks` blocks take turns at tiles of the array. */
template <bool DOT>
static __device__ float thread_total(const float *x, const float *y, size_t length, unsigned block,
                                     unsigned blocks)
{
    constexpr size_t tile = ND_BLOCK_THREADS * LOADS_IN_FLIGHT;
    const size_t quads = length / 4;
    const float4 zero = {0, 0, 0, 0};
    float4 total = zero;

    for (size_t first = block * tile + threadIdx.x; first < quads; first += blocks * tile) {
        float4 xs[LOADS_IN_FLIGHT], ys[LOADS_IN_FLIGHT];
#pragma unroll
        for (unsigned k = 0; k < LOADS_IN_FLIGHT; k++) {
            const size_t quad = first + k * ND_BLOCK_THREADS;
            xs[k] = quad < quads ? __ldg(reinterpret_cast<const float4 *>(x) + quad) : zero;
            if (DOT)
                ys[k] = quad < quads ? __ldg(reinterpret_cast<const float4 *>(y) + quad) : zero;
        }
#pragma unroll
        for (unsigned k = 0; k < LOADS_IN_FLIGHT; k++) {
            total.x += DOT ? xs[k].x * ys[k].x : xs[k].x;
            total.y += DOT ? xs[k].y * ys[k].y : xs[k].y;
            total.z += DOT ? xs[k].z * ys[k].z : xs[k].z;
            total.w += DOT ? xs[k].w * ys[k].w : xs[k].w;
        }
    }

    const size_t straggler = quads * 4 + threadIdx.x;
    if (block == 0 && straggler < length)
        total.x += DOT ? x[straggler] * y[straggler] : x[straggler];
    return (total.x + total.y) + (total.z + total.w);
}

template <bool DOT>
static __global__ void __launch_bounds__(ND_BLOCK_THREADS)
    dense_in_one_block(const float *x, const float *y, size_t length, nd_output output)
{
    const float total = block_sum<ND_BLOCK_THREADS>(thread_total<DOT>(x, y, length, 0, 1));

    if (threadIdx.x == 0)
        nd_put_float(output, 0, total);
}

template <bool DOT>
static __global__ void __launch_bounds__(ND_BLOCK_THREADS)
    dense_in_many_blocks(const float *x, const float *y, size_t length, nd_output output,
                         float *partials, unsigned *ticket)
{
    float total = thread_total<DOT>(x, y, length, blockIdx.x, gridDim.x);

    if (grid_sum<ND_BLOCK_THREADS>(&total, partials, ticket))
        nd_put_float(output, 0, total);
}

#endif
