/* Group `events`: the event pool, and ordering between contexts, on empty streams. One op is one
 * of:
 * - gpuctx_event_create and gpuctx_event_destroy around a first use. The peer creates and destroys
 *   a CUDA event.
 * - gpuctx_wait, or gpuctx_fork and gpuctx_join. The peer records and waits on streams and events
 *   that it keeps. It goes through CUDA's runtime and we call the driver, so a ratio can be below
 *   1. */
#include "groups.h"
#include "paths/paths.h"
#include "plain.h"

#define MOST_QUEUED 256

static void create_and_destroy(void *state, size_t ops)
{
    (void)state;
    for (size_t i = 0; i < ops; i++)
        BENCH_CUDA(cudaEventDestroy(plain_event()));
}

static void create_record_destroy(void *ctx, size_t ops)
{
    cudaStream_t stream = bench_stream(ctx);
    for (size_t i = 0; i < ops; i++) {
        cudaEvent_t event = plain_event();
        BENCH_CUDA(cudaEventRecord(event, stream));
        BENCH_CUDA(cudaEventDestroy(event));
    }
}

static void pool_rows(int threads)
{
    static const char work[] = "Take and return an event";
    static const bench_side sides[] = {{.name = BENCH_OURS ", with the handle",
                                        .run = path_event_with_handle,
                                        .enter = enter_context,
                                        .ours = true},
                                       {.name = "create and destroy", .run = create_and_destroy},
                                       {.name = BENCH_OURS ", recorded",
                                        .run = path_event_recorded,
                                        .enter = enter_context,
                                        .ours = true},
                                       {.name = "create, record and destroy",
                                        .run = create_record_destroy,
                                        .enter = enter_context}};
    bench_figure figures[BENCH_COUNT(sides)];
    bench_compare(&(bench_plan){.work = work, .threads = threads}, sides, BENCH_COUNT(sides),
                  figures);
    const char *on = bench_threads(threads);
    bench_judge(figures[0], BENCH_REPORT, 0, figures[1], "%s, fetching its handle, %s", work, on);
    bench_judge(figures[2], BENCH_REPORT, 0, figures[3], "%s, recording it, %s", work, on);
}

typedef struct family { /* index 0 is the parent */
    cudaStream_t streams[1 + FORK_CHILDREN];
    cudaEvent_t events[1 + FORK_CHILDREN];
} family;

static void kept_wait(void *state, size_t ops)
{
    const family *self = state;
    for (size_t i = 0; i < ops; i++) {
        BENCH_CUDA(cudaEventRecord(self->events[0], self->streams[0]));
        BENCH_CUDA(cudaStreamWaitEvent(self->streams[1], self->events[0], 0));
    }
}

static void kept_fork_and_join(void *state, size_t ops)
{
    const family *self = state;
    for (size_t i = 0; i < ops; i++) {
        BENCH_CUDA(cudaEventRecord(self->events[0], self->streams[0]));
        for (size_t child = 1; child <= FORK_CHILDREN; child++)
            BENCH_CUDA(cudaStreamWaitEvent(self->streams[child], self->events[0], 0));
        for (size_t child = 1; child <= FORK_CHILDREN; child++) {
            BENCH_CUDA(cudaEventRecord(self->events[child], self->streams[child]));
            BENCH_CUDA(cudaStreamWaitEvent(self->streams[0], self->events[child], 0));
        }
    }
}

static void drain(void *state)
{
    (void)state;
    BENCH_CUDA(cudaDeviceSynchronize());
}

static gpuctx *contexts[BENCH_MAX_LIBRARIES][2];

static void *enter_both_contexts(void *arg, int thread)
{
    (void)arg;
    (void)thread;
    return contexts[bench_library()];
}

static void *enter_first_context(void *arg, int thread)
{
    return *(gpuctx **)enter_both_contexts(arg, thread);
}

static void ordering_row(const char *work, void (*ours)(void *, size_t),
                         void *(*enter)(void *, int), family *self, void (*kept)(void *, size_t))
{
    const bench_side sides[] = {{BENCH_OURS, ours, NULL, enter, drain, .ours = true},
                                {"kept handles", kept, self, .settle = drain}};
    bench_figure figures[2];
    bench_compare(&(bench_plan){.work = work, .samples = 101, .max_ops = MOST_QUEUED}, sides, 2,
                  figures);
    /* Waits and forks lie close to this target, and are slower than in 0.2.0: they ask the driver
     * whether the signalling stream is being captured. */
    bench_judge(figures[0], BENCH_WITHIN, 1.1, figures[1], "%s", work);
}

void event_rows(void)
{
    pool_rows(1);
    pool_rows(16);

    do {
        gpuctx **pair = contexts[bench_library()];
        for (size_t i = 0; i < BENCH_COUNT(contexts[0]); i++) {
            BENCH_OK(gpuctx_create(0, &pair[i]));
            bench_stream(pair[i]);
        }
    } while (bench_next_library());
    family self;
    for (size_t i = 0; i <= FORK_CHILDREN; i++) {
        self.streams[i] = plain_stream();
        self.events[i] = plain_event();
    }
    ordering_row("One context waits for another", path_wait, enter_both_contexts, &self, kept_wait);
    ordering_row("Fork 4, fetch their streams, join and release", path_fork_and_join,
                 enter_first_context, &self, kept_fork_and_join);
}
