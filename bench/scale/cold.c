/* Group `cold`: the time to many usable GiB from a cold pool, and to give them back to the driver.
 * The first is the allocations, a memset of one byte and a sync. The second is the frees, a sync
 * and a trim. No sample is discarded. The peer is cudaMallocAsync. */
#include "groups.h"
#include "memory/churn.h"
#include "memory/refusals.h"
#include "ops/plain.h"

#include <stdio.h>
#include <stdlib.h>

#define ROUNDS 5
#define MANY_BLOCKS_BYTES (24 * GIB)

typedef struct cold_side {
    bench_lane lane;
    bench_block starter; /* stays live, so that no sample pays for starting the pool */
    double get_ns[ROUNDS], give_ns[ROUNDS];
} cold_side;

typedef struct request {
    bench_block *blocks;
    size_t count;
    size_t bytes; /* of them all */
} request;

static void release_first(const entrant *one, const bench_lane *lane, const request *work,
                          size_t count)
{
    for (size_t i = 0; i < count; i++)
        one->allocator->release(lane, &work->blocks[i]);
}

static bool get_usable(const entrant *one, const bench_lane *lane, const request *work)
{
    for (size_t i = 0; i < work->count; i++) {
        if (!one->allocator->try_allocate(lane, &work->blocks[i])) {
            release_first(one, lane, work, i);
            return false;
        }
    }
    BENCH_CUDA(cudaMemsetAsync(work->blocks[work->count - 1].ptr, 1, 1, lane->stream));
    entrant_sync(one, lane);
    return true;
}

static bool take_sample(const entrant *one, cold_side *side, const request *work, size_t round)
{
    size_t free_before = plain_free_bytes();
    double start = bench_now_ns();
    if (!get_usable(one, &side->lane, work))
        return false;
    double usable = bench_now_ns();
    release_first(one, &side->lane, work, work->count);
    entrant_sync(one, &side->lane);
    one->allocator->trim(one->pool);
    side->give_ns[round] = bench_now_ns() - usable;
    side->get_ns[round] = usable - start;
    /* A trim that kept the blocks would look fast, and would make the next round warm. */
    BENCH_REQUIRE(plain_free_bytes() + work->bytes / 2 > free_before);
    return true;
}

static void measure(const field *all, cold_side *sides, const request *work, const char *title,
                    bench_goal giving_back)
{
    if (work->bytes > plain_free_bytes()) {
        bench_skip(title, "the card is too small");
        return;
    }
    bool refused[2] = {0};
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t turn = 0; turn < all->count; turn++) {
            size_t i = (round + turn) % all->count;
            refused[i] = refused[i] || !take_sample(&all->entrants[i], &sides[i], work, round);
        }
    }
    bench_figure get[2] = {0};
    bench_figure give[2] = {0};
    for (size_t i = 0; i < all->count; i++) {
        const char *name = all->entrants[i].allocator->name;
        get[i] = bench_figure_of(name, sides[i].get_ns, refused[i] ? 0 : ROUNDS);
        give[i] = bench_figure_of(name, sides[i].give_ns, refused[i] ? 0 : ROUNDS);
    }
    if (refused[0] || refused[1])
        report_refusals(all, refused, NULL, title);
    bench_judge(get[0], BENCH_WITHIN, 1, get[1], "%s: allocate", title);
    bench_judge(give[0], giving_back, 1, give[1], "%s: give back", title);
}

static void measure_one_block(const field *all, cold_side *sides, size_t bytes)
{
    char title[64];
    (void)snprintf(title, sizeof(title), "A first block of %zu GiB", bytes / GIB);
    measure(all, sides, &(request){&(bench_block){.bytes = bytes}, 1, bytes}, title, BENCH_WITHIN);
}

static void measure_many_blocks(const field *all, cold_side *sides)
{
    const churn sizes = {.smallest = 64 * KIB, .largest = 32 * MIB};
    request work = {.blocks =
                        bench_calloc(MANY_BLOCKS_BYTES / sizes.smallest, sizeof(bench_block))};
    for (uint64_t random = 1; work.bytes < MANY_BLOCKS_BYTES; work.count++)
        work.bytes += work.blocks[work.count].bytes = churn_size(&sizes, &random);
    /* On an H100 this is level with the peer. About 420 pieces take 26 ms in the driver, and
     * clearing the map of addresses takes most of the rest. */
    measure(all, sides, &work,
            "A cold 24 GiB in blocks of 64 KiB to 32 MiB, the peer at its default threshold",
            BENCH_REPORT);
    free(work.blocks);
}

/* Opening CUDA's pool raised it. */
static void restore_release_threshold(const entrant *peer)
{
    uint64_t keep_nothing = 0;
    BENCH_CUDA(cudaMemPoolSetAttribute(peer->pool, cudaMemPoolAttrReleaseThreshold, &keep_nothing));
}

void cold_rows(void)
{
    field all = field_with_cuda_pool(our_allocator(BENCH_DEVICE));
    cold_side sides[2] = {0};
    for (size_t i = 0; i < all.count; i++) {
        entrant_open(&all.entrants[i], 0);
        sides[i].lane = entrant_lane(&all.entrants[i]);
        sides[i].starter.bytes = 256;
        request first = {&sides[i].starter, 1, sides[i].starter.bytes};
        BENCH_REQUIRE(get_usable(&all.entrants[i], &sides[i].lane, &first));
    }
    measure_one_block(&all, sides, GIB);
    measure_one_block(&all, sides, 16 * GIB);
    measure_one_block(&all, sides, 40 * GIB);
    if (all.count > 1)
        restore_release_threshold(&all.entrants[1]);
    measure_many_blocks(&all, sides);
    for (size_t i = all.count; i-- > 0;) {
        all.entrants[i].allocator->release(&sides[i].lane, &sides[i].starter);
        entrant_close(&all.entrants[i]);
    }
}
