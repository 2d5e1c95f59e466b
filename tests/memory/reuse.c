/* Memory moves between contexts in stream order. */
#include "late_write.h"

static void the_freeing_stream_reuses_at_once(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    for (size_t bytes = 512; bytes <= POOL; bytes *= 128) {
        void *block = test_malloc(ctx, bytes);
        test_hold *hold = write_late(test_exec(ctx), block, bytes);
        CHECK_OK(gpuctx_free(ctx, block));
        CHECK(test_malloc(ctx, bytes) == block);
        test_release(hold);
        CHECK_OK(gpuctx_sync(ctx));
    }
}

static void without_pressure_nobody_waits_for_a_busy_block(void)
{
    warm_up();
    test_option("cache_limit", "0");
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    void *busy = test_malloc(ctx, POOL);
    test_hold *hold = write_late(test_exec(ctx), busy, POOL);
    CHECK_OK(gpuctx_free(ctx, busy));
    void *block = test_malloc(other, POOL);
    CHECK(!overlap(block, POOL, busy, POOL));
    CHECK_OK(gpuctx_fill(other, block, NEXT, POOL));
    CHECK_OK(gpuctx_sync(other));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(other));
}

static void a_busy_block_is_taken_behind_a_wait(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    for (size_t bytes = 512; bytes <= POOL; bytes *= 128) {
        void *block = test_malloc(ctx, bytes);
        test_hold *hold = write_late(test_exec(ctx), block, bytes);
        CHECK_OK(gpuctx_free(ctx, block));
        check_next_owner_waits(&hold, 1);
    }
}

static void the_freeing_context_orders_a_block_and_not_its_maker(void)
{
    confine_pool(POOL);
    gpuctx *freer = test_create(0);
    for (size_t bytes = 512; bytes <= POOL; bytes *= 128) {
        void *block = test_malloc(test_current(), bytes);
        test_hold *hold = write_late(test_exec(freer), block, bytes);
        CHECK_OK(gpuctx_free(freer, block));
        check_next_owner_waits(&hold, 1);
    }
    CHECK_OK(gpuctx_destroy(freer));
}

static void its_maker_waits_for_a_block_that_comes_back(void)
{
    confine_pool(POOL);
    gpuctx *maker = test_current();
    gpuctx *freer = test_create(0);
    void *block = test_malloc(maker, POOL);
    test_hold *hold = write_late(test_exec(freer), block, POOL);
    CHECK_OK(gpuctx_free(freer, block));
    CHECK_OK(gpuctx_fill(maker, test_malloc(maker, 256), NEXT, 256));
    CHECK(!test_stream_finishes(test_exec(maker), SETTLE_MS));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(freer));
}

/* Each neighbour's stream in turn is the last to be released. */
static void a_merge_keeps_every_dependency(void)
{
    enum { PARTS = 4 };
    confine_pool(POOL);
    gpuctx *owners[PARTS];
    for (size_t i = 0; i < PARTS; i++)
        owners[i] = test_create(0);
    for (size_t last = 0; last < PARTS; last++) {
        void *blocks[PARTS];
        test_hold *holds[PARTS];
        for (size_t i = 0; i < PARTS; i++)
            blocks[i] = test_malloc(owners[i], POOL / PARTS);
        for (size_t i = 0; i < PARTS; i++) {
            holds[(i + PARTS - 1 - last) % PARTS] =
                write_late(test_exec(owners[i]), blocks[i], POOL / PARTS);
            CHECK_OK(gpuctx_free(owners[i], blocks[i]));
        }
        check_next_owner_waits(holds, PARTS);
    }
    for (size_t i = 0; i < PARTS; i++)
        CHECK_OK(gpuctx_destroy(owners[i]));
}

static void a_block_passes_through_a_merge_to_a_third_stream(void)
{
    confine_pool(POOL);
    gpuctx *first = test_current();
    gpuctx *second = test_create(0);
    void *busy = test_malloc(first, POOL / 2);
    void *idle = test_malloc(second, POOL / 2);
    test_hold *hold = write_late(test_exec(first), busy, POOL / 2);
    CHECK_OK(gpuctx_free(first, busy));
    CHECK_OK(gpuctx_free(second, idle));
    CHECK_OK(gpuctx_free(second, test_malloc(second, POOL)));
    check_next_owner_waits(&hold, 1);
    CHECK_OK(gpuctx_destroy(second));
}

static void each_part_of_a_split_block_keeps_the_dependency(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    gpuctx *takers[] = {test_create(0), test_create(0)};
    gpuctx_stream streams[] = {test_stream_create(0), test_exec(takers[0]), test_stream_create(0),
                               test_exec(takers[1])};
    const size_t part = POOL / TEST_COUNT(streams);
    void *block = test_malloc(ctx, POOL);
    test_hold *hold = write_late(test_exec(ctx), block, POOL);
    CHECK_OK(gpuctx_free(ctx, block));
    for (size_t i = 0; i < TEST_COUNT(streams); i++) {
        void *taken = i % 2 ? test_malloc(takers[i / 2], part) : block_on(streams[i], part);
        test_fill(streams[i], taken, NEXT, part);
        CHECK(!test_stream_finishes(streams[i], SETTLE_MS));
    }
    test_release(hold);
    for (size_t i = 0; i < 2; i++) {
        test_stream_sync(streams[2 * i]);
        test_stream_destroy(streams[2 * i]);
        CHECK_OK(gpuctx_destroy(takers[i]));
    }
    CHECK(test_all_bytes(test_exec(ctx), block, NEXT, POOL));
}

static void a_free_from_another_device_is_ordered(void)
{
    test_needs_devices(2);
    confine_pool(POOL);
    gpuctx *abroad = test_create(1);
    gpuctx_stream stream = test_stream_create(1);
    for (int by_stream = 0; by_stream < 2; by_stream++) {
        void *block = test_malloc(test_current(), POOL);
        test_hold *hold = test_hold_stream(by_stream ? stream : test_exec(abroad));
        CHECK_OK(by_stream ? gpuctx_free_async(stream, block) : gpuctx_free(abroad, block));
        CHECK_THAT(test_stats(1).held_bytes + test_stats(1).live_bytes, ==, 0);
        check_next_owner_waits(&hold, 1);
    }
    test_stream_destroy(stream);
    CHECK_OK(gpuctx_destroy(abroad));
    check_pool_empties(0);
}

ON_BOTH_BACKINGS(TEST_CASE(the_freeing_stream_reuses_at_once),
                 TEST_CASE(without_pressure_nobody_waits_for_a_busy_block),
                 TEST_CASE(a_busy_block_is_taken_behind_a_wait),
                 TEST_CASE(the_freeing_context_orders_a_block_and_not_its_maker),
                 TEST_CASE(its_maker_waits_for_a_block_that_comes_back),
                 TEST_CASE(a_merge_keeps_every_dependency),
                 TEST_CASE(a_block_passes_through_a_merge_to_a_third_stream),
                 TEST_CASE(each_part_of_a_split_block_keeps_the_dependency),
                 TEST_CASE(a_free_from_another_device_is_ordered))
