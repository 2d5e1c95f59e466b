/* What the ops compute, written once for both the kernels and the host functions. */
#ifndef ND_ARITHMETIC_H
#define ND_ARITHMETIC_H

#include "jobs.h"

#include <math.h>

#ifdef __CUDACC__
#include <gpuctx/device.cuh>
#define ND_INLINE static __device__ __forceinline__
#define ND_LOADS_IN_FLIGHT _Pragma("unroll 8")
#define ND_PUBLISH(result, value) gpuctx_kernel_publish(result, value)
#define ND_RAISE(slot, code, message) gpuctx_kernel_raise(slot, code, message)
#else
#define ND_INLINE static inline
#define ND_LOADS_IN_FLIGHT
#define ND_PUBLISH(result, value) (void)gpuctx_publish(result, &(value), sizeof(value))
#define ND_RAISE(slot, code, message) (void)gpuctx_raise(slot, code, message)
#endif

typedef struct nd_offsets {
    ptrdiff_t in[ND_OPERANDS];
} nd_offsets;

/* Where step number `index` of a walk lies in each operand. `rank` is the walk's, as a constant
 * where possible. */
ND_INLINE nd_offsets nd_locate(const nd_walk *walk, int rank, size_t index)
{
    nd_offsets offsets = {{0}};

    for (int axis = rank - 1; axis > 0; axis--) {
        const ptrdiff_t place = (ptrdiff_t)(index % walk->shape[axis]);
        for (int operand = 0; operand < ND_OPERANDS; operand++)
            offsets.in[operand] += place * walk->strides[axis][operand];
        index /= walk->shape[axis];
    }
    for (int operand = 0; operand < ND_OPERANDS; operand++)
        offsets.in[operand] += (ptrdiff_t)index * walk->strides[0][operand];
    return offsets;
}

ND_INLINE nd_partial nd_no_elements(void)
{
    const nd_partial none = {0, SIZE_MAX, -INFINITY};

    return none;
}

/* The test keeps two peaks of minus infinity from making a NaN. */
ND_INLINE double nd_total_below(nd_partial part, float peak)
{
    return part.peak == peak ? part.total : part.total * expf(part.peak - peak);
}

ND_INLINE nd_partial nd_merge(nd_reduction_kind kind, nd_partial a, nd_partial b)
{
    if (kind == ND_ARGMAX || kind == ND_PEAK_INDEX) {
        const bool b_wins =
            isnan(b.peak) || b.peak > a.peak || (b.peak == a.peak && b.index < a.index);
        return b_wins ? b : a;
    }
    if (kind == ND_EXP_SUM) {
        const float peak = fmaxf(a.peak, b.peak);
        a.total = nd_total_below(a, peak) + nd_total_below(b, peak);
        a.peak = peak;
        return a;
    }
    a.total += b.total;
    return a;
}

/* One lane's share of one split of a row. `kind` and the inner `rank` are the job's, as constants
 * where possible. */
ND_INLINE nd_partial nd_reduce_split(nd_reduction_kind kind, int rank, const nd_reduction *job,
                                     size_t row, unsigned split, unsigned lane, unsigned lanes)
{
    const size_t length = job->inner.length;
    const size_t share = (length + job->splits - 1) / job->splits;
    const size_t end = (split + 1) * share < length ? (split + 1) * share : length;
    const nd_offsets start = nd_locate(&job->rows, job->rows.rank, row);
    nd_partial part = nd_no_elements();

    ND_LOADS_IN_FLIGHT
    for (size_t i = split * share + lane; i < end; i += lanes) {
        const nd_offsets at = nd_locate(&job->inner, rank, i);
        const float x = job->x[start.in[ND_X] + at.in[ND_X]];
        nd_partial element = {kind == ND_EXP_SUM ? 1.0 : x, i, x};
        if (kind == ND_DOT)
            element.total *= job->y[start.in[ND_Y] + at.in[ND_Y]];
        part = nd_merge(kind, part, element);
    }
    return part;
}

/* One lane's share of what the splits of a row left in `partials`. */
ND_INLINE nd_partial nd_merge_splits(nd_reduction_kind kind, const nd_reduction *job, size_t row,
                                     unsigned lane, unsigned lanes)
{
    nd_partial part = nd_no_elements();

    for (unsigned split = lane; split < job->splits; split += lanes)
        part = nd_merge(kind, part, job->partials[row * job->splits + split]);
    return part;
}

ND_INLINE void nd_put_float(nd_output output, ptrdiff_t offset, float value)
{
    if (output.address)
        ((float *)output.address)[offset] = value;
    else
        ND_PUBLISH(output.result, value);
}

ND_INLINE void nd_finish_row(nd_reduction_kind kind, const nd_reduction *job, size_t row,
                             nd_partial whole)
{
    if (kind == ND_EXP_SUM) {
        ((nd_partial *)job->output.address)[row] = whole;
    } else if (kind == ND_ARGMAX) {
        const nd_peak peak = {whole.index, whole.peak};
        if (isnan(peak.value))
            ND_RAISE(job->errors, ND_ERROR_NAN, "ndarray: argmax met a NaN");
        if (job->output.address)
            *(nd_peak *)job->output.address = peak;
        else
            ND_PUBLISH(job->output.result, peak);
    } else {
        nd_put_float(job->output, nd_locate(&job->rows, job->rows.rank, row).in[ND_OUT],
                     kind == ND_PEAK_INDEX ? (float)whole.index : (float)whole.total);
    }
}

/* For any kind but ND_NORMALIZE. The fused step is spelt out, so that all kernels round alike. */
ND_INLINE float nd_map_value(nd_map_kind kind, float a, float x, float b, float y, float z)
{
    switch (kind) {
    case ND_AXPBY:
        return fmaf(a, x, b * y);
    case ND_MULTIPLY:
        return x * y;
    case ND_DIVIDE:
        return x / y;
    case ND_EQUAL:
        return (float)(x == y);
    default:
        return a * x * y + z;
    }
}

/* `kind` and `rank` are the job's, as constants where possible. */
ND_INLINE void nd_map_element(nd_map_kind kind, int rank, const nd_map *job, size_t index)
{
    const nd_offsets at = nd_locate(&job->walk, rank, index);
    const float x = job->x[at.in[ND_X]];
    float *out = &job->out[at.in[ND_OUT]];

    if (kind == ND_NORMALIZE) {
        const nd_partial *row = &job->exp_sums[index / job->row_length];
        *out = expf(x - row->peak) / (float)row->total;
    } else {
        *out = nd_map_value(kind, job->a, x, job->b, job->y[at.in[ND_Y]],
                            kind == ND_MULTIPLY_ADD ? job->z[at.in[ND_Z]] : 0);
    }
}

#endif
