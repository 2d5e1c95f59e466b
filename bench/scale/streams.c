/* Groups `known-streams` and `unknown-streams`: one op is gpuctx_free_async and gpuctx_malloc_async
 * (memory/churn.h), on 1 and 16 threads. All threads share stream 0; in the other rows each has a
 * stream of its own.
 *
 * On known streams the peer is gpuctx_free and gpuctx_malloc. An unknown stream comes from
 * cudaStreamCreate and is not declared. There the peer is cudaMallocAsync, and peak held is over
 * the whole measurement. */
#include "groups.h"
#include "memory/churn.h"
#include "ops/plain.h"

#include <stdio.h>

#define NO_TARGET 0

static const churn *const works[] = {&churn_4k, &churn_mix};
static const int thread_counts[] = {1, BENCH_MAX_THREADS};

static gpuctx_stream create_stream(void)
{
    cudaStream_t stream = NULL;
    BENCH_CUDA(cudaStreamCreate(&stream));
    return stream;
}

static void destroy_stream(gpuctx_stream stream)
{
    BENCH_CUDA(cudaStreamDestroy(stream));
}

static void sync_stream(gpuctx_stream stream)
{
    if (bench_on_gpu())
        BENCH_CUDA(cudaStreamSynchronize(stream));
}

static gpuctx_stream create_declared(void)
{
    gpuctx_stream stream = create_stream();
    BENCH_OK(gpuctx_stream_declare(stream));
    return stream;
}

static void destroy_declared(gpuctx_stream stream)
{
    BENCH_OK(gpuctx_stream_retract(stream));
    destroy_stream(stream);
}

static gpuctx_stream stream_zero(void)
{
    return NULL;
}

static gpuctx_stream per_thread_stream(void)
{
    return cudaStreamPerThread;
}

static void beside_gpuctx_malloc(const char *kind, const stream_source *streams, double target)
{
    bench_allocator on_context = *our_allocator(BENCH_DEVICE);
    on_context.name = "gpuctx_malloc";
    field pair = {.entrants = {{.allocator = &our_async_allocator, .streams = streams},
                               {.allocator = &on_context}},
                  .count = 2};
    for (size_t w = 0; w < BENCH_COUNT(works); w++) {
        char name[96];
        (void)snprintf(name, sizeof(name), "gpuctx_malloc_async on %s, %s", kind, works[w]->name);
        for (size_t t = 0; t < BENCH_COUNT(thread_counts); t++) {
            bench_figure figures[2];
            churn_compare(&pair, works[w], name, thread_counts[t], figures);
            bench_judge(figures[0], target == NO_TARGET ? BENCH_REPORT : BENCH_WITHIN, target,
                        figures[1], "%s, %s", name, bench_threads(thread_counts[t]));
        }
    }
}

void known_stream_rows(void)
{
    static const stream_source zero = {stream_zero, sync_stream, NULL};
    static const stream_source declared = {create_declared, sync_stream, destroy_declared};
    static const stream_source per_thread = {per_thread_stream, sync_stream, NULL};
    beside_gpuctx_malloc("an exec stream", NULL, 1.5);
    /* The mix on 16 threads varies widely, and can be slower than in 0.2.0. Beside the reason in
     * memory/scaling.c, the two sides take turns on one pool, and a pool that would grow first
     * takes the caches of the side that has synced. */
    beside_gpuctx_malloc("stream 0", &zero, 1.5);
    if (bench_on_gpu())
        beside_gpuctx_malloc("a declared stream", &declared, 1.5);
    else
        bench_skip("gpuctx_malloc_async on a declared stream", "needs a GPU");
    beside_gpuctx_malloc("cudaStreamPerThread", &per_thread, NO_TARGET);
}

static void beside_cuda_pool(const churn *work, int threads)
{
    static const stream_source unknown = {create_stream, sync_stream, destroy_stream};
    field all = field_with_cuda_pool(&our_async_allocator);
    all.entrants[0].streams = all.entrants[1].streams = &unknown;
    char name[96];
    (void)snprintf(name, sizeof(name), "gpuctx_malloc_async on an unknown stream, %s", work->name);
    bench_figure times[2] = {0};
    churn_compare(&all, work, name, threads, times);
    bench_judge(times[0], BENCH_FASTER, 2, times[1], "%s, %s", name, bench_threads(threads));
    bench_row held = {.ours = bench_exact(BENCH_OURS, (double)all.entrants[0].held_peak),
                      .goal = BENCH_WITHIN,
                      .target = 1.25,
                      .unit = "bytes"};
    if (all.count > 1)
        held.peer = bench_exact(times[1].name, (double)all.entrants[1].held_peak);
    bench_report(&held, "%s, %s: peak held", name, bench_threads(threads));
}

void unknown_stream_rows(void)
{
    for (size_t w = 0; w < BENCH_COUNT(works); w++)
        for (size_t t = 0; t < BENCH_COUNT(thread_counts); t++)
            beside_cuda_pool(works[w], thread_counts[t]);
}
