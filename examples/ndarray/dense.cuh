/* Ops on aligned arrays without gaps: sum and dot at the speed of memory, and bodies of one block
 * for small ones, which need no launch in a burst. */
#ifndef ND_DENSE_CUH
#define ND_DENSE_CUH

#include "arithmetic.h"

#include "../common/block_sum.cuh"

#include <gpuctx/burst.h>

/* This thread's share, when `blocks` blocks take turns at tiles of the array. */
template <bool DOT, unsigned THREADS, unsigned LOADS_IN_FLIGHT>
static __device__ float thread_total(const float *x, const float *y, size_t length, unsigned block,
                                     unsigned blocks)
{
    constexpr size_t tile = THREADS * LOADS_IN_FLIGHT;
    const size_t quads = length / 4;
    const float4 zero = {0, 0, 0, 0};
    float4 total = zero;

    for (size_t first = block * tile + threadIdx.x; first < quads; first += blocks * tile) {
        float4 xs[LOADS_IN_FLIGHT], ys[LOADS_IN_FLIGHT];
#pragma unroll
        for (unsigned k = 0; k < LOADS_IN_FLIGHT; k++) {
            const size_t quad = first + k * THREADS;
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

template <bool DOT> struct small_total {
    const float *x, *y;
    size_t length;
    nd_output output;

    __device__ void operator()() const
    {
        constexpr unsigned threads = GPUCTX_BODY_THREADS;
        const float total = block_sum<threads>(thread_total<DOT, threads, 2>(x, y, length, 0, 1));

        if (threadIdx.x == 0)
            nd_put_float(output, 0, total);
    }
};

template <nd_map_kind KIND> struct small_map {
    const float *x, *y, *z;
    float *out;
    unsigned length;
    float a, b;

    __device__ float value(float of_x, float of_y, float of_z) const
    {
        return nd_map_value(KIND, a, of_x, b, of_y, of_z);
    }

    /* Not unrolled: a resident kernel saves and restores the registers that a body takes. */
    __device__ void operator()() const
    {
        const unsigned quads = length / 4;

#pragma unroll 1
        for (unsigned quad = threadIdx.x; quad < quads; quad += GPUCTX_BODY_THREADS) {
            const float4 xs = reinterpret_cast<const float4 *>(x)[quad];
            const float4 ys = reinterpret_cast<const float4 *>(y)[quad];
            const float4 zs = reinterpret_cast<const float4 *>(z)[quad];
            reinterpret_cast<float4 *>(out)[quad] = {
                value(xs.x, ys.x, zs.x), value(xs.y, ys.y, zs.y), value(xs.z, ys.z, zs.z),
                value(xs.w, ys.w, zs.w)};
        }

        const unsigned straggler = quads * 4 + threadIdx.x;
        if (straggler < length)
            out[straggler] = value(x[straggler], y[straggler], z[straggler]);
    }
};

template <bool DOT>
static __global__ void __launch_bounds__(ND_BLOCK_THREADS)
    dense_in_many_blocks(const float *x, const float *y, size_t length, nd_output output,
                         float *partials, unsigned *ticket)
{
    float total = thread_total<DOT, ND_BLOCK_THREADS, 4>(x, y, length, blockIdx.x, gridDim.x);

    if (grid_sum<ND_BLOCK_THREADS>(&total, partials, ticket))
        nd_put_float(output, 0, total);
}

#endif
