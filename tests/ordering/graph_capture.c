/* What works during a capture. Each case's capture holds the context's very first calls. */
#include "ordering/captures.h"

#include <string.h>

static ports *foreign_ports(void)
{
    return memset(test_buffer_create(GX_PINNED, 0, sizeof(ports)), 0, sizeof(ports));
}

static void check_relays_and_destroy(capture *graph, gpuctx *ctx, ports *io)
{
    for (int replay = 0; replay < 3; replay++)
        CHECK(replay_relays(graph, ctx, io));
    capture_destroy(graph);
    test_buffer_destroy(io);
}

GRAPH_CASE(every_kind_of_memory_works)
{
    gpuctx *ctx = test_current();
    ports *io = foreign_ports();
    capture_begin(graph, ctx);
    gpuctx_mark mark = mark_of(ctx);
    void *block = test_malloc(ctx, PORT_BYTES);
    void *pinned = pinned_block(ctx, PORT_BYTES);
    void *chain[] = {io->in,
                     scratch_of(ctx, GPUCTX_REDUCTION, 0),
                     scratch_of(ctx, GPUCTX_SCALAR, PORT_BYTES),
                     scratch_of(ctx, GPUCTX_ALLOCATION, 0),
                     pinned,
                     push_scratch(ctx, PORT_BYTES),
                     block,
                     io->out};
    for (size_t i = 1; i < TEST_COUNT(chain); i++)
        CHECK_OK(gpuctx_copy(ctx, chain[i], chain[i - 1], PORT_BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_host_free(ctx, pinned));
    CHECK_OK(gpuctx_scratch_pop(ctx, mark));
    capture_end(graph, ctx);
    check_relays_and_destroy(graph, ctx, io);
}

GRAPH_CASE(the_reduction_buffer_and_tickets_start_at_zero)
{
    gpuctx *ctx = test_current();
    gpuctx *soiler = test_create(0);
    pool_avoids(soiler, NULL, GX_MIB);
    pool_avoids(soiler, NULL, PORT_BYTES);
    CHECK_OK(gpuctx_destroy(soiler));
    ports *io = foreign_ports();
    capture_begin(graph, ctx);
    char *reduction = scratch_of(ctx, GPUCTX_REDUCTION, GX_MIB);
    CHECK_OK(gpuctx_copy(ctx, io->in, reduction + GPUCTX_REDUCTION_TICKET_OFFSET, PORT_BYTES));
    CHECK_OK(gpuctx_copy(ctx, io->out, tickets_of(ctx, PORT_BYTES / 4), PORT_BYTES));
    capture_end(graph, ctx);
    for (int replay = 0; replay < 2; replay++) {
        memset(io, 0xFF, sizeof *io);
        capture_replay(graph, ctx);
        CHECK(test_all_bytes(test_exec(ctx), io, 0, sizeof *io));
    }
    /* Zeroing that was only captured must not count for the context's own. */
    CHECK(test_all_bytes(test_exec(ctx), scratch_of(ctx, GPUCTX_REDUCTION, GX_MIB), 0, GX_MIB));
    capture_destroy(graph);
    test_buffer_destroy(io);
}

GRAPH_CASE(scratch_grows)
{
    gpuctx *ctx = test_current();
    ports *io = foreign_ports();
    capture_begin(graph, ctx);
    void *small = scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES);
    CHECK(scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES) == small);
    relay(ctx, io, small);
    CHECK_OK(gpuctx_fill(ctx, scratch_of(ctx, GPUCTX_ALLOCATION, GX_MIB), 0xEE, GX_MIB));
    capture_end(graph, ctx);
    CHECK(pool_avoids(ctx, small, PORT_BYTES));
    check_relays_and_destroy(graph, ctx, io);
}

GRAPH_CASE(freed_memory_is_used_again_within_the_capture)
{
    gpuctx *ctx = test_current();
    ports *io = foreign_ports();
    capture_begin(graph, ctx);
    void *previous = test_malloc(ctx, 4 * GX_MIB);
    CHECK_OK(gpuctx_copy(ctx, previous, io->in, PORT_BYTES));
    for (int op = 0; op < 20; op++) {
        void *next = test_malloc(ctx, 4 * GX_MIB);
        CHECK_OK(gpuctx_copy(ctx, next, previous, PORT_BYTES));
        CHECK_OK(gpuctx_fill(ctx, previous, 0xEE, PORT_BYTES));
        CHECK_OK(gpuctx_free(ctx, previous));
        previous = next;
    }
    CHECK_OK(gpuctx_copy(ctx, io->out, previous, PORT_BYTES));
    CHECK_OK(gpuctx_free(ctx, previous));
    capture_end(graph, ctx);
    CHECK_THAT(test_stats(0).held_bytes, <=, 24 * GX_MIB);
    check_relays_and_destroy(graph, ctx, io);
}

