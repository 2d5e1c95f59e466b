/* gpuctx_malloc_async on many streams that are not known to stay alive. */
#include "late_write.h"

#include "heap/map.h"

static void check_many_streams(bool lagging)
{
    enum { STREAMS = 400 };
    test_needs_host("so many streams would share hardware queues with the held one");
    gpuctx_stream streams[STREAMS];
    gpuctx_stream leader = test_stream_create(0);
    test_hold *hold = lagging ? test_hold_stream(leader) : NULL;
    for (size_t i = 0; i < STREAMS; i++)
        test_stream_order(streams[i] = test_stream_create(0), leader);
    for (size_t i = 0; i < (size_t)3 * STREAMS; i++) {
        gpuctx_stream stream = streams[i % STREAMS];
        CHECK_OK(gpuctx_free_async(stream, block_on(stream, 8 * POOL)));
        if (!lagging)
            test_stream_sync(stream);
    }
    if (lagging)
        CHECK_THAT(test_stats(0).held_peak, ==, 8 * POOL * STREAMS);
    else
        CHECK_THAT(test_stats(0).held_peak, ==, 8 * POOL);
    CHECK_THAT(test_calls(CALL(event_query)), <, 3 * STREAMS * 40);

    if (hold)
        test_release(hold);
    for (size_t i = 0; i < STREAMS; i++)
        test_stream_destroy(streams[i]);
    test_stream_destroy(leader);
}

static void small_blocks_do_not_keep_many_streams_from_sharing(void)
{
    enum { STREAMS = 100 };
    gpuctx_stream streams[STREAMS];
    char *small[STREAMS];
    for (size_t i = 0; i < STREAMS; i++)
        small[i] = block_on(streams[i] = test_stream_create(0), 4096);
    for (size_t i = 0; i < (size_t)3 * STREAMS; i++) {
        gpuctx_stream stream = streams[i % STREAMS];
        CHECK_OK(gpuctx_free_async(stream, block_on(stream, 64 * GX_MIB)));
        test_stream_sync(stream);
    }
    CHECK_THAT(test_stats(0).held_peak, <, 3 * 64 * GX_MIB);
    /* Large blocks in that gap would scatter the stream's small ones. */
    CHECK_THAT(gx_state_of(gx_map_peek((uintptr_t)small[0] + 4096)), ==, GX_CACHED);
    for (size_t i = 0; i < STREAMS; i++)
        test_stream_destroy(streams[i]);
}

static void many_lagging_streams_keep_a_block_each(void)
{
    check_many_streams(true);
}

static void many_idle_streams_share_their_blocks(void)
{
    check_many_streams(false);
}

static void a_small_survivor_on_each_stream_does_not_take_a_page(void)
{
    enum { STREAMS = 400 };
    gpuctx_stream streams[STREAMS];
    for (size_t i = 0; i < STREAMS; i++) {
        streams[i] = test_stream_create(0);
        CHECK_OK(gpuctx_free_async(streams[i], block_on(streams[i], 64 * GX_MIB)));
        block_on(streams[i], 256);
        test_stream_sync(streams[i]);
    }
    CHECK_THAT(test_stats(0).held_peak, <, STREAMS * GX_PAGE_BYTES / 3);
    for (size_t i = 0; i < STREAMS; i++)
        test_stream_destroy(streams[i]);
}

TEST_MAIN(TEST_CASE(a_small_survivor_on_each_stream_does_not_take_a_page),
          TEST_CASE(many_lagging_streams_keep_a_block_each),
          TEST_CASE(many_idle_streams_share_their_blocks),
          TEST_CASE(small_blocks_do_not_keep_many_streams_from_sharing))
