/* Group `handoff`: eight pairs of threads. One op is a block that one thread allocates and passes
 * through a ring, and that the other frees on its own stream. The peer is the fastest of those of
 * `malloc`. */
#include "churn.h"
#include "groups.h"

#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define PAIRS 8
#define RING 64
#define SIZES 4096
#define SAMPLES 15
#define MOST_READINGS 32

typedef struct ring {
    alignas(128) atomic_size_t given;
    alignas(128) atomic_size_t taken;
    alignas(128) bench_block blocks[RING];
} ring;

typedef struct exchange { /* one allocator's, on one library */
    ring rings[PAIRS];
    const churn *sizes;
    size_t held[MOST_READINGS]; /* by us, after each sample */
    size_t readings;
} exchange;

typedef struct partner {
    const bench_allocator *allocator;
    bench_lane lane;
    exchange *shared;
    int thread;
    uint32_t sizes[SIZES];
} partner;

static void *enter(void *arg, int thread)
{
    const entrant *one = arg;
    partner *self = bench_calloc(1, sizeof(*self));
    uint64_t random = (uint64_t)thread;
    self->allocator = one->allocator;
    self->lane = entrant_lane(one);
    self->shared = (exchange *)one->work + bench_library();
    self->thread = thread;
    for (size_t i = 0; i < SIZES; i++)
        self->sizes[i] = (uint32_t)churn_size(self->shared->sizes, &random);
    return self;
}

static void await_count(atomic_size_t *count, size_t least)
{
    for (unsigned spins = 1; atomic_load_explicit(count, memory_order_acquire) < least; spins++)
        if (spins % 1024 == 0)
            sched_yield();
}

static void give(partner *self, ring *pair)
{
    size_t index = atomic_load_explicit(&pair->given, memory_order_relaxed);
    bench_block block = {.bytes = self->sizes[index % SIZES]};
    self->allocator->allocate(&self->lane, &block);
    if (index >= RING)
        await_count(&pair->taken, index - RING + 1);
    pair->blocks[index % RING] = block;
    atomic_store_explicit(&pair->given, index + 1, memory_order_release);
}

static void take(partner *self, ring *pair)
{
    size_t index = atomic_load_explicit(&pair->taken, memory_order_relaxed);
    await_count(&pair->given, index + 1);
    bench_block block = pair->blocks[index % RING];
    atomic_store_explicit(&pair->taken, index + 1, memory_order_release);
    self->allocator->release(&self->lane, &block);
}

static void run(void *state, size_t ops)
{
    partner *self = state;
    ring *pair = &self->shared->rings[self->thread / 2];
    for (size_t i = 0; i < ops; i++)
        (self->thread % 2 ? take : give)(self, pair);
}

static void settle(void *state)
{
    partner *self = state;
    exchange *shared = self->shared;
    BENCH_OK(gpuctx_sync(self->lane.ctx));
    if (self->thread == 0 && shared->readings < MOST_READINGS)
        shared->held[shared->readings++] = bench_stats().held_peak;
}

static void measure(const churn *sizes)
{
    field all = field_of(BENCH_DEVICE);
    for (size_t i = 0; i < all.count; i++) {
        exchange *shared = all.entrants[i].work =
            bench_calloc(BENCH_MAX_LIBRARIES, sizeof(*shared));
        shared[BENCH_OUR_LIBRARY].sizes = shared[BENCH_BASELINE].sizes = sizes;
    }
    char name[96];
    (void)snprintf(name, sizeof(name), "One thread allocates, another frees, %s, 8 pairs",
                   sizes->name);
    bench_plan plan = {.work = name,
                       .threads = 2 * PAIRS,
                       .samples = SAMPLES,
                       .sample_ms = 10,
                       .warm_ops = 1024,
                       .lockstep = true};
    bench_side side = {.enter = enter, .run = run, .settle = settle, .leave = free, .ours = true};
    bench_figure figures[BENCH_MAX_SIDES];
    field_compare(&all, churn_mean_size(sizes) * PAIRS * RING, &plan, side, figures);
    /* The mix lies close to this target, and the peer's time moves between 10 and 20 us from run to
     * run. */
    bench_judge(figures[0], BENCH_FASTER, 10, bench_fastest(figures + 1, all.count - 1), "%s",
                name);

    /* Memory that grew with the number of ops would show a ratio of about 2. The peak is one
     * reading, and depends on how the threads were scheduled. */
    const exchange *ours = all.entrants[0].work;
    size_t half_way = ours->held[ours->readings / 2];
    double at_end = (double)ours->held[ours->readings - 1];
    double baseline_at_end = (double)ours[BENCH_BASELINE].held[ours->readings - 1];
    bench_row steady = {.ours = bench_paired(BENCH_OURS, &at_end, &baseline_at_end, 1),
                        .peer = bench_exact("ours half-way", (double)half_way),
                        .goal = BENCH_WITHIN,
                        .target = 1.25,
                        .unit = "bytes"};
    bench_report(&steady, "%s: peak held at the end", name);
    for (size_t i = 0; i < all.count; i++)
        free(all.entrants[i].work);
}

void handoff_rows(void)
{
    measure(&churn_4k);
    measure(&churn_mix);
}
