/* What a graph points to is the graph's, for as long as it lives and no longer. */
#include "ordering/captures.h"

#include <string.h>

enum { LINKS = 5 };

/* A graph that passes bytes through every kind of memory, and publishes. */
typedef struct chain {
    capture *graph;
    ports *io;
    void *links[LINKS], *pinned;
    publisher op;
    bool without_copies;
} chain;

static void queue_copies(chain *self, gpuctx *ctx)
{
    const void *from = self->pinned;
    CHECK_OK(gpuctx_copy(ctx, self->pinned, self->io->in, PORT_BYTES));
    for (size_t i = 0; i < LINKS; from = self->links[i++])
        CHECK_OK(gpuctx_copy(ctx, self->links[i], from, PORT_BYTES));
    CHECK_OK(gpuctx_copy(ctx, self->io->out, from, PORT_BYTES));
}

static void capture_chain(void *arg)
{
    chain *self = arg;
    gpuctx *ctx = test_current();
    /* A block from before, which is freed while the graph needs it. It is in this context's order,
     * so a replay on another context needs the sync. What the capture is given does not. */
    self->links[0] = test_malloc(ctx, PORT_BYTES);
    CHECK_OK(gpuctx_sync(ctx));
    make_all_resources(ctx);
    pool_avoids(ctx, NULL, PORT_BYTES);
    capture_begin(self->graph, ctx);
    gpuctx_mark mark = mark_of(ctx);
    self->links[1] = test_malloc(ctx, PORT_BYTES);
    self->links[2] = scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES);
    self->links[3] = scratch_of(ctx, GPUCTX_REDUCTION, PORT_BYTES);
    self->links[4] = push_scratch(ctx, PORT_BYTES);
    self->pinned = pinned_block(ctx, PORT_BYTES);
    if (!self->without_copies)
        queue_copies(self, ctx);
    queue_publisher(ctx, &self->op, 0);
    CHECK_OK(gpuctx_scratch_pop(ctx, mark));
    CHECK_OK(gpuctx_free(ctx, self->links[0]));
    CHECK_OK(gpuctx_free(ctx, self->links[1]));
    CHECK_OK(gpuctx_host_free(ctx, self->pinned));
    capture_end(self->graph, ctx);
}

static void check_nobody_is_given_its_memory(chain *self, gpuctx *ctx)
{
    for (size_t i = 0; i < LINKS; i++) {
        CHECK(pool_avoids(ctx, self->links[i], PORT_BYTES));
        CHECK(!ranges_overlap(scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES), PORT_BYTES,
                              self->links[i], PORT_BYTES));
        CHECK(!ranges_overlap(scratch_of(ctx, GPUCTX_REDUCTION, PORT_BYTES), PORT_BYTES,
                              self->links[i], PORT_BYTES));
    }
    void *pinned[8];
    for (size_t i = 0; i < TEST_COUNT(pinned); i++) {
        pinned[i] = pinned_block(ctx, PORT_BYTES);
        CHECK(pinned[i] != self->pinned);
        CHECK(new_result(ctx).slot != self->op.result.slot);
    }
    for (size_t i = 0; i < TEST_COUNT(pinned); i++)
        CHECK_OK(gpuctx_host_free(ctx, pinned[i]));
}

static void check_chain(chain *self, gpuctx *ctx)
{
    check_nobody_is_given_its_memory(self, ctx);
    self->op.value++;
    CHECK(replay_relays(self->graph, ctx, self->io));
    CHECK_THAT(wait_value(ctx, self->op.result), ==, self->op.value);
}

static void check_all_returns(chain *self)
{
    capture_destroy(self->graph);
    CHECK_OK(gpuctx_release(test_current()));
    CHECK_OK(gpuctx_host_free(NULL, self->io));
    live_bytes_return_to(0, 0);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
}

GRAPH_CASE(replay_is_right_after_growth_release_and_trim)
{
    gpuctx *ctx = test_current();
    chain captured = {.graph = graph, .io = ports_create(ctx)};
    capture_chain(&captured);
    check_chain(&captured, ctx);
    scratch_of(ctx, GPUCTX_ALLOCATION, 16 * GX_MIB);
    scratch_of(ctx, GPUCTX_REDUCTION, 16 * GX_MIB);
    check_chain(&captured, ctx);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_OK(gpuctx_trim(0, 0));
    check_chain(&captured, ctx);
    check_all_returns(&captured);
}

GRAPH_CASE(replay_is_right_after_the_capturing_thread_has_exited)
{
    gpuctx *ctx = test_current();
    chain captured = {.graph = graph, .io = ports_create(ctx)};
    on_new_thread(capture_chain, &captured);
    check_chain(&captured, ctx);
    CHECK_OK(gpuctx_trim(0, 0));
    check_chain(&captured, ctx);
    check_all_returns(&captured);
}

