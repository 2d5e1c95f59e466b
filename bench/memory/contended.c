/* Group `contended`: 16 threads allocate the sizes of the mix under a `device_limit`. Each frees
 * random blocks to stay within its share of 80% of that. The figure is the number of refusals, and
 * there is no peer. */
#include "churn.h"
#include "groups.h"

#include <stdio.h>
#include <stdlib.h>

#define LIMIT GIB
#define QUOTA (LIMIT / 5 * 4 / BENCH_MAX_THREADS) /* of live bytes, for each thread */
#define MOST_LIVE 256
#define DURATION_NS 3e9
#define OPS_TO_A_SYNC 64
#define FREES_TO_A_CHECK 8

typedef struct marked_block {
    bench_block block;
    unsigned char mark; /* in its first and last byte */
} marked_block;

typedef struct contender {
    uint64_t random;
    bench_lane lane;
    marked_block live[MOST_LIVE + 1];
    size_t live_count, live_bytes;
    size_t requests, refusals;
    double slowest_ns;
} contender;

static void free_one(contender *self)
{
    marked_block *slot = &self->live[bench_random(&self->random) % self->live_count];
    if (bench_random(&self->random) % FREES_TO_A_CHECK == 0) {
        size_t offset = bench_random(&self->random) % 2 ? slot->block.bytes - 1 : 0;
        unsigned char found = 0;
        BENCH_OK(gpuctx_copy(self->lane.ctx, &found, (char *)slot->block.ptr + offset, 1));
        BENCH_REQUIRE(found == slot->mark);
    }
    BENCH_OK(gpuctx_free(self->lane.ctx, slot->block.ptr));
    self->live_bytes -= slot->block.bytes;
    *slot = self->live[--self->live_count];
}

static void keep(contender *self, bench_block block)
{
    unsigned char mark = (unsigned char)bench_random(&self->random);
    self->live[self->live_count++] = (marked_block){block, mark};
    self->live_bytes += block.bytes;
    BENCH_OK(gpuctx_fill(self->lane.ctx, block.ptr, mark, 1));
    BENCH_OK(gpuctx_fill(self->lane.ctx, (char *)block.ptr + block.bytes - 1, mark, 1));
}

static void request_one(contender *self)
{
    bench_block block = {.bytes = churn_size(&churn_mix, &self->random)};
    while (self->live_count &&
           (self->live_bytes + block.bytes > QUOTA || self->live_count > MOST_LIVE))
        free_one(self);
    double start = bench_now_ns();
    bool served = our_allocator(BENCH_DEVICE)->try_allocate(&self->lane, &block);
    double elapsed_ns = bench_now_ns() - start;
    if (elapsed_ns > self->slowest_ns)
        self->slowest_ns = elapsed_ns;
    self->refusals += !served;
    if (served)
        keep(self, block);
    else if (self->live_count)
        free_one(self);
    if (self->requests++ % OPS_TO_A_SYNC == 0)
        BENCH_OK(gpuctx_sync(self->lane.ctx));
}

static void contend(void *all, int thread)
{
    contender *self = (contender *)all + thread;
    self->random = (uint64_t)thread;
    self->lane.ctx = bench_context();
    for (double deadline_ns = bench_now_ns() + DURATION_NS; bench_now_ns() < deadline_ns;)
        request_one(self);
    while (self->live_count)
        free_one(self);
}

void contended_rows(void)
{
    char text[96];
    (void)snprintf(text, sizeof(text), "%zu", LIMIT);
    BENCH_OK(gpuctx_set_option("device_limit", text));
    bench_context();
    contender *all = bench_calloc(BENCH_MAX_THREADS, sizeof(*all));
    bench_on_threads(BENCH_MAX_THREADS, contend, all);
    size_t requests = 0;
    size_t refusals = 0;
    double slowest_ns = 0;
    for (size_t i = 0; i < BENCH_MAX_THREADS; i++) {
        requests += all[i].requests;
        refusals += all[i].refusals;
        slowest_ns = all[i].slowest_ns > slowest_ns ? all[i].slowest_ns : slowest_ns;
    }
    free(all);
    BENCH_REQUIRE(requests > 0 && bench_stats().held_peak <= LIMIT);
    (void)snprintf(text, sizeof(text), "of %zu requests; the slowest took %.0f ms", requests,
                   slowest_ns / 1e6);
    bench_row row = {.ours = bench_exact(BENCH_OURS, (double)refusals),
                     .goal = BENCH_WITHIN,
                     .unit = "count",
                     .note = text};
    bench_report(&row, "16 threads at 80%% of a 1 GiB limit: refusals");
}
