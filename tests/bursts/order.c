/* Held launches keep their order with all that goes through the library. */
#include "common.h"

#include "device/stream_zero.h"

/* What the calls below need, made before any launch is held. */
typedef struct things {
    gpuctx *other;
    gpuctx_stream stream;
    gpuctx_event *event;
    gpuctx_graph *graph;
    gpuctx_result result;
    char *block, *pinned;
} things;

static gpuctx_status fork_and_join(gpuctx *ctx, const tally *t)
{
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    CHECK(!is_held(t));
    return gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE);
}

static gpuctx_status capture_nothing(gpuctx *ctx)
{
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    return gpuctx_graph_end(ctx, NULL);
}

#define STARTS_THEM(call)                                                                          \
    do {                                                                                           \
        fold(&t, 1, 1);                                                                            \
        fold(&t, 0, __LINE__);                                                                     \
        CHECK(is_held(&t));                                                                        \
        CHECK_OK(call);                                                                            \
        CHECK(arrives(&t));                                                                        \
    } while (0)

static void each_use_of_the_stream_starts_them(void)
{
    static const gpuctx_attachment_type type = {sizeof type, no_object, NULL, NULL};
    tally t = open_tally();
    gpuctx *ctx = t.ctx;
    things with = {.other = test_create(0), .stream = test_exec(ctx)};
    gpuctx_resource_info info = {.struct_size = sizeof info};
    void *object = NULL;
    with.block = test_malloc(ctx, 256);
    with.pinned = pinned_block(ctx, 256);
    test_special(ctx);
    REQUIRE_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_PLAIN, &with.event));
    REQUIRE_OK(gpuctx_result_create(ctx, &with.result));
    REQUIRE_OK(gpuctx_publish(with.result, NULL, 0));
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    REQUIRE_OK(gpuctx_fill(ctx, with.block, 0, 1));
    REQUIRE_OK(gpuctx_graph_end(ctx, &with.graph));

    STARTS_THEM(gpuctx_burst_flush(ctx));
    STARTS_THEM(gpuctx_exec_stream(ctx, &with.stream));
    STARTS_THEM(gpuctx_get_resource_info(ctx, GPUCTX_RESOURCE_EXEC_STREAM, &info));
    STARTS_THEM(gpuctx_attachment(ctx, &type, &object));
    STARTS_THEM(gpuctx_sync(ctx));
    STARTS_THEM(gpuctx_errors_poll(ctx));
    STARTS_THEM(gpuctx_result_wait(ctx, with.result, NULL, 0));
    STARTS_THEM(gpuctx_fill(ctx, with.block, 0, 1));
    STARTS_THEM(gpuctx_copy(ctx, with.pinned, with.block, 1));
    STARTS_THEM(gpuctx_result_fetch(ctx, with.block, 1, &with.result));
    STARTS_THEM(gpuctx_launch_host(ctx, do_nothing, NULL));
    STARTS_THEM(gpuctx_event_record(with.event, with.stream));
    STARTS_THEM(gpuctx_event_wait(with.event, with.stream));
    STARTS_THEM(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    STARTS_THEM(gpuctx_order_streams(ctx, GPUCTX_EXEC));
    STARTS_THEM(gpuctx_wait(with.other, ctx));
    STARTS_THEM(gpuctx_wait(ctx, with.other));
    STARTS_THEM(gpuctx_graph_launch(ctx, with.graph));
    STARTS_THEM(capture_nothing(ctx));
    STARTS_THEM(fork_and_join(ctx, &t));

    CHECK_OK(gpuctx_graph_destroy(with.graph));
    CHECK_OK(gpuctx_event_destroy(ctx, with.event));
    CHECK_OK(gpuctx_free(ctx, with.block));
    CHECK_OK(gpuctx_host_free(ctx, with.pinned));
    CHECK_OK(gpuctx_destroy(with.other));
    close_tally(&t);
}

static void publish_nothing(void *const *arguments)
{
    CHECK_OK(gpuctx_publish(*(const gpuctx_result *)arguments[0], NULL, 0));
}

static const tally *polled;
static gx_code (*plain_query)(gpuctx_stream stream);

static gx_code query_unless_held(gpuctx_stream stream)
{
    CHECK(!is_held(polled));
    return plain_query(stream);
}

