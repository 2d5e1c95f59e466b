/* The twins of cudaMallocAsync and cudaFreeAsync, and uses on other streams. */
#include "late_write.h"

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
        check_write_waits(streams[i], block, hold);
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
    check_write_waits(successor, block, hold);
    CHECK_OK(gpuctx_free_async(successor, block));
    test_stream_sync(successor);
    test_stream_destroy(successor);
    check_pool_empties(0);
}

/* The library has caches for fewer streams than this, so the first stream's must make way. */
static void a_free_stays_ordered_after_many_other_streams(void)
{
    enum { STREAMS = 300 };
    test_needs_host("so many streams would share hardware queues with the held one");
    confine_pool(POOL);
    void *small[STREAMS];
    gpuctx_stream first = test_stream_create(0);
    void *block = block_on(first, POOL / 2);
    /* Allocated now, because a later request could take the block out of that cache. */
    for (size_t i = 0; i < STREAMS; i++)
        small[i] = test_malloc(test_current(), 256);
    test_hold *hold = write_late(first, block, POOL / 2);
    CHECK_OK(gpuctx_free_async(first, block));
    for (size_t i = 0; i < STREAMS; i++) {
        gpuctx_stream other = test_stream_create(0);
        CHECK_OK(gpuctx_free_async(other, small[i]));
        test_stream_destroy(other);
    }
    check_next_owner_waits(&hold, 1);
    test_stream_destroy(first);
}

static void take_on_own_default_stream(void *hold)
{
    test_use_device(0);
    void *block = block_on(GX_STREAM_PER_THREAD, POOL);
    check_write_waits(GX_STREAM_PER_THREAD, block, hold);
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

/* A block's list of uses is pruned when it grows long. */
static void a_use_until_the_free_outlasts_many_finished_ones(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, POOL);
    CHECK_OK(gpuctx_record_use(test_special(ctx), block, GPUCTX_USE_UNTIL_FREE));
    for (int i = 0; i < 40; i++) {
        gpuctx_stream brief = test_stream_create(0);
        CHECK_OK(gpuctx_record_use(brief, block, GPUCTX_USE_QUEUED));
        test_stream_destroy(brief);
    }
    test_hold *hold = write_late(test_special(ctx), block, POOL);
    CHECK_OK(gpuctx_free(ctx, block));
    check_next_owner_waits(&hold, 1);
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

static void a_capturing_stream_names_its_own_device(void)
{
    test_needs_devices(2);
    test_use_device(0);
    gpuctx_stream stream = test_stream_create(1);
    test_capture_begin(stream, GX_MODE_GLOBAL);
    void *block = block_on(stream, 256);
    CHECK_THAT(test_stats(1).live_bytes, ==, 512);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_OK(gpuctx_free_async(stream, block));
    CHECK_THAT(test_capture_end(stream, NULL), ==, GX_SUCCESS);
    test_stream_destroy(stream);
}

static void begin_capture(void *stream)
{
    test_capture_begin(stream, GX_MODE_RELAXED);
}

static void a_lent_stream_may_begin_a_capture_during_the_free(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream lent = test_stream_create(0);
    void *block = test_malloc(ctx, 256);
    CHECK_OK(gpuctx_record_use(lent, block, GPUCTX_USE_UNTIL_FREE));
    test_before_call(CALL(event_record), 1, begin_capture, lent);
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_capture_end(lent, NULL), ==, GX_SUCCESS);
    test_stream_destroy(lent);
}

ON_BOTH_BACKINGS(TEST_CASE(a_free_on_any_stream_is_ordered),
                 TEST_CASE(an_allocation_on_any_stream_is_ordered),
                 TEST_CASE(a_stream_may_go_right_after_the_free),
                 TEST_CASE(a_free_stays_ordered_after_many_other_streams),
                 TEST_CASE(per_thread_streams_are_not_one_stream),
                 TEST_CASE(reuse_waits_for_every_recorded_use),
                 TEST_CASE(a_use_until_the_free_outlasts_many_finished_ones),
                 TEST_CASE(a_recorded_use_binds_the_freeing_stream_too),
                 TEST_CASE(a_capturing_stream_names_its_own_device),
                 TEST_CASE(a_lent_stream_may_begin_a_capture_during_the_free))
