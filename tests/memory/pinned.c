/* The pinned cache. */
#include "common.h"

#include "heap/heaps.h"
#include "stores/pinned_frees.h"

#define LIMIT (8 * GX_MIB)

static void blocks_are_pinned_and_mapped(void)
{
    gpuctx *ctx = test_current();
    char *block = pinned_block(ctx, 5000);
    gx_pointer_info info;
    CHECK(gx_driver.pointer_info(block + 4999, &info) == GX_SUCCESS && info.kind == GX_PINNED);
    memset(block, 1, 5000);
    void *address = NULL;
    REQUIRE_OK(gpuctx_host_device_address(ctx, block + 100, &address));
    test_fill(test_exec(ctx), address, 2, 1);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(block[99] == 1 && block[100] == 2 && block[101] == 1);
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
}

static void rounding_wastes_at_most_an_eighth(void)
{
    gpuctx *ctx = test_current();
    for (size_t bytes = 4097; bytes < 40 * GX_MIB; bytes += bytes / 5) {
        void *block = pinned_block(ctx, bytes);
        size_t live = test_stats(0).pinned_live_bytes;
        CHECK_THAT(live, >=, bytes);
        CHECK_THAT(live, <=, bytes + bytes / 8);
        CHECK_OK(gpuctx_host_free(NULL, block));
    }
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).pinned_held_bytes, ==, 0);
    CHECK_THAT(test_live(TEST_PINNED_BUFFERS), ==, 0);

    const size_t awkward = 32 * GX_MIB + 1;
    pinned_block(ctx, awkward);
    CHECK_THAT(test_stats(0).pinned_held_bytes, <=, awkward + awkward / 8);
}

static void a_warm_loop_never_calls_the_driver(void)
{
    gpuctx *ctx = test_current();
    test_exec(ctx);
    test_special(ctx);
    uint64_t allocations = 0;
    for (int round = 0; round < 300; round++) {
        if (round == 10)
            allocations = test_calls(CALL(pinned_alloc));
        void *blocks[6];
        for (size_t i = 0; i < TEST_COUNT(blocks); i++)
            blocks[i] = pinned_block(ctx, (size_t)100 << 3 * i);
        for (size_t i = 0; i < TEST_COUNT(blocks); i++)
            CHECK_OK(gpuctx_host_free(round % 3 ? ctx : NULL, blocks[i]));
        CHECK_OK(gpuctx_sync(ctx));
    }
    CHECK_THAT(test_calls(CALL(pinned_alloc)), ==, allocations);
    CHECK_THAT(test_calls(CALL(pinned_free)), ==, 0);
}

/* A class gives its newest block first, and merged memory its lowest. */
static void a_full_cache_merges_its_large_blocks_first(void)
{
    gpuctx *ctx = test_current();
    void *small[2] = {pinned_block(ctx, 4096), pinned_block(ctx, 4096)};
    void *large[40];
    for (size_t i = 0; i < TEST_COUNT(large); i++)
        large[i] = pinned_block(ctx, GX_MIB);
    for (size_t i = 0; i < TEST_COUNT(large); i++)
        CHECK_OK(gpuctx_host_free(NULL, large[i]));
    for (size_t i = 0; i < TEST_COUNT(small); i++)
        CHECK_OK(gpuctx_host_free(NULL, small[i]));
    size_t held = test_stats(0).pinned_held_bytes;
    for (size_t i = 0; i < TEST_COUNT(large); i++)
        pinned_block(ctx, GX_MIB / 2);
    CHECK_THAT(test_stats(0).pinned_held_bytes, ==, held);
    CHECK(pinned_block(ctx, 4096) == small[1]);
}

/* One poll is of the new fence, as it is recorded, and one of the oldest. */
static void each_fence_on_a_lagging_stream_costs_two_polls(void)
{
    enum { FENCES = 8 };
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_exec(ctx);
    void *blocks[FENCES * GX_FREES_PER_DEFERRAL];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        blocks[i] = pinned_block(ctx, 512);
    test_hold *hold = test_hold_stream(stream);
    uint64_t polls = test_calls(CALL(event_query));
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_host_free(ctx, blocks[i]));
    CHECK_THAT(test_calls(CALL(event_query)) - polls, <=, 2 * FENCES);
    test_release(hold);
}

