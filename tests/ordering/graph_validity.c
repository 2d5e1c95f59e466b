/* No call breaks a capture: neither one that is refused, nor one on another thread. */
#include "ordering/captures.h"

#define CHECK_REFUSED(call) (CHECK_STATUS(call, GPUCTX_ERR_STATE), CHECK_MESSAGE("captur"))

static ports *begin_relay(capture *graph, gpuctx *ctx)
{
    ports *io = ports_create(ctx);
    capture_begin(graph, ctx);
    relay(ctx, io, scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES));
    return io;
}

static void check_still_valid(capture *graph, gpuctx *ctx, ports *io)
{
    CHECK_THAT(test_capture_status(test_exec(ctx)), ==, GX_CAPTURE_ACTIVE);
    capture_end(graph, ctx);
    CHECK(replay_relays(graph, ctx, io));
    capture_destroy(graph);
}

GRAPH_CASE(waiting_for_the_device_is_refused)
{
    gpuctx *ctx = test_create(0);
    publisher earlier;
    queue_publisher(ctx, &earlier, 4);
    gpuctx_timer *timer = NULL;
    CHECK_OK(gpuctx_timer_start(ctx, &timer));
    ports *io = begin_relay(graph, ctx);
    gpuctx_result captured = new_result(ctx);
    uint64_t value = 0;
    double milliseconds = 0;
    CHECK_REFUSED(gpuctx_sync(ctx));
    CHECK_REFUSED(gpuctx_release(ctx));
    CHECK_REFUSED(gpuctx_destroy(ctx));
    CHECK_REFUSED(gpuctx_result_wait(ctx, captured, &value, sizeof value));
    CHECK_REFUSED(gpuctx_result_poll(ctx, captured, &value, sizeof value));
    CHECK_REFUSED(gpuctx_timer_stop(ctx, timer, &milliseconds));
    CHECK_REFUSED(gpuctx_copy(ctx, &value, scratch_of(ctx, GPUCTX_SCALAR, 0), sizeof value));
    check_still_valid(graph, ctx, io);
    CHECK_THAT(wait_value(ctx, earlier.result), ==, 4);
    CHECK_OK(gpuctx_timer_stop(ctx, timer, &milliseconds));
    CHECK_OK(gpuctx_destroy(ctx));
}

GRAPH_CASE(waiting_for_an_earlier_result_is_refused)
{
    gpuctx *ctx = test_current();
    gpuctx_result pending = new_result(ctx);
    ports *io = begin_relay(graph, ctx);
    uint64_t value = 9;
    CHECK_REFUSED(gpuctx_result_wait(ctx, pending, &value, sizeof value));
    check_still_valid(graph, ctx, io);
    CHECK_OK(gpuctx_publish(pending, &value, sizeof value));
    CHECK_THAT(wait_value(ctx, pending), ==, 9);
}

GRAPH_CASE(changes_of_ownership_are_refused)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    void *block = test_malloc(other, 256);
    void *handle = NULL;
    ports *io = begin_relay(graph, ctx);
    CHECK_REFUSED(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, block, 256, GPUCTX_BORROWED, NULL));
    CHECK_REFUSED(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, test_exec(other), GPUCTX_BORROWED, NULL));
    CHECK_REFUSED(gpuctx_adopt_stream(other, GPUCTX_EXEC, test_exec(ctx), GPUCTX_BORROWED, NULL));
    CHECK_REFUSED(gpuctx_set_ownership(ctx, GPUCTX_RESOURCE_EXEC_STREAM, GPUCTX_BORROWED, NULL));
    CHECK_REFUSED(gpuctx_detach(ctx, GPUCTX_RESOURCE_EXEC_STREAM, &handle));
    CHECK_REFUSED(gpuctx_move(other, ctx));
    CHECK_REFUSED(gpuctx_move(ctx, other));
    CHECK_REFUSED(gpuctx_borrow(other, ctx));
    CHECK_REFUSED(gpuctx_borrow(ctx, other));
    CHECK_THAT(gpuctx_is_initialized(other), ==, 1);
    check_still_valid(graph, ctx, io);
    CHECK_OK(gpuctx_destroy(other));
}

