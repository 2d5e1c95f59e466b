/* Group `many-streams`: one thread goes round very many unknown streams, from a cold pool. One op
 * is an allocation and its free, and the peer is cudaMallocAsync.
 *
 * Lagging streams wait for a kernel that runs until the last op is queued. A note says which side
 * outlasted it, as one does that waits for the kernel. */
#include "groups.h"
#include "memory/refusals.h"
#include "ops/plain.h"

#include <stdio.h>

#define MOST_STREAMS 2000
#define BLOCK (16 * MIB)
#define ROUNDS 20
#define LAG_MS 20000 /* at most: the kernel ends when the last pair is queued */
#define PATIENCE_NS 4e9

typedef struct circuit {
    cudaStream_t streams[MOST_STREAMS];
    size_t count;
    bool lagging;
    volatile int *opened;
    cudaEvent_t kernel_ended;
} circuit;

typedef struct outcome {
    size_t rounds;
    double elapsed_ns;
    bool refused;
    bool outlasted_kernel;
} outcome;

static void make_streams_lag(const circuit *work, cudaStream_t kernel_stream)
{
    *work->opened = 0;
    launch_gate(kernel_stream, LAG_MS, work->opened);
    BENCH_CUDA(cudaEventRecord(work->kernel_ended, kernel_stream));
    for (size_t i = 0; i < work->count; i++)
        BENCH_CUDA(cudaStreamWaitEvent(work->streams[i], work->kernel_ended, 0));
}

static bool run_round(const bench_allocator *allocator, bench_lane lane, const circuit *work)
{
    for (size_t i = 0; i < work->count; i++) {
        bench_block block = {.bytes = BLOCK};
        lane.stream = work->streams[i];
        if (!allocator->try_allocate(&lane, &block))
            return false;
        allocator->release(&lane, &block);
    }
    return true;
}

static outcome take_turn(entrant *one, const circuit *work)
{
    outcome result = {0};
    entrant_open(one, 0);
    bench_lane lane = entrant_lane(one);
    if (work->lagging)
        make_streams_lag(work, lane.stream);
    double start = bench_now_ns();
    while (result.rounds < ROUNDS && result.elapsed_ns < PATIENCE_NS && !result.refused) {
        result.refused = !run_round(one->allocator, lane, work);
        result.rounds++;
        result.elapsed_ns = bench_now_ns() - start;
    }
    if (work->lagging) {
        result.outlasted_kernel = cudaEventQuery(work->kernel_ended) == cudaSuccess;
        (void)cudaGetLastError(); /* "not ready" is no error here */
    }
    *work->opened = 1;
    BENCH_CUDA(cudaDeviceSynchronize());
    entrant_close(one);
    return result;
}

static void measure(circuit *work, size_t count, bool lagging)
{
    char title[96];
    (void)snprintf(title, sizeof(title), "16 MiB on %zu %s streams in turn", count,
                   lagging ? "lagging" : "idle");
    if (count * BLOCK > plain_free_bytes()) {
        bench_skip(title, "the card is too small for a block on each");
        return;
    }
    work->count = count;
    work->lagging = lagging;
    field all = field_with_cuda_pool(&our_async_allocator);
    bench_figure times[2] = {0};
    bench_figure peaks[2] = {0};
    bool refused[2] = {0};
    char note[192] = "";
    for (size_t i = 0, used = 0; i < all.count; i++) {
        const char *name = all.entrants[i].allocator->name;
        outcome result = take_turn(&all.entrants[i], work);
        refused[i] = result.refused;
        if (result.refused)
            continue;
        times[i] = bench_exact(name, result.elapsed_ns / (double)(result.rounds * count));
        peaks[i] = bench_exact(name, (double)all.entrants[i].held_peak);
        if (result.outlasted_kernel || result.rounds < ROUNDS)
            used += (size_t)snprintf(note + used, sizeof(note) - used, "%s%s: %zu rounds%s",
                                     used ? "; " : "", name, result.rounds,
                                     result.outlasted_kernel ? ", longer than the kernel" : "");
    }
    if (refused[0] || refused[1])
        report_refusals(&all, refused, NULL, title);
    bool has_targets = count == MOST_STREAMS;
    bench_row time = {.ours = times[0],
                      .peer = times[1],
                      .goal = has_targets ? BENCH_FASTER : BENCH_REPORT,
                      .target = 2,
                      .note = note};
    bench_report(&time, "%s: allocate and free", title);
    bench_row held = {.ours = peaks[0],
                      .peer = peaks[1],
                      .goal = has_targets ? BENCH_WITHIN : BENCH_REPORT,
                      .target = 1.25,
                      .unit = "bytes"};
    bench_report(&held, "%s: peak held", title);
}

void many_stream_rows(void)
{
    static circuit work;
    work.opened = plain_mapped(sizeof(*work.opened));
    work.kernel_ended = plain_event();
    launch_gate(NULL, 0, work.opened); /* a kernel's first launch may wait for the device */
    BENCH_CUDA(cudaDeviceSynchronize());
    for (size_t i = 0; i < MOST_STREAMS; i++)
        BENCH_CUDA(cudaStreamCreate(&work.streams[i]));
    measure(&work, MOST_STREAMS, false);
    measure(&work, MOST_STREAMS / 10, true);
    measure(&work, MOST_STREAMS, true);
    for (size_t i = 0; i < MOST_STREAMS; i++)
        BENCH_CUDA(cudaStreamDestroy(work.streams[i]));
    BENCH_CUDA(cudaEventDestroy(work.kernel_ended));
    BENCH_CUDA(cudaFreeHost((void *)work.opened));
}
