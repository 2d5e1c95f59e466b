/* Stream 0 is that of the caller's CUDA context and device. */
#include "memory/late_write.h"

/* A green context's streams have no order with the primary context's. */
static gx_driver_context enter_green(void)
{
    confine_pool(POOL);
    gx_driver_context green = test_context_create(0, true);
    test_use_context(green);
    void *buffer = test_buffer_create(GX_DEVICE, 0, 1);
    test_fill(NULL, buffer, 0, 1);
    test_stream_sync(NULL);
    test_buffer_destroy(buffer);
    return green;
}

static void leave_green(gx_driver_context green)
{
    test_use_device(0);
    test_context_destroy(green);
}

static void a_green_contexts_streams_order_their_frees(void)
{
    gx_driver_context green = enter_green();
    gpuctx_stream explicit = test_stream_create_here();
    for (int way = 0; way < 6; way++) {
        gpuctx_stream stream = way < 4 ? NULL : explicit;
        void *block = NULL;
        REQUIRE_OK(way % 2 ? gpuctx_adapter_malloc_async(0, stream, POOL, &block)
                           : gpuctx_malloc_async(stream, POOL, &block));
        test_hold *hold = write_late(stream, block, POOL);
        CHECK_OK(way % 2 ? gpuctx_adapter_free_async(0, stream, block)
                         : gpuctx_free_async(stream, block));
        check_next_owner_waits(&hold, 1);
    }
    test_stream_destroy(explicit);
    leave_green(green);
}

static void green_and_primary_share_no_cache(void)
{
    gx_driver_context green = enter_green();
    for (int round = 0; round < 4; round++) {
        void *block = block_on(NULL, POOL);
        test_hold *hold = write_late(NULL, block, POOL);
        CHECK_OK(gpuctx_free_async(NULL, block));
        CHECK(block_on(NULL, POOL) == block);
        CHECK_OK(gpuctx_free_async(NULL, block));
        if (round % 2)
            test_use_context(green);
        else
            test_use_device(0);
        block = block_on(NULL, POOL);
        check_write_waits(NULL, block, hold);
        CHECK_OK(gpuctx_free_async(NULL, block));
    }
    leave_green(green);
}

static void uses_and_events_take_the_green_stream_zero(void)
{
    gx_driver_context green = enter_green();
    gpuctx *ctx = test_current();
    gpuctx_event *event = NULL;
    REQUIRE_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_PLAIN, &event));
    for (gpuctx_use use = GPUCTX_USE_QUEUED; use <= GPUCTX_USE_UNTIL_FREE; use++) {
        void *block = test_malloc(ctx, POOL);
        test_hold *hold = write_late(NULL, block, POOL);
        CHECK_OK(gpuctx_record_use(NULL, block, use));
        CHECK_OK(gpuctx_event_record(event, NULL));
        test_use_device(0);
        CHECK_OK(gpuctx_free(ctx, block));
        test_sleep_ms(SETTLE_MS);
        CHECK_STATUS(gpuctx_event_query(event), GPUCTX_NOT_READY);
        check_next_owner_waits(&hold, 1);
        test_use_context(green);
    }
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK_OK(gpuctx_event_wait(event, NULL));
    CHECK(!test_stream_finishes(NULL, SETTLE_MS));
    test_release(hold);
    test_stream_sync(NULL);
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    CHECK_STATUS(gpuctx_malloc_async(GX_STREAM_PER_THREAD, 1, &(void *){NULL}), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("green");
    leave_green(green);
}

static void a_context_may_borrow_a_green_stream(void)
{
    gx_driver_context green = enter_green();
    gpuctx_stream explicit = test_stream_create_here();
    const gpuctx_stream streams[] = {GX_STREAM_LEGACY, explicit};
    for (size_t i = 0; i < TEST_COUNT(streams); i++) {
        gpuctx *ctx = test_create(0);
        REQUIRE_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, streams[i], GPUCTX_BORROWED, NULL));
        CHECK(test_exec(ctx) == streams[i]);
        void *block = test_malloc(ctx, POOL);
        test_hold *hold = test_hold_stream(streams[i]);
        test_use_device(0);
        CHECK_OK(gpuctx_fill(ctx, block, LATE, POOL));
        CHECK_OK(gpuctx_free(ctx, block));
        check_next_owner_waits(&hold, 1);

        gx_driver_context current = NULL;
        CHECK_OK(gpuctx_bind(ctx));
        CHECK(gx_driver.context_get_current(&current) == GX_SUCCESS && (current == green) == !i);
        CHECK_OK(gpuctx_destroy(ctx));
        test_use_context(green);
    }
    test_stream_destroy(explicit);
    leave_green(green);
}

/* First with the green context current, and then with the primary one. */
static void green_streams_work_where_the_driver_hides_their_context(void)
{
    test_needs_host("it answers as CUDA 12.9 does");
    test_use_device(0);
    gx_driver_context green = test_context_create(0, true);
    test_use_context(green);
    gpuctx_stream stream = test_stream_create_here();
    gx_host_set_feature(GX_HOST_GREEN_STREAM_CONTEXT, false);
    CHECK_THAT(gx_driver.stream_context(stream, &(gx_driver_context){NULL}), ==, GX_NOT_SUPPORTED);
    for (int round = 0; round < 2; round++) {
        CHECK_OK(gpuctx_free_async(stream, block_on(stream, POOL)));
        gpuctx *ctx = test_create(0);
        CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, stream, GPUCTX_BORROWED, NULL));
        CHECK_OK(gpuctx_fill(ctx, test_malloc(ctx, POOL), LATE, POOL));
        CHECK_OK(gpuctx_destroy(ctx));
        test_use_device(0);
    }
    gx_host_set_feature(GX_HOST_GREEN_STREAM_CONTEXT, true);
    test_stream_destroy(stream);
    leave_green(green);
}

