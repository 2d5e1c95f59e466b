/* An op's error does not die with its context. */
#include "context/probes.h"

#include <stdio.h>
#include <string.h>

#define CHECK_RAISED(call)                                                                         \
    (CHECK_STATUS(call, GPUCTX_ERR_KERNEL), CHECK_THAT(gpuctx_last_code(), ==, 7),                 \
     CHECK_MESSAGE("bad input"))

typedef struct job {
    raiser op;
    void *output;
} job;

static void fail_late(gpuctx *ctx, raiser *op)
{
    errors_of(ctx);
    test_hold_for(test_exec(ctx), 10);
    queue_raiser(ctx, op, 7, "bad input");
}

static void fail_with_no_output(void *arg)
{
    fail_late(test_current(), &((job *)arg)->op);
}

static void fail_with_an_output(void *arg)
{
    ((job *)arg)->output = test_malloc(test_current(), 64);
    fail_with_no_output(arg);
}

static void fail_with_an_output_of_the_stream(void *arg)
{
    CHECK_OK(gpuctx_malloc_async(test_exec(test_current()), 64, &((job *)arg)->output));
    fail_with_no_output(arg);
}

static gpuctx *failing_child(job *self)
{
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_fork(test_current(), 1, &child));
    self->output = test_malloc(child, 64);
    fail_late(child, &self->op);
    return child;
}

static void fail_in_a_child_that_is_never_joined(void *arg)
{
    failing_child(arg);
}

static void fail_in_a_child(void *arg)
{
    gpuctx *child = failing_child(arg);
    CHECK_OK(gpuctx_join(test_current(), 1, &child, GPUCTX_JOIN_RELEASE));
}

static void each_call_that_ends_a_context_reports_it(void)
{
    raiser op;
    gpuctx *made = test_create(0);
    fail_late(made, &op);
    CHECK_RAISED(gpuctx_destroy(made));
    CHECK_THAT(test_stats(0).contexts, ==, 0);

    fail_late(test_current(), &op);
    CHECK_RAISED(gpuctx_thread_release());
    CHECK_THAT(test_stats(0).contexts, ==, 0);

    fail_late(test_current(), &op);
    CHECK_RAISED(gpuctx_shutdown());
    CHECK_THAT(test_live(TEST_ALL_HANDLES), ==, 0);
}

static void a_copy_to_the_host_reports_an_ended_threads_error_once(void)
{
    gpuctx *ctx = test_current();
    void *own = test_malloc(ctx, 64);
    unsigned char *pinned = pinned_block(ctx, 64);
    char pageable[8];
    void (*const ways[])(void *) = {fail_in_a_child, fail_in_a_child_that_is_never_joined,
                                    fail_with_an_output_of_the_stream, fail_with_an_output};
    job jobs[TEST_COUNT(ways)];
    for (size_t i = 0; i < TEST_COUNT(jobs); i++)
        on_new_thread(ways[i], &jobs[i]);
    CHECK_OK(gpuctx_copy(ctx, pageable, own, sizeof pageable));
    CHECK_OK(gpuctx_copy(ctx, own, jobs[0].output, 64));

    CHECK_RAISED(gpuctx_copy(ctx, pageable, (char *)jobs[0].output + 8, sizeof pageable));
    CHECK_RAISED(gpuctx_copy(ctx, pinned, jobs[1].output, 64));
    CHECK_RAISED(gpuctx_result_fetch(ctx, jobs[2].output, 4, &(gpuctx_result){0}));
    const gpuctx_copy_item item = {.dst = pinned, .src = jobs[3].output, .bytes = 64};
    CHECK_RAISED(gpuctx_copy_batch(ctx, GPUCTX_EXEC, 1, &item));
    for (size_t i = 0; i < TEST_COUNT(jobs); i++)
        CHECK_OK(gpuctx_copy(ctx, pageable, jobs[i].output, sizeof pageable));
}

static void say_over(void)
{
    (void)fputs("<over>", stderr);
}

static void end_a_thread_without_blocks(void)
{
    on_new_thread(fail_with_no_output, &(job){0});
    say_over();
}

static void release_a_context(void)
{
    job failed;
    fail_with_an_output(&failed);
    CHECK_OK(gpuctx_release(test_current()));
    say_over();
}

static void shut_down_unasked(void)
{
    on_new_thread(fail_with_an_output, &(job){0});
    CHECK_OK(gpuctx_shutdown());
    say_over();
}

static void exit_unasked(void)
{
    on_new_thread(fail_with_an_output, &(job){0});
    say_over();
}

static void ask_and_exit(void)
{
    job failed;
    char byte = 0;
    on_new_thread(fail_with_an_output, &failed);
    CHECK_RAISED(gpuctx_copy(test_current(), &byte, failed.output, 1));
}

static void check_printed(void (*body)(void), const char *expected)
{
    test_outcome outcome;
    test_subprocess(body, &outcome);
    CHECK_THAT(outcome.status, ==, 0);
    const char *error = strstr(outcome.output, "bad input");
    if (expected ? !strstr(outcome.output, expected) || strstr(error + 1, "bad input") : !!error)
        FAIL("it printed: %s", outcome.output);
}

static void one_that_nobody_hears_of_is_printed_once(void)
{
    check_printed(end_a_thread_without_blocks, "error 7: bad input\n<over>");
    check_printed(release_a_context, "error 7: bad input\n<over>");
    check_printed(shut_down_unasked, "error 7: bad input\n<over>");
    check_printed(exit_unasked, "<over>libgpuctx: context 1 has ended, and an op had raised "
                                "error 7: bad input\n");
    check_printed(ask_and_exit, NULL);
}

TEST_MAIN(TEST_CASE(each_call_that_ends_a_context_reports_it),
          TEST_CASE(a_copy_to_the_host_reports_an_ended_threads_error_once),
          TEST_CASE(one_that_nobody_hears_of_is_printed_once))