GRAPH_CASE(a_block_that_another_branch_uses_is_not_used_again)
{
    gpuctx *ctx = test_current();
    ports *io = foreign_ports();
    capture_begin(graph, ctx);
    for (gpuctx_use use = GPUCTX_USE_QUEUED; use <= GPUCTX_USE_UNTIL_FREE; use++) {
        void *shared = test_malloc(ctx, PORT_BYTES);
        CHECK_OK(gpuctx_copy(ctx, shared, io->in, PORT_BYTES));
        CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
        test_copy(test_special(ctx), io->out, shared, PORT_BYTES);
        CHECK_OK(gpuctx_record_use(test_special(ctx), shared, use));
        CHECK_OK(gpuctx_free(ctx, shared));
        CHECK(pool_avoids(ctx, shared, PORT_BYTES));
        CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_EXEC));
    }
    capture_end(graph, ctx);
    check_relays_and_destroy(graph, ctx, io);
}

GRAPH_CASE(a_result_is_read_after_each_replay)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    publisher op;
    capture_begin(graph, ctx);
    queue_publisher(ctx, &op, 0);
    capture_end(graph, ctx);
    for (uint64_t replay = 1; replay <= 4; replay++) {
        gpuctx *launcher = replay % 2 ? ctx : other;
        uint64_t value = 0;
        op.value = replay;
        test_hold *hold = test_hold_stream(test_exec(launcher));
        capture_replay(graph, launcher);
        CHECK_STATUS(gpuctx_result_poll(launcher, op.result, &value, sizeof value),
                     GPUCTX_NOT_READY);
        test_release(hold);
        CHECK_THAT(wait_value(launcher, op.result), ==, replay);
        CHECK_OK(gpuctx_result_poll(launcher, op.result, &value, sizeof value));
        CHECK_THAT(value, ==, replay);
        CHECK_OK(gpuctx_release(launcher));
    }
    capture_destroy(graph);
    CHECK_OK(gpuctx_destroy(other));
}

GRAPH_CASE(fork_and_join_work)
{
    enum { CHILDREN = 4, PART = PORT_BYTES / CHILDREN };
    gpuctx *ctx = test_current();
    gpuctx *children[CHILDREN];
    void *temporaries[CHILDREN];
    ports *io = foreign_ports();
    capture_begin(graph, ctx);
    char *whole = scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES);
    CHECK_OK(gpuctx_copy(ctx, whole, io->in, PORT_BYTES));
    REQUIRE_OK(gpuctx_fork(ctx, CHILDREN, children));
    for (size_t i = 0; i < CHILDREN; i++) {
        void *scratch = scratch_of(children[i], GPUCTX_REDUCTION, PART);
        temporaries[i] = test_malloc(children[i], PART);
        CHECK_OK(gpuctx_copy(children[i], scratch, whole + i * PART, PART));
        CHECK_OK(gpuctx_copy(children[i], temporaries[i], scratch, PART));
        CHECK_OK(gpuctx_copy(children[i], io->out + i * PART, temporaries[i], PART));
        CHECK_OK(gpuctx_free(children[i], temporaries[i]));
        /* Branches run side by side, so none may reuse what another has freed. */
        for (size_t j = 0; j < i; j++)
            CHECK(!ranges_overlap(temporaries[i], PART, temporaries[j], PART));
    }
    CHECK_OK(gpuctx_join(ctx, CHILDREN, children, GPUCTX_JOIN_RELEASE));
    capture_end(graph, ctx);

    REQUIRE_OK(gpuctx_fork(ctx, CHILDREN, children));
    for (size_t i = 0; i < CHILDREN; i++)
        CHECK(pool_avoids(children[i], temporaries[i], PART));
    CHECK_OK(gpuctx_join(ctx, CHILDREN, children, GPUCTX_JOIN_RELEASE));
    check_relays_and_destroy(graph, ctx, io);
}

