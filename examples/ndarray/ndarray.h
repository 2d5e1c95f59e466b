/* A small set of ops on strided float arrays. Each runs on a context whose device is current, or
 * on the thread's if `ctx` is NULL. They run as CUDA kernels, or as host functions on the host
 * backend. After a failure, gpuctx_last_error() gives the cause. */
#ifndef ND_NDARRAY_H
#define ND_NDARRAY_H

#include <gpuctx/gpuctx.h>

GPUCTX_BEGIN_DECLS

#define ND_MAX_RANK 4

/* What gpuctx_last_code() gives after an argmax has met a NaN. */
#define ND_ERROR_NAN 1

/* A view of device memory. Strides count elements, and may be negative or zero. */
typedef struct nd_array {
    float *data;
    int rank;
    size_t shape[ND_MAX_RANK];
    ptrdiff_t strides[ND_MAX_RANK];
} nd_array;

/* Row-major views without gaps. A view made from bad arguments is refused by every op. */
nd_array nd_dense(float *data, int rank, const size_t *shape);
nd_array nd_vector(float *data, size_t length);
nd_array nd_matrix(float *data, size_t rows, size_t columns);

nd_array nd_swap_axes(nd_array x, int first, int second);

/* `count` places along `axis`, from `start` on and `step` apart. */
nd_array nd_slice(nd_array x, int axis, size_t start, size_t count, ptrdiff_t step);

size_t nd_length(const nd_array *x);

/* The first of the largest elements. `index` counts in the view's row-major order. */
typedef struct nd_peak {
    size_t index;
    float value;
} nd_peak;

/* These three block until the value is on the host. */
gpuctx_status nd_sum(gpuctx *ctx, const nd_array *x, float *sum);
gpuctx_status nd_dot(gpuctx *ctx, const nd_array *x, const nd_array *y, float *dot);
gpuctx_status nd_argmax(gpuctx *ctx, const nd_array *x, nd_peak *peak);

/* Where a queued reduction puts its float or its nd_peak. */
typedef struct nd_output {
    gpuctx_result result;
    void *address;
} nd_output;

nd_output nd_to_result(gpuctx_result result);
nd_output nd_to_device(void *address);

/* All the ops below only queue work on the exec stream, and can be captured. */
gpuctx_status nd_queue_sum(gpuctx *ctx, const nd_array *x, nd_output output);
gpuctx_status nd_queue_dot(gpuctx *ctx, const nd_array *x, const nd_array *y, nd_output output);
gpuctx_status nd_queue_argmax(gpuctx *ctx, const nd_array *x, nd_output output);

/* `out` has the shape of `x` without `axis`. */
gpuctx_status nd_sum_axis(gpuctx *ctx, const nd_array *x, int axis, const nd_array *out);

/* Along the last axis. `out` has the shape of `x`, and may be the same view. */
gpuctx_status nd_softmax(gpuctx *ctx, const nd_array *x, const nd_array *out);

/* out = a * x + b * y. All have one shape, and `out` may be the same view as `x` or `y`. */
gpuctx_status nd_axpby(gpuctx *ctx, float a, const nd_array *x, float b, const nd_array *y,
                       const nd_array *out);

GPUCTX_END_DECLS

#endif
