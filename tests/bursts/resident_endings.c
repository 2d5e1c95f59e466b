/* No posted body is lost when its context, its thread or the library ends, and errors arrive. */
#include "resident.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Its bodies are still to run, and its kernel would then stay for longer than the test waits. */
static tally posting_on(gpuctx *ctx)
{
    needs_bodies();
    set_clocks(0);
    tally t = open_bodies_on(ctx);
    test_hold_for(test_exec(ctx), SETTLE_MS);
    post(&t, 2);
    post(&t, 3);
    CHECK(is_resident(&t));
    return t;
}

static double started_ms;

static tally posting(void)
{
    tally t = posting_on(test_create(0));
    started_ms = test_now_ms();
    return t;
}

static void check_it_was_stopped(const tally *t)
{
    CHECK_THAT(word_now(t), ==, t->expected);
    CHECK(test_now_ms() - started_ms < (double)gx_resident_waits.silence_ns / 1e6);
}

static void a_release_runs_them_and_frees_the_mailbox(void)
{
    tally t = posting();
    CHECK_OK(gpuctx_release(t.ctx));
    check_it_was_stopped(&t);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
    for (uint32_t i = 0; i < 2; i++) {
        post(&t, i);
        CHECK(is_resident(&t) == (i == 1));
        check_tally(&t);
    }
    close_tally(&t);
}

static void post_on_this_thread(void *t)
{
    *(tally *)t = posting_on(test_current());
    started_ms = test_now_ms();
}

static void so_do_a_destroy_an_exit_of_the_thread_and_a_shutdown(void)
{
    tally ended[3] = {posting()};
    CHECK_OK(gpuctx_destroy(ended[0].ctx));
    check_it_was_stopped(&ended[0]);
    test_thread_join(test_thread_start(post_on_this_thread, &ended[1]));
    check_it_was_stopped(&ended[1]);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
    post_on_this_thread(&ended[2]);
    CHECK_OK(gpuctx_shutdown());
    check_it_was_stopped(&ended[2]);
    for (size_t i = 0; i < TEST_COUNT(ended); i++)
        test_buffer_destroy(ended[i].word);
}

static void a_move_takes_the_mailbox_along(void)
{
    tally t = posting();
    gpuctx *source = t.ctx;
    t.ctx = test_create(0);
    CHECK_OK(gpuctx_move(t.ctx, source));
    CHECK_OK(gpuctx_destroy(source));
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    post(&t, 4);
    CHECK(is_resident(&t));
    close_tally(&t);
}

static void a_new_stream_goes_on_with_the_same_mailbox(void)
{
    gpuctx_stream stream = test_stream_create(0);
    tally t = posting();
    CHECK_OK(gpuctx_adopt_stream(t.ctx, GPUCTX_EXEC, stream, GPUCTX_BORROWED, NULL));
    post(&t, 4);
    CHECK(is_resident(&t));
    check_tally(&t);
    check_it_was_stopped(&t);
    close_tally(&t);
    test_stream_destroy(stream);
}

static void post_as_a_deleter(void *resource, void *t)
{
    (void)resource;
    post(t, 5);
}

static void sleep_briefly(void *unused)
{
    (void)unused;
    test_sleep_ms(SETTLE_MS);
}

/* A graph's deleters are left for the next request that finds nothing idle. */
static void a_deleter_may_run_bodies_while_the_mailbox_is_allocated(void)
{
    test_needs_host("CUDA ends a graph when it likes");
    tally t = open_tally();
    gpuctx *other = test_create(0);
    gpuctx_buffer *buffer = NULL;
    gpuctx_graph *graph = NULL;
    void *memory = test_buffer_create(GX_DEVICE, 0, 1);
    REQUIRE_OK(gpuctx_buffer_wrap(other, memory, 1, GPUCTX_OWNED,
                                  &(gpuctx_deleter){post_as_a_deleter, &t}, &buffer));
    REQUIRE_OK(gpuctx_graph_begin(other));
    CHECK_OK(gpuctx_launch_host(other, sleep_briefly, NULL));
    CHECK_OK(gpuctx_buffer_release(other, buffer));
    REQUIRE_OK(gpuctx_graph_end(other, &graph));
    CHECK_OK(gpuctx_graph_launch(other, graph));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_release(other));
    test_sleep_ms(2 * SETTLE_MS);
    const uint32_t before = t.expected;
    post(&t, 6);
    CHECK_THAT(t.expected, ==, test_folded(test_folded(before, 0, 5), 0, 6));
    CHECK_OK(gpuctx_destroy(other));
    close_tally(&t);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
    test_buffer_destroy(memory);
}

