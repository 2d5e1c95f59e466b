/* Memory moves in stream order. Most cases leave a late write queued behind a hold, free the block,
 * and make someone else take it from a pool that has nothing else. */
#include "common.h"

#define POOL (8 * GX_MIB)

enum { LATE = 1, NEXT = 2 };

static test_hold *write_late(gpuctx_stream stream, void *block, size_t bytes)
{
    test_hold *hold = test_hold_stream(stream);
    test_fill(stream, block, LATE, bytes);
    return hold;
}

/* A new context takes the whole pool without blocking; its write must wait for every hold. */
static void check_next_owner_waits(test_hold *const *holds, size_t count)
{
    gpuctx *next = test_create(0);
    void *block = test_malloc(next, POOL);
    CHECK_OK(gpuctx_fill(next, block, NEXT, POOL));
    for (size_t i = 0; i < count; i++) {
        CHECK(!test_stream_finishes(test_exec(next), SETTLE_MS));
        CHECK(test_is_held(holds[i]));
        test_release(holds[i]);
    }
    CHECK(test_all_bytes(test_exec(next), block, NEXT, POOL));
    CHECK_OK(gpuctx_free(next, block));
    CHECK_OK(gpuctx_destroy(next));
}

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

static void a_free_on_any_stream_is_ordered(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    gpuctx_stream foreign = test_stream_create(0);
    const gpuctx_stream streams[] = {NULL,    GX_STREAM_LEGACY, GX_STREAM_PER_THREAD,
                                     foreign, test_exec(ctx),   test_special(ctx)};
    for (size_t i = 0; i < TEST_COUNT(streams); i++) {
        size_t bytes = i % 2 ? POOL : 512;
        void *block = block_on(streams[i], bytes);
        test_hold *hold = write_late(streams[i], block, bytes);
        CHECK_OK(gpuctx_free_async(streams[i], block));
        check_next_owner_waits(&hold, 1);
    }
    test_stream_destroy(foreign);
    check_pool_empties(0);
}

static void an_allocation_on_any_stream_is_ordered(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    gpuctx_stream foreign = test_stream_create(0);
    const gpuctx_stream streams[] = {NULL, GX_STREAM_PER_THREAD, foreign, test_special(ctx)};
    for (size_t i = 0; i < TEST_COUNT(streams); i++) {
        void *block = test_malloc(ctx, POOL);
        test_hold *hold = write_late(test_exec(ctx), block, POOL);
        CHECK_OK(gpuctx_free(ctx, block));
        block = block_on(streams[i], POOL);
        test_fill(streams[i], block, NEXT, POOL);
        CHECK(!test_stream_finishes(streams[i], SETTLE_MS));
        test_release(hold);
        CHECK(test_all_bytes(streams[i], block, NEXT, POOL));
        CHECK_OK(gpuctx_free_async(streams[i], block));
    }
    test_stream_destroy(foreign);
}

/* CUDA may give the new stream the old one's handle. */
static void a_stream_may_go_right_after_the_free(void)
{
    confine_pool(POOL);
    gpuctx_stream doomed = test_stream_create(0);
    void *block = block_on(doomed, POOL);
    test_hold *hold = write_late(doomed, block, POOL);
    CHECK_OK(gpuctx_free_async(doomed, block));
    test_stream_destroy(doomed);
    gpuctx_stream successor = test_stream_create(0);
    block = block_on(successor, POOL);
    test_fill(successor, block, NEXT, POOL);
    CHECK(!test_stream_finishes(successor, SETTLE_MS));
    test_release(hold);
    CHECK(test_all_bytes(successor, block, NEXT, POOL));
    CHECK_OK(gpuctx_free_async(successor, block));
    test_stream_sync(successor);
    test_stream_destroy(successor);
    check_pool_empties(0);
}

static void take_on_own_default_stream(void *hold)
{
    test_use_device(0);
    void *block = block_on(GX_STREAM_PER_THREAD, POOL);
    test_fill(GX_STREAM_PER_THREAD, block, NEXT, POOL);
    CHECK(!test_stream_finishes(GX_STREAM_PER_THREAD, SETTLE_MS));
    test_release(hold);
    CHECK(test_all_bytes(GX_STREAM_PER_THREAD, block, NEXT, POOL));
}

static void per_thread_streams_are_not_one_stream(void)
{
    confine_pool(POOL);
    void *block = block_on(GX_STREAM_PER_THREAD, POOL);
    test_hold *hold = write_late(GX_STREAM_PER_THREAD, block, POOL);
    CHECK_OK(gpuctx_free_async(GX_STREAM_PER_THREAD, block));
    test_thread_join(test_thread_start(take_on_own_default_stream, hold));
}

static void reuse_waits_for_every_recorded_use(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    for (size_t last = 0; last < 3; last++) {
        gpuctx_stream early = test_stream_create(0);
        gpuctx_stream lasting = test_stream_create(0);
        char *block = test_malloc(ctx, POOL);
        test_hold *holds[3];
        holds[last] = write_late(early, block, 256);
        CHECK_OK(gpuctx_record_use(early, block + POOL - 1, GPUCTX_USE_QUEUED));
        test_stream_destroy(early);
        CHECK_OK(gpuctx_record_use(lasting, block, GPUCTX_USE_UNTIL_FREE));
        holds[(last + 1) % 3] = write_late(lasting, block + 256, 256);
        holds[(last + 2) % 3] = write_late(test_exec(ctx), block + 512, 256);
        CHECK_OK(gpuctx_free(ctx, block));
        test_stream_destroy(lasting);
        check_next_owner_waits(holds, 3);
    }
}

static void a_recorded_use_binds_the_freeing_stream_too(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    gpuctx_stream user = test_special(ctx);
    void *block = test_malloc(ctx, POOL);
    test_hold *hold = write_late(user, block, POOL);
    CHECK_OK(gpuctx_record_use(user, block, GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK(test_stream_finishes(test_exec(ctx), TEST_PATIENCE_MS));
    block = test_malloc(ctx, POOL);
    CHECK_OK(gpuctx_fill(ctx, block, NEXT, POOL));
    CHECK(!test_stream_finishes(test_exec(ctx), SETTLE_MS));
    test_release(hold);
    CHECK(test_all_bytes(test_exec(ctx), block, NEXT, POOL));

    /* The next block in the same place has no such use. */
    hold = test_hold_stream(user);
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_fill(ctx, test_malloc(ctx, POOL), NEXT, POOL));
    CHECK(test_stream_finishes(test_exec(ctx), TEST_PATIENCE_MS));
    test_release(hold);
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
                 TEST_CASE(a_free_on_any_stream_is_ordered),
                 TEST_CASE(an_allocation_on_any_stream_is_ordered),
                 TEST_CASE(a_stream_may_go_right_after_the_free),
                 TEST_CASE(per_thread_streams_are_not_one_stream),
                 TEST_CASE(reuse_waits_for_every_recorded_use),
                 TEST_CASE(a_recorded_use_binds_the_freeing_stream_too),
                 TEST_CASE(a_free_from_another_device_is_ordered))
