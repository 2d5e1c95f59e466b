/* Calls into libraries that launch for themselves. Plain folds stand for their kernels. */
#include "common.h"

#include <stdatomic.h>

typedef struct key {
    uint32_t *word;
    uint64_t a;
} key;

static _Atomic unsigned called;
static uint32_t left_out; /* of the key */

static gpuctx_status two_folds(gpuctx *ctx, gpuctx_stream stream, const void *bytes)
{
    (void)ctx;
    const key *given = bytes;
    called++;
    gpuctx_status status = test_plain_fold(stream, 0, given->word, (uint32_t)given->a + left_out);
    return status ? status : test_plain_fold(stream, 1, given->word, 0);
}

static gpuctx_status try_call(tally *t, gpuctx_call function, uint32_t a)
{
    gpuctx_op op;
    REQUIRE_OK(gpuctx_op_begin(t->ctx, 0, 0, GPUCTX_OP_NO_STREAM, &op));
    gpuctx_status status = gpuctx_op_call(&op, function, &(key){t->word, a}, sizeof(key));
    if (status == GPUCTX_OK)
        t->expected = test_folded(test_folded(t->expected, 0, a + left_out), 1, 0);
    return status ? gpuctx_op_cancel(&op, status) : gpuctx_op_end(&op, 0, NULL, 0);
}

static void step_with(tally *t, gpuctx_call function, uint32_t a)
{
    fold(t, 2, 3);
    CHECK_OK(try_call(t, function, a));
    fold(t, 4, 5);
    CHECK_OK(gpuctx_burst_flush(t->ctx));
}

static tally open_calls(void)
{
    called = left_out = 0;
    return open_tally();
}

static void a_key_that_repeats_joins_the_chain(void)
{
    tally t = open_calls();
    for (uint32_t i = 0; i < 8; i++)
        step_with(&t, two_folds, i % 2);
    const uint64_t graph_launches = test_calls(CALL(graph_launch));
    const uint64_t launches = test_calls(CALL(launch));
    for (uint32_t i = 0; i < 10; i++)
        step_with(&t, two_folds, i % 2);
    CHECK_THAT(called, ==, 4);
    CHECK_THAT(test_calls(CALL(graph_launch)) - graph_launches, ==, 10);
    CHECK_THAT(test_calls(CALL(launch)), ==, launches);
    close_tally(&t);
}

static void outside_a_burst_or_in_a_capture_it_is_just_called(void)
{
    tally t = open_calls();
    gpuctx_graph *graph = NULL;
    for (int i = 0; i < 3; i++)
        step_with(&t, two_folds, 1);
    REQUIRE_OK(gpuctx_graph_begin(t.ctx));
    CHECK_OK(try_call(&t, two_folds, 1));
    REQUIRE_OK(gpuctx_graph_end(t.ctx, &graph));
    CHECK_OK(gpuctx_graph_launch(t.ctx, graph));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
    CHECK_OK(try_call(&t, two_folds, 1));
    CHECK_THAT(called, ==, 4);
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    close_tally(&t);
}

static void keys_that_never_repeat_are_never_captured(void)
{
    tally t = open_calls();
    for (uint32_t i = 0; i < 600; i++)
        step_with(&t, two_folds, i);
    CHECK_THAT(called, ==, 600);
    CHECK_THAT(test_calls(CALL(capture_begin)), ==, 0);
    close_tally(&t);
}

static void captured_calls_are_bounded(void)
{
    tally t = open_calls();
    for (uint32_t i = 0; i < 8000; i++)
        step_with(&t, two_folds, i / 2);
    CHECK_THAT(test_calls(CALL(capture_begin)), >, 64);
    CHECK_THAT(test_calls(CALL(capture_begin)), <, 100);
    CHECK_THAT(counts().graphs, ==, test_live(TEST_EXECS));
    CHECK_THAT(counts().graphs, <=, 64 + GX_CHAINS);
    close_tally(&t);
}

static gpuctx_status with_a_host_function(gpuctx *ctx, gpuctx_stream stream, const void *bytes)
{
    test_launch(stream, do_nothing, NULL);
    return two_folds(ctx, stream, bytes);
}

static gpuctx_status with_a_wait(gpuctx *ctx, gpuctx_stream stream, const void *bytes)
{
    gpuctx_status status = two_folds(ctx, stream, bytes);
    if (status == GPUCTX_OK && gx_driver.stream_sync(stream) != GX_SUCCESS)
        return gpuctx_fail(GPUCTX_ERR_CUDA, 0, "its wait failed");
    return status;
}

static gpuctx_status with_a_temporary(gpuctx *ctx, gpuctx_stream stream, const void *bytes)
{
    void *temporary = test_malloc(ctx, 4096);
    CHECK_OK(test_op_set(ctx, temporary, 1, 4096));
    CHECK_OK(gpuctx_free(ctx, temporary));
    return two_folds(ctx, stream, bytes);
}

