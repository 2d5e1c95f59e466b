/* Adopted and borrowed resources in a capture. */
#include "ordering/captures.h"

/* A buffer that `ctx` owns, with a deleter that reports to `log`. The caller destroys it. */
static void *give_buffer(gpuctx *ctx, gpuctx_slot slot, release_log *log)
{
    void *buffer = test_buffer_create(GX_DEVICE, 0, PORT_BYTES);
    gpuctx_deleter deleter = logging_deleter(log);
    REQUIRE_OK(gpuctx_adopt_scratch(ctx, slot, buffer, PORT_BYTES, GPUCTX_OWNED, &deleter));
    return buffer;
}

static void check_released_with_the_graph(capture *graph, ports *io, release_log *log)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_release(ctx));
    CHECK(replay_relays(graph, ctx, io));
    CHECK_THAT(log->releases, ==, 0);
    capture_destroy(graph);
    for (double start = test_now_ms();
         !log->releases && test_keep_waiting(start, TEST_PATIENCE_MS);)
        CHECK_OK(gpuctx_sync(ctx));
    REQUIRE(CHECK_THAT(log->releases, ==, 1));
    test_buffer_destroy(log->resource);
}

GRAPH_CASE(an_owned_buffer_lives_as_long_as_the_graph)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    release_log log = {0};
    void *buffer = give_buffer(ctx, GPUCTX_SCALAR, &log);
    capture_begin(graph, ctx);
    CHECK(scratch_of(ctx, GPUCTX_SCALAR, 0) == buffer);
    relay(ctx, io, buffer);
    capture_end(graph, ctx);
    check_released_with_the_graph(graph, io, &log);
}

GRAPH_CASE(so_does_one_that_a_temporary_is_cut_from)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    release_log log = {0};
    void *buffer = give_buffer(ctx, GPUCTX_ALLOCATION, &log);
    capture_begin(graph, ctx);
    CHECK(push_scratch(ctx, PORT_BYTES) == buffer);
    relay(ctx, io, buffer);
    capture_end(graph, ctx);
    check_released_with_the_graph(graph, io, &log);
}

GRAPH_CASE(so_does_that_of_a_child_that_is_released_in_the_capture)
{
    gpuctx *ctx = test_current();
    gpuctx *child = NULL;
    ports *io = ports_create(ctx);
    release_log log = {0};
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    give_buffer(child, GPUCTX_SCALAR, &log);
    capture_begin(graph, ctx);
    CHECK_STATUS(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_KEEP), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_wait(child, ctx));
    relay(child, io, scratch_of(child, GPUCTX_SCALAR, 0));
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    capture_end(graph, ctx);
    check_released_with_the_graph(graph, io, &log);
}

GRAPH_CASE(a_reduction_buffer_first_handed_out_in_the_capture_is_zero_on_both_sides)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    void *buffer = test_malloc(ctx, PORT_BYTES);
    CHECK_OK(gpuctx_fill(ctx, buffer, 0xFF, PORT_BYTES));
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_REDUCTION, buffer, PORT_BYTES, GPUCTX_OWNED, NULL));
    capture_begin(graph, ctx);
    CHECK_OK(gpuctx_copy(ctx, io->out, scratch_of(ctx, GPUCTX_REDUCTION, 0), PORT_BYTES));
    relay(ctx, io, scratch_of(ctx, GPUCTX_REDUCTION, 0));
    CHECK_OK(gpuctx_copy(ctx, io->out, scratch_of(ctx, GPUCTX_REDUCTION, 0), PORT_BYTES));
    capture_end(graph, ctx);
    CHECK(test_all_bytes(test_exec(ctx), scratch_of(ctx, GPUCTX_REDUCTION, 0), 0, PORT_BYTES));
    /* A later fetch in the capture has not zeroed it again. */
    CHECK(replay_relays(graph, ctx, io));
    capture_destroy(graph);
}

GRAPH_CASE(a_borrower_is_captured_with_its_lender)
{
    gpuctx *lender = test_current();
    gpuctx *borrower = test_create(0);
    ports *io = ports_create(lender);
    make_all_resources(lender);
    CHECK_OK(gpuctx_borrow(borrower, lender));
    capture_begin(graph, lender);
    void *lent = scratch_of(borrower, GPUCTX_ALLOCATION, PORT_BYTES);
    relay(borrower, io, lent);
    CHECK_STATUS(gpuctx_sync(borrower), GPUCTX_ERR_STATE);
    capture_end(graph, lender);
    CHECK_OK(gpuctx_destroy(borrower));
    CHECK_OK(gpuctx_release(lender));
    CHECK(pool_avoids(lender, lent, PORT_BYTES));
    CHECK(replay_relays(graph, lender, io));
    capture_destroy(graph);
}

static void a_borrowed_stream_can_be_captured_unless_it_is_stream_zero(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    ports *io = ports_create(ctx);
    capture graph = {0};
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, stream, GPUCTX_BORROWED, NULL));
    capture_begin(&graph, ctx);
    relay(ctx, io, scratch_of(ctx, GPUCTX_ALLOCATION, PORT_BYTES));
    capture_end(&graph, ctx);
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, NULL, GPUCTX_BORROWED, NULL));
    test_stream_destroy(stream);
    CHECK_STATUS(gpuctx_graph_begin(ctx), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("stream 0");
    CHECK(replay_relays(&graph, ctx, io));
    capture_destroy(&graph);
}

TEST_MAIN(BOTH_CASES(an_owned_buffer_lives_as_long_as_the_graph),
          BOTH_CASES(so_does_one_that_a_temporary_is_cut_from),
          BOTH_CASES(so_does_that_of_a_child_that_is_released_in_the_capture),
          BOTH_CASES(a_reduction_buffer_first_handed_out_in_the_capture_is_zero_on_both_sides),
          BOTH_CASES(a_borrower_is_captured_with_its_lender),
          TEST_CASE(a_borrowed_stream_can_be_captured_unless_it_is_stream_zero))
