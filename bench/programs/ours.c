/* Our sides, which take everything from a context. */
#include "runner.h"

#include <stdlib.h>

static runner *open_as(const runner_kind *kind)
{
    runner *on = bench_calloc(1, sizeof(*on));
    on->kind = kind;
    BENCH_OK(gpuctx_current(&on->ctx));
    return on;
}

static runner *open_burst(size_t most_bytes)
{
    (void)most_bytes;
    return open_as(&burst_runner);
}

static runner *open_no_burst(size_t most_bytes)
{
    (void)most_bytes;
    return open_as(&no_burst_runner);
}

/* With a context of its own, or it would find the graphs that the side before it has paid for. */
static runner *open_launches(size_t most_bytes)
{
    runner *on = open_as(&launches_runner);
    (void)most_bytes;
    BENCH_OK(gpuctx_create(0, &on->ctx));
    return on;
}

static void close_runner(runner *on)
{
    if (on->kind == &launches_runner)
        BENCH_OK(gpuctx_destroy(on->ctx));
    free(on);
}

static void begin(runner *on)
{
    BENCH_OK(gpuctx_burst_begin(on->ctx));
}

static void end(runner *on)
{
    BENCH_OK(gpuctx_burst_end(on->ctx, GPUCTX_OK));
}

static void *allocate(runner *on, size_t bytes)
{
    void *block = NULL;
    BENCH_OK(gpuctx_malloc(on->ctx, bytes, &block));
    return block;
}

static void release(runner *on, void *block, size_t bytes)
{
    (void)bytes;
    BENCH_OK(gpuctx_free(on->ctx, block));
}

static void copy(runner *on, void *to, const void *from, size_t bytes)
{
    BENCH_OK(gpuctx_copy(on->ctx, to, from, bytes));
}

static void map(runner *on, const nd_map *job)
{
    BENCH_OK(nd_run_map(on->ctx, job));
}

static void reduce(runner *on, nd_reduction *job, float *value)
{
    BENCH_OK(nd_run_reduction(on->ctx, job, value, sizeof(*value)));
}

static void map_as_kernel(runner *on, const nd_map *job)
{
    nd_map launched = *job;
    launched.as_kernel = true;
    map(on, &launched);
}

static void reduce_as_kernel(runner *on, nd_reduction *job, float *value)
{
    job->as_kernel = true;
    reduce(on, job, value);
}

static void product(runner *on, const nd_product *job)
{
    BENCH_OK(nd_run_product(on->ctx, job));
}

#define ON_THE_CONTEXT(map_by, reduce_by)                                                          \
    .close = close_runner, .allocate = allocate, .release = release, .upload = copy,               \
    .download = copy, .map = (map_by), .reduce = (reduce_by), .product = product

const runner_kind burst_runner = {BENCH_OURS, open_burst, .begin = begin, .end = end,
                                  ON_THE_CONTEXT(map, reduce)};
const runner_kind launches_runner = {BENCH_OURS ", a burst of launches", open_launches,
                                     .begin = begin, .end = end,
                                     ON_THE_CONTEXT(map_as_kernel, reduce_as_kernel)};
const runner_kind no_burst_runner = {BENCH_OURS ", no burst", open_no_burst,
                                     ON_THE_CONTEXT(map, reduce)};