static void a_loop_that_never_syncs_stays_bounded(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_exec(ctx);
    for (int round = 0; round < 2000; round++) {
        CHECK_OK(gpuctx_host_free(ctx, pinned_block(ctx, 256 * GX_KIB)));
        test_stream_sync(stream);
    }
    CHECK_THAT(test_stats(0).pinned_held_bytes, <=, 32 * GX_MIB);
}

static void frees_share_a_fence_even_in_a_full_pool(void)
{
    const uint64_t frees = 4096;
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_exec(ctx);
    pinned_block(ctx, 4 * GX_KIB);
    gpuctx_stats stats = test_stats(0);
    for (size_t live = 32 * GX_KIB; live < stats.pinned_held_bytes; live += 4 * GX_KIB)
        pinned_block(ctx, 4 * GX_KIB);
    uint64_t records = test_calls(CALL(event_record));
    for (uint64_t i = 0; i < frees; i++) {
        CHECK_OK(gpuctx_host_free(ctx, pinned_block(ctx, 4 * GX_KIB)));
        test_stream_sync(stream);
    }
    CHECK_THAT(test_calls(CALL(event_record)) - records, <=, frees / 32);
    CHECK_THAT(test_stats(0).pinned_held_bytes, <=, 2 * stats.pinned_held_bytes);
}

/* Takes more than the cache holds, and is given none of `block`. */
static void check_out_of_reach(gpuctx *ctx, const void *block, size_t bytes)
{
    void **taken = NULL;
    for (size_t left = test_stats(0).pinned_held_bytes / bytes + 1; left > 0; left--) {
        void **next = pinned_block(ctx, bytes);
        CHECK(!overlap(next, bytes, block, bytes));
        *next = taken;
        taken = next;
    }
    while (taken) {
        void **next = *taken;
        CHECK_OK(gpuctx_host_free(NULL, taken));
        taken = next;
    }
}

static void a_block_waits_for_both_streams(void)
{
    gpuctx *ctx = test_current();
    const gpuctx_stream streams[] = {test_exec(ctx), test_special(ctx)};
    for (size_t i = 0; i < 8; i++) {
        size_t bytes = i % 4 < 2 ? 1000 : GX_MIB;
        void *block = pinned_block(ctx, bytes);
        test_hold *hold = test_hold_stream(streams[i % 2]);
        CHECK_OK(gpuctx_host_free(ctx, block));
        if (i >= 4) /* takes the block from its context, and keeps all memory */
            CHECK_OK(gpuctx_trim(0, SIZE_MAX));
        check_out_of_reach(ctx, block, bytes);
        test_release(hold);
        CHECK_OK(gpuctx_sync(ctx));
    }
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).pinned_held_bytes, ==, 0);
}

static void a_block_waits_for_a_recorded_use(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    for (int i = 0; i < 4; i++) {
        char *block = pinned_block(ctx, 1000);
        test_hold *hold = test_hold_stream(stream);
        CHECK_OK(gpuctx_record_use(stream, block + 999,
                                   i % 2 ? GPUCTX_USE_QUEUED : GPUCTX_USE_UNTIL_FREE));
        CHECK_OK(gpuctx_host_free(i < 2 ? ctx : NULL, block));
        CHECK_OK(gpuctx_sync(ctx));
        check_out_of_reach(ctx, block, 1000);
        test_release(hold);
    }
    test_stream_sync(stream);
    test_stream_destroy(stream);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).pinned_held_bytes, ==, 0);
}

static void at_the_limit_a_request_waits_for_blocks_in_flight(void)
{
    test_option("pinned_limit", "%zu", LIMIT);
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    void *block = pinned_block(ctx, LIMIT);
    for (int i = 0; i < 4; i++) {
        test_hold *hold = test_hold_for(i % 2 ? test_exec(ctx) : test_special(ctx), SETTLE_MS);
        CHECK_OK(gpuctx_host_free(ctx, block));
        block = pinned_block(i < 2 ? ctx : other, LIMIT);
        CHECK(!test_is_held(hold));
        CHECK_THAT(test_stats(0).pinned_held_bytes, ==, LIMIT);
    }
    CHECK_OK(gpuctx_destroy(other));
}