static gpuctx_status with_an_op(gpuctx *ctx, gpuctx_stream stream, const void *bytes)
{
    const key *given = bytes;
    called++;
    gpuctx_status status = test_op_fold(ctx, 0, given->word, (uint32_t)given->a);
    return status ? status : test_plain_fold(stream, 1, given->word, 0);
}

static void work_that_cannot_be_repeated_runs_once_for_each_call(void)
{
    const gpuctx_call functions[] = {with_a_host_function, with_a_wait, with_a_temporary,
                                     with_an_op};
    tally t = open_calls();
    for (size_t i = 0; i < TEST_COUNT(functions); i++) {
        called = 0;
        for (int k = 0; k < 5; k++)
            step_with(&t, functions[i], 7);
        CHECK_THAT(called, ==, 6);
        check_tally(&t);
    }
    CHECK(live_falls_to_zero());
    close_tally(&t);
}

static gpuctx_stream elsewhere;

static gpuctx_status on_another_stream(gpuctx *ctx, gpuctx_stream stream, const void *bytes)
{
    (void)stream;
    return two_folds(ctx, elsewhere, bytes);
}

static void a_function_that_queues_nothing_here_is_called_once_each_time(void)
{
    tally t = open_calls();
    elsewhere = test_stream_create(0);
    for (int i = 0; i < 5; i++)
        CHECK_OK(try_call(&t, on_another_stream, 1));
    CHECK_THAT(called, ==, 5);
    close_tally(&t);
    test_stream_destroy(elsewhere);
}

static gpuctx_status failing(gpuctx *ctx, gpuctx_stream stream, const void *bytes)
{
    (void)ctx, (void)stream, (void)bytes;
    return gpuctx_fail(GPUCTX_ERR_INVALID, 3, "the library says no");
}

static void a_failure_is_passed_on_each_time(void)
{
    tally t = open_calls();
    for (int i = 0; i < 4; i++) {
        fold(&t, 0, 1);
        CHECK_STATUS(try_call(&t, failing, 1), GPUCTX_ERR_INVALID);
        CHECK_MESSAGE("the library says no");
    }
    close_tally(&t);
}

