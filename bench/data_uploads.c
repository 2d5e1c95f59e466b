/* Group `uploads`: the slowest of many small pageable uploads on 16 threads, which shows any wait
 * for staging. One op is the call alone, and the sync after it is not timed. The peer is
 * cudaMemcpyAsync. */
#include "data.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define THREADS BENCH_MAX_THREADS
#define BYTES (2 * KIB)
#define WARM_US 200000
#define TIMED_US 300000
#define ROUNDS 3

enum { WARMING, TIMED, OVER };

typedef struct scene {
    bool ours;
    atomic_int stage;
    double slowest_ns[THREADS];
    size_t held_when_warm, held_at_end; /* pinned bytes */
} scene;

/* A thread of its own, so that no uploader pauses between the stages. */
static void keep_time(scene *shared)
{
    usleep(WARM_US);
    shared->held_when_warm = bench_stats().pinned_held_bytes;
    shared->stage = TIMED;
    usleep(TIMED_US);
    shared->stage = OVER;
    shared->held_at_end = bench_stats().pinned_held_bytes;
}

/* Gives the slowest call. */
static double upload(const scene *shared, uint64_t seed)
{
    gpuctx *ctx = bench_context();
    cudaStream_t stream = bench_stream(ctx);
    uint64_t sent[BYTES / sizeof(uint64_t)];
    char arrived[BYTES];
    void *device = NULL;
    double slowest_ns = 0;
    fill_random(sent, BYTES, seed);
    BENCH_OK(gpuctx_malloc(ctx, BYTES, &device));
    do {
        bool timed = shared->stage == TIMED;
        sent[0]++;
        double start = bench_now_ns();
        if (shared->ours)
            BENCH_OK(gpuctx_copy(ctx, device, sent, BYTES));
        else
            BENCH_CUDA(cudaMemcpyAsync(device, sent, BYTES, cudaMemcpyHostToDevice, stream));
        double elapsed_ns = bench_now_ns() - start;
        if (timed && elapsed_ns > slowest_ns)
            slowest_ns = elapsed_ns;
        BENCH_CUDA(cudaStreamSynchronize(stream));
    } while (shared->stage != OVER);
    BENCH_CUDA(cudaMemcpyAsync(arrived, device, BYTES, cudaMemcpyDeviceToHost, stream));
    BENCH_CUDA(cudaStreamSynchronize(stream));
    BENCH_REQUIRE(memcmp(arrived, sent, BYTES) == 0);
    BENCH_OK(gpuctx_free(ctx, device));
    return slowest_ns;
}

static void take_part(void *arg, int thread)
{
    scene *shared = arg;
    if (thread < THREADS)
        shared->slowest_ns[thread] = upload(shared, (uint64_t)thread);
    else
        keep_time(shared);
}

/* From a cold library. Gives the median thread's slowest call. */
static double take_sample(scene *shared)
{
    bench_on_threads(THREADS + 1, take_part, shared);
    BENCH_OK(gpuctx_shutdown());
    return bench_figure_of(NULL, shared->slowest_ns, THREADS).median;
}

void small_uploads(void)
{
    double ours_ns[ROUNDS];
    double plain_ns[ROUNDS];
    size_t most_held = 0;
    size_t most_growth = 0;
    for (int round = 0; round < ROUNDS; round++) {
        scene plain = {.ours = false};
        scene ours = {.ours = true};
        plain_ns[round] = take_sample(&plain);
        ours_ns[round] = take_sample(&ours);
        if (ours.held_at_end > most_held)
            most_held = ours.held_at_end;
        if (ours.held_at_end > ours.held_when_warm + most_growth)
            most_growth = ours.held_at_end - ours.held_when_warm;
    }
    bench_judge(bench_figure_of("gpuctx_copy", ours_ns, ROUNDS), BENCH_WITHIN, 3,
                bench_figure_of("cudaMemcpyAsync", plain_ns, ROUNDS),
                "Warm uploads of 2 KiB, 16 threads: the median thread's slowest");
    char note[64];
    (void)snprintf(note, sizeof(note), "%zu KiB held", most_held / KIB);
    bench_row growth = {.ours = bench_exact(BENCH_OURS, (double)most_growth),
                        .goal = BENCH_WITHIN,
                        .unit = "bytes",
                        .note = note};
    bench_report(&growth, "Warm uploads of 2 KiB, 16 threads: growth of pinned memory");
}
