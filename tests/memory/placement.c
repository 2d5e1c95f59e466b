/* Where blocks are put, judged by how much memory the pool then needs. */
#include "common.h"

#define BLOCKS 64

/* No clock decides where a block goes or whether memory exists, so here the clock stands still. */
/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*,readability-identifier-naming): the linker's name */
uint64_t __wrap_gx_now_ns(void);
uint64_t __wrap_gx_now_ns(void)
{
    return 1000000000;
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*,readability-identifier-naming) */

static gx_code (*plain_record)(gpuctx_native_event event, gpuctx_stream stream);

static gx_code record_and_finish(gpuctx_native_event event, gpuctx_stream stream)
{
    gx_code code = plain_record(event, stream);
    return code == GX_SUCCESS ? gx_driver.stream_sync(stream) : code;
}

/* Placement depends on which fences have passed. On an idle stream a GPU's pass at once, but the
 * host backend's wait for a worker to be scheduled. Lasts until the next shutdown. */
static void pass_fences_at_once(void)
{
    plain_record = gx_driver.event_record;
    gx_driver.event_record = record_and_finish;
}

static void replace(gpuctx *maker, gpuctx *freer, void **block, size_t bytes)
{
    REQUIRE_OK(gpuctx_free(freer, *block));
    *block = test_malloc(maker, bytes);
}

static size_t held_by_small_blocks(uint64_t sequence)
{
    test_option("backing", "pages");
    test_option("device_limit", "600M");
    gpuctx *ctx = test_current();
    pass_fences_at_once();
    test_random random = test_random_start(sequence);
    void *small[BLOCKS] = {0};
    void *large[8] = {0};
    for (int step = 0; step < 2000; step++) {
        replace(ctx, ctx, &small[test_random_below(&random, BLOCKS)],
                test_random_size(&random, 256, 128 * GX_KIB));
        replace(ctx, ctx, &large[test_random_below(&random, TEST_COUNT(large))],
                GX_MIB + test_random_below(&random, 70 * GX_MIB));
        if (step % 50 == 0) { /* this fits only once the free pages have moved */
            size_t room = 580 * GX_MIB - test_stats(0).live_bytes;
            void *block = NULL;
            if (gpuctx_malloc(ctx, room, &block) == GPUCTX_OK)
                CHECK_OK(gpuctx_free(ctx, block));
        }
    }
    for (size_t i = 0; i < TEST_COUNT(large); i++)
        CHECK_OK(gpuctx_free(ctx, large[i]));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_trim(0, 0));
    size_t held = test_stats(0).held_bytes;
    CHECK_OK(gpuctx_shutdown());
    return held;
}

/* Now and then one sequence ends above the bound. With either rule for small blocks removed, all
 * do.
 */
static void small_blocks_stay_together_while_pages_move(void)
{
    enum { SEQUENCES = 6 };
    test_needs_host("moving pages is slow on a device");
    size_t total = 0;
    for (uint64_t sequence = 0; sequence < SEQUENCES; sequence++)
        total += held_by_small_blocks(sequence);
    CHECK_THAT(total / SEQUENCES, <=, 12 * GX_MIB);
}

static void hand_over_blocks(bool freers_last)
{
    enum { PAIRS = 8, BURST = 16, STEPS = 200000 };
    test_needs_host("it takes gigabytes");
    test_option("backing", "pages");
    test_random random = test_random_start(0);
    gpuctx *contexts[2 * PAIRS];
    void *rings[PAIRS][BLOCKS] = {0};
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        test_exec(contexts[i] = test_create(0));
    pass_fences_at_once();
    for (size_t step = 0; step < STEPS; step++) {
        size_t pair = step / BURST % PAIRS;
        size_t turn = step / BURST / PAIRS * BURST + step % BURST;
        replace(contexts[pair], contexts[PAIRS + pair], &rings[pair][turn % BLOCKS],
                test_random_size(&random, 256, 16 * GX_MIB));
        if (!freers_last) /* so that it never gathers a surplus */
            REQUIRE_OK(gpuctx_release(contexts[PAIRS + pair]));
    }
    /* About 800 MiB are live. With no shedding, the makers' leftovers take this past 3 GiB. */
    CHECK_THAT(test_stats(0).held_peak, <=, 2 * GX_GIB);
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        CHECK_OK(gpuctx_destroy(contexts[i]));
}

static void memory_stays_level_when_blocks_are_freed_elsewhere(void)
{
    hand_over_blocks(true);
}