GRAPH_CASE(replay_is_right_while_the_capturing_context_runs_other_ops)
{
    gpuctx *ctx = test_current();
    gpuctx *launcher = test_create(0);
    chain captured = {.graph = graph, .io = ports_create(ctx)};
    capture_chain(&captured);
    /* The block from before the capture is in the order of the stream that allocated it. */
    CHECK_OK(gpuctx_wait(launcher, ctx));
    for (int round = 0; round < 20; round++) {
        void *scratch = scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES);
        CHECK_OK(gpuctx_fill(ctx, scratch, 0x77, PORT_BYTES));
        pool_avoids(ctx, NULL, PORT_BYTES);
        CHECK(replay_relays(graph, launcher, captured.io));
        CHECK(test_all_bytes(test_exec(ctx), scratch, 0x77, PORT_BYTES));
    }
    CHECK_OK(gpuctx_destroy(launcher));
    check_all_returns(&captured);
}

GRAPH_CASE(a_queued_replay_keeps_the_memory_of_a_destroyed_graph)
{
    gpuctx *ctx = test_current();
    gpuctx *launcher = test_create(0);
    /* CUDA's own launch of the whole chain waits for the held stream. */
    chain captured = {.graph = graph, .io = ports_create(ctx), .without_copies = !test_on_host()};
    capture_chain(&captured);
    CHECK_OK(gpuctx_sync(ctx));
    test_hold *hold = test_hold_stream(test_exec(launcher));
    memset(captured.io->in, 0x5C, PORT_BYTES);
    capture_replay(graph, launcher);
    CHECK(test_is_held(hold));
    capture_destroy(graph);
    CHECK(test_is_held(hold));
    check_nobody_is_given_its_memory(&captured, ctx);
    test_release(hold);
    CHECK_OK(gpuctx_destroy(launcher));
    CHECK(captured.without_copies || memcmp(captured.io->in, captured.io->out, PORT_BYTES) == 0);
    CHECK_OK(gpuctx_release(ctx));
    live_bytes_return_to(0, 0);
}

GRAPH_CASE(a_block_from_the_capture_lasts_until_both_the_graph_and_its_owner_let_go)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    capture_begin(graph, ctx);
    void *freed_early = test_malloc(ctx, PORT_BYTES);
    void *freed_late = test_malloc(ctx, PORT_BYTES);
    void *pinned = pinned_block(ctx, PORT_BYTES);
    relay(ctx, io, freed_early);
    CHECK_OK(gpuctx_copy(ctx, freed_late, freed_early, PORT_BYTES));
    CHECK_OK(gpuctx_copy(ctx, pinned, freed_early, PORT_BYTES));
    capture_end(graph, ctx);

    CHECK_OK(gpuctx_free(ctx, freed_early));
    CHECK_STATUS(gpuctx_free(ctx, freed_early), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_host_free(NULL, pinned));
    CHECK(pool_avoids(ctx, freed_early, PORT_BYTES) && pinned_block(ctx, PORT_BYTES) != pinned);
    CHECK(replay_relays(graph, ctx, io));
    capture_destroy(graph);
    live_bytes_return_to(0, PORT_BYTES);
    CHECK(pool_avoids(ctx, freed_late, PORT_BYTES));
    CHECK(test_all_bytes(test_exec(ctx), freed_late, io->in[0], PORT_BYTES));
    CHECK_OK(gpuctx_free(ctx, freed_late));
    live_bytes_return_to(0, 0);
}

GRAPH_CASE(a_graph_is_not_given_memory_that_queued_work_still_uses)
{
    gpuctx *ctx = test_current();
    gpuctx *launcher = test_create(0);
    ports *io = ports_create(ctx);
    void *kept = test_malloc(ctx, PORT_BYTES);
    void *busy = test_malloc(ctx, WHOLE_BLOCK);
    CHECK_OK(gpuctx_fill(ctx, busy, 0x3A, PORT_BYTES));
    CHECK_OK(gpuctx_sync(ctx));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_copy(ctx, kept, busy, PORT_BYTES));
    CHECK_OK(gpuctx_free(ctx, busy));

    capture_begin(graph, ctx);
    for (int i = 0; i < 8; i++)
        relay(ctx, io, test_malloc(ctx, WHOLE_BLOCK));
    capture_end(graph, ctx);
    CHECK(replay_relays(graph, launcher, io));
    test_release(hold);
    CHECK(test_all_bytes(test_exec(ctx), kept, 0x3A, PORT_BYTES));
    capture_destroy(graph);
    CHECK_OK(gpuctx_destroy(launcher));
}

