/* Group `steps`: one op is a step that allocates a large share of the card, launches a long kernel,
 * and frees it all in reverse. A sync follows each step or, in the rows "without a sync", every
 * fourth. The peer is cudaMallocAsync. */
#include "groups.h"
#include "memory/refusals.h"
#include "ops/plain.h"

#include <stdio.h>
#include <stdlib.h>

#define BLOCK (256 * MIB)
#define KERNEL_MS 50
#define COLD_ROUNDS 2
#define WARM_ROUNDS 4

typedef struct loop {
    bench_block *blocks;
    size_t block_count;
    int steps_to_a_sync; /* which make a round */
    int *started;        /* for the kernel to write */
} loop;

typedef struct outcome {
    bench_figure step;
    uint64_t driver_allocations; /* by our library, in the warm rounds */
} outcome;

static bool run_round(const entrant *one, const bench_lane *lane, const loop *work)
{
    for (int step = 0; step < work->steps_to_a_sync; step++) {
        if (!allocate_all(one, lane, work->blocks, work->block_count, BLOCK))
            return false;
        launch_spin(lane->stream, KERNEL_MS, work->started);
        for (size_t i = work->block_count; i-- > 0;)
            one->allocator->release(lane, &work->blocks[i]);
    }
    entrant_sync(one, lane);
    return true;
}

/* Gives false if an allocation was refused. */
static bool take_turn(entrant *one, const loop *work, outcome *result)
{
    double samples[WARM_ROUNDS];
    bool served = true;
    entrant_open(one, 0);
    bench_lane lane = entrant_lane(one);
    for (int round = 0; round < COLD_ROUNDS && served; round++)
        served = run_round(one, &lane, work);
    uint64_t before = bench_stats().driver_allocations;
    for (int round = 0; round < WARM_ROUNDS && served; round++) {
        double start = bench_now_ns();
        served = run_round(one, &lane, work);
        samples[round] = (bench_now_ns() - start) / work->steps_to_a_sync;
    }
    result->driver_allocations = bench_stats().driver_allocations - before;
    result->step = bench_figure_of(one->allocator->name, samples, served ? WARM_ROUNDS : 0);
    entrant_close(one);
    return served;
}

static void report_memory(const field *all, const loop *work, const outcome *ours,
                          const char *title)
{
    bench_row calls = {.ours = bench_exact(BENCH_OURS, (double)ours->driver_allocations),
                       .goal = BENCH_WITHIN,
                       .unit = "count"};
    bench_report(&calls, "%s: driver allocations", title);
    double live = (double)(work->block_count * BLOCK);
    char note[64] = "";
    if (all->count > 1)
        (void)snprintf(note, sizeof(note), "%s %.3f", all->entrants[1].allocator->name,
                       (double)all->entrants[1].held_peak / live);
    bench_row held = {.ours = bench_exact(BENCH_OURS, (double)all->entrants[0].held_peak),
                      .peer = bench_exact("peak live", live),
                      .goal = BENCH_WITHIN,
                      .target = 1.05,
                      .unit = "bytes",
                      .note = note};
    bench_report(&held, "%s: peak held", title);
}

static void measure(size_t percent, loop work)
{
    char title[96];
    (void)snprintf(title, sizeof(title), "Warm step at %zu%% of the card, %s a sync", percent,
                   work.steps_to_a_sync == 1 ? "with" : "without");
    work.block_count = bench_card_bytes() / 100 * percent / BLOCK;
    if (work.block_count * BLOCK > plain_free_bytes()) {
        bench_skip(title, "the card has less free");
        return;
    }
    work.blocks = bench_calloc(work.block_count, sizeof(bench_block));
    field all = field_with_cuda_pool(our_allocator(BENCH_DEVICE));
    outcome results[2] = {0};
    bool refused[2] = {0};
    for (size_t i = 0; i < all.count; i++)
        refused[i] = !take_turn(&all.entrants[i], &work, &results[i]);
    if (refused[0] || refused[1])
        report_refusals(&all, refused, NULL, title);
    bench_judge(results[0].step, BENCH_WITHIN, 1.01, results[1].step, "%s: time", title);
    if (!refused[0])
        report_memory(&all, &work, &results[0], title);
    free(work.blocks);
}

void step_rows(void)
{
    static const size_t percents[] = {30, 70, 95};
    int *started = plain_mapped(sizeof(*started));
    launch_spin(NULL, 0, started); /* loads the kernel while the card has room for it */
    BENCH_CUDA(cudaDeviceSynchronize());
    for (size_t i = 0; i < BENCH_COUNT(percents); i++) {
        measure(percents[i], (loop){.steps_to_a_sync = 1, .started = started});
        measure(percents[i], (loop){.steps_to_a_sync = 4, .started = started});
    }
    BENCH_CUDA(cudaFreeHost(started));
}
