/* Group `threads`: one op is a thread that starts, runs one small sum and exits, timed from
 * pthread_create to pthread_join. The peers, from ways.h, are a floor whose stream outlives the
 * threads, and the eager design. */
#include "groups.h"
#include "ways.h"

#include <pthread.h>

#define LONG_KERNEL_MS 200
#define LONG_KERNELS 3
#define THREADS_BESIDE_EACH 40

static void *sum_from_nothing(void *way)
{
    summer *self = summer_open(way);
    summer_run(self, 1);
    summer_close(self);
    return NULL;
}

static void *sum_on_kept(void *kept)
{
    summer_run(kept, 1);
    return NULL;
}

static void run_threads(void *(*body)(void *), void *arg, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        pthread_t thread;
        BENCH_REQUIRE(pthread_create(&thread, NULL, body, arg) == 0);
        BENCH_REQUIRE(pthread_join(thread, NULL) == 0);
    }
}

static void run_from_nothing(void *way, size_t ops)
{
    run_threads(sum_from_nothing, way, ops);
}

static void run_on_kept(void *kept, size_t ops)
{
    run_threads(sum_on_kept, kept, ops);
}

static void *keep_stream(void *arg, int thread)
{
    (void)arg;
    (void)thread;
    return summer_open(&way_kept_stream);
}

static void short_lived_rows(void)
{
    static const char work[] = "New thread, one op, exit";
    const bench_side sides[] = {
        {.name = way_ours.name, .run = run_from_nothing, .arg = (void *)&way_ours, .ours = true},
        {.name = way_kept_stream.name,
         .run = run_on_kept,
         .enter = keep_stream,
         .leave = summer_close},
        {.name = way_eager.name, .run = run_from_nothing, .arg = (void *)&way_eager}};
    bench_figure figures[BENCH_COUNT(sides)];
    for (int threads = 1; threads <= BENCH_MAX_THREADS; threads *= 2) {
        bench_plan plan = {work, threads, .samples = threads == 1 ? 41 : 9, .sample_ms = 8,
                           .warm_ops = 4};
        bench_compare(&plan, sides, BENCH_COUNT(sides), figures);
        if (threads == 1) {
            bench_judge(figures[0], BENCH_WITHIN, 1.15, figures[1], "%s", work);
            bench_judge(figures[0], BENCH_REPORT, 0, figures[2], "%s", work);
        }
    }
    bench_judge(figures[0], BENCH_REPORT, 0, figures[1], "%s, 16 at a time", work);
}

static double time_thread(const sum_way *way, int library)
{
    bench_use_library(library);
    double start = bench_now_ns();
    run_from_nothing((void *)way, 1);
    double elapsed = bench_now_ns() - start;
    bench_use_library(BENCH_OUR_LIBRARY);
    return elapsed;
}

/* Only rounds that start while the long kernel runs are counted. */
static bench_figure beside_long_kernel(const sum_way *way)
{
    double samples[BENCH_MAX_LIBRARIES][LONG_KERNELS * THREADS_BESIDE_EACH];
    bool ours = way == &way_ours;
    int rounds = 0;
    gpuctx *ctx = bench_context();
    cudaStream_t stream = bench_stream(ctx);
    volatile int *started = plain_mapped(sizeof(int));
    for (int kernel = 0; kernel < LONG_KERNELS; kernel++) {
        *started = 0;
        launch_spin(stream, LONG_KERNEL_MS, started);
        while (!*started && cudaStreamQuery(stream) == cudaErrorNotReady)
            continue;
        for (int i = 0; i < THREADS_BESIDE_EACH && cudaStreamQuery(stream) == cudaErrorNotReady;
             i++, rounds++) {
            for (int turn = 0; turn < (ours ? bench_library_count() : 1); turn++) {
                int library = ours ? bench_library_at(rounds, turn) : BENCH_OUR_LIBRARY;
                samples[library][rounds] = time_thread(way, library);
            }
        }
        BENCH_OK(gpuctx_sync(ctx));
    }
    BENCH_CUDA(cudaFreeHost((void *)started));
    double *own = samples[BENCH_OUR_LIBRARY];
    return ours ? bench_paired(way->name, own, samples[BENCH_BASELINE], (size_t)rounds)
                : bench_figure_of(way->name, own, (size_t)rounds);
}

void thread_rows(void)
{
    prepare_small_sums();
    short_lived_rows();
    bench_row row = {.goal = BENCH_WITHIN, .slack = 1e6};
    row.ours = beside_long_kernel(&way_ours);
    row.peer = beside_long_kernel(&way_eager);
    bench_report(&row, "New thread, one op, exit, beside a 200 ms kernel");
}
