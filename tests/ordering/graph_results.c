/* A graph's result is its last replay's, or an error. */
#include "ordering/captures.h"

#define CHECK_UNPUBLISHED(call)                                                                    \
    (CHECK_STATUS(call, GPUCTX_ERR_KERNEL), CHECK_MESSAGE("never published"))

/* An op that publishes the number of its replay, but for one. */
typedef struct counter {
    gpuctx_result result;
    uint64_t replays, silent;
} counter;

static void count(void *arg)
{
    counter *self = arg;
    if (++self->replays != self->silent)
        CHECK_OK(gpuctx_publish(self->result, &self->replays, sizeof self->replays));
}

static void queue_counter(gpuctx *ctx, counter *op)
{
    op->result = new_result(ctx);
    CHECK_OK(gpuctx_launch_host(ctx, count, op));
}

static void capture_counter(capture *graph, counter *op)
{
    capture_begin(graph, test_current());
    queue_counter(test_current(), op);
    capture_end(graph, test_current());
}

GRAPH_CASE(a_replay_that_publishes_nothing_gives_an_error)
{
    gpuctx *ctx = test_current();
    counter op = {.silent = 2};
    capture_counter(graph, &op);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    capture_replay(graph, ctx);
    capture_replay(graph, ctx);
    test_release(hold);
    CHECK_UNPUBLISHED(gpuctx_result_wait(ctx, op.result, NULL, 0));
    capture_replay(graph, ctx);
    capture_replay(graph, ctx);
    CHECK_THAT(wait_value(ctx, op.result), ==, 4);
    CHECK_THAT(wait_value(ctx, op.result), ==, 4);
    capture_destroy(graph);
}

static void so_does_one_behind_another_contexts(void)
{
    gpuctx *earlier = test_create(0);
    capture graph = {0};
    counter op = {.silent = 2};
    capture_counter(&graph, &op);
    test_hold_for(test_exec(earlier), 30);
    capture_replay(&graph, earlier);
    capture_replay(&graph, test_current());
    CHECK_UNPUBLISHED(gpuctx_result_wait(test_current(), op.result, NULL, 0));
    capture_destroy(&graph);
    CHECK_OK(gpuctx_destroy(earlier));
}

static void a_wait_on_another_context_gets_no_earlier_value(void)
{
    gpuctx *launcher = test_create(0);
    capture graph = {0};
    counter op = {0};
    capture_counter(&graph, &op);
    test_hold *first = test_hold_stream(test_exec(test_current()));
    test_hold *second = test_hold_stream(test_exec(launcher));
    capture_replay(&graph, test_current());
    capture_replay(&graph, launcher);
    test_release(first);
    CHECK_UNPUBLISHED(gpuctx_result_wait(test_current(), op.result, NULL, 0));
    test_release(second);
    CHECK_OK(gpuctx_sync(launcher));
    CHECK_THAT(wait_value(test_current(), op.result), ==, 2);
    capture_destroy(&graph);
    CHECK_OK(gpuctx_destroy(launcher));
}

static void an_update_ends_the_old_tokens_at_once(void)
{
    gpuctx *ctx = test_current();
    capture graph = {0};
    counter ops[2] = {0};
    capture_counter(&graph, &ops[0]);
    capture_replay(&graph, ctx);
    CHECK_THAT(wait_value(ctx, ops[0].result), ==, 1);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    capture_begin(&graph, ctx);
    queue_counter(ctx, &ops[1]);
    CHECK_OK(gpuctx_graph_update(ctx, graph.ours));
    capture_replay(&graph, ctx);
    CHECK_STATUS(gpuctx_result_poll(ctx, ops[0].result, NULL, 0), GPUCTX_ERR_INVALID);
    test_release(hold);
    CHECK_THAT(wait_value(ctx, ops[1].result), ==, 1);
    capture_destroy(&graph);
}