GRAPH_CASE(a_captured_event_cannot_be_asked_about)
{
    gpuctx *ctx = test_current();
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_TIMED);
    ports *io = begin_relay(graph, ctx);
    double milliseconds = 0;
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK_REFUSED(gpuctx_event_query(event));
    CHECK_REFUSED(gpuctx_event_sync(event));
    CHECK_REFUSED(gpuctx_event_elapsed(event, event, &milliseconds));
    check_still_valid(graph, ctx, io);
    CHECK_REFUSED(gpuctx_event_query(event));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
}

GRAPH_CASE(work_outside_the_capture_cannot_be_waited_for)
{
    gpuctx *ctx = test_current();
    gpuctx *outsider = test_create(0);
    gpuctx_event *event = new_event(outsider, GPUCTX_EVENT_PLAIN);
    ports *io = ports_create(ctx);
    test_hold *hold = test_hold_stream(test_exec(outsider));
    CHECK_OK(gpuctx_event_record(event, test_exec(outsider)));
    const gpuctx_intent intent = {io, GPUCTX_WRITE};
    CHECK_OK(gpuctx_access_begin(outsider, 1, &intent));
    CHECK_OK(gpuctx_access_end(outsider));

    io = begin_relay(graph, ctx);
    CHECK_REFUSED(gpuctx_wait(ctx, outsider));
    CHECK_REFUSED(gpuctx_event_wait(event, test_exec(ctx)));
    CHECK_REFUSED(gpuctx_access_begin(ctx, 1, &intent));
    test_release(hold);
    CHECK_OK(gpuctx_event_sync(event));
    CHECK_OK(gpuctx_event_wait(event, test_exec(ctx)));
    CHECK_OK(gpuctx_event_destroy(outsider, event));
    CHECK_OK(gpuctx_destroy(outsider));
    check_still_valid(graph, ctx, io);
}

GRAPH_CASE(two_captures_cannot_be_merged)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    capture other_graph = {0};
    ports *other_io = begin_relay(&other_graph, other);
    ports *io = begin_relay(graph, ctx);
    CHECK_REFUSED(gpuctx_wait(ctx, other));
    check_still_valid(graph, ctx, io);
    check_still_valid(&other_graph, other, other_io);
    CHECK_OK(gpuctx_destroy(other));
}

static void live_a_whole_life(void *unused)
{
    (void)unused;
    gpuctx *ctx = test_current();
    make_all_resources(ctx);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 24 * GX_MIB)));
    CHECK_OK(gpuctx_host_free(ctx, pinned_block(ctx, 4 * GX_MIB)));
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK(gpuctx_event_query(event) <= GPUCTX_NOT_READY);
    CHECK_OK(gpuctx_event_sync(event));
    CHECK_OK(gpuctx_event_destroy(ctx, event));

    publisher op;
    uint64_t value = 0;
    queue_publisher(ctx, &op, 6);
    gpuctx_status status = GPUCTX_NOT_READY;
    while (status == GPUCTX_NOT_READY)
        status = gpuctx_result_poll(ctx, op.result, &value, sizeof value);
    CHECK(status == GPUCTX_OK && value == 6);
    CHECK_OK(gpuctx_copy(ctx, &value, scratch_of(ctx, GPUCTX_REDUCTION, 1), sizeof value));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_trim(0, 0));
}

/* The capturing context has idle memory in its cache, which a trim would like to have. */
static ports *begin_with_warm_caches(capture *graph, gpuctx *ctx)
{
    pool_avoids(ctx, NULL, GX_MIB);
    CHECK_OK(gpuctx_host_free(ctx, pinned_block(ctx, GX_MIB)));
    return begin_relay(graph, ctx);
}

GRAPH_CASE(another_thread_can_start_allocate_poll_trim_and_exit)
{
    gpuctx *ctx = test_current();
    ports *io = begin_with_warm_caches(graph, ctx);
    on_new_thread(live_a_whole_life, NULL);
    on_new_thread(live_a_whole_life, NULL);
    check_still_valid(graph, ctx, io);
}