/* A wait on the capturing stream would not do: a replay may be launched on any other. */
GRAPH_CASE(at_the_limit_the_host_waits_for_a_busy_block_for_a_graph)
{
    test_option("device_limit", "%zu", WHOLE_BLOCK);
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    ports *io = ports_create(ctx);
    void *busy = test_malloc(other, WHOLE_BLOCK);
    test_hold *hold = test_hold_for(test_exec(other), 50);
    CHECK_OK(gpuctx_free(other, busy));
    capture_begin(graph, ctx);
    void *block = test_malloc(ctx, WHOLE_BLOCK);
    CHECK(!test_is_held(hold));
    relay(ctx, io, block);
    capture_end(graph, ctx);
    CHECK(replay_relays(graph, ctx, io));
    capture_destroy(graph);
    CHECK_OK(gpuctx_destroy(other));
}

GRAPH_CASE(two_graphs_of_one_context_share_nothing)
{
    gpuctx *ctx = test_current();
    capture second_graph = *graph;
    chain first = {.graph = graph, .io = ports_create(ctx)};
    chain second = {.graph = &second_graph, .io = first.io};
    capture_chain(&first);
    capture_chain(&second);
    for (size_t i = 0; i < LINKS; i++)
        for (size_t j = 0; j < LINKS; j++)
            CHECK(!ranges_overlap(first.links[i], PORT_BYTES, second.links[j], PORT_BYTES));
    capture_destroy(graph);
    check_chain(&second, ctx);
    check_all_returns(&second);
}

static void an_executable_keeps_the_memory_after_its_graph_is_gone(void)
{
    gpuctx *ctx = test_current();
    capture graph = {.plain = true};
    chain captured = {.graph = &graph, .io = ports_create(ctx)};
    capture_chain(&captured);
    CHECK_THAT(gx_driver.graph_destroy(graph.native.graph), ==, GX_SUCCESS);
    test_sleep_ms(20);
    CHECK_OK(gpuctx_trim(0, 0));
    check_chain(&captured, ctx);
    CHECK_THAT(gx_driver.exec_destroy(graph.native.exec), ==, GX_SUCCESS);
    CHECK_OK(gpuctx_release(ctx));
    live_bytes_return_to(0, 0);
}

GRAPH_CASE(memory_stays_level_over_many_graphs)
{
    test_option("device_limit", "64M");
    gpuctx *ctx = test_current();
    for (int round = 0; round < 40; round++) {
        capture_begin(graph, ctx);
        CHECK_OK(gpuctx_fill(ctx, scratch_of(ctx, GPUCTX_ALLOCATION, 8 * GX_MIB), 1, 256));
        capture_end(graph, ctx);
        capture_replay(graph, ctx);
        CHECK_OK(gpuctx_sync(ctx));
        capture_destroy(graph);
        live_bytes_return_to(0, 0);
    }
}

static void at_the_limit_a_request_waits_for_a_destroyed_graph(void)
{
    test_option("device_limit", "64M");
    gpuctx *ctx = test_current();
    capture graph = {.plain = false};
    capture_begin(&graph, ctx);
    CHECK_OK(gpuctx_fill(ctx, scratch_of(ctx, GPUCTX_ALLOCATION, 48 * GX_MIB), 1, 256));
    capture_end(&graph, ctx);
    test_hold *hold = test_hold_for(test_exec(ctx), 50);
    capture_replay(&graph, ctx);
    capture_destroy(&graph);
    test_malloc(ctx, 48 * GX_MIB);
    CHECK(!test_is_held(hold));
}

TEST_MAIN(BOTH_CASES(replay_is_right_after_growth_release_and_trim),
          BOTH_CASES(replay_is_right_after_the_capturing_thread_has_exited),
          BOTH_CASES(replay_is_right_while_the_capturing_context_runs_other_ops),
          BOTH_CASES(a_queued_replay_keeps_the_memory_of_a_destroyed_graph),
          BOTH_CASES(a_block_from_the_capture_lasts_until_both_the_graph_and_its_owner_let_go),
          BOTH_CASES(a_graph_is_not_given_memory_that_queued_work_still_uses),
          BOTH_CASES(at_the_limit_the_host_waits_for_a_busy_block_for_a_graph),
          BOTH_CASES(two_graphs_of_one_context_share_nothing),
          TEST_CASE(an_executable_keeps_the_memory_after_its_graph_is_gone),
          BOTH_CASES(memory_stays_level_over_many_graphs),
          TEST_CASE(at_the_limit_a_request_waits_for_a_destroyed_graph))
