/* gpuctx_library_workspace: shared where its users are kept apart, and nowhere else. */
#include "ordering/captures.h"

#define WORKSPACE (32 * GX_MIB)

static void *workspace(gpuctx *ctx)
{
    void *ptr = NULL;
    size_t bytes = 0;
    REQUIRE_OK(gpuctx_library_workspace(ctx, &ptr, &bytes));
    CHECK_THAT(bytes, ==, WORKSPACE);
    return ptr;
}

static void *capture_relay(capture *graph, gpuctx *ctx, ports *io)
{
    capture_begin(graph, ctx);
    void *used = workspace(ctx);
    CHECK(workspace(ctx) == used);
    relay(ctx, io, used);
    capture_end(graph, ctx);
    return used;
}

static void fetch_on_this_thread(void *ptr)
{
    *(void **)ptr = workspace(test_current());
}

static void it_stays_with_the_stream(void)
{
    void *first = NULL;
    void *second = NULL;
    test_thread_join(test_thread_start(fetch_on_this_thread, &first));
    test_thread_join(test_thread_start(fetch_on_this_thread, &second));
    CHECK(first == second);
    CHECK_THAT(test_stats(0).live_bytes, ==, WORKSPACE);
    CHECK_STATUS(gpuctx_free(test_current(), first), GPUCTX_ERR_INVALID);

    gpuctx *other = test_create(0);
    CHECK(workspace(other) != workspace(test_current()));
    CHECK_OK(gpuctx_destroy(other));
}

static void fetch_and_wait_for_all(size_t index, void *fetched)
{
    (void)index;
    workspace(test_current());
    test_raise(fetched);
    test_await(fetched, 16);
}

static void a_shortage_or_a_trim_takes_those_of_idle_streams(void)
{
    test_option("device_limit", "%zu", 17 * WORKSPACE);
    void *own = workspace(test_current());
    test_run_threads(16, fetch_and_wait_for_all, &(test_signal){0});
    CHECK_OK(gpuctx_free(test_current(), test_malloc(test_current(), 16 * WORKSPACE)));
    test_run_threads(16, fetch_and_wait_for_all, &(test_signal){0});
    CHECK_THAT(test_stats(0).live_bytes, ==, 17 * WORKSPACE);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, WORKSPACE);
    CHECK(workspace(test_current()) == own);
}

