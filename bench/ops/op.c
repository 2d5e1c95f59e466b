/* Group `op`: one op is gpuctx_op_begin on the current context and gpuctx_op_end, with no kernel
 * queued. The peers are the three calls of `lookup` and, with a result, the separate calls that
 * give the same parts.
 *
 * A fetch is gpuctx_result_fetch and the wait for it, on an empty stream. Its peer is a copy to
 * pinned memory and a sync. */
#include "groups.h"
#include "paths/paths.h"
#include "plain.h"

#include <stdlib.h>

#define WORKSPACE_BYTES 4096
#define MOST_FETCHED 1024

static void op_with_all_but_a_result(void *unused, size_t ops)
{
    (void)unused;
    for (size_t i = 0; i < ops; i++) {
        gpuctx_op op;
        BENCH_OK(gpuctx_op_begin(NULL, WORKSPACE_BYTES, 1, GPUCTX_OP_ERRORS, &op));
        BENCH_OK(gpuctx_op_end(&op, 0, NULL, 0));
    }
}

/* The host publishes, on both sides, so that no kernel's time hides the calls'. */
static void op_with_a_result(void *unused, size_t ops)
{
    (void)unused;
    for (size_t i = 0, value; i < ops; i++) {
        gpuctx_op op;
        BENCH_OK(
            gpuctx_op_begin(NULL, WORKSPACE_BYTES, 1, GPUCTX_OP_ERRORS | GPUCTX_OP_RESULT, &op));
        BENCH_OK(gpuctx_publish(op.result, &i, sizeof i));
        BENCH_OK(gpuctx_op_end(&op, 0, &value, sizeof value));
    }
}

static void parts_one_by_one(void *unused, size_t ops)
{
    (void)unused;
    for (size_t i = 0, value; i < ops; i++) {
        gpuctx *ctx;
        gpuctx_op parts;
        BENCH_OK(gpuctx_current(&ctx));
        BENCH_OK(gpuctx_exec_stream(ctx, &parts.stream));
        BENCH_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, WORKSPACE_BYTES, &parts.workspace));
        BENCH_OK(gpuctx_tickets(ctx, 1, &parts.tickets));
        BENCH_OK(gpuctx_errors(ctx, &parts.errors));
        BENCH_OK(gpuctx_result_create(ctx, &parts.result));
        BENCH_OK(gpuctx_publish(parts.result, &i, sizeof i));
        BENCH_OK(gpuctx_result_wait(ctx, parts.result, &value, sizeof value));
    }
}

static void begin_and_end_rows(int threads)
{
    static const bench_side sides[] = {{.name = BENCH_OURS, .run = op_with_all_but_a_result},
                                       {.name = "context, stream and scratch", .run = path_lookup},
                                       {.name = "ours with a result", .run = op_with_a_result},
                                       {.name = "its parts one by one", .run = parts_one_by_one}};
    const bench_plan plan = {.work = "Begin and end an op", .threads = threads};
    bench_figure figures[BENCH_COUNT(sides)];
    bench_compare(&plan, sides, BENCH_COUNT(sides), figures);
    bench_judge(figures[0], BENCH_WITHIN, 1.5, figures[1],
                "%s with workspace, a ticket and the error slot, %s", plan.work,
                bench_threads(threads));
    bench_judge(figures[2], BENCH_REPORT, 0, figures[3], "%s, and read its result, %s", plan.work,
                bench_threads(threads));
}

typedef struct fetcher {
    gpuctx *ctx;
    gpuctx_stream stream;
    void *on_device, *pinned;
    size_t bytes;
} fetcher;

static void *enter_fetcher(void *bytes, int thread)
{
    (void)thread;
    fetcher *self = bench_calloc(1, sizeof *self);
    *self = (fetcher){.ctx = bench_context(), .bytes = (size_t)bytes};
    self->stream = bench_stream(self->ctx);
    BENCH_OK(gpuctx_malloc(self->ctx, self->bytes, &self->on_device));
    BENCH_OK(gpuctx_host_alloc(self->ctx, self->bytes, &self->pinned));
    BENCH_OK(gpuctx_fill(self->ctx, self->on_device, 7, self->bytes));
    return self;
}

static void leave_fetcher(void *state)
{
    fetcher *self = state;
    BENCH_OK(gpuctx_free(self->ctx, self->on_device));
    BENCH_OK(gpuctx_host_free(self->ctx, self->pinned));
    free(self);
}

static void fetch_and_wait(void *state, size_t ops)
{
    const fetcher *self = state;
    char value[MOST_FETCHED];
    for (size_t i = 0; i < ops; i++) {
        gpuctx_result result;
        BENCH_OK(gpuctx_result_fetch(self->ctx, self->on_device, self->bytes, &result));
        BENCH_OK(gpuctx_result_wait(self->ctx, result, value, self->bytes));
        BENCH_REQUIRE(value[self->bytes - 1] == 7);
    }
}

static void copy_and_sync(void *state, size_t ops)
{
    const fetcher *self = state;
    for (size_t i = 0; i < ops; i++) {
        BENCH_CUDA(cudaMemcpyAsync(self->pinned, self->on_device, self->bytes,
                                   cudaMemcpyDeviceToHost, self->stream));
        BENCH_CUDA(cudaStreamSynchronize(self->stream));
    }
}

static void fetch_row(size_t bytes, int threads)
{
    bench_side sides[] = {
        {BENCH_OURS, fetch_and_wait, (void *)bytes, enter_fetcher, NULL, leave_fetcher, false},
        {"a pinned copy and a sync", copy_and_sync, (void *)bytes, enter_fetcher, NULL,
         leave_fetcher, false}};
    const bench_plan plan = {.work = bytes < MOST_FETCHED ? "Fetch 4 B" : "Fetch 1 KiB",
                             .threads = threads};
    bench_figure figures[BENCH_COUNT(sides)];
    bench_compare(&plan, sides, BENCH_COUNT(sides), figures);
    bench_judge(figures[0], BENCH_REPORT, 0, figures[1], "%s from the device, %s", plan.work,
                bench_threads(threads));
}

void op_rows(void)
{
    for (int threads = 1; threads <= BENCH_MAX_THREADS; threads *= BENCH_MAX_THREADS) {
        begin_and_end_rows(threads);
        fetch_row(4, threads);
        fetch_row(MOST_FETCHED, threads);
    }
}
