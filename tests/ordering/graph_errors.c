/* Where the op errors of a replay go. */
#include "ordering/captures.h"

#define CHECK_RAISED(call) (CHECK_STATUS(call, GPUCTX_ERR_KERNEL), CHECK_MESSAGE("in a replay"))

GRAPH_CASE(each_replay_raises_its_error_anew)
{
    gpuctx *ctx = test_current();
    raiser op;
    capture_begin(graph, ctx);
    queue_raiser(ctx, &op, 23, "in a replay");
    capture_end(graph, ctx);
    CHECK_OK(gpuctx_sync(ctx));
    for (int replay = 0; replay < 2; replay++) {
        capture_replay(graph, ctx);
        CHECK_RAISED(gpuctx_sync(ctx));
    }

    /* The graph keeps the slot, so that no later context is blamed. */
    CHECK_OK(gpuctx_release(ctx));
    gpuctx *stranger = test_create(0);
    CHECK(errors_of(stranger) != op.slot);
    CHECK_OK(gpuctx_destroy(stranger));
    capture_destroy(graph);
}

/* A graph in which a child raises an error, and the parent then publishes. */
typedef struct failing {
    capture graph;
    raiser error;
    publisher result;
} failing;

static void capture_failing(void *arg)
{
    failing *self = arg;
    gpuctx *ctx = test_current();
    gpuctx *child = NULL;
    capture_begin(&self->graph, ctx);
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    queue_raiser(child, &self->error, 23, "in a replay");
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK(errors_of(ctx) == self->error.slot);
    queue_publisher(ctx, &self->result, 1);
    capture_end(&self->graph, ctx);
}

static void the_launcher_reports_it_and_not_the_capturing_context(void)
{
    failing ops = {0};
    gpuctx *launcher = test_create(0);
    capture_failing(&ops);
    capture_replay(&ops.graph, test_current());
    CHECK_RAISED(gpuctx_sync(test_current()));
    CHECK_OK(gpuctx_sync(test_current()));

    capture_replay(&ops.graph, launcher);
    test_stream_sync(test_exec(launcher));
    CHECK_OK(gpuctx_sync(test_current()));
    CHECK_RAISED(gpuctx_result_wait(launcher, ops.result.result, NULL, 0));
    CHECK_OK(gpuctx_sync(launcher));
    capture_destroy(&ops.graph);
    CHECK_OK(gpuctx_destroy(launcher));
}

static void it_outlasts_the_capturing_thread_and_the_graph(void)
{
    failing ops = {0};
    on_new_thread(capture_failing, &ops);
    capture_replay(&ops.graph, test_current());
    capture_destroy(&ops.graph);
    CHECK_RAISED(gpuctx_sync(test_current()));
}

static void a_released_child_passes_it_to_its_parent(void)
{
    failing ops = {0};
    gpuctx *parent = test_current();
    capture_failing(&ops);
    for (int round = 0; round < 3; round++) {
        gpuctx *child = NULL;
        REQUIRE_OK(gpuctx_fork(parent, 1, &child));
        capture_replay(&ops.graph, child);
        CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_RELEASE));
    }
    CHECK_RAISED(gpuctx_sync(parent));
    CHECK_OK(gpuctx_sync(parent));
    capture_destroy(&ops.graph);
}

static void an_error_that_release_drops_stays_dropped(void)
{
    gpuctx *ctx = test_current();
    capture graph = {0};
    capture_begin(&graph, ctx);
    gpuctx_error_slot *slot = errors_of(ctx);
    capture_end(&graph, ctx);
    capture_replay(&graph, ctx);
    CHECK_OK(gpuctx_raise(slot, 1, "unread"));
    CHECK_OK(gpuctx_release(ctx));
    capture_replay(&graph, ctx);
    CHECK_OK(gpuctx_sync(ctx));
    capture_destroy(&graph);
}

static void a_launcher_that_never_syncs_keeps_no_dead_graphs_slot(void)
{
    gpuctx *ctx = test_current();
    for (int round = 0; round < 100; round++) {
        capture graph = {0};
        publisher op;
        capture_begin(&graph, ctx);
        errors_of(ctx);
        queue_publisher(ctx, &op, 1);
        capture_end(&graph, ctx);
        capture_replay(&graph, ctx);
        CHECK_THAT(wait_value(ctx, op.result), ==, 1);
        test_stream_sync(test_exec(ctx));
        capture_destroy(&graph);
    }
    /* Any launch lets go of them, once the driver has let go of their graphs. */
    capture last = {0};
    capture_begin(&last, ctx);
    errors_of(ctx);
    capture_end(&last, ctx);
    size_t level = 4 * sizeof(gpuctx_error_slot);
    for (double start = test_now_ms();
         test_stats(0).pinned_live_bytes > level && test_keep_waiting(start, TEST_PATIENCE_MS);) {
        CHECK_OK(gpuctx_trim(0, SIZE_MAX));
        capture_replay(&last, ctx);
    }
    CHECK_THAT(test_stats(0).pinned_live_bytes, <=, level);
    capture_destroy(&last);
}

TEST_MAIN(BOTH_CASES(each_replay_raises_its_error_anew),
          TEST_CASE(the_launcher_reports_it_and_not_the_capturing_context),
          TEST_CASE(it_outlasts_the_capturing_thread_and_the_graph),
          TEST_CASE(a_released_child_passes_it_to_its_parent),
          TEST_CASE(an_error_that_release_drops_stays_dropped),
          TEST_CASE(a_launcher_that_never_syncs_keeps_no_dead_graphs_slot))
