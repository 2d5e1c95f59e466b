#include "churn.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Drawn ahead of the timing, and too many for a branch predictor to learn. */
#define STEPS 65536
#define MOST_BLOCKS_CHECKED 16384

const churn churn_4k = {"4K", 1, 4 * KIB, 4 * KIB};
const churn churn_mix = {"mix", 64, 256, 16 * MIB};
const churn churn_pinned_mix = {"mix", 64, 256, MIB};

typedef struct step {
    uint32_t victim;
    uint32_t bytes;
} step;

typedef struct churner {
    const entrant *owner;
    const bench_allocator *allocator;
    bench_lane lane;
    bench_block *blocks;
    size_t block_count;
    step *steps;
    size_t step_count; /* a power of two */
    size_t next;
} churner;

size_t churn_size(const churn *work, uint64_t *random)
{
    double span = (double)work->largest / (double)work->smallest;
    return (size_t)((double)work->smallest * pow(span, bench_uniform(random)));
}

size_t churn_mean_size(const churn *work)
{
    double span = (double)work->largest / (double)work->smallest;
    return span > 1 ? (size_t)((double)(work->largest - work->smallest) / log(span))
                    : work->largest;
}

static void *enter(void *arg, int thread)
{
    const entrant *one = arg;
    const churn *work = one->work;
    uint64_t random = (uint64_t)thread;
    churner *self = bench_calloc(1, sizeof(*self));
    self->owner = one;
    self->allocator = one->allocator;
    self->lane = entrant_lane(one);
    self->block_count = work->live_blocks;
    BENCH_REQUIRE(self->block_count > 0);
    self->blocks = bench_calloc(self->block_count, sizeof(bench_block));
    for (size_t i = 0; i < self->block_count; i++) {
        self->blocks[i].bytes = churn_size(work, &random);
        self->allocator->allocate(&self->lane, &self->blocks[i]);
    }
    for (self->step_count = STEPS; self->step_count < self->block_count;)
        self->step_count *= 2;
    self->steps = bench_calloc(self->step_count, sizeof(step));
    for (size_t i = 0; i < self->step_count; i++) {
        self->steps[i].victim = (uint32_t)(bench_random(&random) % self->block_count);
        self->steps[i].bytes = (uint32_t)churn_size(work, &random);
    }
    return self;
}

static void run(void *state, size_t ops)
{
    churner *self = state;
    const bench_allocator allocator = *self->allocator;
    for (size_t i = self->next; i < self->next + ops; i++) {
        step next = self->steps[i & (self->step_count - 1)];
        bench_block *block = &self->blocks[next.victim];
        allocator.release(&self->lane, block);
        block->bytes = next.bytes;
        allocator.allocate(&self->lane, block);
    }
    self->next += ops;
}

static int by_address(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)((const bench_block *)left)->ptr;
    uintptr_t b = (uintptr_t)((const bench_block *)right)->ptr;
    return (a > b) - (a < b);
}

static void require_disjoint(const bench_block *blocks, size_t count)
{
    bench_block *sorted =
        memcpy(bench_calloc(count, sizeof(*blocks)), blocks, count * sizeof(*blocks));
    qsort(sorted, count, sizeof(*sorted), by_address);
    BENCH_REQUIRE(sorted[0].ptr);
    for (size_t i = 1; i < count; i++)
        BENCH_REQUIRE((uintptr_t)sorted[i - 1].ptr + sorted[i - 1].bytes <=
                      (uintptr_t)sorted[i].ptr);
    free(sorted);
}

static void settle(void *state)
{
    churner *self = state;
    entrant_sync(self->owner, &self->lane);
    require_disjoint(self->blocks, self->block_count < MOST_BLOCKS_CHECKED ? self->block_count
                                                                           : MOST_BLOCKS_CHECKED);
}

static void leave(void *state)
{
    churner *self = state;
    for (size_t i = 0; i < self->block_count; i++)
        self->allocator->release(&self->lane, &self->blocks[i]);
    entrant_leave(self->owner, &self->lane);
    free(self->steps);
    free(self->blocks);
    free(self);
}

const bench_side churn_side = {
    .enter = enter, .run = run, .settle = settle, .leave = leave, .ours = true};

void churn_compare(field *all, const churn *work, const char *name, int threads,
                   bench_figure *figures)
{
    size_t live_bytes = (size_t)threads * work->live_blocks * churn_mean_size(work);
    /* Pools that grow need each live block replaced many times before they stop growing. */
    size_t warm_ops = work->live_blocks == 1 ? 64 : 16384 / (size_t)threads;
    bench_plan plan = {.work = name, .threads = threads, .warm_ops = warm_ops};
    if (work->live_blocks > 1 && threads == BENCH_MAX_THREADS)
        plan.discard = 12;
    for (size_t i = 0; i < all->count; i++)
        all->entrants[i].work = (void *)work;
    field_compare(all, live_bytes, &plan, churn_side, figures);
}