static void it_ends_with_the_stream(void)
{
    test_option("stream_cache", "0");
    workspace(test_current());
    CHECK_OK(gpuctx_release(test_current()));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

GRAPH_CASE(a_graph_has_other_memory_for_as_long_as_it_lasts)
{
    gpuctx *ctx = test_create(0);
    ports *io = ports_create(test_current());
    void *of_stream = workspace(ctx);
    CHECK(capture_relay(graph, ctx, io) != of_stream);
    CHECK(workspace(ctx) == of_stream);
    CHECK_OK(gpuctx_destroy(ctx));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK(replay_relays(graph, test_current(), io));
    CHECK_THAT(test_stats(0).live_bytes, ==, WORKSPACE);
    capture_destroy(graph);
    for (double start = test_now_ms(); test_stats(0).live_bytes;)
        REQUIRE(test_keep_waiting(start, TEST_PATIENCE_MS));
}

static void the_graphs_of_one_stream_share_one(void)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    capture graphs[200] = {0};
    for (size_t i = 0; i < TEST_COUNT(graphs); i++)
        capture_relay(&graphs[i], ctx, io);
    for (size_t i = 0; i < TEST_COUNT(graphs); i++) {
        CHECK_THAT(test_stats(0).live_bytes, ==, WORKSPACE);
        CHECK(replay_relays(&graphs[i], ctx, io));
        capture_destroy(&graphs[i]);
    }
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

/* Whether a replay of `second` on one context waits for one of `first` on another. */
static bool take_turns(capture *first, capture *second)
{
    gpuctx *contexts[] = {test_create(0), test_create(0)};
    capture_replay(first, contexts[0]); /* a first launch may wait for the hold */
    capture_replay(second, contexts[1]);
    CHECK_OK(gpuctx_sync(contexts[0]));
    CHECK_OK(gpuctx_sync(contexts[1]));
    test_hold *hold = test_hold_stream(test_exec(contexts[0]));
    capture_replay(first, contexts[0]);
    capture_replay(second, contexts[1]);
    const bool waits = !test_stream_finishes(test_exec(contexts[1]), 100 * test_time_scale());
    test_release(hold);
    CHECK_OK(gpuctx_destroy(contexts[0]));
    CHECK_OK(gpuctx_destroy(contexts[1]));
    return waits;
}

GRAPH_CASE(those_that_share_take_turns)
{
    gpuctx *ctx = test_current();
    capture other = {.plain = graph->plain};
    const bool share = capture_relay(graph, ctx, ports_create(ctx)) ==
                       capture_relay(&other, ctx, ports_create(ctx));
    CHECK(share == !graph->plain);
    CHECK(take_turns(graph, &other) == share);
    capture_destroy(graph);
    capture_destroy(&other);
}

static void those_of_other_streams_do_neither(void)
{
    gpuctx *ctx = test_create(0);
    capture graphs[2] = {0};
    CHECK(capture_relay(&graphs[0], test_current(), ports_create(ctx)) !=
          capture_relay(&graphs[1], ctx, ports_create(ctx)));
    CHECK(!take_turns(&graphs[0], &graphs[1]));
    capture_destroy(&graphs[0]);
    capture_destroy(&graphs[1]);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void a_group_has_its_own(void)
{
    gpuctx *contexts[] = {test_current(), test_create(0)};
    ports *io = ports_create(contexts[0]);
    capture alone = {0};
    capture group[2] = {0};
    void *used[2];
    void *of_alone = capture_relay(&alone, contexts[0], io);
    for (size_t i = 0; i < 2; i++) {
        REQUIRE_OK(gpuctx_graph_begin_sharing(contexts[i], group[0].ours));
        relay(contexts[i], io, used[i] = workspace(contexts[i]));
        capture_end(&group[i], contexts[i]);
    }
    CHECK(used[0] == used[1] && used[0] != of_alone);
    CHECK(take_turns(&group[0], &group[1]));
    capture_destroy(&alone);
    capture_destroy(&group[0]);
    capture_destroy(&group[1]);
    CHECK_OK(gpuctx_destroy(contexts[1]));
}

static void an_update_joins_the_graphs_of_its_stream(void)
{
    gpuctx *ctx = test_create(0);
    ports *io = ports_create(ctx);
    capture updated = {0};
    capture other = {0};
    capture_relay(&updated, test_current(), io);
    capture_relay(&other, ctx, ports_create(ctx));
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    relay(ctx, io, workspace(ctx));
    REQUIRE_OK(gpuctx_graph_update(ctx, updated.ours));
    CHECK_THAT(test_stats(0).live_bytes, ==, WORKSPACE);
    CHECK(take_turns(&updated, &other));
    capture_destroy(&updated);
    capture_destroy(&other);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void capture_branches(capture *graph, gpuctx *ctx)
{
    capture_begin(graph, ctx);
    for (int round = 0; round < 3; round++) {
        gpuctx *children[2];
        REQUIRE_OK(gpuctx_fork(ctx, 2, children));
        void *used[] = {workspace(children[0]), workspace(children[1]), workspace(ctx)};
        CHECK(used[0] != used[1] && used[0] != used[2] && used[1] != used[2]);
        REQUIRE_OK(gpuctx_join(ctx, 2, children, GPUCTX_JOIN_RELEASE));
    }
    capture_end(graph, ctx);
}

GRAPH_CASE(each_branch_has_another)
{
    capture other = {.plain = graph->plain};
    capture_branches(graph, test_current());
    capture_branches(&other, test_current());
    CHECK_THAT(test_stats(0).live_bytes, ==, (graph->plain ? 6 : 3) * WORKSPACE);
    capture_destroy(graph);
    capture_destroy(&other);
}

static void a_wide_graph_leaves_only_what_others_use(void)
{
    gpuctx *ctx = test_current();
    capture wide = {0};
    capture narrow = {0};
    test_option("device_limit", "%zu", 3 * WORKSPACE);
    capture_branches(&wide, ctx);
    capture_relay(&narrow, ctx, ports_create(ctx));
    capture_destroy(&wide);
    CHECK_THAT(test_stats(0).live_bytes, ==, WORKSPACE);
    capture_replay(&narrow, ctx); /* a first launch may wait for the hold */
    test_hold_for(test_exec(ctx), 50);
    capture_replay(&narrow, ctx);
    capture_destroy(&narrow);
    test_malloc(ctx, 3 * WORKSPACE);
}

static void a_refusal_leaves_the_capture_valid(void)
{
    test_option("device_limit", "16M");
    gpuctx *ctx = test_current();
    void *ptr = NULL;
    size_t bytes = 0;
    CHECK_STATUS(gpuctx_library_workspace(ctx, &ptr, &bytes), GPUCTX_ERR_NO_MEMORY);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_STATUS(gpuctx_library_workspace(ctx, &ptr, &bytes), GPUCTX_ERR_NO_MEMORY);
    CHECK(!ptr && !bytes);
    test_option("device_limit", "64M");
    workspace(ctx);
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

TEST_MAIN(TEST_CASE(it_stays_with_the_stream),
          TEST_CASE(a_shortage_or_a_trim_takes_those_of_idle_streams),
          TEST_CASE(it_ends_with_the_stream),
          BOTH_CASES(a_graph_has_other_memory_for_as_long_as_it_lasts),
          TEST_CASE(the_graphs_of_one_stream_share_one), BOTH_CASES(those_that_share_take_turns),
          TEST_CASE(those_of_other_streams_do_neither), TEST_CASE(a_group_has_its_own),
          TEST_CASE(an_update_joins_the_graphs_of_its_stream), BOTH_CASES(each_branch_has_another),
          TEST_CASE(a_wide_graph_leaves_only_what_others_use),
          TEST_CASE(a_refusal_leaves_the_capture_valid))