GRAPH_CASE(the_capturing_thread_can_use_another_context)
{
    gpuctx *ctx = test_create(0);
    ports *io = begin_with_warm_caches(graph, ctx);
    live_a_whole_life(NULL);
    CHECK_OK(gpuctx_release(test_current()));
    check_still_valid(graph, ctx, io);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void the_library_can_start_beside_a_foreign_capture(void)
{
    gpuctx_stream stream = test_stream_create(0);
    test_use_device(0);
    test_capture_begin(stream, GX_MODE_GLOBAL);
    on_new_thread(live_a_whole_life, NULL);
    CHECK_THAT(test_capture_end(stream, NULL), ==, GX_SUCCESS);
    test_stream_destroy(stream);
}

static void trim_until_told(void *stop)
{
    while (!test_raised(stop)) {
        CHECK_OK(gpuctx_trim(0, 0));
        test_sleep_ms(0.05);
    }
}

GRAPH_CASE(captures_begin_and_end_while_another_thread_trims)
{
    gpuctx *ctx = test_current();
    test_signal stop = {0};
    test_exec(ctx);
    pthread_t trimmer = test_thread_start(trim_until_told, &stop);
    int rounds = test_on_host() ? 50 : 10;
    for (int round = 0; round < rounds && !test_failures(); round++) {
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 3 * GX_MIB)));
        ports *io = begin_relay(graph, ctx);
        check_still_valid(graph, ctx, io);
        CHECK_OK(gpuctx_host_free(ctx, io));
    }
    test_raise(&stop);
    test_thread_join(trimmer);
}

GRAPH_CASE(stream_zero_cannot_wait_for_a_captured_event)
{
    gpuctx *ctx = test_current();
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    ports *io = begin_relay(graph, ctx);
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK_REFUSED(gpuctx_event_wait(event, NULL));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    check_still_valid(graph, ctx, io);
}

static void capture_a_branch(void *child)
{
    REQUIRE_OK(gpuctx_bind(child));
    CHECK_OK(gpuctx_fill(child, scratch_of(child, GPUCTX_SCALAR, 0), 1, 16));
}

GRAPH_CASE(a_worker_can_exit_with_a_child_of_the_capture_bound)
{
    gpuctx *ctx = test_current();
    gpuctx *child = NULL;
    ports *io = begin_relay(graph, ctx);
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    on_new_thread(capture_a_branch, child);
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    check_still_valid(graph, ctx, io);
}

GRAPH_CASE(so_it_can_if_the_child_has_joined_by_a_plain_wait)
{
    gpuctx *ctx = test_current();
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    ports *io = begin_relay(graph, ctx);
    test_stream_order(test_exec(child), test_exec(ctx));
    on_new_thread(capture_a_branch, child);
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    check_still_valid(graph, ctx, io);
}

static const char *const backings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(backings, BOTH_CASES(waiting_for_the_device_is_refused),
                   BOTH_CASES(waiting_for_an_earlier_result_is_refused),
                   BOTH_CASES(changes_of_ownership_are_refused),
                   BOTH_CASES(a_captured_event_cannot_be_asked_about),
                   BOTH_CASES(work_outside_the_capture_cannot_be_waited_for),
                   BOTH_CASES(two_captures_cannot_be_merged),
                   BOTH_CASES(another_thread_can_start_allocate_poll_trim_and_exit),
                   BOTH_CASES(the_capturing_thread_can_use_another_context),
                   TEST_CASE(the_library_can_start_beside_a_foreign_capture),
                   BOTH_CASES(captures_begin_and_end_while_another_thread_trims),
                   BOTH_CASES(stream_zero_cannot_wait_for_a_captured_event),
                   BOTH_CASES(a_worker_can_exit_with_a_child_of_the_capture_bound),
                   BOTH_CASES(so_it_can_if_the_child_has_joined_by_a_plain_wait))
