/* Reserving, trimming, the bounds on idle memory, sealing and peers. */
#include "common.h"

#define LARGE (64 * GX_MIB)

static void a_reserve_serves_any_context(void)
{
    REQUIRE_OK(gpuctx_reserve(0, LARGE));
    gpuctx_stats stats = test_stats(0);
    CHECK_THAT(stats.held_bytes, >=, LARGE);
    CHECK_THAT(stats.live_bytes, ==, 0);
    CHECK_THAT(test_current_device(), ==, -1);
    uint64_t allocations = test_calls(ANY_ALLOCATION);
    CHECK_OK(gpuctx_reserve(0, LARGE));
    test_malloc(test_current(), LARGE);
    CHECK_THAT(test_calls(ANY_ALLOCATION), ==, allocations);
    CHECK_THAT(test_stats(0).driver_allocations, ==, stats.driver_allocations);

    test_option("device_limit", "%zu", LARGE + LARGE / 2);
    CHECK_STATUS(gpuctx_reserve(0, LARGE), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(test_stats(0).held_bytes, ==, stats.held_bytes);
}

static void trim_keeps_what_is_live_and_what_was_asked(void)
{
    gpuctx *ctx = test_current();
    void *blocks[4];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        blocks[i] = test_malloc(ctx, LARGE);
    CHECK_OK(gpuctx_fill(ctx, blocks[0], 5, 4096));
    for (size_t i = 1; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    CHECK_THAT(test_stats(0).held_bytes, ==, 4 * LARGE);
    CHECK_OK(gpuctx_trim(0, LARGE));
    CHECK_THAT(test_stats(0).held_bytes, ==, 2 * LARGE);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, LARGE);
    CHECK(test_all_bytes(test_exec(ctx), blocks[0], 5, 4096));
}

static void trim_spares_what_queued_work_uses(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, LARGE);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_fill(ctx, block, 1, 4096));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, >=, LARGE);
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    check_pool_empties(0);
}

/* Freeing a slab would wait for the whole device, so only trim and pressure do that. */
static void idle_pages_are_bounded(void)
{
    test_option("idle_limit", "8M");
    test_option("cache_limit", "4M");
    warm_up();
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, LARGE);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_fill(ctx, block, 1, 4096));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_THAT(test_stats(0).held_bytes, >=, LARGE);
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    if (on_pages())
        CHECK_THAT(test_stats(0).held_bytes, <=, 12 * GX_MIB);
    else
        CHECK_THAT(test_calls(CALL(device_free)), ==, 0);
}

static void what_exceeds_a_cache_serves_others(void)
{
    enum { BLOCKS = 256 };
    void *blocks[BLOCKS];
    test_option("cache_limit", "4M");
    gpuctx *contexts[] = {test_create(0), test_create(0)};
    for (size_t owner = 0; owner < 2; owner++) {
        for (size_t i = 0; i < BLOCKS; i++)
            blocks[i] = test_malloc(contexts[owner], LARGE / BLOCKS);
        for (size_t i = 0; i < BLOCKS; i++)
            CHECK_OK(gpuctx_free(contexts[owner], blocks[i]));
        CHECK_OK(gpuctx_sync(contexts[owner]));
    }
    CHECK_THAT(test_stats(0).held_peak, <=, LARGE + LARGE / 2);
    CHECK_OK(gpuctx_destroy(contexts[0]));
    CHECK_OK(gpuctx_destroy(contexts[1]));
}

static void run_frame(gpuctx *ctx)
{
    void *small = test_malloc(ctx, 1000);
    void *large = test_malloc(ctx, 6 * GX_MIB);
    void *pinned = pinned_block(ctx, 1000);
    memset(pinned, 4, 1000);
    test_copy(test_exec(ctx), small, pinned, 1000);
    CHECK_OK(gpuctx_host_free(ctx, pinned));
    CHECK_OK(gpuctx_free(ctx, small));
    CHECK_OK(gpuctx_free(ctx, large));
    CHECK_OK(gpuctx_sync(ctx));
}

static uint64_t driver_requests(void)
{
    return test_calls(ANY_ALLOCATION) + test_calls(CALL(stream_create)) +
           test_calls(CALL(range_reserve));
}

static void a_sealed_loop_runs_and_growth_is_refused(void)
{
    gpuctx *ctx = test_current();
    for (int frame = 0; frame < 3; frame++)
        run_frame(ctx);
    REQUIRE_OK(gpuctx_set_sealed(0, 1));
    uint64_t requests = driver_requests();
    uint64_t events = test_calls(CALL(event_create));
    for (int frame = 0; frame < 500; frame++)
        run_frame(ctx);
    CHECK_THAT(test_calls(CALL(event_create)), ==, events);

    void *ptr = UNTOUCHED;
    gpuctx_stream stream;
    CHECK_STATUS(gpuctx_malloc(ctx, LARGE, &ptr), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("sealed");
    CHECK_STATUS(gpuctx_host_alloc(ctx, LARGE, &ptr), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("sealed");
    CHECK_STATUS(gpuctx_special_stream(ctx, &stream), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("sealed");
    CHECK_STATUS(gpuctx_reserve(0, LARGE), GPUCTX_ERR_STATE);
    CHECK(ptr == UNTOUCHED);
    run_frame(ctx);
    CHECK_THAT(driver_requests(), ==, requests);

    REQUIRE_OK(gpuctx_set_sealed(0, 0));
    test_malloc(ctx, LARGE);
}

static void a_sealed_pool_keeps_and_shares_idle_memory(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    test_exec(other);
    void *block = test_malloc(ctx, LARGE);
    REQUIRE_OK(gpuctx_set_sealed(0, 1));
    test_option("idle_limit", "0");
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_free(other, test_malloc(other, LARGE)));
    CHECK_OK(gpuctx_destroy(other));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).held_bytes, ==, LARGE);
}

