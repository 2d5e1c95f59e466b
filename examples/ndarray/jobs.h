/* A job is all that one kernel or library call needs, passed by value. Every op is made of three
 * kinds: a reduction, a map and a product. Describing a job needs no context; running it then fills
 * in the resources that it asks for. */
#ifndef ND_JOBS_H
#define ND_JOBS_H

#include "ndarray.h"

#include <stdbool.h>

GPUCTX_BEGIN_DECLS

#define ND_BLOCK_THREADS 256

typedef enum nd_operand { ND_X, ND_Y, ND_Z, ND_OUT, ND_OPERANDS } nd_operand;

/* Axes that the operands step through together, merged where that changes no address. */
typedef struct nd_walk {
    int rank; /* at least 1 */
    size_t length;
    size_t shape[ND_MAX_RANK];
    ptrdiff_t strides[ND_MAX_RANK][ND_OPERANDS];
} nd_walk;

typedef enum nd_reduction_kind {
    ND_SUM,
    ND_DOT,
    ND_ARGMAX,
    ND_EXP_SUM,
    ND_PEAK_INDEX
} nd_reduction_kind;

/* Some elements of a row, reduced. ND_EXP_SUM keeps the total of exp(element - peak). */
typedef struct nd_partial {
    double total;
    size_t index;
    float peak;
} nd_partial;

/* Reduces each of `rows` along `inner`. A block takes a tile of rows, with `lanes` threads for
 * each, and `splits` blocks share a tile. */
typedef struct nd_reduction {
    nd_reduction_kind kind;
    bool as_kernel; /* even if it is small enough for a body */
    const float *x, *y;
    nd_walk rows, inner;
    nd_output output; /* ND_EXP_SUM writes an nd_partial for each row */

    unsigned lanes, splits;
    size_t tiles;
    bool across_rows; /* neighbouring threads take neighbouring rows, which lie closer in memory */

    nd_partial *partials;      /* if splits > 1: one for each row and split */
    unsigned *tickets;         /* if splits > 1: one for each tile */
    gpuctx_error_slot *errors; /* for ND_ARGMAX */
} nd_reduction;

typedef enum nd_map_kind {
    ND_AXPBY,
    ND_MULTIPLY,
    ND_DIVIDE,
    ND_EQUAL,
    ND_MULTIPLY_ADD,
    ND_NORMALIZE
} nd_map_kind;

typedef struct nd_map {
    nd_map_kind kind;
    bool as_kernel; /* as for a reduction */
    const float *x, *y, *z;
    float *out;
    nd_walk walk;
    float a, b;
    const nd_partial *exp_sums; /* for ND_NORMALIZE: one for each `row_length` elements */
    size_t row_length;
} nd_map;

/* Rows lie `pitch` elements apart, or columns do if it is transposed. */
typedef struct nd_factor {
    const float *data;
    int pitch;
    bool transposed;
} nd_factor;

/* It is also the key of its call, so its padding is zero. Copy it with memcpy, if at all. */
typedef struct nd_product {
    nd_factor x, y;
    float *out;
    int out_pitch;
    int rows, columns, depth;
    float a;
} nd_product;

/* These check their arrays. `y` is read for ND_DOT only. */
gpuctx_status nd_describe_whole(nd_reduction_kind kind, const nd_array *x, const nd_array *y,
                                nd_output output, nd_reduction *job);
gpuctx_status nd_describe_axis(nd_reduction_kind kind, const nd_array *x, const nd_array *y,
                               int axis, const nd_array *out, nd_reduction *job);

/* `z` is read for ND_MULTIPLY_ADD only. */
gpuctx_status nd_describe_map(nd_map_kind kind, float a, const nd_array *x, float b,
                              const nd_array *y, const nd_array *z, const nd_array *out,
                              nd_map *job);
gpuctx_status nd_describe_product(float a, const nd_array *x, const nd_array *y,
                                  const nd_array *out, nd_product *job);

/* The caller points both `sums->output` and `normalize->exp_sums` at one nd_partial a row. */
gpuctx_status nd_describe_softmax(const nd_array *x, const nd_array *out, nd_reduction *sums,
                                  nd_map *normalize);

/* Chooses lanes, tiles and splits for a described job. */
void nd_plan(nd_reduction *job, int multiprocessors);

/* For a planned job's `partials`. */
size_t nd_workspace_bytes(const nd_reduction *job);

/* Each runs a described job as one op. With a `value`, the output goes there, and this waits. */
gpuctx_status nd_run_reduction(gpuctx *ctx, nd_reduction *job, void *value, size_t bytes);
gpuctx_status nd_run_map(gpuctx *ctx, const nd_map *job);
gpuctx_status nd_run_product(gpuctx *ctx, const nd_product *job);

/* Ends an op after its launch, which gives a status with its own message and no code of CUDA's. */
gpuctx_status nd_end_op(const gpuctx_op *op, gpuctx_status launched, void *value, size_t bytes);

/* Launches on the host backend. */
bool nd_on_host(void);
gpuctx_status nd_host_reduce(const gpuctx_op *op, const nd_reduction *job);
gpuctx_status nd_host_map(const gpuctx_op *op, const nd_map *job);
gpuctx_status nd_host_product(const gpuctx_op *op, const nd_product *job);

/* An op's launch goes through the library. With no op it goes straight to a stream, which is how
 * the benchmark's peers run the same kernels. */
typedef struct nd_target {
    const gpuctx_op *op;
    gpuctx_stream stream;
} nd_target;

/* Kernel launches. A build without nvcc refuses them. */
gpuctx_status nd_cuda_reduce(nd_target target, const nd_reduction *job);
gpuctx_status nd_cuda_map(nd_target target, const nd_map *job);

/* A cuBLAS handle, bound to one stream. A build without cuBLAS refuses it. */
typedef struct nd_blas nd_blas;

gpuctx_status nd_blas_create(gpuctx_stream stream, nd_blas **blas);
gpuctx_status nd_blas_use_workspace(nd_blas *blas, void *workspace, size_t bytes);
gpuctx_status nd_blas_product(nd_blas *blas, const nd_product *job);
void nd_blas_destroy(nd_blas *blas);

GPUCTX_END_DECLS

#endif
