#include "paths.h"

void path_lookup(void *unused, size_t ops)
{
    (void)unused;
    for (size_t i = 0; i < ops; i++) {
        gpuctx *ctx;
        gpuctx_stream stream;
        void *scratch;
        BENCH_OK(gpuctx_current(&ctx));
        BENCH_OK(gpuctx_exec_stream(ctx, &stream));
        BENCH_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 0, &scratch));
    }
}

/* An event takes its CUDA handle on first use, so one that is never used would measure nothing. */
void path_event_with_handle(void *ctx, size_t ops)
{
    for (size_t i = 0; i < ops; i++) {
        gpuctx_event *event;
        gpuctx_native_event handle;
        BENCH_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_PLAIN, &event));
        BENCH_OK(gpuctx_event_native(event, &handle));
        BENCH_OK(gpuctx_event_destroy(ctx, event));
    }
}

void path_event_recorded(void *ctx, size_t ops)
{
    gpuctx_stream stream = bench_stream(ctx);
    for (size_t i = 0; i < ops; i++) {
        gpuctx_event *event;
        BENCH_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_PLAIN, &event));
        BENCH_OK(gpuctx_event_record(event, stream));
        BENCH_OK(gpuctx_event_destroy(ctx, event));
    }
}

void path_wait(void *two_contexts, size_t ops)
{
    gpuctx **pair = two_contexts;
    for (size_t i = 0; i < ops; i++)
        BENCH_OK(gpuctx_wait(pair[1], pair[0]));
}

void path_fork_and_join(void *ctx, size_t ops)
{
    for (size_t i = 0; i < ops; i++) {
        gpuctx *children[FORK_CHILDREN];
        gpuctx_stream stream;
        BENCH_OK(gpuctx_fork(ctx, FORK_CHILDREN, children));
        for (size_t child = 0; child < FORK_CHILDREN; child++)
            BENCH_OK(gpuctx_exec_stream(children[child], &stream));
        BENCH_OK(gpuctx_join(ctx, FORK_CHILDREN, children, GPUCTX_JOIN_RELEASE));
    }
}
