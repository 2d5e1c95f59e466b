/* Begin, end, launch and destroy. */
#include "ordering/captures.h"

static int is_capturing(gpuctx *ctx)
{
    int capturing = -1;
    CHECK_OK(gpuctx_is_capturing(ctx, &capturing));
    return capturing;
}

static gpuctx_graph *graph_that_raises(gpuctx *ctx, test_signal *runs)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_launch_host(ctx, test_raise, runs));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    return graph;
}

GRAPH_CASE(captured_work_runs_once_for_each_replay)
{
    gpuctx *ctx = test_current();
    test_signal runs = {0};
    capture_begin(graph, ctx);
    CHECK_THAT(is_capturing(ctx), ==, 1);
    CHECK_OK(gpuctx_launch_host(ctx, test_raise, &runs));
    capture_end(graph, ctx);
    CHECK_THAT(is_capturing(ctx), ==, 0);
    for (unsigned replays = 0; replays < 3; replays++) {
        CHECK_OK(gpuctx_sync(ctx));
        CHECK_THAT(test_raised(&runs), ==, replays);
        capture_replay(graph, ctx);
    }
    CHECK_OK(gpuctx_sync(ctx));
    capture_destroy(graph);
}

static void a_capture_of_the_special_stream_counts(void)
{
    gpuctx *ctx = test_current();
    test_capture_begin(test_special(ctx), GX_MODE_GLOBAL);
    CHECK_THAT(is_capturing(ctx), ==, 1);
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_STATE);
    CHECK_THAT(test_capture_end(test_special(ctx), NULL), ==, GX_SUCCESS);
}

static void a_replay_is_ordered_on_the_exec_stream_and_outlasts_destroy(void)
{
    gpuctx *ctx = test_current();
    test_signal runs = {0};
    gpuctx_graph *graph = graph_that_raises(ctx, &runs);
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK_OK(gpuctx_sync(ctx));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK(stream_is_stalled(test_exec(ctx)) && test_is_held(hold));
    CHECK_THAT(test_raised(&runs), ==, 1);
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_raised(&runs), ==, 2);
}

static void replays_on_two_contexts_run_one_after_another(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    test_signal runs = {0};
    gpuctx_graph *graph = graph_that_raises(ctx, &runs);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK_OK(gpuctx_graph_launch(other, graph));
    CHECK(waits_for(test_exec(other), hold));
    CHECK_THAT(test_raised(&runs), ==, 2);
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_destroy(other));
}

static void end_joins_the_special_stream(void)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    capture graph = {0};
    capture_begin(&graph, ctx);
    void *via = scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES);
    CHECK_OK(gpuctx_copy(ctx, via, io->in, PORT_BYTES));
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    test_copy(test_special(ctx), io->out, via, PORT_BYTES);
    capture_end(&graph, ctx);
    CHECK_THAT(is_capturing(ctx), ==, 0);
    CHECK(replay_relays(&graph, ctx, io));
    capture_destroy(&graph);
}

static void a_capture_can_be_thrown_away(void)
{
    gpuctx *ctx = test_current();
    test_signal runs = {0};
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    scratch_of(ctx, GPUCTX_REDUCTION, 1);
    CHECK_OK(gpuctx_launch_host(ctx, test_raise, &runs));
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_raised(&runs), ==, 0);
    CHECK_THAT(test_live(TEST_GRAPHS), ==, 0);
    live_bytes_return_to(0, 0);
    CHECK_OK(gpuctx_graph_destroy(NULL));
}

static void a_capture_that_cuda_rejects_is_over(void)
{
    gpuctx *ctx = test_current();
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    scratch_of(ctx, GPUCTX_SCALAR, 0);
    CHECK(gx_driver.stream_sync(test_exec(ctx)) != GX_SUCCESS);
    CHECK(gpuctx_graph_end(ctx, &graph) != GPUCTX_OK);
    CHECK_MESSAGE("capture");
    CHECK(graph == NULL && is_capturing(ctx) == 0);
    CHECK_OK(gpuctx_release(ctx));
    live_bytes_return_to(0, 0);

    test_signal runs = {0};
    CHECK_OK(gpuctx_graph_destroy(graph_that_raises(ctx, &runs)));
}

static void begin_on_this_thread(void *ctx)
{
    CHECK_OK(gpuctx_graph_begin(ctx));
}

