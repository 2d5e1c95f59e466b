/* The one touch by a stranger, and what takes its place on a stream that is off limits. */
#include "touches.h"

static void cache_a_block(gpuctx *ctx)
{
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, POOL / 32)));
    touches = 0;
}

static void a_silent_users_stream_gets_one_record_and_no_question(void)
{
    start_watching();
    gpuctx *ctx = watched_context();
    cache_a_block(ctx);
    uint64_t questions = test_calls(CALL(capture_info)) + test_calls(CALL(stream_query));
    check_pool_empties(0);
    CHECK_THAT(touches, ==, 1);
    CHECK_THAT(test_calls(CALL(capture_info)) + test_calls(CALL(stream_query)), ==, questions);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void our_own_captures_leave_a_stream_within_reach(void)
{
    start_watching();
    gpuctx *parent = test_create(0);
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_graph_begin(parent));
    REQUIRE_OK(gpuctx_fork(parent, 1, &child));
    CHECK_OK(gpuctx_is_capturing(child, &(int){0}));
    CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_KEEP));
    REQUIRE_OK(gpuctx_graph_end(parent, NULL));
    gpuctx *both[] = {parent, child};
    for (size_t i = 0; i < TEST_COUNT(both); i++) {
        watch(test_exec(both[i]));
        cache_a_block(both[i]);
        check_pool_empties(0);
        CHECK_THAT(touches, ==, 1);
    }
    CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_destroy(parent));
}

static void take_the_pool(void *unused)
{
    (void)unused;
    CHECK_OK(gpuctx_free(test_current(), test_malloc(test_current(), POOL)));
}

/* `need` must wait for the device, since it may not fence the stream. */
static void check_device_is_awaited(gpuctx *ctx, void (*need)(void *unused))
{
    void *block = test_malloc(ctx, POOL);
    test_hold *hold = test_hold_for(test_exec(ctx), 10 * SETTLE_MS);
    CHECK_OK(gpuctx_free(ctx, block));
    watch(test_exec(ctx));
    test_thread_join(test_thread_start(need, NULL));
    CHECK(!test_is_held(hold));
    CHECK_THAT(touches, ==, 0);
}

static void after_a_plain_capture_a_trim_or_a_near_refusal_waits_for_the_device(void)
{
    start_watching();
    gpuctx *ctx = test_current();
    show_a_plain_capture(ctx);
    check_device_is_awaited(ctx, take_the_pool);
    check_device_is_awaited(ctx, trim_all);
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
}

static void so_it_is_on_the_streams_that_the_context_has_later(void)
{
    start_watching();
    gpuctx *ctx = test_current();
    show_a_plain_capture(ctx);
    CHECK_OK(gpuctx_release(ctx));
    check_device_is_awaited(ctx, trim_all);
}

static void so_it_is_for_a_child_that_was_forked_into_one(void)
{
    start_watching();
    gpuctx *parent = test_current();
    gpuctx *child = NULL;
    test_capture_begin(test_exec(parent), GX_MODE_RELAXED);
    REQUIRE_OK(gpuctx_fork(parent, 1, &child));
    test_stream_order(test_exec(parent), test_exec(child));
    CHECK_THAT(test_capture_end(test_exec(parent), NULL), ==, GX_SUCCESS);
    check_device_is_awaited(child, trim_all);
    CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_RELEASE));
}

static void and_for_a_capture_that_only_the_last_resort_has_seen(void)
{
    start_watching();
    gpuctx *ctx = test_current();
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    REQUIRE_OK(gpuctx_graph_end(ctx, NULL));
    watch(test_exec(ctx));
    cache_a_block(ctx);
    test_capture_begin(test_exec(ctx), GX_MODE_RELAXED);
    test_thread_join(test_thread_start(trim_all, NULL));
    CHECK_THAT(touches, ==, 0);
    CHECK_THAT(test_capture_end(test_exec(ctx), NULL), ==, GX_SUCCESS);
    check_device_is_awaited(ctx, trim_all);
}

static void and_for_stream_zero_once_a_blocking_stream_has_captured(void)
{
    start_watching();
    gpuctx_stream blocking = test_blocking_stream_create(0);
    REQUIRE_OK(gpuctx_stream_declare(blocking));
    test_capture_begin(blocking, GX_MODE_RELAXED);
    CHECK_OK(gpuctx_free_async(blocking, block_on(blocking, 256)));
    CHECK_THAT(test_capture_end(blocking, NULL), ==, GX_SUCCESS);
    CHECK_OK(gpuctx_stream_retract(blocking));
    test_stream_destroy(blocking);
    CHECK(live_falls_to_zero());
    check_device_is_awaited(on_stream_zero(test_current()), trim_all);
}

