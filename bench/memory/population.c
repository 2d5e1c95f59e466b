/* Group `population`: whether a call's cost grows with the number of live blocks. One op is a free
 * and an allocation among a million small live blocks, and the peer is ours among 10,000. */
#include "churn.h"
#include "groups.h"

#include <stdio.h>
#include <stdlib.h>

#define FEW 10000
#define MANY 1000000

static churn small_blocks(size_t count)
{
    return (churn){"small", count, 256, 2 * KIB};
}

/* Leaves `count` blocks live with as many holes among them, so that free lists are long too. */
static void populate(size_t count)
{
    gpuctx *ctx = bench_context();
    churn sizes = small_blocks(count);
    uint64_t random = 1;
    void **blocks = bench_calloc(2 * count, sizeof(void *));
    for (size_t i = 0; i < 2 * count; i++)
        BENCH_OK(gpuctx_malloc(ctx, churn_size(&sizes, &random), &blocks[i]));
    for (size_t i = 0; i < 2 * count; i += 2)
        BENCH_OK(gpuctx_free(ctx, blocks[i + bench_random(&random) % 2]));
    BENCH_OK(gpuctx_release(ctx));
    free(blocks); /* the shutdown after the measurement ends those that are live */
}

static bench_figure measure(const churn *work, size_t live_blocks)
{
    field ours = {.entrants = {{.allocator = our_allocator(BENCH_DEVICE)}}, .count = 1};
    bench_figure figure;
    char name[64];
    (void)snprintf(name, sizeof(name), "Allocate and free, %s, %zu live", work->name, live_blocks);
    if (work->live_blocks < live_blocks) {
        do {
            populate(live_blocks);
        } while (bench_next_library());
    }
    churn_compare(&ours, work, name, 1, &figure);
    figure.name = live_blocks == FEW ? "ours among 10,000" : BENCH_OURS;
    return figure;
}

void population_rows(void)
{
    bench_figure few = measure(&churn_mix, FEW);
    bench_judge(measure(&churn_mix, MANY), BENCH_WITHIN, 1.5, few,
                "Allocate and free, mix, among 1,000,000 live blocks");

    churn any_of_few = small_blocks(FEW);
    churn any_of_many = small_blocks(MANY);
    /* Beside a baseline this row is noisy: it depends on the physical pages that each library
     * got. */
    bench_row row = {.note = "each op misses the CPU's caches"};
    row.peer = measure(&any_of_few, FEW);
    row.ours = measure(&any_of_many, MANY);
    bench_report(&row, "Replace any one of 1,000,000 live blocks");
}