#define CHECK_REFUSED(call)                                                                        \
    do {                                                                                           \
        CHECK_STATUS(call, GPUCTX_ERR_INVALID);                                                    \
        CHECK_MESSAGE("cuCtxCreate");                                                              \
    } while (0)

static void a_user_made_contexts_streams_are_refused(void)
{
    gx_driver_context theirs = test_context_create(0, false);
    gpuctx *ctx = test_create(0);
    gpuctx_event *event = NULL;
    REQUIRE_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_PLAIN, &event));
    test_use_device(0);
    CHECK_OK(gpuctx_free_async(NULL, block_on(NULL, 4096)));
    void *block = block_on(NULL, 4096);
    test_use_context(theirs);
    const gpuctx_stream streams[] = {test_stream_create_here(), NULL, GX_STREAM_PER_THREAD};
    for (size_t i = 0; i < TEST_COUNT(streams); i++) {
        void *untouched = UNTOUCHED;
        CHECK_REFUSED(gpuctx_malloc_async(streams[i], 4096, &untouched));
        CHECK_REFUSED(gpuctx_adapter_malloc_async(0, streams[i], 4096, &untouched));
        CHECK_REFUSED(gpuctx_free_async(streams[i], block));
        CHECK_REFUSED(gpuctx_record_use(streams[i], block, GPUCTX_USE_QUEUED));
        CHECK_REFUSED(gpuctx_event_record(event, streams[i]));
        if (streams[i] != GX_STREAM_PER_THREAD)
            CHECK_REFUSED(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, streams[i], GPUCTX_BORROWED, NULL));
        CHECK(untouched == UNTOUCHED);
    }
    CHECK_REFUSED(gpuctx_stream_declare(streams[0]));

    /* The library's own streams work whichever context is current. */
    CHECK_OK(gpuctx_fill(ctx, block, 1, 4096));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    CHECK_OK(gpuctx_destroy(ctx));
    test_stream_destroy(streams[0]);
    test_use_device(0);
    test_context_destroy(theirs);
    check_pool_empties(0);
}

static void a_free_on_it_follows_the_blocking_streams(void)
{
    confine_pool(POOL);
    gpuctx_stream blocking = test_blocking_stream_create(0);
    const gpuctx_stream streams[] = {blocking, GX_STREAM_PER_THREAD};
    for (size_t i = 0; i < TEST_COUNT(streams); i++) {
        void *block = block_on(NULL, POOL);
        test_hold *hold = write_late(streams[i], block, POOL);
        CHECK_OK(gpuctx_free_async(NULL, block));
        check_next_owner_waits(&hold, 1);
    }
    test_stream_destroy(blocking);
}

static void with_another_device_current_it_means_both(void)
{
    test_needs_devices(2);
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    for (int way = 0; way < 4; way++) {
        void *block = test_malloc(ctx, POOL);
        test_use_device(way % 2);
        test_hold *hold = test_hold_stream(NULL);
        test_use_device(1);
        if (way >= 2)
            CHECK_OK(gpuctx_record_use(NULL, block, GPUCTX_USE_QUEUED));
        CHECK_OK(way >= 2 ? gpuctx_free(ctx, block) : gpuctx_free_async(NULL, block));
        check_next_owner_waits(&hold, 1);
    }
}

static void a_framework_names_the_device_that_it_means(void)
{
    test_needs_devices(2);
    confine_pool(POOL);
    void *block = NULL;
    REQUIRE_OK(gpuctx_adapter_malloc_async(0, NULL, POOL, &block));
    test_use_device(1);
    test_hold *hold = test_hold_stream(NULL);
    CHECK_OK(gpuctx_adapter_free_async(0, NULL, block));
    REQUIRE_OK(gpuctx_adapter_malloc(0, POOL, &block));
    CHECK(test_is_held(hold));
}

static void a_copy_on_another_devices_stream_zero_keeps_its_source(void)
{
    test_needs_devices(2);
    confine_pool(POOL);
    gpuctx *far = test_create(1);
    void *from = test_malloc(test_current(), POOL);
    void *to = test_malloc(far, POOL);
    REQUIRE_OK(gpuctx_adopt_stream(far, GPUCTX_SPECIAL, NULL, GPUCTX_BORROWED, NULL));
    test_use_device(1);
    test_hold *hold = test_hold_stream(NULL);
    test_use_device(0);
    CHECK_OK(gpuctx_copy_on(far, GPUCTX_SPECIAL, to, from, POOL));
    CHECK_OK(gpuctx_free(test_current(), from));
    check_next_owner_waits(&hold, 1);
    CHECK_OK(gpuctx_destroy(far));
}

TEST_MAIN(TEST_CASE(a_green_contexts_streams_order_their_frees),
          TEST_CASE(green_and_primary_share_no_cache),
          TEST_CASE(uses_and_events_take_the_green_stream_zero),
          TEST_CASE(a_context_may_borrow_a_green_stream),
          TEST_CASE(green_streams_work_where_the_driver_hides_their_context),
          TEST_CASE(a_user_made_contexts_streams_are_refused),
          TEST_CASE(a_free_on_it_follows_the_blocking_streams),
          TEST_CASE(with_another_device_current_it_means_both),
          TEST_CASE(a_framework_names_the_device_that_it_means),
          TEST_CASE(a_copy_on_another_devices_stream_zero_keeps_its_source))
