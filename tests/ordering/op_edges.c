/* Ops that a capture begins inside, and deleters that call back in the middle of one. */
#include "ordering/captures.h"

#include <string.h>

GRAPH_CASE(a_graph_keeps_the_workspace_of_an_op_from_before)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_op op = begin_op(ctx, WHOLE_BLOCK, 0, 0);
    capture_begin(graph, ctx);
    test_copy(op.stream, op.workspace, io->in, PORT_BYTES);
    if (graph->plain)
        end_op(&op);
    capture_end(graph, ctx);
    if (!graph->plain)
        end_op(&op);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(pool_avoids(ctx, op.workspace, WHOLE_BLOCK));
    capture_destroy(graph);
    CHECK(live_bytes_return_to(0, 0));
}

static const void *constant_of(const gpuctx_op *op, int byte, size_t bytes)
{
    static unsigned char data[PORT_BYTES];
    const void *address = NULL;
    memset(data, byte, bytes);
    REQUIRE_OK(gpuctx_op_constant(op, data, bytes, &address));
    return address;
}

static void turn_editions_over(gpuctx *ctx)
{
    for (int i = 0; i < 8; i++) {
        gpuctx_op op = begin_op(ctx, 0, 0, 0);
        constant_of(&op, 100 + i, PORT_BYTES);
        end_op(&op);
        CHECK_OK(gpuctx_sync(ctx));
    }
}

GRAPH_CASE(a_constant_from_before_the_capture_serves_its_replays)
{
    test_option("constant_limit", "%d", PORT_BYTES);
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_op op = begin_op(ctx, 0, 0, 0);
    const void *constant = constant_of(&op, 7, PORT_BYTES);
    capture_begin(graph, ctx);
    test_copy(op.stream, io->out, constant, PORT_BYTES);
    end_op(&op);
    capture_end(graph, ctx);
    turn_editions_over(ctx);
    scribble_on_pool(ctx, PORT_BYTES);
    capture_replay(graph, ctx);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(io->out[0], ==, 7);
    capture_destroy(graph);
}

GRAPH_CASE(outgrown_tickets_last_as_long_as_a_graph_that_captured_them)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_op op = begin_op(ctx, 0, 1024, 0);
    tickets_of(ctx, 100000);
    capture_begin(graph, ctx);
    test_copy(op.stream, io->out, op.tickets, PORT_BYTES);
    end_op(&op);
    capture_end(graph, ctx);
    const size_t live = test_stats(0).live_bytes;
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, live);
    capture_destroy(graph);
}

static void drop_scalar(void *resource, void *ctx)
{
    (void)resource;
    CHECK_OK(gpuctx_scratch_drop(ctx, GPUCTX_SCALAR));
}

static void leave_a_deleter_due(gpuctx *ctx, gpuctx_deleter deleter, void *buffer)
{
    REQUIRE_OK(gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, buffer, 256, GPUCTX_OWNED, &deleter));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_scratch_drop(ctx, GPUCTX_ALLOCATION));
    test_release(hold);
    test_stream_sync(test_exec(ctx));
}

static void a_deleter_may_drop_the_slot_that_is_being_dropped(void)
{
    gpuctx *ctx = test_current();
    char *buffer = test_buffer_create(GX_DEVICE, 0, 512);
    REQUIRE_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, buffer + 256, 256, GPUCTX_BORROWED, NULL));
    leave_a_deleter_due(ctx, (gpuctx_deleter){drop_scalar, ctx}, buffer);
    CHECK_OK(gpuctx_scratch_drop(ctx, GPUCTX_SCALAR));
    CHECK_OK(gpuctx_sync(ctx));
    test_buffer_destroy(buffer);
}

static void run_op_with_tickets(void *resource, void *ctx)
{
    (void)resource;
    gpuctx_op op = begin_op(ctx, 0, 5000, 0);
    end_op(&op);
}

static void a_deleter_may_run_an_op_while_a_nested_op_grows_the_tickets(void)
{
    gpuctx *ctx = test_current();
    char *buffer = test_buffer_create(GX_DEVICE, 0, 256);
    gpuctx_op outer = begin_op(ctx, 0, 1, 0);
    leave_a_deleter_due(ctx, (gpuctx_deleter){run_op_with_tickets, ctx}, buffer);
    gpuctx_op inner = begin_op(ctx, 0, 1000, 0);
    end_op(&inner);
    end_op(&outer);
    CHECK_OK(gpuctx_sync(ctx));
    test_buffer_destroy(buffer);
}

static void free_anywhere_works_beside_an_invalidated_capture(void)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, WHOLE_BLOCK);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK(gx_driver.stream_sync(test_exec(ctx)) != GX_SUCCESS);
    CHECK_OK(gpuctx_free_anywhere(block));
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void an_unused_edition_gives_way_to_a_request(void)
{
    test_option("device_limit", "8M");
    gpuctx *other = test_create(0);
    gpuctx_op op = begin_op(other, 0, 0, 0);
    constant_of(&op, 1, 16);
    end_op(&op);
    CHECK_OK(gpuctx_destroy(other));
    CHECK_OK(gpuctx_malloc(test_current(), 8 * GX_MIB, &(void *){NULL}));
}

TEST_MAIN(BOTH_CASES(a_graph_keeps_the_workspace_of_an_op_from_before),
          BOTH_CASES(a_constant_from_before_the_capture_serves_its_replays),
          BOTH_CASES(outgrown_tickets_last_as_long_as_a_graph_that_captured_them),
          TEST_CASE(a_deleter_may_drop_the_slot_that_is_being_dropped),
          TEST_CASE(a_deleter_may_run_an_op_while_a_nested_op_grows_the_tickets),
          TEST_CASE(free_anywhere_works_beside_an_invalidated_capture),
          TEST_CASE(an_unused_edition_gives_way_to_a_request))
