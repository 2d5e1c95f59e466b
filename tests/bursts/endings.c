/* No held launch is lost when its context, its thread or the library ends. */
#include "common.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static tally holding(void)
{
    tally t = open_tally();
    step(&t, 3, 1);
    step(&t, 3, 1);
    fold(&t, 0, 2);
    CHECK(is_held(&t));
    return t;
}

static void check_all_ran(const tally *t)
{
    CHECK_THAT(word_now(t), ==, t->expected);
    CHECK_THAT(gx_crowds[0].bursts, ==, 0);
    test_buffer_destroy(t->word);
}

static void a_release_runs_them_and_leaves_the_burst_open(void)
{
    tally t = holding();
    CHECK_OK(gpuctx_release(t.ctx));
    CHECK_THAT(word_now(&t), ==, t.expected);
    fold(&t, 0, 3);
    fold(&t, 0, 4);
    CHECK(is_held(&t));
    close_tally(&t);
}

static void a_destroy_runs_them(void)
{
    tally t = holding();
    CHECK_OK(gpuctx_destroy(t.ctx));
    check_all_ran(&t);
}

static void hold_on_this_thread(void *arg)
{
    tally *t = arg;
    *t = open_tally_on(test_current());
    step(t, 3, 1);
    step(t, 3, 1);
    fold(t, 0, 2);
}

static void a_threads_exit_runs_them(void)
{
    tally t;
    be_patient();
    test_thread_join(test_thread_start(hold_on_this_thread, &t));
    check_all_ran(&t);
}

static void a_shutdown_runs_them(void)
{
    tally t;
    be_patient();
    hold_on_this_thread(&t);
    CHECK_OK(gpuctx_shutdown());
    check_all_ran(&t);
}

static tally holding_a_refusal(gpuctx *ctx)
{
    be_patient();
    tally t = open_tally_on(ctx);
    CHECK_OK(test_op_fold(ctx, 9, t.word, 1));
    test_fail_call(CALL(launch), 1, GX_INVALID_VALUE, TEST_ONCE);
    return t;
}

static void check_refusal(gpuctx_status status, const tally *t)
{
    CHECK_STATUS(status, GPUCTX_ERR_CUDA);
    CHECK_MESSAGE("fold9");
    CHECK_STATUS(gpuctx_find_current(&(gpuctx *){NULL}), GPUCTX_ERR_NOT_FOUND);
    check_all_ran(t);
}

static void a_call_that_ends_the_context_reports_a_refusal(void)
{
    tally t = holding_a_refusal(test_create(0));
    check_refusal(gpuctx_destroy(t.ctx), &t);
    t = holding_a_refusal(test_current());
    check_refusal(gpuctx_thread_release(), &t);
    t = holding_a_refusal(test_current());
    check_refusal(gpuctx_shutdown(), &t);
}

static void hold_a_refusal_on_this_thread(void *arg)
{
    *(tally *)arg = holding_a_refusal(test_current());
}

static void end_a_thread_with_a_refusal(void)
{
    tally t;
    test_thread_join(test_thread_start(hold_a_refusal_on_this_thread, &t));
    check_all_ran(&t);
}

static void a_threads_exit_prints_a_refusal(void)
{
    test_outcome outcome;
    test_subprocess(end_a_thread_with_a_refusal, &outcome);
    CHECK_THAT(outcome.status, ==, 0);
    CHECK(strstr(outcome.output, "the launch of fold9 had failed"));
}

static void a_move_starts_them_and_takes_the_refusal_along(void)
{
    tally t = holding();
    gpuctx *target = test_create(0);
    CHECK_OK(test_op_fold(t.ctx, 9, t.word, 1));
    test_fail_call(CALL(launch), 2, GX_INVALID_VALUE, TEST_ONCE);
    CHECK_OK(gpuctx_move(target, t.ctx));
    CHECK(arrives(&t));
    CHECK_STATUS(gpuctx_sync(target), GPUCTX_ERR_CUDA);
    CHECK_MESSAGE("fold9");
    CHECK_OK(gpuctx_destroy(target));
    close_tally(&t);
}