static void memory_stays_level_when_passing_contexts_free_them(void)
{
    hand_over_blocks(false);
}

/* One block in ten lives long, and one in `every` is freed on another context. */
static void churn_around_survivors(size_t every)
{
    enum { MAKERS = 8, SHORT_LIVED = 200, STEPS = 400000 };
    test_needs_host("it takes gigabytes");
    test_option("backing", "pages");
    test_random random = test_random_start(0);
    gpuctx *contexts[MAKERS];
    void *blocks[4000] = {0};
    for (size_t i = 0; i < MAKERS; i++)
        test_exec(contexts[i] = test_create(0));
    gpuctx *freer = test_current();
    pass_fences_at_once();
    for (size_t step = 0; step < STEPS; step++) {
        size_t slot = test_random_below(&random, step % 10 ? SHORT_LIVED : TEST_COUNT(blocks));
        gpuctx *maker = contexts[slot % MAKERS];
        replace(maker, test_random_below(&random, every) ? maker : freer, &blocks[slot],
                test_random_size(&random, 256, 4 * GX_MIB));
    }
    /* With no gleaning, it is more than twice. */
    CHECK_THAT(test_stats(0).held_peak, <=, test_stats(0).live_bytes / 5 * 9);
    for (size_t i = 0; i < MAKERS; i++)
        CHECK_OK(gpuctx_destroy(contexts[i]));
}

static void many_contexts_use_the_gaps_between_survivors(void)
{
    churn_around_survivors(8);
}

static void the_gaps_are_used_when_every_block_is_freed_elsewhere(void)
{
    churn_around_survivors(1);
}

static void fragments_that_fit_nothing_cost_few_events(void)
{
    enum { HOLES = 20000, STEPS = 10000 };
    test_needs_host("it counts events, which depend on when fences pass");
    test_option("backing", "pages");
    gpuctx *maker = test_current();
    gpuctx *freer = test_create(0);
    test_exec(maker);
    pass_fences_at_once();
    static void *holes[HOLES];
    for (size_t i = 0; i < HOLES; i++) {
        holes[i] = test_malloc(maker, 4 * GX_KIB);
        test_malloc(maker, 4 * GX_KIB);
    }
    for (size_t i = 0; i < HOLES; i++)
        CHECK_OK(gpuctx_free(freer, holes[i]));
    uint64_t records = test_calls(CALL(event_record));
    void *block = NULL;
    for (int step = 0; step < STEPS; step++)
        replace(maker, freer, &block, 8 * GX_KIB);
    CHECK_THAT(test_calls(CALL(event_record)) - records, <, STEPS / 20);
    CHECK_OK(gpuctx_destroy(freer));
}

typedef struct fifo {
    void *blocks[3000];
    size_t oldest, count;
} fifo;

static int evict_oldest(int device, size_t bytes, void *arg)
{
    (void)device, (void)bytes;
    fifo *cache = arg;
    return cache->oldest < cache->count &&
           CHECK_OK(gpuctx_free(test_current(), cache->blocks[cache->oldest++]));
}

/* The gaps between a cache's small blocks are not memory that is on its way. */
static void a_request_at_the_limit_waits_for_nothing_that_is_not_coming(void)
{
    test_needs_host("moving pages is slow on a device");
    test_option("device_limit", "1G");
    gpuctx *ctx = test_current();
    test_exec(ctx);
    pass_fences_at_once();
    static fifo cache;
    CHECK_OK(gpuctx_set_oom_callback(evict_oldest, &cache));
    test_random random = test_random_start(0);
    while (cache.count < TEST_COUNT(cache.blocks)) {
        void *block = test_malloc(ctx, test_random_size(&random, 256, 32 * GX_MIB));
        cache.blocks[cache.count++] = block;
    }
    CHECK_THAT(cache.oldest, >, cache.count / 2);
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
}

TEST_MAIN(TEST_CASE(a_request_at_the_limit_waits_for_nothing_that_is_not_coming),
          TEST_CASE(many_contexts_use_the_gaps_between_survivors),
          TEST_CASE(the_gaps_are_used_when_every_block_is_freed_elsewhere),
          TEST_CASE(fragments_that_fit_nothing_cost_few_events),
          TEST_CASE(small_blocks_stay_together_while_pages_move),
          TEST_CASE(memory_stays_level_when_blocks_are_freed_elsewhere),
          TEST_CASE(memory_stays_level_when_passing_contexts_free_them))
