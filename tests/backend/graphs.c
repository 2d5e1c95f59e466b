/* Replaying graphs, and what lives as long as they do. */
#include "common.h"

static void count_slowly(void *counter)
{
    int seen = *(int *)counter;
    test_sleep_ms(2);
    *(int *)counter = seen + 1;
}

static void add_up(void *counters)
{
    int *counts = counters;
    counts[3] = counts[0] + counts[1] + counts[2];
}

static void a_replay_keeps_its_dependencies(void)
{
    gpuctx_stream stream = start_with_stream();
    gpuctx_stream branch = test_stream_create(0);
    int counts[4] = {0};
    test_graph graph;
    DO(capture_begin(stream, GX_MODE_GLOBAL));
    DO(launch_host(stream, count_slowly, &counts[0]));
    test_stream_order(branch, stream);
    DO(launch_host(stream, count_slowly, &counts[1]));
    DO(launch_host(branch, count_slowly, &counts[0]));
    DO(launch_host(branch, count_slowly, &counts[2]));
    test_stream_order(stream, branch);
    DO(launch_host(stream, add_up, counts));
    REQUIRE(test_capture_end(stream, &graph) == GX_SUCCESS);

    /* Launches of one executable follow each other, whatever their streams. */
    DO(graph_launch(graph.exec, stream));
    DO(graph_launch(graph.exec, stream));
    DO(graph_launch(graph.exec, branch));
    DO(stream_sync(branch));
    CHECK_THAT(counts[3], ==, 12);
    test_graph_destroy(&graph);
    test_stream_destroy(stream);
    test_stream_destroy(branch);
}

static void tie(gpuctx_stream stream, test_signal *signal)
{
    int status;
    gx_id id;
    gx_native_graph graph;
    DO(capture_info(stream, &status, &id, &graph));
    DO(graph_on_destroy(graph, test_raise, signal));
}

static void a_user_object_outlives_the_launches(void)
{
    static test_signal destroyed;
    gpuctx_stream stream = start_with_stream();
    char *buffer = warm_buffer(stream, 1);
    test_graph graph;
    DO(capture_begin(stream, GX_MODE_GLOBAL));
    touch(stream, buffer);
    tie(stream, &destroyed);
    REQUIRE(test_capture_end(stream, &graph) == GX_SUCCESS);
    DO(graph_destroy(graph.graph));
    DO(graph_launch(graph.exec, stream));
    DO(stream_sync(stream));
    DO(fill(buffer, 0, 1, stream));

    test_hold *hold = test_hold_stream(stream);
    DO(graph_launch(graph.exec, stream));
    DO(exec_destroy(graph.exec));
    test_sleep_ms(SETTLE_MS);
    CHECK_THAT(test_raised(&destroyed), ==, 0);
    test_release(hold);
    CHECK(test_all_bytes(stream, buffer, 1, 1));
    test_await(&destroyed, 1);
    test_stream_destroy(stream);
    test_buffer_destroy(buffer);
}

static void a_broken_capture_ends_its_user_objects(void)
{
    static test_signal destroyed;
    gpuctx_stream stream = start_with_stream();
    DO(capture_begin(stream, GX_MODE_GLOBAL));
    tie(stream, &destroyed);
    CHECK_CODE(stream_query(stream), GX_CAPTURE_UNSUPPORTED);
    CHECK_THAT(test_capture_end(stream, NULL), ==, GX_CAPTURE_INVALIDATED);
    test_await(&destroyed, 1);
    test_stream_destroy(stream);
}

static void an_empty_graph_launches_but_not_into_a_capture(void)
{
    test_use_device(0);
    test_graph graph;
    DO(capture_begin(GX_STREAM_PER_THREAD, GX_MODE_GLOBAL));
    REQUIRE(test_capture_end(GX_STREAM_PER_THREAD, &graph) == GX_SUCCESS);
    DO(graph_launch(graph.exec, NULL));
    DO(stream_sync(NULL));
    DO(capture_begin(GX_STREAM_PER_THREAD, GX_MODE_GLOBAL));
    CHECK_CODE(graph_launch(graph.exec, GX_STREAM_PER_THREAD), GX_CAPTURE_UNSUPPORTED);
    CHECK_THAT(test_capture_end(GX_STREAM_PER_THREAD, NULL), ==, GX_CAPTURE_INVALIDATED);
    test_graph_destroy(&graph);
}

TEST_MAIN(TEST_CASE(a_replay_keeps_its_dependencies),
          TEST_CASE(a_user_object_outlives_the_launches),
          TEST_CASE(a_broken_capture_ends_its_user_objects),
          TEST_CASE(an_empty_graph_launches_but_not_into_a_capture))