static void only_live_blocks_make_a_request_fail(void)
{
    enum { PIECES = 16 };
    test_option("pinned_limit", "%zu", LIMIT);
    gpuctx *ctx = test_current();
    void *pieces[PIECES];
    void *ptr = UNTOUCHED;
    for (size_t i = 0; i < PIECES; i++)
        pieces[i] = pinned_block(ctx, LIMIT / PIECES);
    CHECK_STATUS(gpuctx_host_alloc(ctx, 1, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_MESSAGE("pinned_limit");
    CHECK_MESSAGE("gpuctx_trim");
    CHECK(ptr == UNTOUCHED);
    test_hold_for(test_exec(ctx), SETTLE_MS);
    for (size_t i = 0; i < PIECES; i++)
        CHECK_OK(gpuctx_host_free(i % 2 ? ctx : NULL, pieces[i]));
    void *whole = pinned_block(ctx, LIMIT);
    /* Slabs that are too small stay until a trim. */
    if (!gx_heap_if_made(0, true)->maps_pieces) {
        CHECK_OK(gpuctx_host_free(NULL, whole));
        CHECK_OK(gpuctx_trim(0, 0));
        pinned_block(ctx, LIMIT);
    }
    CHECK_THAT(test_stats(0).pinned_held_bytes, ==, LIMIT);
}

static void free_without_a_context(void *block)
{
    gpuctx *ctx;
    CHECK_OK(gpuctx_host_free(NULL, block));
    CHECK_STATUS(gpuctx_find_current(&ctx), GPUCTX_ERR_NOT_FOUND);
    CHECK_THAT(test_current_device(), ==, -1);
}

static void a_thread_with_no_context_frees_a_block(void)
{
    test_option("pinned_limit", "%zu", LIMIT);
    gpuctx *ctx = test_current();
    for (int i = 0; i < 2; i++)
        test_thread_join(test_thread_start(free_without_a_context, pinned_block(ctx, LIMIT)));
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
    CHECK_THAT(test_stats(0).driver_allocations, ==, 1);
}

static void one_cache_serves_every_device(void)
{
    test_needs_devices(2);
    test_option("pinned_limit", "%zu", LIMIT);
    gpuctx *first = test_current();
    gpuctx *second = test_create(1);
    void *block = pinned_block(first, LIMIT);
    void *address;
    CHECK_OK(gpuctx_host_device_address(second, block, &address));
    test_hold *hold = test_hold_for(test_exec(second), SETTLE_MS);
    CHECK_OK(gpuctx_host_free(second, block));
    CHECK(pinned_block(first, LIMIT) == block);
    CHECK(!test_is_held(hold));
    CHECK_THAT(test_stats(1).pinned_live_bytes, ==, LIMIT);
    CHECK_OK(gpuctx_destroy(second));
}

static void a_rising_size_leaves_few_slabs(void)
{
    const size_t largest = 16 * GX_MIB;
    for (size_t bytes = 2 * GX_MIB; bytes <= largest; bytes += GX_MIB / 4)
        CHECK_OK(gpuctx_host_free(NULL, pinned_block(test_current(), bytes)));
    CHECK_THAT(test_stats(0).pinned_held_bytes, <=, 5 * largest);
}

ON_BOTH_BACKINGS(
    TEST_CASE(blocks_are_pinned_and_mapped), TEST_CASE(rounding_wastes_at_most_an_eighth),
    TEST_CASE(a_warm_loop_never_calls_the_driver), TEST_CASE(a_loop_that_never_syncs_stays_bounded),
    TEST_CASE(a_full_cache_merges_its_large_blocks_first),
    TEST_CASE(each_fence_on_a_lagging_stream_costs_two_polls),
    TEST_CASE(frees_share_a_fence_even_in_a_full_pool), TEST_CASE(a_block_waits_for_both_streams),
    TEST_CASE(a_block_waits_for_a_recorded_use),
    TEST_CASE(at_the_limit_a_request_waits_for_blocks_in_flight),
    TEST_CASE(only_live_blocks_make_a_request_fail),
    TEST_CASE(a_thread_with_no_context_frees_a_block), TEST_CASE(one_cache_serves_every_device),
    TEST_CASE(a_rising_size_leaves_few_slabs))
