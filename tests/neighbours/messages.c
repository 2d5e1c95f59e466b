/* Only a call that names a stream touches it. Others leave a message, and its user answers. */
#include "touches.h"

static void a_free_elsewhere_is_fenced_by_the_homes_next_call(void)
{
    start_watching();
    gpuctx *maker = watched_context();
    void *block = test_malloc(maker, POOL);
    test_hold *hold = write_late(test_exec(maker), block, POOL);
    test_thread_join(test_thread_start(free_anywhere, block));
    CHECK_THAT(touches, ==, 0);
    make_a_call(maker);
    CHECK_THAT(touches, ==, 1);
    check_next_owner_waits(&hold, 1);
    CHECK_THAT(touches, ==, 1);
    CHECK_OK(gpuctx_destroy(maker));
}

static void what_was_freed_before_a_sync_needs_no_fence(void)
{
    start_watching();
    gpuctx *ctx = watched_context();
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, POOL)));
    CHECK_OK(gpuctx_sync(ctx));
    check_pool_empties(0);
    CHECK_THAT(touches, ==, 0);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void what_is_freed_after_one_does(void)
{
    start_watching();
    for (size_t part = 0; part < 2; part++) {
        gpuctx *ctx = watched_context();
        size_t bytes = part ? 4 * GX_KIB : POOL;
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, bytes)));
        void *block = test_malloc(ctx, bytes);
        CHECK_OK(gpuctx_sync(ctx));
        test_hold *hold = write_late(test_exec(ctx), block, bytes);
        CHECK_OK(gpuctx_free(ctx, block));
        check_next_owner_waits(&hold, 1);
        CHECK_OK(gpuctx_destroy(ctx));
    }
}

static void a_request_that_can_grow_only_asks(void)
{
    start_watching();
    test_option("device_limit", "none");
    gpuctx *user = watched_context();
    void *small = test_malloc(user, 256);
    CHECK_OK(gpuctx_free(user, test_malloc(user, 2 * POOL)));
    test_malloc(test_current(), 2 * POOL);
    CHECK_THAT(touches, ==, 0);
    /* It would have been a warm call. */
    CHECK_OK(gpuctx_free(user, small));
    CHECK_THAT(touches, ==, 1);
    test_stream_sync(test_exec(user));
    size_t held = test_stats(0).held_bytes;
    test_malloc(test_current(), POOL);
    CHECK_THAT(test_stats(0).held_bytes, ==, held);
    CHECK_OK(gpuctx_destroy(user));
}

static void stream_zero_is_fenced_in_a_call_that_names_it(void)
{
    start_watching();
    watch(GX_STREAM_LEGACY);
    void *block = block_on(NULL, POOL / 2);
    test_thread_join(test_thread_start(free_anywhere, block));
    CHECK_OK(gpuctx_sync(test_current()));
    CHECK_THAT(touches, ==, 0);
    block_on(NULL, POOL / 4);
    CHECK_THAT(touches, ==, 1);
}

static gpuctx_graph *graph_with_a_temporary(gpuctx *ctx)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    void *block = test_malloc(ctx, POOL);
    CHECK_OK(gpuctx_fill(ctx, block, LATE, POOL));
    CHECK_OK(gpuctx_free(ctx, block));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    return graph;
}

static void a_destroyed_graph_waits_for_an_answer(void)
{
    start_watching();
    gpuctx *ctx = watched_context();
    gpuctx_graph *graph = graph_with_a_temporary(ctx);
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK_OK(gpuctx_sync(ctx));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    touches = 0;
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_THAT(touches, ==, 0);
    make_a_call(ctx);
    CHECK_THAT(test_stats(0).live_bytes, ==, POOL);
    test_release(hold);
    CHECK(live_falls_to_zero());
    CHECK_OK(gpuctx_destroy(ctx));
}