static void debug_catches_a_wrong_key_before_it_is_wrong(void)
{
    test_option("debug", "on");
    tally t = open_calls();
    for (int i = 0; i < 5; i++)
        step_with(&t, two_folds, 1);
    left_out = 1;
    CHECK_STATUS(try_call(&t, two_folds, 1), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("same key");
    close_tally(&t);
}

static gpuctx_status failing_once_changed(gpuctx *ctx, gpuctx_stream stream, const void *bytes)
{
    return left_out ? failing(ctx, stream, bytes) : two_folds(ctx, stream, bytes);
}

static void debug_repeats_nothing_that_it_could_not_check(void)
{
    test_option("debug", "on");
    tally t = open_calls();
    for (int i = 0; i < 3; i++)
        step_with(&t, failing_once_changed, 1);
    left_out = 1;
    CHECK_STATUS(try_call(&t, failing_once_changed, 1), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("the library says no");
    close_tally(&t);
}

static void allocate_on(void *stream)
{
    CHECK_OK(gpuctx_free_async(stream, block_on(stream, 1)));
}

static void a_stream_that_another_thread_has_named_is_not_captured(void)
{
    tally t = open_calls();
    allocate_on(test_exec(t.ctx));
    for (uint32_t i = 0; i < 8; i++) {
        if (i == 4)
            test_thread_join(test_thread_start(allocate_on, test_exec(t.ctx)));
        step_with(&t, two_folds, i / 4);
    }
    CHECK_THAT(test_calls(CALL(capture_begin)), ==, 1);
    close_tally(&t);
}

static void a_new_stream_forgets_the_calls(void)
{
    tally t = open_calls();
    for (int i = 0; i < 4; i++)
        step_with(&t, two_folds, 1);
    CHECK_OK(gpuctx_adopt_stream(t.ctx, GPUCTX_EXEC, test_stream_create(0), GPUCTX_OWNED, NULL));
    left_out = 1; /* as another attachment would */
    for (int i = 0; i < 4; i++)
        step_with(&t, two_folds, 1);
    close_tally(&t);
}

static gpuctx_status with_an_attachment(gpuctx *ctx, gpuctx_stream stream, const void *bytes)
{
    static const gpuctx_attachment_type type = {sizeof type, no_object, NULL, NULL};
    gpuctx_status status = gpuctx_attachment(ctx, &type, &(void *){NULL});
    return status ? status : two_folds(ctx, stream, bytes);
}

/* Any other handle may have ended with the last context, and left its address to a new one. */
static void only_a_call_with_an_attachment_serves_the_streams_next_context(void)
{
    tally t = open_calls();
    for (int context = 0; context < 2; context++) {
        CHECK_OK(gpuctx_destroy(t.ctx));
        t.ctx = test_create(0);
        CHECK_OK(gpuctx_burst_begin(t.ctx));
        called = 0;
        for (int i = 0; i < 4; i++)
            step_with(&t, with_an_attachment, 1);
        CHECK_THAT(called, ==, context ? 0 : 2);
        left_out = (uint32_t)context;
        const uint64_t captures = test_calls(CALL(capture_begin));
        for (uint64_t i = 0; i < 4; i++) {
            step_with(&t, two_folds, 1);
            CHECK_THAT(test_calls(CALL(capture_begin)) - captures, ==, i > 0);
        }
        left_out = 0;
    }
    close_tally(&t);
}

static void any_failure_of_the_capture_falls_back_to_the_call(void)
{
    const int calls[] = {CALL(capture_begin), CALL(capture_end), CALL(graph_examine),
                         CALL(graph_instantiate), CALL(graph_add_copy_of)};
    for (size_t i = 0; i < TEST_COUNT(calls); i++) {
        tally t = open_calls();
        test_fail_call(calls[i], 1, GX_OUT_OF_MEMORY, TEST_ONCE);
        for (int k = 0; k < 6; k++)
            step_with(&t, two_folds, 1);
        CHECK(test_stop_failing_calls());
        close_tally(&t);
        CHECK_OK(gpuctx_shutdown());
    }
}

static void wait_for(void *signaller)
{
    CHECK_OK(gpuctx_wait(test_current(), signaller));
    CHECK_OK(gpuctx_sync(test_current()));
}

static pthread_t waiter;

static void start_a_waiter(void *signaller)
{
    waiter = test_thread_start(wait_for, signaller);
    test_sleep_ms(SETTLE_MS);
}

static void another_threads_wait_keeps_out_of_the_capture(void)
{
    tally t = open_calls();
    test_before_call(CALL(capture_end), 1, start_a_waiter, t.ctx);
    for (int i = 0; i < 5; i++)
        step_with(&t, two_folds, 1);
    test_thread_join(waiter);
    CHECK_THAT(called, ==, 2);
    close_tally(&t);
}

static void *workspace_seen;

static gpuctx_status two_folds_with_a_workspace(gpuctx *ctx, gpuctx_stream stream,
                                                const void *bytes)
{
    const gpuctx_status status = gpuctx_library_workspace(ctx, &workspace_seen, &(size_t){0});
    return status ? status : with_an_attachment(ctx, stream, bytes);
}

static void a_call_that_fetches_the_streams_workspace_is_repeated(void)
{
    tally t = open_calls();
    step_with(&t, two_folds_with_a_workspace, 1);
    const void *first = workspace_seen;
    for (int i = 0; i < 8; i++)
        step_with(&t, two_folds_with_a_workspace, 1);
    CHECK_THAT(called, ==, 2);
    CHECK(workspace_seen == first);
    close_tally(&t);
}

static void it_is_forgotten_when_a_trim_takes_the_workspace(void)
{
    tally t = open_calls();
    for (int context = 0; context < 4; context++) {
        const bool trimmed = context == 2;
        CHECK_OK(gpuctx_destroy(t.ctx));
        if (trimmed)
            CHECK_OK(gpuctx_trim(0, 0));
        t.ctx = test_create(0);
        CHECK_OK(gpuctx_burst_begin(t.ctx));
        called = 0;
        for (int i = 0; i < 4; i++)
            step_with(&t, two_folds_with_a_workspace, 1);
        CHECK_THAT(called, ==, trimmed || !context ? 2 : 0);
    }
    close_tally(&t);
}

TEST_MAIN(TEST_CASE(it_is_forgotten_when_a_trim_takes_the_workspace),
          TEST_CASE(a_call_that_fetches_the_streams_workspace_is_repeated),
          TEST_CASE(a_key_that_repeats_joins_the_chain),
          TEST_CASE(outside_a_burst_or_in_a_capture_it_is_just_called),
          TEST_CASE(keys_that_never_repeat_are_never_captured),
          TEST_CASE(captured_calls_are_bounded),
          TEST_CASE(work_that_cannot_be_repeated_runs_once_for_each_call),
          TEST_CASE(a_function_that_queues_nothing_here_is_called_once_each_time),
          TEST_CASE(a_failure_is_passed_on_each_time),
          TEST_CASE(debug_catches_a_wrong_key_before_it_is_wrong),
          TEST_CASE(debug_repeats_nothing_that_it_could_not_check),
          TEST_CASE(a_stream_that_another_thread_has_named_is_not_captured),
          TEST_CASE(a_new_stream_forgets_the_calls),
          TEST_CASE(only_a_call_with_an_attachment_serves_the_streams_next_context),
          TEST_CASE(any_failure_of_the_capture_falls_back_to_the_call),
          TEST_CASE(another_threads_wait_keeps_out_of_the_capture))
