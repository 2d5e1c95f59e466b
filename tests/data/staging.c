/* Large pageable copies: the pinned limit, and callers side by side. */
#include "memory.h"

static void copy_random_sizes(size_t index, void *unused)
{
    (void)unused;
    test_random random = test_random_start(index);
    for (uint64_t round = 0; round < 3; round++)
        round_trip(test_current(), 10 * index + round,
                   test_random_size(&random, GX_MIB / 4, 10 * GX_MIB));
}

static void callers_share_helpers_and_a_limit(void)
{
    test_option("copy_threads", "3");
    test_option("pinned_limit", "8M");
    test_run_threads(8, copy_random_sizes, NULL);
    CHECK_THAT(test_stats(0).pinned_held_bytes, <=, 8 * GX_MIB);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
}

static void works_under_any_limit(void)
{
    static const size_t limits[] = {1, 64 * GX_KIB, 2 * GX_MIB, 6 * GX_MIB};
    for (size_t i = 0; i < TEST_COUNT(limits); i++) {
        test_option("pinned_limit", "%zu", limits[i]);
        round_trip(test_current(), i, 9);
        round_trip(test_current(), i, 3 * GX_MIB + 1);
        CHECK_THAT(test_stats(0).pinned_held_bytes, <=, limits[i]);
        CHECK_OK(gpuctx_shutdown());
    }
}

static void fast_producer_waits_at_the_limit(void)
{
    enum { PART = 256 << 10, PARTS = 40 };
    test_option("pinned_limit", "4M");
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, PART * PARTS);
    unsigned char *data = pattern(1, PART * PARTS);
    test_hold *hold = test_hold_for(test_exec(ctx), 100);
    for (size_t i = 0; i < PARTS; i++) {
        CHECK_OK(gpuctx_copy(ctx, device + i * PART, data + i * PART, PART));
        CHECK_THAT(test_stats(0).pinned_held_bytes, <=, 4 * GX_MIB);
    }
    CHECK(!test_is_held(hold));
    CHECK(holds(ctx, device, data, PART * PARTS));
    free(data);
}

static void chunks_are_not_refilled_before_they_land(void)
{
    test_option("pinned_limit", "4M");
    gpuctx *ctx = test_current();
    void *device = test_malloc(ctx, LARGE);
    unsigned char *data = pattern(1, LARGE);
    test_hold_for(test_exec(ctx), 60);
    CHECK_OK(gpuctx_copy(ctx, device, data, LARGE));
    CHECK(holds(ctx, device, data, LARGE));

    memset(data, 0, LARGE);
    test_hold_for(test_exec(ctx), 60);
    CHECK_OK(gpuctx_copy(ctx, data, device, LARGE));
    CHECK(holds_pattern(ctx, data, 1, LARGE));
    free(data);
}

static void upload_that_fits_the_ring_does_not_wait(void)
{
    static const size_t sizes[] = {128 * GX_KIB + 1, 2 * GX_MIB + 1, 5 * GX_MIB, 32 * GX_MIB};
    gpuctx *ctx = test_current();
    void *device = test_malloc(ctx, 32 * GX_MIB);
    void *zeros = calloc(32, GX_MIB);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (size_t i = 0; i < TEST_COUNT(sizes); i++)
        CHECK_OK(gpuctx_copy(ctx, device, zeros, sizes[i]));
    CHECK(test_is_held(hold));
    free(zeros);
}

static void ring_is_not_reused_before_it_lands(void)
{
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, 2 * GX_MIB);
    unsigned char *data = pattern(1, 2 * GX_MIB);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_copy(ctx, device, data, GX_MIB));
    CHECK_OK(gpuctx_copy(ctx, device + GX_MIB, data + GX_MIB, GX_MIB));
    test_release(hold);
    CHECK(holds(ctx, device, data, 2 * GX_MIB));
    free(data);
}

static void copy_large(void *ctx)
{
    round_trip(ctx, 1, LARGE);
}

static void held_caller_holds_up_nobody(void)
{
    test_option("copy_threads", "1");
    test_option("pinned_limit", "16M");
    gpuctx *stuck = test_create(0);
    test_hold *hold = test_hold_stream(test_exec(stuck));
    pthread_t thread = test_thread_start(copy_large, stuck);
    for (double start = test_now_ms(); !test_calls(CALL(event_sync)); test_sleep_ms(1))
        REQUIRE(test_now_ms() - start < TEST_PATIENCE_MS);
    round_trip(test_current(), 2, LARGE);
    CHECK(test_is_held(hold));
    test_release(hold);
    test_thread_join(thread);
    CHECK_OK(gpuctx_destroy(stuck));
}

static void limit_filled_by_a_held_context_holds_up_nobody(void)
{
    test_option("pinned_limit", "4M");
    gpuctx *stuck = test_create(0);
    void *block = NULL;
    REQUIRE_OK(gpuctx_host_alloc(stuck, 4 * GX_MIB, &block));
    test_hold *hold = test_hold_stream(test_exec(stuck));
    CHECK_OK(gpuctx_host_free(stuck, block));
    round_trip(test_current(), 1, 100);
    round_trip(test_current(), 2, 3 * GX_MIB);
    CHECK(test_is_held(hold));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(stuck));
}

static void copy_while_cancelled(void *finished)
{
    pthread_cancel(pthread_self());
    gpuctx *ctx = NULL;
    void *device = NULL;
    static char data[5 << 20];
    if (gpuctx_current(&ctx) == GPUCTX_OK &&
        gpuctx_malloc(ctx, sizeof data, &device) == GPUCTX_OK &&
        gpuctx_copy(ctx, device, data, sizeof data) == GPUCTX_OK &&
        gpuctx_copy(ctx, data, device, sizeof data) == GPUCTX_OK)
        *(bool *)finished = true;
}

static void is_no_cancellation_point(void)
{
    test_option("copy_threads", "2");
    bool finished = false;
    test_thread_join(test_thread_start(copy_while_cancelled, &finished));
    CHECK(finished);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
}

TEST_MAIN(TEST_CASE(callers_share_helpers_and_a_limit), TEST_CASE(works_under_any_limit),
          TEST_CASE(fast_producer_waits_at_the_limit),
          TEST_CASE(chunks_are_not_refilled_before_they_land),
          TEST_CASE(upload_that_fits_the_ring_does_not_wait),
          TEST_CASE(ring_is_not_reused_before_it_lands), TEST_CASE(held_caller_holds_up_nobody),
          TEST_CASE(limit_filled_by_a_held_context_holds_up_nobody),
          TEST_CASE(is_no_cancellation_point))
