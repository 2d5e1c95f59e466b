/* A small set of ops on strided float arrays. Each runs on a context whose device is current, or
 * on the thread's if `ctx` is NULL. They run as CUDA kernels, or as host functions on the host
 * backend, and a burst may hold them back. After a failure, gpuctx_last_error() gives the cause. */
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

/* With a new axis at place `axis`, along which it repeats `count` times. */
nd_array nd_broadcast(nd_array x, int axis, size_t count);

/* Place `index` of `axis`, without that axis. */
nd_array nd_select(nd_array x, int axis, size_t index);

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

/* `out` has the shape of `x` without `axis`. The argmax gives places as floats, so its axis may be
 * 2^24 long at most. It takes a NaN for the largest, and raises no error. */
gpuctx_status nd_sum_axis(gpuctx *ctx, const nd_array *x, int axis, const nd_array *out);
gpuctx_status nd_dot_axis(gpuctx *ctx, const nd_array *x, const nd_array *y, int axis,
                          const nd_array *out);
gpuctx_status nd_argmax_axis(gpuctx *ctx, const nd_array *x, int axis, const nd_array *out);

/* Along the last axis. `out` has the shape of `x`, and may be the same view. */
gpuctx_status nd_softmax(gpuctx *ctx, const nd_array *x, const nd_array *out);

/* In these five all arrays have one shape, and `out` may be the same view as another.
 * out = a * x + b * y */
gpuctx_status nd_axpby(gpuctx *ctx, float a, const nd_array *x, float b, const nd_array *y,
                       const nd_array *out);

/* out = x * y, out = x / y, and out = 1 where x == y and 0 elsewhere */
gpuctx_status nd_multiply(gpuctx *ctx, const nd_array *x, const nd_array *y, const nd_array *out);
gpuctx_status nd_divide(gpuctx *ctx, const nd_array *x, const nd_array *y, const nd_array *out);
gpuctx_status nd_equal(gpuctx *ctx, const nd_array *x, const nd_array *y, const nd_array *out);

/* out = a * x * y + z */
gpuctx_status nd_multiply_add(gpuctx *ctx, float a, const nd_array *x, const nd_array *y,
                              const nd_array *z, const nd_array *out);

/* out = a times the matrix product of x and y, which `out` must not overlap. The rows of `out` have
 * no gaps; in `x` and `y`, either the rows or the columns have none. Only this op needs cuBLAS, and
 * its first use on a stream cannot be captured. */
gpuctx_status nd_matmul(gpuctx *ctx, float a, const nd_array *x, const nd_array *y,
                        const nd_array *out);

GPUCTX_END_DECLS

#endif
