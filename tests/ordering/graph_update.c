/* gpuctx_graph_update. */
#include "context/probes.h"

typedef struct version {
    void *temporary;
    gpuctx_result result;
} version;

/* Work whose result is `byte`, from the end of a temporary of this size. */
static version queue_version(gpuctx *ctx, int byte, size_t bytes)
{
    gpuctx_op op = begin_op(ctx, bytes, 0, 0);
    version made = {.temporary = op.workspace};
    CHECK_OK(gpuctx_fill(ctx, op.workspace, byte, bytes));
    REQUIRE_OK(gpuctx_result_fetch(ctx, (char *)op.workspace + bytes - 1, 1, &made.result));
    end_op(&op);
    return made;
}

static int replay(gpuctx *ctx, gpuctx_graph *graph, version of)
{
    unsigned char byte = 0;
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK_OK(gpuctx_result_wait(ctx, of.result, &byte, 1));
    return byte;
}

static gpuctx_graph *first_version(gpuctx *ctx, bool shares, version *first)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(shares ? gpuctx_graph_begin_sharing(ctx, NULL) : gpuctx_graph_begin(ctx));
    *first = queue_version(ctx, 1, WHOLE_BLOCK);
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    return graph;
}

static void check_many_updates(bool shares)
{
    gpuctx *ctx = test_current();
    version last;
    gpuctx_graph *graph = first_version(ctx, shares, &last);
    for (int byte = 2; byte < 200; byte++) {
        REQUIRE_OK(shares ? gpuctx_graph_begin_sharing(ctx, graph) : gpuctx_graph_begin(ctx));
        last = queue_version(ctx, byte, WHOLE_BLOCK - (size_t)byte * 4096);
        REQUIRE_OK(gpuctx_graph_update(ctx, graph));
        CHECK_THAT(replay(ctx, graph, last), ==, byte);
    }
    CHECK_THAT(test_calls(CALL(graph_instantiate)), ==, 1);
    CHECK_THAT(test_stats(0).held_peak, <=, (shares ? 1 : 5) * WHOLE_BLOCK);
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK(live_bytes_return_to(0, 0));
}

static void a_graph_runs_the_new_work_with_no_new_executable(void)
{
    check_many_updates(false);
}

static void one_that_shares_with_itself_needs_no_new_memory(void)
{
    check_many_updates(true);
}

static void a_queued_replay_keeps_the_old_work_and_memory(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    version old;
    gpuctx_graph *graph = first_version(ctx, false, &old);
    CHECK_THAT(replay(other, graph, old), ==, 1);
    test_hold *hold = test_hold_for(test_exec(other), 2000);
    CHECK_OK(gpuctx_graph_launch(other, graph));
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    version new = queue_version(ctx, 2, WHOLE_BLOCK);
    REQUIRE_OK(gpuctx_graph_update(ctx, graph));
    const bool avoided = pool_avoids(ctx, old.temporary, WHOLE_BLOCK);
    CHECK(avoided || !test_is_held(hold));
    test_release(hold);
    CHECK_THAT(replay(ctx, graph, new), ==, 2);
    CHECK(live_bytes_return_to(0, WHOLE_BLOCK));
    CHECK_STATUS(gpuctx_result_wait(ctx, old.result, NULL, 0), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_destroy(other));
}

static void other_steps_are_refused_and_the_graph_stays(void)
{
    gpuctx *ctx = test_current();
    version old;
    gpuctx_graph *graph = first_version(ctx, false, &old);
    CHECK_STATUS(gpuctx_graph_update(ctx, graph), GPUCTX_ERR_STATE);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    queue_version(ctx, 2, WHOLE_BLOCK);
    queue_version(ctx, 3, WHOLE_BLOCK);
    CHECK_STATUS(gpuctx_graph_update(ctx, graph), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("steps differ");
    CHECK_THAT(replay(ctx, graph, old), ==, 1);
    CHECK(live_bytes_return_to(0, WHOLE_BLOCK));
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void a_refusal_gives_cudas_reason(void)
{
    gpuctx *ctx = test_current();
    gpuctx_graph *graph = NULL;
    char *to = test_malloc(ctx, 4096);
    char *from = test_malloc(ctx, 4096);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, to, 512, from, 512, 64, 4));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));

    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, to, 512, from, 512, 64, 8));
    CHECK_STATUS(gpuctx_graph_update(ctx, graph), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("a step's parameters");

    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_launch_host(ctx, do_nothing, NULL));
    CHECK_STATUS(gpuctx_graph_update(ctx, graph), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("graph's in kind");
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void run_nothing(void *const *arguments)
{
    (void)arguments;
}

/* Three launches, of which the bits say which have clusters. */
static void capture_clusters(gpuctx *ctx, unsigned bits)
{
    static const gpuctx_host_kernel kernel = {.run = run_nothing, .name = "nothing"};
    static const uint64_t attribute[16];
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    for (unsigned i = 0; i < 3; i++) {
        const gpuctx_launch launch = {.host = &kernel,
                                      .grid = {1, 1, 1},
                                      .block = {1, 1, 1},
                                      .attributes = attribute,
                                      .attribute_count = bits >> i & 1};
        CHECK_OK(test_op_launch(ctx, &launch));
    }
}

static void a_launch_may_gain_clusters_but_not_lose_them(void)
{
    test_needs_host("tests/kernels/graphs.cu has real clusters");
    gpuctx *ctx = test_current();
    gpuctx_graph *graph = NULL;
    capture_clusters(ctx, 1);
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    capture_clusters(ctx, 2);
    CHECK_STATUS(gpuctx_graph_update(ctx, graph), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("step 1 of the graph runs in clusters");
    capture_clusters(ctx, 1 | 4);
    CHECK_OK(gpuctx_graph_update(ctx, graph));
    capture_clusters(ctx, 1);
    CHECK_STATUS(gpuctx_graph_update(ctx, graph), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("step 3 of the graph runs in clusters");
    CHECK_THAT(test_calls(CALL(exec_update)), ==, 1);
    CHECK_OK(gpuctx_graph_destroy(graph));
}

TEST_MAIN(TEST_CASE(a_graph_runs_the_new_work_with_no_new_executable),
          TEST_CASE(one_that_shares_with_itself_needs_no_new_memory),
          TEST_CASE(a_queued_replay_keeps_the_old_work_and_memory),
          TEST_CASE(other_steps_are_refused_and_the_graph_stays),
          TEST_CASE(a_refusal_gives_cudas_reason),
          TEST_CASE(a_launch_may_gain_clusters_but_not_lose_them))