/* Its polls of the stream would start them too, but only after a while. */
static void a_result_wait_starts_them_before_it_spins(void)
{
    static const gpuctx_host_kernel kernel = {"publish_nothing", publish_nothing};
    test_needs_host("tests/bursts/kernels.cu has this with a kernel");
    tally t = open_tally();
    gpuctx_result result;
    const gpuctx_argument argument = GPUCTX_ARGUMENT(result);
    for (int i = 0; i < 2; i++) {
        REQUIRE_OK(gpuctx_result_create(t.ctx, &result));
        CHECK_OK(test_op_launch(t.ctx, &(gpuctx_launch){.host = &kernel,
                                                        .grid = {1, 1, 1},
                                                        .block = {1, 1, 1},
                                                        .arguments = &argument,
                                                        .argument_count = 1}));
        polled = &t;
        plain_query = gx_driver.stream_query;
        gx_driver.stream_query = query_unless_held;
        CHECK_OK(gpuctx_result_wait(t.ctx, result, NULL, 0));
        gx_driver.stream_query = plain_query;
    }
    close_tally(&t);
}

static void allocating_and_freeing_do_not(void)
{
    tally t = open_tally();
    for (int round = 0; round < 2; round++) {
        gpuctx_op op;
        const void *constant = NULL;
        fold(&t, 0, 1);
        CHECK_OK(gpuctx_free(t.ctx, test_malloc(t.ctx, 4096)));
        REQUIRE_OK(gpuctx_op_begin(t.ctx, 4096, 1, GPUCTX_OP_ERRORS | GPUCTX_OP_NO_STREAM, &op));
        CHECK_OK(gpuctx_op_constant(&op, "shape", 5, &constant));
        CHECK_OK(gpuctx_op_end(&op, 0, NULL, 0));
        test_special(t.ctx);
    }
    CHECK(is_held(&t));
    close_tally(&t);
}

static void an_op_with_a_stream_comes_after_and_holds_none_back(void)
{
    tally t = open_tally();
    for (int asks_later = 0; asks_later < 3; asks_later++) {
        gpuctx_op op;
        fold(&t, 1, 2);
        REQUIRE_OK(gpuctx_op_begin(t.ctx, 0, 0, asks_later ? GPUCTX_OP_NO_STREAM : 0, &op));
        if (asks_later)
            CHECK_OK(asks_later == 1 ? gpuctx_op_stream(&op)
                                     : gpuctx_exec_stream(t.ctx, &op.stream));
        fold_plainly(&t, op.stream, 3);
        fold(&t, 2, 4);
        fold_plainly(&t, op.stream, 5);
        CHECK_OK(gpuctx_op_end(&op, 0, NULL, 0));
        fold(&t, 3, 6);
        CHECK(is_held(&t));
        check_tally(&t);
    }
    close_tally(&t);
}

static void an_op_from_before_the_burst_has_its_stream(void)
{
    tally t = open_tally();
    gpuctx_op op;
    CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
    REQUIRE_OK(gpuctx_op_begin(t.ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op));
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    fold(&t, 1, 2);
    fold_plainly(&t, op.stream, 3);
    CHECK_OK(gpuctx_op_end(&op, 0, NULL, 0));
    close_tally(&t);
}

static void the_handle_of_an_op_without_a_stream_is_refused(void)
{
    tally t = open_tally();
    gpuctx_op op;
    REQUIRE_OK(gpuctx_op_begin(t.ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op));
    CHECK_STATUS(test_plain_fold(op.stream, 0, t.word, 1), GPUCTX_ERR_CUDA);
    CHECK_THAT(gpuctx_last_code(), ==, GX_INVALID_HANDLE);
    (void)test_take_dead_uses();
    CHECK_OK(gpuctx_op_end(&op, 0, NULL, 0));
    close_tally(&t);
}

static void a_capture_gets_its_own_launches_and_no_others(void)
{
    tally t = open_tally();
    gpuctx_graph *graph = NULL;
    fold(&t, 1, 2);
    REQUIRE_OK(gpuctx_graph_begin(t.ctx));
    CHECK_OK(test_op_fold(t.ctx, 2, t.word, 3));
    REQUIRE_OK(gpuctx_graph_end(t.ctx, &graph));
    for (int i = 0; i < 2; i++) {
        fold(&t, 3, 4);
        CHECK_OK(gpuctx_graph_launch(t.ctx, graph));
        t.expected = test_folded(t.expected, 2, 3);
    }
    check_tally(&t);
    CHECK_OK(gpuctx_graph_destroy(graph));
    close_tally(&t);
}