GRAPH_CASE(waiting_for_a_capturing_context_joins_its_capture)
{
    gpuctx *ctx = test_current();
    gpuctx *helper = test_create(0);
    ports *io = foreign_ports();
    capture_begin(graph, ctx);
    CHECK_OK(gpuctx_wait(helper, ctx));
    void *via = scratch_of(helper, GPUCTX_ALLOCATION, PORT_BYTES);
    relay(helper, io, via);
    CHECK_OK(gpuctx_wait(ctx, helper));
    capture_end(graph, ctx);
    CHECK_OK(gpuctx_destroy(helper));
    CHECK(pool_avoids(ctx, via, PORT_BYTES));
    check_relays_and_destroy(graph, ctx, io);
}

GRAPH_CASE(events_order_the_two_streams)
{
    gpuctx *ctx = test_current();
    ports *io = foreign_ports();
    capture_begin(graph, ctx);
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    void *via = scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES);
    CHECK_OK(gpuctx_copy(ctx, via, io->in, PORT_BYTES));
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK_OK(gpuctx_event_wait(event, test_special(ctx)));
    test_copy(test_special(ctx), io->out, via, PORT_BYTES);
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_EXEC));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    capture_end(graph, ctx);
    check_relays_and_destroy(graph, ctx, io);
}

GRAPH_CASE(access_intents_order_its_branches)
{
    gpuctx *ctx = test_current();
    gpuctx *children[2];
    ports *io = foreign_ports();
    capture_begin(graph, ctx);
    void *via = scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES);
    REQUIRE_OK(gpuctx_fork(ctx, 2, children));
    CHECK_OK(gpuctx_access_begin(children[0], 1, &(gpuctx_intent){via, GPUCTX_WRITE}));
    CHECK_OK(gpuctx_copy(children[0], via, io->in, PORT_BYTES));
    CHECK_OK(gpuctx_access_end(children[0]));
    CHECK_OK(gpuctx_access_begin(children[1], 1, &(gpuctx_intent){via, GPUCTX_READ}));
    CHECK_OK(gpuctx_copy(children[1], io->out, via, PORT_BYTES));
    CHECK_OK(gpuctx_access_end(children[1]));
    CHECK_OK(gpuctx_join(ctx, 2, children, GPUCTX_JOIN_RELEASE));
    capture_end(graph, ctx);

    /* What was only captured is nothing for later work to wait for. */
    CHECK_OK(gpuctx_access_begin(ctx, 1, &(gpuctx_intent){via, GPUCTX_WRITE}));
    CHECK_OK(gpuctx_access_end(ctx));
    check_relays_and_destroy(graph, ctx, io);
}

GRAPH_CASE(each_host_function_keeps_its_copy_of_the_arguments)
{
    gpuctx *ctx = test_current();
    gpuctx_result results[3];
    capture_begin(graph, ctx);
    for (size_t i = 0; i < TEST_COUNT(results); i++) {
        publisher op = {results[i] = new_result(ctx), i + 1};
        CHECK_OK(gpuctx_launch_host_copy(ctx, publish_value, &op, sizeof op));
    }
    capture_end(graph, ctx);
    for (int replay = 0; replay < 2; replay++) {
        CHECK_OK(gpuctx_launch_host_copy(ctx, do_nothing, &(publisher){0}, sizeof(publisher)));
        capture_replay(graph, ctx);
        for (size_t i = 0; i < TEST_COUNT(results); i++)
            CHECK_THAT(wait_value(ctx, results[i]), ==, i + 1);
    }
    CHECK_OK(gpuctx_sync(ctx));
    capture_destroy(graph);
}

TEST_MAIN(BOTH_CASES(every_kind_of_memory_works),
          BOTH_CASES(the_reduction_buffer_and_tickets_start_at_zero), BOTH_CASES(scratch_grows),
          BOTH_CASES(freed_memory_is_used_again_within_the_capture),
          BOTH_CASES(a_block_that_another_branch_uses_is_not_used_again),
          BOTH_CASES(a_result_is_read_after_each_replay), BOTH_CASES(fork_and_join_work),
          BOTH_CASES(waiting_for_a_capturing_context_joins_its_capture),
          BOTH_CASES(events_order_the_two_streams), BOTH_CASES(access_intents_order_its_branches),
          BOTH_CASES(each_host_function_keeps_its_copy_of_the_arguments))
