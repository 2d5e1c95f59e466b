/* The time to a first usable block of many GiB, and to give it back to the driver. */
#include "groups.h"
#include "memory/refusals.h"
#include "ops/plain.h"

#include <stdio.h>

#define ROUNDS 5

typedef struct cold_side {
    bench_lane lane;
    bench_block starter; /* stays live, so that no sample pays for starting the pool */
    double get_ns[ROUNDS], give_ns[ROUNDS];
} cold_side;

static bool get_usable(const entrant *one, const bench_lane *lane, bench_block *block)
{
    if (!one->allocator->try_allocate(lane, block))
        return false;
    BENCH_CUDA(cudaMemsetAsync(block->ptr, 1, 1, lane->stream));
    entrant_sync(one, lane);
    return true;
}

static bool take_sample(const entrant *one, cold_side *side, size_t bytes, size_t round)
{
    bench_block block = {.bytes = bytes};
    size_t free_before = plain_free_bytes();
    double start = bench_now_ns();
    if (!get_usable(one, &side->lane, &block))
        return false;
    double usable = bench_now_ns();
    one->allocator->release(&side->lane, &block);
    entrant_sync(one, &side->lane);
    one->allocator->trim(one->pool);
    side->give_ns[round] = bench_now_ns() - usable;
    side->get_ns[round] = usable - start;
    /* A trim that kept the block would look fast, and would make the next round warm. */
    BENCH_REQUIRE(plain_free_bytes() + bytes / 2 > free_before);
    return true;
}

static void measure(const field *all, cold_side *sides, size_t bytes)
{
    char title[64];
    (void)snprintf(title, sizeof(title), "A first block of %zu GiB", bytes / GIB);
    if (bytes > plain_free_bytes()) {
        bench_skip(title, "the card is too small");
        return;
    }
    bool refused[2] = {0};
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t turn = 0; turn < all->count; turn++) {
            size_t i = (round + turn) % all->count;
            refused[i] = refused[i] || !take_sample(&all->entrants[i], &sides[i], bytes, round);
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
    bench_judge(give[0], BENCH_WITHIN, 1, give[1], "%s: give back", title);
}

void cold_rows(void)
{
    field all = field_with_cuda_pool(our_allocator(BENCH_DEVICE));
    cold_side sides[2] = {0};
    for (size_t i = 0; i < all.count; i++) {
        entrant_open(&all.entrants[i], 0);
        sides[i].lane = entrant_lane(&all.entrants[i]);
        sides[i].starter.bytes = 256;
        BENCH_REQUIRE(get_usable(&all.entrants[i], &sides[i].lane, &sides[i].starter));
    }
    measure(&all, sides, GIB);
    measure(&all, sides, 16 * GIB);
    measure(&all, sides, 40 * GIB);
    for (size_t i = all.count; i-- > 0;) {
        all.entrants[i].allocator->release(&sides[i].lane, &sides[i].starter);
        entrant_close(&all.entrants[i]);
    }
}