static void an_op_error_comes_with_the_result_each_time(void)
{
    tally t = open_bodies(0);
    test_body body = {.word = t.word};
    REQUIRE_OK(gpuctx_errors(t.ctx, &body.errors));
    for (body.code = 1; body.code <= 500 && !test_failures(); body.code++) {
        REQUIRE_OK(gpuctx_result_create(t.ctx, &body.result));
        CHECK_OK(test_op_resident(t.ctx, body));
        t.expected = test_folded(t.expected, 0, 0);
        CHECK_STATUS(gpuctx_result_wait(t.ctx, body.result, NULL, 0), GPUCTX_ERR_KERNEL);
        CHECK_THAT(gpuctx_last_code(), ==, body.code);
    }
    CHECK_THAT(counts().in_residents, ==, 500);
    close_tally(&t);
}

static void a_result_that_no_body_publishes_ends_the_wait(void)
{
    gpuctx_result result;
    tally t = posting();
    REQUIRE_OK(gpuctx_result_create(t.ctx, &result));
    CHECK_STATUS(gpuctx_result_wait(t.ctx, result, NULL, 0), GPUCTX_ERR_KERNEL);
    CHECK_MESSAGE("never published");
    check_it_was_stopped(&t);
    close_tally(&t);
}

static void after_a_reset_the_dead_mailbox_is_not_touched(void)
{
    test_needs_host("a GPU is never reset here");
    tally t = open_bodies(0);
    use_real_clocks();
    post(&t, 1);
    test_reset_device(0);
    t = (tally){t.ctx, test_buffer_create(GX_PINNED, 0, sizeof *t.word), 0};
    *t.word = 0;
    check_tally(&t);
    for (uint32_t i = 0; i < 3; i++) {
        post(&t, i);
        check_tally(&t);
    }
    CHECK_THAT(counts().in_residents, ==, 2);
    close_tally(&t);
}

static void a_fault_is_reported_however_much_is_posted(void)
{
    tally t = open_bodies(0);
    gpuctx_status status = GPUCTX_OK;
    use_real_clocks();
    if (test_on_host())
        gx_host_inject_fault(0, GX_ILLEGAL_ADDRESS);
    else
        CHECK_OK(test_op_resident(t.ctx, (test_body){.word = (uint32_t *)sizeof(uint64_t)}));
    for (int i = 0; status == GPUCTX_OK && i < 4 * GPUCTX_RING_LINES_; i++)
        status = test_op_resident(t.ctx, (test_body){.word = t.word});
    CHECK(status == GPUCTX_OK || status == GPUCTX_ERR_DEVICE_LOST);
    (void)gpuctx_burst_end(t.ctx, GPUCTX_OK);
    CHECK_STATUS(gpuctx_sync(t.ctx), GPUCTX_ERR_DEVICE_LOST);
    CHECK_OK(gpuctx_destroy(t.ctx));
}

static void exit_while_posting(void)
{
    tally t = open_bodies(0);
    use_real_clocks();
    for (uint32_t i = 0; i < 50; i++)
        post(&t, i);
    exit(is_resident(&t) ? 42 : 1);
}

static void the_process_may_exit_with_a_kernel_resident(void)
{
    test_outcome outcome;
    needs_bodies();
    test_subprocess(exit_while_posting, &outcome);
    CHECK_THAT(outcome.status, ==, 42);
    CHECK(!*outcome.output);
}

static void a_forked_process_posts_nothing(void)
{
    tally t = posting();
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        _exit(test_op_resident(t.ctx, (test_body){0}) != GPUCTX_ERR_FORKED ||
              gpuctx_burst_end(t.ctx, GPUCTX_OK) != GPUCTX_ERR_FORKED);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    post(&t, 4);
    close_tally(&t);
}

TEST_MAIN(TEST_CASE(a_release_runs_them_and_frees_the_mailbox),
          TEST_CASE(so_do_a_destroy_an_exit_of_the_thread_and_a_shutdown),
          TEST_CASE(a_move_takes_the_mailbox_along),
          TEST_CASE(a_new_stream_goes_on_with_the_same_mailbox),
          TEST_CASE(a_deleter_may_run_bodies_while_the_mailbox_is_allocated),
          TEST_CASE(an_op_error_comes_with_the_result_each_time),
          TEST_CASE(a_result_that_no_body_publishes_ends_the_wait),
          TEST_CASE(after_a_reset_the_dead_mailbox_is_not_touched),
          TEST_ISOLATED(a_fault_is_reported_however_much_is_posted),
          TEST_CASE(the_process_may_exit_with_a_kernel_resident),
          TEST_CASE(a_forked_process_posts_nothing))