static void unless_its_last_launch_was_synced(void)
{
    start_watching();
    gpuctx *ctx = watched_context();
    gpuctx_graph *graph = graph_with_a_temporary(ctx);
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void a_lent_stream_that_is_promised_gets_a_message(void)
{
    start_watching();
    gpuctx *user = watched_context();
    void *block = test_malloc(test_current(), POOL);
    CHECK_OK(gpuctx_record_use(test_exec(user), block, GPUCTX_USE_UNTIL_FREE));
    test_hold *hold = write_late(test_exec(user), block, POOL);
    test_thread_join(test_thread_start(free_anywhere, block));
    CHECK_THAT(touches, ==, 0);
    check_next_owner_waits(&hold, 1);
    CHECK_OK(gpuctx_destroy(user));
}

static void a_lent_stream_that_captures_holds_the_block_for_its_earlier_work(void)
{
    start_watching();
    for (int elsewhere = 0; elsewhere < 2; elsewhere++) {
        gpuctx_stream stream = test_stream_create(0);
        void *block = test_malloc(test_current(), POOL);
        CHECK_OK(gpuctx_record_use(stream, block, GPUCTX_USE_UNTIL_FREE));
        test_hold *hold = test_hold_for(stream, 20 * SETTLE_MS);
        test_capture_begin(stream, GX_MODE_RELAXED);
        if (elsewhere)
            test_thread_join(test_thread_start(free_anywhere, block));
        else
            free_anywhere(block);
        CHECK_THAT(test_capture_end(stream, NULL), ==, GX_SUCCESS);
        test_stream_destroy(stream);
        CHECK(live_falls_to_zero());
        check_next_owner_blocks(hold);
    }
}

static void retract_while_failing(int call)
{
    start_watching();
    gpuctx_stream stream = test_stream_create(0);
    REQUIRE_OK(gpuctx_stream_declare(stream));
    void *block = block_on(stream, POOL);
    test_hold *hold = test_hold_for(stream, 20 * SETTLE_MS);
    test_fill(stream, block, LATE, POOL);
    test_fail_call(call, 1, GX_OUT_OF_MEMORY, TEST_FOR_GOOD);
    CHECK_OK(gpuctx_stream_retract(stream));
    bool failed = test_stop_failing_calls() != NULL;
    CHECK_THAT(failed, ==, call == CALL(event_record));
    test_stream_destroy(stream);
    free_anywhere(block);
    if (failed)
        check_next_owner_blocks(hold);
    else
        check_next_owner_waits(&hold, 1);
}

static void a_retraction_on_a_full_device_needs_no_new_event(void)
{
    retract_while_failing(CALL(event_create));
}

static void because_the_declaration_has_made_it(void)
{
    warm_up();
    gpuctx_stream stream = test_stream_create(0);
    test_fail_call(CALL(event_create), 1, GX_OUT_OF_MEMORY, TEST_FOR_GOOD);
    CHECK_STATUS(gpuctx_stream_declare(stream), GPUCTX_ERR_NO_MEMORY);
    CHECK(test_stop_failing_calls());
    CHECK_STATUS(gpuctx_stream_retract(stream), GPUCTX_ERR_NOT_FOUND);
    test_stream_destroy(stream);
}

static void a_last_fence_that_cannot_be_recorded_has_not_passed(void)
{
    retract_while_failing(CALL(event_record));
}

static void a_stream_declared_twice_ends_with_the_second_retraction(void)
{
    start_watching();
    gpuctx_stream stream = test_stream_create(0);
    REQUIRE_OK(gpuctx_stream_declare(stream));
    REQUIRE_OK(gpuctx_stream_declare(stream));
    void *block = block_on(stream, POOL);
    CHECK_OK(gpuctx_stream_retract(stream));
    test_hold *hold = write_late(stream, block, POOL);
    CHECK_OK(gpuctx_stream_retract(stream));
    test_stream_destroy(stream);
    free_anywhere(block);
    check_next_owner_waits(&hold, 1);
}

static void a_second_free_elsewhere_sees_the_capture_that_has_begun_since(void)
{
    gpuctx *maker = test_create(0);
    gpuctx *freer = test_current();
    gpuctx_graph *graph = NULL;
    test_exec(freer);
    test_exec(maker);
    void *blocks[] = {test_malloc(maker, 4096), test_malloc(maker, 4096), test_malloc(maker, 4096)};
    CHECK_OK(gpuctx_free(freer, blocks[0]));
    CHECK_OK(gpuctx_free(freer, blocks[1]));
    REQUIRE_OK(gpuctx_graph_begin(maker));
    test_fill(test_exec(maker), blocks[2], 1, 4096);
    CHECK_OK(gpuctx_free(freer, blocks[2]));
    REQUIRE_OK(gpuctx_graph_end(maker, &graph));
    CHECK_THAT(test_stats(0).live_bytes, ==, 4096);
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_destroy(maker));
}