static void a_plain_capture_on_a_kept_handle_leaves_them_held(void)
{
    tally t = open_tally();
    gpuctx_stream kept = test_exec(t.ctx);
    test_graph graph;
    fold(&t, 1, 2);
    REQUIRE(gx_bare_driver.capture_begin(kept, GX_MODE_RELAXED) == GX_SUCCESS);
    CHECK_OK(test_op_fold(t.ctx, 2, t.word, 3));
    CHECK_STATUS(gpuctx_burst_flush(t.ctx), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("kept handle");
    REQUIRE(test_capture_end(kept, &graph) == GX_SUCCESS);
    check_tally(&t);
    test_graph_launch(&graph, test_exec(t.ctx));
    t.expected = test_folded(t.expected, 2, 3);
    check_tally(&t);
    test_graph_destroy(&graph);
    close_tally(&t);
}

static void a_new_stream_comes_after_them_and_holds_its_own(void)
{
    tally t = open_tally();
    step(&t, 4, 1);
    step(&t, 4, 1);
    test_hold_for(test_exec(t.ctx), SETTLE_MS);
    fold(&t, 1, 2);
    CHECK_OK(gpuctx_adopt_stream(t.ctx, GPUCTX_EXEC, test_stream_create(0), GPUCTX_OWNED, NULL));
    fold(&t, 2, 3);
    fold(&t, 2, 4);
    CHECK(is_held(&t));
    close_tally(&t);
}

static void check_holds_nothing(tally *t)
{
    for (uint32_t i = 0; i < 3; i++)
        fold(t, 0, i);
    CHECK(arrives(t));
}

static void a_stream_that_others_use_holds_nothing(void)
{
    tally t = open_tally();
    gpuctx *borrower = test_create(0);
    gpuctx_stream stream = test_exec(t.ctx);
    for (int way = 0; way < 3; way++) {
        fold(&t, 1, 2);
        CHECK_OK(way < 2
                     ? gpuctx_borrow(borrower, t.ctx)
                     : gpuctx_adopt_stream(borrower, GPUCTX_EXEC, stream, GPUCTX_BORROWED, NULL));
        CHECK(arrives(&t));
        check_holds_nothing(&t);
        CHECK_OK(gpuctx_release(borrower));
    }
    CHECK_OK(gpuctx_destroy(borrower));

    fold(&t, 1, 2);
    CHECK_OK(gpuctx_stream_declare(stream));
    check_holds_nothing(&t);
    CHECK_OK(gpuctx_stream_retract(stream));

    CHECK_OK(gpuctx_adopt_stream(t.ctx, GPUCTX_EXEC, test_blocking_stream_create(0), GPUCTX_OWNED,
                                 NULL));
    check_holds_nothing(&t);
    on_stream_zero(t.ctx);
    check_holds_nothing(&t);
    close_tally(&t);
}

static void a_green_stream_holds_nothing(void)
{
    tally t = open_tally();
    gx_driver_context green = test_context_try(0, true);
    if (green) {
        test_use_context(green);
        gpuctx_stream stream = test_stream_create_here();
        test_use_device(0);
        CHECK_OK(gpuctx_adopt_stream(t.ctx, GPUCTX_EXEC, stream, GPUCTX_OWNED, NULL));
        check_holds_nothing(&t);
    }
    close_tally(&t);
    if (!green)
        test_skip("this CUDA has no green contexts");
    test_context_destroy(green);
}

static void a_join_comes_after_a_childs(void)
{
    tally t = open_tally();
    for (int round = 0; round < 2; round++) {
        tally of_child = t;
        fold(&t, 1, 2);
        REQUIRE_OK(gpuctx_fork(t.ctx, 1, &of_child.ctx));
        of_child.expected = t.expected;
        fold(&of_child, 2, 3);
        CHECK(!is_held(&of_child));
        CHECK_OK(gpuctx_burst_begin(of_child.ctx));
        fold(&of_child, 2, 4);
        fold(&of_child, 2, 5);
        CHECK(is_held(&of_child));
        CHECK_OK(gpuctx_join(t.ctx, 1, &of_child.ctx, GPUCTX_JOIN_RELEASE));
        t.expected = of_child.expected;
        check_tally(&t);
    }
    CHECK_THAT(gx_crowds[0].bursts, ==, 1);
    close_tally(&t);
}

TEST_MAIN(TEST_CASE(each_use_of_the_stream_starts_them),
          TEST_CASE(a_result_wait_starts_them_before_it_spins),
          TEST_CASE(allocating_and_freeing_do_not),
          TEST_CASE(an_op_with_a_stream_comes_after_and_holds_none_back),
          TEST_CASE(an_op_from_before_the_burst_has_its_stream),
          TEST_CASE(the_handle_of_an_op_without_a_stream_is_refused),
          TEST_CASE(a_capture_gets_its_own_launches_and_no_others),
          TEST_CASE(a_plain_capture_on_a_kept_handle_leaves_them_held),
          TEST_CASE(a_new_stream_comes_after_them_and_holds_its_own),
          TEST_CASE(a_stream_that_others_use_holds_nothing),
          TEST_CASE(a_green_stream_holds_nothing), TEST_CASE(a_join_comes_after_a_childs))
