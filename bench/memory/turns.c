/* Group `turns`: contexts take turns to allocate one large block, fill a little of it, free it and
 * sync. So one block's worth of memory could serve them all. The figure is peak held over that, and
 * there is no peer. */
#include "field.h"
#include "groups.h"

#include <semaphore.h>

#define CONTEXTS 8
#define ROUNDS 4
#define FILLED_BYTES 16

typedef struct circle {
    size_t bytes;
    sem_t turns[BENCH_MAX_THREADS];
} circle;

static void take_turn(gpuctx *ctx, size_t bytes)
{
    void *block = NULL;
    BENCH_OK(gpuctx_malloc(ctx, bytes, &block));
    BENCH_OK(gpuctx_fill(ctx, block, 1, FILLED_BYTES));
    BENCH_OK(gpuctx_free(ctx, block));
    BENCH_OK(gpuctx_sync(ctx));
}

static void among_contexts(size_t bytes)
{
    gpuctx *all[CONTEXTS];
    for (size_t i = 0; i < CONTEXTS; i++)
        BENCH_OK(gpuctx_create(0, &all[i]));
    for (size_t turn = 0; turn < ROUNDS * CONTEXTS; turn++)
        take_turn(all[turn % CONTEXTS], bytes);
    for (size_t i = 0; i < CONTEXTS; i++)
        BENCH_OK(gpuctx_destroy(all[i]));
}

static void sit_in_circle(void *arg, int thread)
{
    circle *shared = arg;
    for (int round = 0; round < ROUNDS; round++) {
        BENCH_REQUIRE(sem_wait(&shared->turns[thread]) == 0);
        take_turn(bench_context(), shared->bytes);
        BENCH_REQUIRE(sem_post(&shared->turns[(thread + 1) % BENCH_MAX_THREADS]) == 0);
    }
}

static void among_threads(size_t bytes)
{
    circle shared = {.bytes = bytes};
    for (size_t i = 0; i < BENCH_MAX_THREADS; i++)
        BENCH_REQUIRE(sem_init(&shared.turns[i], 0, i == 0) == 0);
    bench_on_threads(BENCH_MAX_THREADS, sit_in_circle, &shared);
    for (size_t i = 0; i < BENCH_MAX_THREADS; i++)
        sem_destroy(&shared.turns[i]);
}

static void measure(const char *who, void (*take_turns)(size_t bytes), const char *size,
                    size_t bytes)
{
    take_turns(bytes);
    bench_row row = {.ours = bench_exact(BENCH_OURS, (double)bench_stats().held_peak),
                     .peer = bench_exact("peak live", (double)bytes),
                     .goal = BENCH_WITHIN,
                     .target = 1.1,
                     .unit = "bytes"};
    BENCH_OK(gpuctx_shutdown());
    bench_report(&row, "Peak held, %s take turns with %s", who, size);
}

static void measure_both(const char *size, size_t bytes)
{
    measure("8 contexts", among_contexts, size, bytes);
    measure("16 threads", among_threads, size, bytes);
}

void turn_rows(void)
{
    measure_both("a tenth of the card", bench_card_bytes() / 10);
    measure_both("64 MiB", 64 * MIB);
}
