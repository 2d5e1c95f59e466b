/* A job is all that one kernel needs, passed by value. Every op is made of two kinds: a reduction
 * and a map. Describing a job needs no context; ops.c then fills in the resources that it asks for.
 */
#ifndef ND_JOBS_H
#define ND_JOBS_H

#include "ndarray.h"

#include <stdbool.h>

GPUCTX_BEGIN_DECLS

#define ND_BLOCK_THREADS 256

typedef enum nd_operand { ND_X, ND_Y, ND_OUT, ND_OPERANDS } nd_operand;

/* Axes that the operands step through together, merged where that changes no address. */
typedef struct nd_walk {
    int rank; /* at least 1 */
    size_t length;
    size_t shape[ND_MAX_RANK];
    ptrdiff_t strides[ND_MAX_RANK][ND_OPERANDS];
} nd_walk;

typedef enum nd_reduction_kind { ND_SUM, ND_DOT, ND_ARGMAX, ND_EXP_SUM } nd_reduction_kind;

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

typedef enum nd_map_kind { ND_AXPBY, ND_NORMALIZE } nd_map_kind;

typedef struct nd_map {
    nd_map_kind kind;
    const float *x, *y;
    float *out;
    nd_walk walk;
    float a, b;
    const nd_partial *exp_sums; /* for ND_NORMALIZE: one for each `row_length` elements */
    size_t row_length;
} nd_map;

/* These check their arrays. `y` is read for ND_DOT only. */
gpuctx_status nd_describe_whole(nd_reduction_kind kind, const nd_array *x, const nd_array *y,
                                nd_output output, nd_reduction *job);
gpuctx_status nd_describe_sum_axis(const nd_array *x, int axis, const nd_array *out,
                                   nd_reduction *job);
gpuctx_status nd_describe_axpby(float a, const nd_array *x, float b, const nd_array *y,
                                const nd_array *out, nd_map *job);

/* The caller points both `sums->output` and `normalize->exp_sums` at one nd_partial a row. */
gpuctx_status nd_describe_softmax(const nd_array *x, const nd_array *out, nd_reduction *sums,
                                  nd_map *normalize);

/* Chooses lanes, tiles and splits for a described job. */
void nd_plan(nd_reduction *job, int multiprocessors);

/* Host functions; each takes its job. */
void nd_host_reduce(void *job);
void nd_host_map(void *job);

/* Kernel launches. A build without nvcc refuses them. */
gpuctx_status nd_cuda_reduce(gpuctx_stream stream, const nd_reduction *job);
gpuctx_status nd_cuda_map(gpuctx_stream stream, const nd_map *job);

GPUCTX_END_DECLS

#endif