static void a_join_takes_a_childs_refusal_to_the_parent(void)
{
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_fork(test_current(), 1, &child));
    tally t = holding_a_refusal(child);
    CHECK_OK(gpuctx_join(test_current(), 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_STATUS(gpuctx_sync(test_current()), GPUCTX_ERR_CUDA);
    CHECK_MESSAGE("fold9");
    check_all_ran(&t);
}

static void a_detached_stream_has_run_them(void)
{
    tally t = holding();
    void *stream = NULL;
    CHECK_OK(gpuctx_detach(t.ctx, GPUCTX_RESOURCE_EXEC_STREAM, &stream));
    CHECK_THAT(word_now(&t), ==, t.expected);
    test_stream_destroy(stream);
    step(&t, 3, 1);
    close_tally(&t);
}

static void raise_an_error(void *const *arguments)
{
    CHECK_OK(gpuctx_raise(*(gpuctx_error_slot *const *)arguments[0], 5, "held and raised"));
}

static void an_op_error_arrives_as_ever(void)
{
    static const gpuctx_host_kernel kernel = {"raise_an_error", raise_an_error};
    test_needs_host("tests/bursts/kernels.cu has this with a kernel");
    tally t = open_tally();
    gpuctx_error_slot *slot = NULL;
    const gpuctx_argument argument = GPUCTX_ARGUMENT(slot);
    REQUIRE_OK(gpuctx_errors(t.ctx, &slot));
    for (int i = 0; i < 4; i++) {
        fold(&t, 0, 1);
        CHECK_OK(test_op_launch(t.ctx, &(gpuctx_launch){.host = &kernel,
                                                        .grid = {1, 1, 1},
                                                        .block = {1, 1, 1},
                                                        .arguments = &argument,
                                                        .argument_count = 1}));
        CHECK_STATUS(gpuctx_sync(t.ctx), GPUCTX_ERR_KERNEL);
        CHECK_MESSAGE("held and raised");
    }
    close_tally(&t);
}

static void a_reset_drops_them_and_the_burst_goes_on(void)
{
    test_needs_host("a GPU is never reset here");
    tally t = holding();
    test_reset_device(0);
    t = (tally){t.ctx, test_buffer_create(GX_PINNED, 0, sizeof *t.word), 0};
    *t.word = 0;
    for (int i = 0; i < 4; i++)
        step(&t, 3, 1);
    CHECK_THAT(counts().graphs, ==, 1);
    close_tally(&t);
}

static void a_fault_is_reported_and_the_burst_still_ends(void)
{
    test_needs_host("it would lose the GPU");
    tally t = holding();
    gx_host_inject_fault(0, GX_ILLEGAL_ADDRESS);
    CHECK_STATUS(gpuctx_burst_end(t.ctx, GPUCTX_OK), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(gx_crowds[0].bursts, ==, 0);
    CHECK_STATUS(gpuctx_sync(t.ctx), GPUCTX_ERR_DEVICE_LOST);
    CHECK_OK(gpuctx_destroy(t.ctx));
}

static void a_forked_process_does_not_run_them_again(void)
{
    tally t = holding();
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        _exit(gpuctx_burst_flush(t.ctx) != GPUCTX_ERR_FORKED ||
              gpuctx_burst_end(t.ctx, GPUCTX_OK) != GPUCTX_ERR_FORKED);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    close_tally(&t);
}

TEST_MAIN(TEST_CASE(a_release_runs_them_and_leaves_the_burst_open), TEST_CASE(a_destroy_runs_them),
          TEST_CASE(a_threads_exit_runs_them), TEST_CASE(a_shutdown_runs_them),
          TEST_CASE(a_call_that_ends_the_context_reports_a_refusal),
          TEST_CASE(a_threads_exit_prints_a_refusal),
          TEST_CASE(a_move_starts_them_and_takes_the_refusal_along),
          TEST_CASE(a_join_takes_a_childs_refusal_to_the_parent),
          TEST_CASE(a_detached_stream_has_run_them), TEST_CASE(an_op_error_arrives_as_ever),
          TEST_CASE(a_reset_drops_them_and_the_burst_goes_on),
          TEST_ISOLATED(a_fault_is_reported_and_the_burst_still_ends),
          TEST_CASE(a_forked_process_does_not_run_them_again))
