/* gpuctx_op_begin and gpuctx_op_end, and the calls that go with them. */
#include "context/probes.h"

enum { ALL = GPUCTX_OP_RESULT | GPUCTX_OP_ERRORS, BAD_CONFIGURATION = 9 };

static void publish_seven(void *op)
{
    const int seven = 7;
    CHECK_OK(gpuctx_publish(((gpuctx_op *)op)->result, &seven, sizeof seven));
}

static void raise_and_publish(void *op)
{
    CHECK_OK(gpuctx_raise(((gpuctx_op *)op)->errors, 5, "no good"));
    publish_seven(op);
}

static void launch(const gpuctx_op *op, void (*kernel)(void *op))
{
    CHECK_OK(gpuctx_launch_host_copy(op->ctx, kernel, op, sizeof *op));
}

static void run_whole_op(gpuctx *ctx)
{
    gpuctx_op op = begin_op(ctx, 1000, 3, ALL);
    int value = 0;
    CHECK_THAT(op.ctx, ==, ctx ? ctx : test_current());
    CHECK_THAT(op.stream, ==, test_exec(op.ctx));
    CHECK_THAT(op.errors, ==, errors_of(op.ctx));
    CHECK_THAT((uintptr_t)op.workspace % 256, ==, 0);
    CHECK(test_all_bytes(op.stream, op.tickets, 0, 3 * sizeof *op.tickets));
    CHECK_OK(gpuctx_fill(op.ctx, op.workspace, 1, 1000));
    launch(&op, publish_seven);
    CHECK_OK(gpuctx_op_end(&op, 0, &value, sizeof value));
    CHECK_THAT(value, ==, 7);
}

static void an_op_gets_what_it_asks_for_cold_and_warm(void)
{
    gpuctx *other = test_create(0);
    for (int round = 0; round < 3; round++) {
        run_whole_op(NULL);
        run_whole_op(other);
        gpuctx_op bare = begin_op(NULL, 0, 0, 0);
        CHECK(bare.stream && !bare.workspace && !bare.tickets && !bare.errors && !bare.result.slot);
        end_op(&bare);
    }
    CHECK_OK(gpuctx_destroy(other));
}

static void a_warm_op_asks_the_driver_for_nothing(void)
{
    run_whole_op(NULL);
    run_whole_op(NULL);
    const uint64_t creations = driver_creations();
    const uint64_t records = test_calls(CALL(event_record));
    const uint64_t mallocs = test_mallocs();
    for (int i = 0; i < 1000; i++) {
        gpuctx_op op = begin_op(NULL, 1000, 3, GPUCTX_OP_ERRORS);
        end_op(&op);
    }
    CHECK_THAT(driver_creations(), ==, creations);
    CHECK_THAT(test_calls(CALL(event_record)), ==, records);
    CHECK_THAT(test_mallocs(), ==, mallocs);
}

static void a_large_workspace_is_not_kept(void)
{
    gpuctx_op op = begin_op(NULL, 1536 * GX_MIB, 0, 0);
    CHECK_THAT(test_stats(0).live_bytes, >=, 1536 * GX_MIB);
    end_op(&op);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_OK(gpuctx_sync(op.ctx));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
}

static void the_workspace_goes_back_in_stream_order(void)
{
    gpuctx *other = test_create(0);
    unsigned char *seen = pinned_block(other, 256);
    gpuctx_op op = begin_op(NULL, WHOLE_BLOCK, 0, 0);
    CHECK_OK(gpuctx_fill(op.ctx, op.workspace, 0x42, 256));
    CHECK_OK(gpuctx_sync(op.ctx));
    test_hold *hold = test_hold_stream(op.stream);
    CHECK_OK(gpuctx_copy(op.ctx, seen, op.workspace, 256));
    end_op(&op);
    scribble_on_pool(other, WHOLE_BLOCK);
    test_release(hold);
    CHECK_OK(gpuctx_sync(op.ctx));
    CHECK_THAT(seen[0], ==, 0x42);
    CHECK_OK(gpuctx_destroy(other));
}

static void the_workspace_is_not_the_users_to_free(void)
{
    for (int round = 0; round < 2; round++) {
        gpuctx_op op = begin_op(NULL, 1000, 0, 0);
        CHECK_STATUS(gpuctx_free(op.ctx, op.workspace), GPUCTX_ERR_INVALID);
        CHECK_STATUS(gpuctx_free_anywhere(op.workspace), GPUCTX_ERR_INVALID);
        end_op(&op);
    }
}