static void each_device_has_its_own_pool_limit_and_seal(void)
{
    test_needs_devices(2);
    test_option("device_limit", "%zu", LARGE);
    test_use_device(0);
    gpuctx *second = test_create(1);
    gpuctx_stream stream = test_stream_create(1);
    test_malloc(test_current(), LARGE);
    REQUIRE_OK(gpuctx_set_sealed(0, 1));
    void *blocks[] = {test_malloc(second, LARGE / 2), block_on(stream, LARGE / 2)};
    for (size_t i = 0; i < TEST_COUNT(blocks); i++) {
        gx_pointer_info info;
        CHECK(gx_driver.pointer_info(blocks[i], &info) == GX_SUCCESS && info.device == 1);
    }
    CHECK_THAT(test_stats(1).live_bytes, ==, LARGE);
    CHECK_OK(gpuctx_free_async(NULL, blocks[0]));
    CHECK_OK(gpuctx_free(second, blocks[1]));
    CHECK_THAT(test_stats(0).live_bytes, ==, LARGE);
    CHECK_THAT(test_current_device(), ==, 0);
    test_stream_destroy(stream);
    CHECK_OK(gpuctx_destroy(second));
}

static void peer_access_covers_later_growth(void)
{
    test_needs_host("it asks which device reaches an address");
    test_needs_devices(3);
    gpuctx *ctx = test_current();
    char *before = test_malloc(ctx, LARGE);
    CHECK(!gx_host_can_reach(1, before));
    CHECK_OK(gpuctx_enable_peer_access(0, 1));
    CHECK_OK(gpuctx_enable_peer_access(0, 1));
    CHECK_THAT(test_current_device(), ==, 0);
    char *after = test_malloc(ctx, LARGE);
    for (size_t offset = 0; offset < LARGE; offset += GX_MIB)
        CHECK(gx_host_can_reach(1, before + offset) && gx_host_can_reach(1, after + offset));
    CHECK_OK(gpuctx_free(ctx, before));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK(gx_host_can_reach(1, test_malloc(ctx, LARGE)));
    CHECK(!gx_host_can_reach(2, after));
    CHECK(!gx_host_was_initialized(2));

    gpuctx *peer = test_create(1);
    CHECK(!gx_host_can_reach(0, test_malloc(peer, 1)));
    CHECK_OK(gpuctx_destroy(peer));
}

static void peer_access_is_refused_where_there_is_none(void)
{
    test_needs_host("it switches peer access off");
    test_needs_devices(2);
    gx_host_set_feature(GX_HOST_PEERS, false);
    CHECK_STATUS(gpuctx_enable_peer_access(0, 1), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("device 1");
    test_malloc(test_current(), 1);
}

static void a_limit_below_one_page_is_usable(void)
{
    test_option("backing", "auto");
    test_option("device_limit", "1M");
    gpuctx *ctx = test_current();
    test_malloc(ctx, GX_MIB / 2);
    test_malloc(ctx, GX_MIB / 2);
    void *ptr = UNTOUCHED;
    CHECK_STATUS(gpuctx_malloc(ctx, 1, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(test_stats(0).held_peak, ==, GX_MIB);
}

static void a_peak_that_grew_the_pool_counts_every_context(void)
{
    gpuctx *other = test_create(0);
    void *first = test_malloc(test_current(), LARGE);
    void *second = test_malloc(other, 2 * LARGE);
    CHECK_OK(gpuctx_free(test_current(), first));
    CHECK_OK(gpuctx_free(other, second));
    CHECK_THAT(test_stats(0).live_peak, ==, 3 * LARGE);
    CHECK_OK(gpuctx_destroy(other));
}

static void a_lowered_limit_covers_cached_memory(void)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LARGE)));
    CHECK_OK(gpuctx_host_free(NULL, pinned_block(ctx, 4 * GX_MIB)));
    test_option("device_limit", "%zu", LARGE / 2);
    test_option("pinned_limit", "2M");
    void *ptr = UNTOUCHED;
    CHECK_STATUS(gpuctx_malloc(ctx, LARGE, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_STATUS(gpuctx_host_alloc(ctx, 4 * GX_MIB, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(test_stats(0).held_bytes, <=, on_pages() ? LARGE / 2 : LARGE);
    test_malloc(ctx, LARGE / 2);
}

ON_BOTH_BACKINGS(TEST_CASE(a_reserve_serves_any_context),
                 TEST_CASE(trim_keeps_what_is_live_and_what_was_asked),
                 TEST_CASE(trim_spares_what_queued_work_uses), TEST_CASE(idle_pages_are_bounded),
                 TEST_CASE(what_exceeds_a_cache_serves_others),
                 TEST_CASE(a_sealed_loop_runs_and_growth_is_refused),
                 TEST_CASE(a_sealed_pool_keeps_and_shares_idle_memory),
                 TEST_CASE(each_device_has_its_own_pool_limit_and_seal),
                 TEST_CASE(peer_access_covers_later_growth),
                 TEST_CASE(peer_access_is_refused_where_there_is_none),
                 TEST_CASE(a_limit_below_one_page_is_usable),
                 TEST_CASE(a_peak_that_grew_the_pool_counts_every_context),
                 TEST_CASE(a_lowered_limit_covers_cached_memory))