static void a_plain_graph_may_publish_on_the_special_stream(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream special = test_special(ctx);
    capture graph = {.plain = true};
    counter op = {0};
    test_signal slow = {0};
    capture_begin(&graph, ctx);
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    queue_slow_work(test_exec(ctx), &slow);
    op.result = new_result(ctx);
    test_launch(special, count, &op);
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_EXEC));
    capture_end(&graph, ctx);
    capture_replay(&graph, ctx);
    CHECK_THAT(wait_value(ctx, op.result), ==, 1);
    capture_destroy(&graph);
}

static void a_childs_token_is_the_graphs_too(void)
{
    gpuctx *ctx = test_current();
    gpuctx *launcher = test_create(0);
    gpuctx *child = NULL;
    capture graph = {0};
    counter op = {0};
    capture_begin(&graph, ctx);
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    queue_counter(child, &op);
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    capture_end(&graph, ctx);
    capture_replay(&graph, ctx);
    CHECK_THAT(wait_value(ctx, op.result), ==, 1);
    test_hold *hold = test_hold_stream(test_exec(launcher));
    capture_replay(&graph, launcher);
    CHECK_UNPUBLISHED(gpuctx_result_wait(ctx, op.result, NULL, 0));
    test_release(hold);
    CHECK_THAT(wait_value(launcher, op.result), ==, 2);
    capture_destroy(&graph);
    CHECK_OK(gpuctx_destroy(launcher));
}

static void a_launch_moves_with_its_context(void)
{
    gpuctx *from = test_create(0);
    gpuctx *to = test_create(0);
    capture graph = {0};
    counter op = {0};
    capture_counter(&graph, &op);
    test_hold *first = test_hold_stream(test_exec(from));
    capture_replay(&graph, from);
    test_signal replayed = {0};
    test_launch(test_exec(from), test_raise, &replayed);
    test_hold *second = test_hold_stream(test_exec(from));
    capture_replay(&graph, from);
    test_release(first);
    test_await(&replayed, 1);
    CHECK_OK(gpuctx_move(to, from));
    CHECK_UNPUBLISHED(gpuctx_result_wait(from, op.result, NULL, 0));
    test_release(second);
    CHECK_THAT(wait_value(to, op.result), ==, 2);
    capture_destroy(&graph);
    CHECK_OK(gpuctx_destroy(from));
    CHECK_OK(gpuctx_destroy(to));
}

static void the_launcher_gets_it_after_a_change_of_streams(void)
{
    gpuctx *lender = test_create(0);
    gpuctx *ctx = test_create(0);
    gpuctx *other = test_create(0);
    capture graph = {0};
    counter op = {0};
    capture_counter(&graph, &op);
    void *block = test_malloc(lender, WHOLE_BLOCK);
    CHECK_OK(gpuctx_borrow(ctx, lender));
    test_hold *first = test_hold_stream(test_exec(ctx));
    capture_replay(&graph, ctx);
    capture_replay(&graph, ctx);
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, test_exec(other), GPUCTX_BORROWED, NULL));
    test_hold *later = test_hold_stream(test_exec(lender));
    CHECK_OK(gpuctx_free(test_current(), block));
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    CHECK_OK(gpuctx_errors_poll(lender));
    test_release(first);
    CHECK_THAT(wait_value(ctx, op.result), ==, 2);
    test_release(later);
    capture_destroy(&graph);
    CHECK_OK(gpuctx_destroy(ctx));
    CHECK_OK(gpuctx_destroy(lender));
    CHECK_OK(gpuctx_destroy(other));
}

TEST_MAIN(BOTH_CASES(a_replay_that_publishes_nothing_gives_an_error),
          TEST_CASE(so_does_one_behind_another_contexts),
          TEST_CASE(a_wait_on_another_context_gets_no_earlier_value),
          TEST_CASE(an_update_ends_the_old_tokens_at_once),
          TEST_CASE(a_plain_graph_may_publish_on_the_special_stream),
          TEST_CASE(a_childs_token_is_the_graphs_too), TEST_CASE(a_launch_moves_with_its_context),
          TEST_CASE(the_launcher_gets_it_after_a_change_of_streams))