static void a_capture_can_end_on_another_thread(void)
{
    gpuctx *ctx = test_create(0);
    ports *io = ports_create(ctx);
    capture graph = {0};
    on_new_thread(begin_on_this_thread, ctx);
    relay(ctx, io, scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES));
    capture_end(&graph, ctx);
    CHECK(replay_relays(&graph, ctx, io));
    capture_destroy(&graph);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void misplaced_calls_are_refused(void)
{
    gpuctx *ctx = test_current();
    test_signal runs = {0};
    gpuctx_graph *graph = graph_that_raises(ctx, &runs);
    CHECK_STATUS(gpuctx_graph_end(ctx, NULL), GPUCTX_ERR_STATE);
    test_capture_begin(test_exec(ctx), GX_MODE_GLOBAL);
    CHECK_STATUS(gpuctx_graph_begin(ctx), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_graph_launch(ctx, graph), GPUCTX_ERR_STATE);
    CHECK_THAT(test_capture_end(test_exec(ctx), NULL), ==, GX_SUCCESS);
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void a_graph_launches_on_its_own_device_only(void)
{
    test_needs_devices(2);
    gpuctx *here = test_current();
    gpuctx *there = test_create(1);
    test_signal runs = {0};
    gpuctx_graph *graph = graph_that_raises(there, &runs);
    CHECK_STATUS(gpuctx_graph_launch(here, graph), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("device");
    CHECK_OK(gpuctx_graph_launch(there, graph));
    CHECK_OK(gpuctx_destroy(there));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK(test_raised(&runs) == 1 && test_current_device() == 0);
}

static void after_shutdown_a_graph_can_only_be_destroyed(void)
{
    capture graph = {0};
    capture_begin(&graph, test_current());
    CHECK_OK(gpuctx_fill(test_current(), scratch_of(test_current(), GPUCTX_SCALAR, 0), 1, 16));
    new_result(test_current());
    capture_end(&graph, test_current());
    REQUIRE_OK(gpuctx_shutdown());
    CHECK_STATUS(gpuctx_graph_launch(test_current(), graph.ours), GPUCTX_ERR_STATE);
    void *block = test_malloc(test_current(), 16);
    capture_destroy(&graph);
    CHECK(pool_avoids(test_current(), block, 16));
}

static gpuctx_graph *graph_with_memory(gpuctx *ctx)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    scratch_of(ctx, GPUCTX_ALLOCATION, GX_MIB);
    CHECK_OK(gpuctx_launch_host(ctx, do_nothing, NULL));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    return graph;
}

static void check_memory_outlasts(gpuctx_graph *graph, test_hold *hold)
{
    CHECK_OK(gpuctx_graph_destroy(graph));
    test_sleep_ms(20);
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    CHECK_THAT(test_stats(0).live_bytes, ==, GX_MIB);
    test_release(hold);
    live_bytes_return_to(0, 0);
}

static void a_queued_replay_keeps_the_memory_wherever_its_stream_goes(void)
{
    gpuctx *ctx = test_current();
    gpuctx *heir = test_create(0);
    gpuctx_graph *graph = graph_with_memory(ctx);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK_OK(gpuctx_move(heir, ctx));
    CHECK_OK(gpuctx_release(ctx));
    CHECK_OK(gpuctx_adopt_stream(heir, GPUCTX_EXEC, test_stream_create(0), GPUCTX_OWNED, NULL));
    check_memory_outlasts(graph, hold);

    gpuctx *child = NULL;
    graph = graph_with_memory(ctx);
    REQUIRE_OK(gpuctx_fork(heir, 1, &child));
    hold = test_hold_stream(test_exec(child));
    CHECK_OK(gpuctx_graph_launch(child, graph));
    CHECK_OK(gpuctx_join(heir, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    check_memory_outlasts(graph, hold);
    CHECK_OK(gpuctx_destroy(heir));
}

static void a_graph_can_be_destroyed_while_its_launcher_captures_the_next(void)
{
    gpuctx *ctx = test_current();
    gpuctx_graph *graph = graph_with_memory(ctx);
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    test_capture_begin(test_exec(ctx), GX_MODE_GLOBAL);
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_THAT(test_capture_end(test_exec(ctx), NULL), ==, GX_SUCCESS);
    live_bytes_return_to(0, 0);
}

/* The capture keeps the destroyed graph from being fenced, so it has yet to use the stream. */
static void the_launchers_stream_may_go_before_a_destroyed_graph_has_ended(void)
{
    gpuctx *ctx = test_current();
    gpuctx_graph *graph = graph_with_memory(ctx);
    void *stream = NULL;
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    test_capture_begin(test_exec(ctx), GX_MODE_GLOBAL);
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_THAT(test_capture_end(test_exec(ctx), NULL), ==, GX_SUCCESS);
    REQUIRE_OK(gpuctx_detach(ctx, GPUCTX_RESOURCE_EXEC_STREAM, &stream));
    test_stream_destroy(stream);
    live_bytes_return_to(0, 0);
}

TEST_MAIN(BOTH_CASES(captured_work_runs_once_for_each_replay),
          TEST_CASE(a_capture_of_the_special_stream_counts),
          TEST_CASE(a_replay_is_ordered_on_the_exec_stream_and_outlasts_destroy),
          TEST_CASE(replays_on_two_contexts_run_one_after_another),
          TEST_CASE(end_joins_the_special_stream), TEST_CASE(a_capture_can_be_thrown_away),
          TEST_CASE(a_capture_that_cuda_rejects_is_over),
          TEST_CASE(a_capture_can_end_on_another_thread), TEST_CASE(misplaced_calls_are_refused),
          TEST_CASE(a_graph_launches_on_its_own_device_only),
          TEST_CASE(after_shutdown_a_graph_can_only_be_destroyed),
          TEST_CASE(a_queued_replay_keeps_the_memory_wherever_its_stream_goes),
          TEST_CASE(a_graph_can_be_destroyed_while_its_launcher_captures_the_next),
          TEST_CASE(the_launchers_stream_may_go_before_a_destroyed_graph_has_ended))