static void a_pinned_free_on_no_context_waits_for_a_declared_access(void)
{
    warm_up();
    gpuctx *maker = test_current();
    gpuctx *users[] = {maker, test_create(0)};
    for (size_t i = 0; i < TEST_COUNT(users); i++) {
        void *block = pinned_block(maker, 4096);
        CHECK_OK(gpuctx_access_begin(users[i], 1, &(gpuctx_intent){block, GPUCTX_WRITE}));
        test_hold *hold = write_late(test_exec(users[i]), block, 4096);
        CHECK_OK(gpuctx_access_end(users[i]));
        CHECK_OK(gpuctx_access_forget(block));
        CHECK_OK(gpuctx_host_free(NULL, block));
        CHECK(!overlap(pinned_block(maker, 4096), 4096, block, 4096));
        test_release(hold);
    }
    CHECK_OK(gpuctx_destroy(users[1]));
}

static void allocate_in_a_plain_capture(void *unused)
{
    (void)unused;
    gpuctx *ctx = test_current();
    test_capture_begin(test_exec(ctx), GX_MODE_THREAD_LOCAL);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 256)));
    CHECK_THAT(test_capture_end(test_exec(ctx), NULL), ==, GX_SUCCESS);
}

/* The stream of ours that joins a plain capture has one user too. */
static void a_witness_passes_to_another_thread_only_when_its_own_has_ended(void)
{
    allocate_in_a_plain_capture(NULL);
    size_t streams = test_stats(0).streams;
    allocate_in_a_plain_capture(NULL);
    CHECK_THAT(test_stats(0).streams, ==, streams);
    for (int i = 0; i < 3; i++)
        test_thread_join(test_thread_start(allocate_in_a_plain_capture, NULL));
    /* An exec stream and a witness. */
    CHECK_THAT(test_stats(0).streams, ==, streams + 2);
}

static size_t held_by_a_loop(uint64_t sequence, bool mixed)
{
    enum { SLOTS = 16, STEPS = 2000 };
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_exec(ctx);
    test_random random = test_random_start(sequence);
    void *blocks[SLOTS] = {NULL};
    for (size_t step = 0; step < STEPS; step++) {
        void **slot = &blocks[test_random_below(&random, SLOTS)];
        size_t bytes = test_random_size(&random, GX_MIB, 16 * GX_MIB);
        bool on_stream = mixed && step / 100 % 2;
        CHECK_OK(on_stream ? gpuctx_free_async(stream, *slot) : gpuctx_free(ctx, *slot));
        *slot = on_stream ? block_on(stream, bytes) : test_malloc(ctx, bytes);
    }
    size_t held = test_stats(0).held_peak;
    CHECK_OK(gpuctx_shutdown());
    return held;
}

static void mixing_the_two_ways_to_name_a_stream_holds_no_more(void)
{
    size_t one_way = 0;
    size_t mixed = 0;
    for (uint64_t sequence = 0; sequence < 8; sequence++) {
        one_way += held_by_a_loop(sequence, false);
        mixed += held_by_a_loop(sequence, true);
    }
    CHECK_THAT(mixed, <=, one_way + one_way / 10);
}

TEST_MAIN(TEST_CASE(a_free_elsewhere_is_fenced_by_the_homes_next_call),
          TEST_CASE(what_was_freed_before_a_sync_needs_no_fence),
          TEST_CASE(what_is_freed_after_one_does), TEST_CASE(a_request_that_can_grow_only_asks),
          TEST_CASE(stream_zero_is_fenced_in_a_call_that_names_it),
          TEST_CASE(a_destroyed_graph_waits_for_an_answer),
          TEST_CASE(unless_its_last_launch_was_synced),
          TEST_CASE(a_lent_stream_that_is_promised_gets_a_message),
          TEST_CASE(a_lent_stream_that_captures_holds_the_block_for_its_earlier_work),
          TEST_CASE(a_retraction_on_a_full_device_needs_no_new_event),
          TEST_CASE(because_the_declaration_has_made_it),
          TEST_CASE(a_last_fence_that_cannot_be_recorded_has_not_passed),
          TEST_CASE(a_stream_declared_twice_ends_with_the_second_retraction),
          TEST_CASE(a_second_free_elsewhere_sees_the_capture_that_has_begun_since),
          TEST_CASE(a_pinned_free_on_no_context_waits_for_a_declared_access),
          TEST_CASE(a_witness_passes_to_another_thread_only_when_its_own_has_ended),
          TEST_CASE(mixing_the_two_ways_to_name_a_stream_holds_no_more))