static void a_sleeping_user_keeps_little_on_a_stream_that_is_off_limits(void)
{
    const size_t large = 256 * GX_MIB;
    test_option("backing", "pages");
    test_option("idle_age", "20 ms");
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, large);
    show_a_plain_capture(ctx);
    CHECK_OK(gpuctx_free(ctx, block));
    for (double start = test_now_ms(); test_stats(0).held_bytes;)
        REQUIRE(test_keep_waiting(start, TEST_PATIENCE_MS));
}

static void ageing_never_waits_for_the_device(void)
{
    test_option("backing", "pages");
    test_option("idle_age", "10 ms");
    gpuctx *ctx = test_current();
    show_a_plain_capture(ctx);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, POOL)));
    uint64_t waits = test_calls(ANY_WAIT);
    test_sleep_ms(8 * SETTLE_MS);
    CHECK_THAT(test_calls(ANY_WAIT), ==, waits);
    CHECK_THAT(test_stats(0).held_bytes, >=, POOL);
}

static void a_near_refusal_waits_for_another_device_too(void)
{
    test_needs_devices(2);
    start_watching();
    gpuctx *peer = test_create(1);
    show_a_plain_capture(peer);
    void *block = test_malloc(test_current(), POOL);
    CHECK_OK(gpuctx_record_use(test_exec(peer), block, GPUCTX_USE_UNTIL_FREE));
    test_hold *hold = test_hold_for(test_exec(peer), 10 * SETTLE_MS);
    CHECK_OK(gpuctx_free(test_current(), block));
    check_next_owner_blocks(hold);
    CHECK_OK(gpuctx_destroy(peer));
}

static void begin_our_capture(void *ctx)
{
    CHECK_OK(gpuctx_graph_begin(ctx));
}

static void it_keeps_out_of_the_start_of_our_capture(void)
{
    start_watching();
    gpuctx *ctx = watched_context();
    void *block = test_malloc(ctx, POOL);
    test_stall_call(CALL(capture_begin), 1);
    pthread_t user = test_thread_start(begin_our_capture, ctx);
    CHECK(test_await_stall());
    touches = 0;
    CHECK_OK(gpuctx_free_anywhere(block));
    pthread_t trimmer = test_thread_start(trim_all, NULL);
    test_sleep_ms(2 * SETTLE_MS);
    CHECK_THAT(touches, ==, 0);
    test_end_stall();
    test_thread_join(user);
    test_thread_join(trimmer);
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK_OK(gpuctx_destroy(ctx));
}

typedef struct retraction {
    gpuctx_stream stream;
    test_signal done;
} retraction;

static void retract_and_destroy(void *arg)
{
    retraction *self = arg;
    CHECK_OK(gpuctx_stream_retract(self->stream));
    test_stream_destroy(self->stream);
    test_raise(&self->done);
}

static void a_retraction_waits_for_one_that_is_under_way(void)
{
    start_watching();
    retraction owner = {.stream = test_stream_create(0)};
    REQUIRE_OK(gpuctx_stream_declare(owner.stream));
    CHECK_OK(gpuctx_free_async(owner.stream, block_on(owner.stream, POOL)));
    test_stall_call(CALL(event_record), 1);
    pthread_t trimmer = test_thread_start(trim_all, NULL);
    CHECK(test_await_stall());
    pthread_t retracting = test_thread_start(retract_and_destroy, &owner);
    test_sleep_ms(2 * SETTLE_MS);
    CHECK_THAT(test_raised(&owner.done), ==, 0);
    test_end_stall();
    test_thread_join(trimmer);
    test_thread_join(retracting);
}

TEST_MAIN(TEST_CASE(a_silent_users_stream_gets_one_record_and_no_question),
          TEST_CASE(our_own_captures_leave_a_stream_within_reach),
          TEST_CASE(after_a_plain_capture_a_trim_or_a_near_refusal_waits_for_the_device),
          TEST_CASE(so_it_is_on_the_streams_that_the_context_has_later),
          TEST_CASE(so_it_is_for_a_child_that_was_forked_into_one),
          TEST_CASE(and_for_a_capture_that_only_the_last_resort_has_seen),
          TEST_CASE(and_for_stream_zero_once_a_blocking_stream_has_captured),
          TEST_CASE(a_sleeping_user_keeps_little_on_a_stream_that_is_off_limits),
          TEST_CASE(ageing_never_waits_for_the_device),
          TEST_CASE(a_near_refusal_waits_for_another_device_too),
          TEST_CASE(it_keeps_out_of_the_start_of_our_capture),
          TEST_CASE(a_retraction_waits_for_one_that_is_under_way))
