/* The jobs as host functions: a grid's blocks one after another, each with one lane. */
#include "arithmetic.h"

#include <string.h>

static void reduce(const void *closure)
{
    const nd_reduction *reduction = closure;
    const nd_reduction_kind kind = reduction->kind;

    for (size_t row = 0; row < reduction->rows.length; row++) {
        nd_partial whole;
        if (reduction->splits == 1) {
            whole = nd_reduce_split(kind, reduction->inner.rank, reduction, row, 0, 0, 1);
        } else {
            for (unsigned split = 0; split < reduction->splits; split++)
                reduction->partials[row * reduction->splits + split] =
                    nd_reduce_split(kind, reduction->inner.rank, reduction, row, split, 0, 1);
            whole = nd_merge_splits(kind, reduction, row, 0, 1);
        }
        nd_finish_row(kind, reduction, row, whole);
    }
}

static void map(const void *closure)
{
    const nd_map *job = closure;

    for (size_t index = 0; index < job->walk.length; index++)
        nd_map_element(job->kind, job->walk.rank, job, index);
}

static double element(const nd_factor *matrix, ptrdiff_t row, ptrdiff_t column)
{
    return matrix
        ->data[matrix->transposed ? column * matrix->pitch + row : row * matrix->pitch + column];
}

static void product(void *const *arguments)
{
    const nd_product *job = arguments[0];

    for (ptrdiff_t row = 0; row < job->rows; row++) {
        for (ptrdiff_t column = 0; column < job->columns; column++) {
            double total = 0;
            for (ptrdiff_t k = 0; k < job->depth; k++)
                total += element(&job->x, row, k) * element(&job->y, k, column);
            job->out[row * job->out_pitch + column] = job->a * (float)total;
        }
    }
}

/* A body runs once whatever its grid. As on a GPU, only a small and simple job gets one block. */
static unsigned blocks_for(bool is_simple, const nd_walk *walk)
{
    return is_simple && walk->rank == 1 && walk->length <= GPUCTX_ONE_BLOCK_ELEMENTS ? 1 : 2;
}

bool nd_on_host(void)
{
    const char *backend = "";

    return gpuctx_backend(&backend) == GPUCTX_OK && strcmp(backend, "host") == 0;
}

gpuctx_status nd_host_reduce(const gpuctx_op *op, const nd_reduction *job)
{
    static uint64_t id;
    static const gpuctx_body body = {.id = &id, .host = reduce};
    const bool is_simple = job->rows.length == 1 && (job->kind == ND_SUM || job->kind == ND_DOT);

    return gpuctx_op_run(op, &body, blocks_for(is_simple, &job->inner), job, sizeof *job);
}

gpuctx_status nd_host_map(const gpuctx_op *op, const nd_map *job)
{
    static uint64_t id;
    static const gpuctx_body body = {.id = &id, .host = map};

    return gpuctx_op_run(op, &body, blocks_for(job->kind != ND_NORMALIZE, &job->walk), job,
                         sizeof *job);
}

gpuctx_status nd_host_product(const gpuctx_op *op, const nd_product *job)
{
    static const gpuctx_host_kernel kernel = {"nd_product", product};
    const gpuctx_argument argument = GPUCTX_ARGUMENT(*job);
    const gpuctx_launch one_thread = {.host = &kernel,
                                      .grid = {1, 1, 1},
                                      .block = {1, 1, 1},
                                      .arguments = &argument,
                                      .argument_count = 1};

    return gpuctx_op_launch(op, &one_thread);
}
