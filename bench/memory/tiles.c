/* Group `tiles`: a large temporary alternates with many tiles, of which one stays. The kept tiles
 * end up all over the pool, so each temporary needs new addresses for memory that the pool already
 * holds.
 *
 * One op is a round of both, each with a sync, and the time is the mean of all rounds from a cold
 * pool. The peer is cudaMallocAsync. */
#include "groups.h"
#include "refusals.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct tiling {
    double share; /* of the card, for the temporary */
    size_t tile_bytes;
    size_t rounds;
} tiling;

static const tiling on_gpu = {0.5, 64 * MIB, 50};
static const tiling on_host = {0.375, 16 * MIB, 400};

static size_t temporary_bytes(const tiling *work)
{
    return (size_t)(work->share * (double)bench_card_bytes()) / GIB * GIB;
}

/* Gives the rounds that were completed, and their time. */
static size_t run_rounds(entrant *one, const tiling *work, double *elapsed_ns)
{
    size_t bytes = temporary_bytes(work);
    size_t count = bytes / work->tile_bytes;
    BENCH_REQUIRE(count > 0);
    bench_block *tiles = bench_calloc(count, sizeof(*tiles));
    bench_block *kept = bench_calloc(work->rounds, sizeof(*kept));
    uint64_t random = 1;
    size_t round = 0;
    entrant_open(one, 0);
    bench_lane lane = entrant_lane(one);
    double start = bench_now_ns();
    for (; round < work->rounds; round++) {
        bench_block temporary = {.bytes = bytes};
        if (!one->allocator->try_allocate(&lane, &temporary))
            break;
        one->allocator->release(&lane, &temporary);
        entrant_sync(one, &lane);
        if (!allocate_all(one, &lane, tiles, count, work->tile_bytes))
            break;
        size_t keep = bench_random(&random) % count;
        kept[round] = tiles[keep];
        for (size_t i = 0; i < count; i++)
            if (i != keep)
                one->allocator->release(&lane, &tiles[i]);
        entrant_sync(one, &lane);
    }
    *elapsed_ns = bench_now_ns() - start;
    for (size_t i = 0; i < round; i++)
        one->allocator->release(&lane, &kept[i]);
    entrant_close(one);
    free(kept);
    free(tiles);
    return round;
}

void tiles_rows(void)
{
    const tiling *work = bench_on_gpu() ? &on_gpu : &on_host;
    bench_enlarge_host_card();
    field all = field_with_cuda_pool(our_allocator(BENCH_DEVICE));
    bench_figure times[2] = {0};
    bool refused[2] = {0};
    char note[128] = "";
    for (size_t i = 0, used = 0; i < all.count; i++) {
        const char *name = all.entrants[i].allocator->name;
        double elapsed_ns = 0;
        size_t rounds = run_rounds(&all.entrants[i], work, &elapsed_ns);
        refused[i] = rounds < work->rounds;
        if (refused[i])
            used += (size_t)snprintf(note + used, sizeof(note) - used, "%s%s in round %zu",
                                     used ? ", " : "", name, rounds + 1);
        else
            times[i] = bench_exact(name, elapsed_ns / (double)rounds);
    }
    char title[128];
    (void)snprintf(title, sizeof(title), "%g%% of the card between %zu rounds of %zu MiB tiles",
                   100 * work->share, work->rounds, work->tile_bytes / MIB);
    report_refusals(&all, refused, note, title);
    bench_judge(times[0], BENCH_WITHIN, 1.5, times[1], "%s: a round", title);
}