static void ops_nest_and_end_in_any_order(void)
{
    enum { DEPTH = 100 };
    gpuctx_op ops[DEPTH];
    for (size_t i = 0; i < DEPTH; i++) {
        ops[i] = begin_op(NULL, 256, 0, 0);
        CHECK_OK(gpuctx_fill(ops[i].ctx, ops[i].workspace, (int)i, 256));
    }
    for (size_t step = 0; step < DEPTH; step++) {
        const size_t i = step * 37 % DEPTH;
        CHECK(test_all_bytes(ops[i].stream, ops[i].workspace, (int)i, 256));
        end_op(&ops[i]);
        CHECK(pool_avoids(ops[i].ctx, NULL, 256));
    }
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void an_op_keeps_tickets_that_a_nested_one_outgrows(void)
{
    gpuctx_op outer = begin_op(NULL, 0, 1, 0);
    gpuctx_op inner = begin_op(NULL, 0, 1000, 0);
    end_op(&inner);
    CHECK_OK(gpuctx_sync(outer.ctx));
    CHECK(pool_avoids(outer.ctx, outer.tickets, 256));
    const size_t live = test_stats(0).live_bytes;
    end_op(&outer);
    CHECK_OK(gpuctx_sync(outer.ctx));
    CHECK_THAT(test_stats(0).live_bytes, <, live);
}

static void a_second_end_frees_nothing(void)
{
    gpuctx_op first = begin_op(NULL, 1000, 0, 0);
    end_op(&first);
    gpuctx_op second = begin_op(NULL, 1000, 0, 0);
    CHECK_STATUS(gpuctx_op_end(&first, 0, NULL, 0), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("ended already");
    CHECK(pool_avoids(second.ctx, second.workspace, 1000));
    end_op(&second);
}

static void a_failed_launch_ends_the_op_and_its_result(void)
{
    gpuctx_op op = begin_op(NULL, 1000, 0, GPUCTX_OP_RESULT);
    int value = -1;
    CHECK_STATUS(gpuctx_op_end(&op, BAD_CONFIGURATION, &value, sizeof value), GPUCTX_ERR_CUDA);
    CHECK_MESSAGE("gpuctx_op_end: device 0: the op's launch failed");
    CHECK_THAT(gpuctx_last_code(), ==, BAD_CONFIGURATION);
    CHECK_THAT(value, ==, -1);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_STATUS(gpuctx_result_discard(op.ctx, op.result), GPUCTX_ERR_INVALID);
}

static void a_cancel_ends_it_and_keeps_the_callers_error(void)
{
    gpuctx_op op = begin_op(NULL, 1000, 0, GPUCTX_OP_RESULT);
    const gpuctx_status mine = gpuctx_fail(GPUCTX_ERR_NOT_FOUND, 4, "no such axis");
    CHECK_STATUS(gpuctx_op_cancel(&op, mine), mine);
    CHECK_STATUS(gpuctx_op_cancel(&op, mine), mine);
    CHECK_MESSAGE("no such axis");
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_STATUS(gpuctx_result_discard(op.ctx, op.result), GPUCTX_ERR_INVALID);
}

static void the_end_reports_what_the_kernel_raised(void)
{
    gpuctx_op op = begin_op(NULL, 0, 0, ALL);
    launch(&op, raise_and_publish);
    CHECK_STATUS(gpuctx_op_end(&op, 0, &(int){0}, sizeof(int)), GPUCTX_ERR_KERNEL);
    CHECK_MESSAGE("gpuctx_op_end: an op raised error 5: no good");
}

static void an_end_without_a_value_does_not_wait(void)
{
    gpuctx_op op = begin_op(NULL, 0, 0, GPUCTX_OP_RESULT);
    test_hold *hold = test_hold_stream(op.stream);
    test_launch(op.stream, publish_seven, &op);
    end_op(&op);
    test_release(hold);
    CHECK_THAT(wait_value(op.ctx, op.result), ==, 7);
}

static void a_wrong_wait_still_ends_the_op(void)
{
    char large[GPUCTX_MAX_RESULT_BYTES + 1];
    gpuctx_op op = begin_op(NULL, 1000, 0, 0);
    CHECK_STATUS(gpuctx_op_end(&op, 0, large, 4), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("GPUCTX_OP_RESULT");
    op = begin_op(NULL, 1000, 0, GPUCTX_OP_RESULT);
    CHECK_STATUS(gpuctx_op_end(&op, 0, large, sizeof large), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("gpuctx_result_fetch");
    CHECK_STATUS(gpuctx_result_discard(op.ctx, op.result), GPUCTX_ERR_INVALID);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void leave_an_op_open(void *unused)
{
    (void)unused;
    begin_op(NULL, 1000, 1, ALL);
    begin_op(NULL, 1000, 1000, ALL);
}

static void a_release_an_exit_and_a_join_end_open_ops(void)
{
    on_new_thread(leave_an_op_open, NULL);
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_fork(test_current(), 1, &child));
    begin_op(child, 1000, 1, 0);
    CHECK_OK(gpuctx_join(test_current(), 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_sync(test_current()));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    gpuctx_op op = begin_op(NULL, 1000, 1, ALL);
    CHECK_OK(gpuctx_release(op.ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_STATUS(gpuctx_op_end(&op, 0, NULL, 0), GPUCTX_ERR_INVALID);
}

static void an_open_op_keeps_its_stream(void)
{
    gpuctx *other = test_create(0);
    gpuctx_op op = begin_op(NULL, 0, 0, 0);
    void *handle = NULL;
    CHECK_STATUS(gpuctx_adopt_stream(op.ctx, GPUCTX_EXEC, NULL, GPUCTX_BORROWED, NULL),
                 GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_detach(op.ctx, GPUCTX_RESOURCE_EXEC_STREAM, &handle), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_move(other, op.ctx), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("gpuctx_op_end");
    end_op(&op);
    CHECK_OK(gpuctx_destroy(other));
}

static void a_captured_op_can_be_read_after_each_replay(void)
{
    gpuctx *ctx = test_current();
    gpuctx_graph *graph = NULL;
    run_whole_op(ctx);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    gpuctx_op op = begin_op(ctx, 1000, 1, ALL);
    launch(&op, publish_seven);
    end_op(&op);
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    CHECK(pool_avoids(ctx, op.workspace, 1000));
    for (int replay = 0; replay < 3; replay++) {
        CHECK_OK(gpuctx_graph_launch(ctx, graph));
        CHECK_THAT(wait_value(ctx, op.result), ==, 7);
    }
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void an_invalidated_capture_loses_no_workspace(void)
{
    gpuctx *ctx = test_current();
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    gpuctx_op op = begin_op(ctx, 1000, 0, 0);
    const gx_code code = gx_driver.stream_query(op.stream);
    CHECK_STATUS(gpuctx_op_end(&op, code, NULL, 0), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(live_bytes_return_to(0, 0));
}

static void a_poll_reports_an_error_once_and_never_waits(void)
{
    gpuctx *ctx = test_current();
    raiser op;
    CHECK_OK(gpuctx_errors_poll(ctx));
    errors_of(ctx);
    test_hold *before = test_hold_stream(test_exec(ctx));
    queue_raiser(ctx, &op, 3, "late");
    test_hold *after = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_errors_poll(ctx));
    test_release(before);
    gpuctx_status status;
    for (double start = test_now_ms(); (status = gpuctx_errors_poll(ctx)) == GPUCTX_OK &&
                                       test_keep_waiting(start, TEST_PATIENCE_MS);)
        ;
    CHECK_STATUS(status, GPUCTX_ERR_KERNEL);
    CHECK_THAT(gpuctx_last_code(), ==, 3);
    CHECK(test_is_held(after));
    test_release(after);
    CHECK_OK(gpuctx_sync(ctx));
}

static void a_dropped_slot_goes_back_after_its_work_without_a_wait(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    CHECK_OK(gpuctx_scratch_drop(ctx, GPUCTX_SCALAR));
    void *slot = scratch_of(ctx, GPUCTX_ALLOCATION, WHOLE_BLOCK);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_scratch_drop(ctx, GPUCTX_ALLOCATION));
    CHECK(!resource_of(ctx, GPUCTX_RESOURCE_ALLOCATION).present);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK(pool_avoids(other, slot, WHOLE_BLOCK));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(other));
}

static void a_dropped_adopted_slot_is_released_if_it_is_owned(void)
{
    gpuctx *ctx = test_current();
    release_log log = {0};
    const gpuctx_deleter deleter = logging_deleter(&log);
    void *buffer = test_buffer_create(GX_DEVICE, 0, 4096);
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, buffer, 4096, GPUCTX_OWNED, &deleter));
    push_scratch(ctx, 256);
    CHECK_STATUS(gpuctx_scratch_drop(ctx, GPUCTX_ALLOCATION), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_scratch_pop(ctx, 0));
    CHECK_OK(gpuctx_scratch_drop(ctx, GPUCTX_ALLOCATION));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(log.releases, ==, 1);
    test_buffer_destroy(buffer);
}

TEST_MAIN(
    TEST_CASE(an_op_gets_what_it_asks_for_cold_and_warm),
    TEST_CASE(a_warm_op_asks_the_driver_for_nothing), TEST_CASE(a_large_workspace_is_not_kept),
    TEST_CASE(the_workspace_goes_back_in_stream_order),
    TEST_CASE(the_workspace_is_not_the_users_to_free), TEST_CASE(ops_nest_and_end_in_any_order),
    TEST_CASE(an_op_keeps_tickets_that_a_nested_one_outgrows),
    TEST_CASE(a_second_end_frees_nothing), TEST_CASE(a_failed_launch_ends_the_op_and_its_result),
    TEST_CASE(a_cancel_ends_it_and_keeps_the_callers_error),
    TEST_CASE(the_end_reports_what_the_kernel_raised),
    TEST_CASE(an_end_without_a_value_does_not_wait), TEST_CASE(a_wrong_wait_still_ends_the_op),
    TEST_CASE(a_release_an_exit_and_a_join_end_open_ops), TEST_CASE(an_open_op_keeps_its_stream),
    TEST_CASE(a_captured_op_can_be_read_after_each_replay),
    TEST_CASE(an_invalidated_capture_loses_no_workspace),
    TEST_CASE(a_poll_reports_an_error_once_and_never_waits),
    TEST_CASE(a_dropped_slot_goes_back_after_its_work_without_a_wait),
    TEST_CASE(a_dropped_adopted_slot_is_released_if_it_is_owned))
