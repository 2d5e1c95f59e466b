/* gpuctxx::capture and gpuctxx::graph. */
#include "cpp/expect.hpp"

using gpuctxx::array;
using gpuctxx::capture;
using gpuctxx::graph;

static_assert(std::is_nothrow_move_assignable_v<graph> && !std::is_copy_constructible_v<graph>);

static bool is_capturing()
{
    int capturing = 0;
    gpuctxx::check(gpuctx_is_capturing(gpuctxx::current(), &capturing));
    return capturing;
}

/* Queues work that sets `output` by way of a workspace. */
static void set_through(size_t workspace_bytes, array<char> &output, int byte)
{
    gpuctxx::op<> op(workspace_bytes);
    gpuctxx::check(gpuctx_fill(op.get().ctx, op.workspace(), byte, 1));
    gpuctxx::check(gpuctx_copy(op.get().ctx, output.data(), op.workspace(), 1));
    op.end(0);
}

static int replay(graph &work, array<char> &output)
{
    work.launch();
    return output.download()[0];
}

static void a_result_is_read_after_every_replay_on_any_context()
{
    capture capturing;
    gpuctxx::op<int> op;
    launch_publish(op.get().ctx, op.get().result, 6);
    gpuctxx::result<int> value = op.end_async(0);
    graph work = capturing.end();
    CHECK_THROWS(capturing.end(), GPUCTX_ERR_STATE, "ended already");

    for (int round = 0; round < 2; round++) {
        work.launch();
        CHECK_THAT(value.wait(), ==, 6);
    }
    gpuctx *other = test_create(0);
    test_hold_for(test_exec(other), 20);
    work.launch(other);
    CHECK_THAT(value.wait(other), ==, 6);
    CHECK_OK(gpuctx_destroy(other));
}

static void an_exception_throws_the_capture_away()
{
    array<char> output(1);
    set_through(1, output, 1);
    run_interrupted([&] {
        const capture capturing;
        set_through(4096, output, 2);
        CHECK(is_capturing());
        throw interruption();
    });
    CHECK(!is_capturing());
    CHECK_THAT(output.download()[0], ==, 1);
}

static void a_refused_capture_leaves_the_open_one()
{
    const capture capturing;
    CHECK_THROWS(capture(), GPUCTX_ERR_STATE, "capture");
    CHECK(is_capturing());
}

static void an_update_replaces_the_work_or_leaves_it()
{
    array<char> output(1);
    capture first;
    set_through(256, output, 1);
    graph work = first.end();

    capture same_steps;
    set_through(4096, output, 2);
    same_steps.update(work);
    CHECK_THAT(replay(work, output), ==, 2);

    capture more_steps;
    set_through(256, output, 3);
    set_through(256, output, 4);
    CHECK_THROWS(more_steps.update(work), GPUCTX_ERR_INVALID, "gpuctx_graph_update");
    CHECK(!is_capturing());
    CHECK_THAT(replay(work, output), ==, 2);
}

static void an_empty_graph_is_refused()
{
    graph empty;
    CHECK_THROWS(empty.launch(), GPUCTX_ERR_INVALID, "graph");
    capture capturing;
    CHECK_THROWS(capturing.update(empty), GPUCTX_ERR_INVALID, "graph");
    CHECK(!is_capturing());
}

static void graphs_share_their_temporaries()
{
    constexpr size_t workspace_bytes = 16 * GX_MIB;
    array<char> output(1);
    graph group[3];
    size_t held_for_one = 0;
    for (int i = 0; i < 3; i++) {
        capture capturing = capture::sharing(group[0]);
        set_through(workspace_bytes, output, i + 1);
        group[i] = capturing.end();
        if (i == 0)
            held_for_one = test_stats(0).held_bytes;
    }
    CHECK_THAT(test_stats(0).held_bytes, <, held_for_one + workspace_bytes);
    for (int i = 0; i < 3; i++)
        CHECK_THAT(replay(group[i], output), ==, i + 1);
}

TEST_MAIN(TEST_CASE(a_result_is_read_after_every_replay_on_any_context),
          TEST_CASE(an_exception_throws_the_capture_away),
          TEST_CASE(a_refused_capture_leaves_the_open_one),
          TEST_CASE(an_update_replaces_the_work_or_leaves_it), TEST_CASE(an_empty_graph_is_refused),
          TEST_CASE(graphs_share_their_temporaries))
