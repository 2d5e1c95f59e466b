/* A thread that ends in the middle of something leaks nothing. After each case the runner checks
 * that shutdown is allowed and leaves no handle. */
#include "support/support.h"

#include <unistd.h>

static void check_nothing_is_live(void)
{
    /* A graph's memory comes back from a callback of the driver's, a little later. */
    double deadline = test_now_ms() + TEST_PATIENCE_MS;
    while (CHECK_OK(gpuctx_trim(0, 0)) && test_stats(0).held_bytes && test_now_ms() < deadline)
        test_sleep_ms(1);
    gpuctx_stats stats = test_stats(0);
    CHECK_THAT(stats.live_bytes, ==, 0);
    CHECK_THAT(stats.held_bytes, ==, 0);
    CHECK_THAT(stats.pinned_live_bytes, ==, 0);
    CHECK_THAT(test_live(TEST_GRAPHS), ==, 0);
}

static gpuctx *busy_context(void)
{
    gpuctx *ctx = test_current();
    void *ptr;
    REQUIRE_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 0, &ptr));
    REQUIRE_OK(gpuctx_scratch_push(ctx, 4096, &ptr));
    REQUIRE_OK(gpuctx_fill(ctx, ptr, 1, 4096));
    return ctx;
}

static void use_recycled_resources(void *arg)
{
    (void)arg;
    gpuctx *ctx = busy_context();
    CHECK_THAT(test_capture_status(test_exec(ctx)), ==, GX_CAPTURE_NONE);
    CHECK_THAT(test_capture_status(test_special(ctx)), ==, GX_CAPTURE_NONE);
    CHECK_OK(gpuctx_sync(ctx));
}

static void check_thread_leaks_nothing(void (*body)(void *arg), void *arg)
{
    test_thread_join(test_thread_start(body, arg));
    check_nothing_is_live();
    test_thread_join(test_thread_start(use_recycled_resources, NULL));
}

static test_signal work_done;

static void bind_and_queue(void *ctx)
{
    REQUIRE_OK(gpuctx_bind(ctx));
    test_hold_for(test_exec(busy_context()), 20);
    CHECK_OK(gpuctx_launch_host(ctx, test_raise, &work_done));
}

static void with_a_bound_context(void)
{
    gpuctx *ctx = test_create(0);
    unsigned before = test_raised(&work_done);
    test_thread_join(test_thread_start(bind_and_queue, ctx));
    CHECK_THAT(test_raised(&work_done), ==, before + 1);
    CHECK_OK(gpuctx_bind(ctx));
    CHECK_OK(gpuctx_destroy(ctx));
    check_nothing_is_live();
}

static void begin_capture(void *plain_mode)
{
    gpuctx *ctx = test_current();
    if (plain_mode)
        test_capture_begin(test_exec(ctx), *(int *)plain_mode);
    else
        REQUIRE_OK(gpuctx_graph_begin(ctx));
    gpuctx_result result;
    CHECK_OK(gpuctx_result_create(busy_context(), &result));
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 1 << 20)));
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
}

static void with_an_open_capture(void)
{
    check_thread_leaks_nothing(begin_capture, NULL);
}

static void with_an_open_plain_capture(void)
{
    for (int mode = GX_MODE_GLOBAL; mode <= GX_MODE_RELAXED; mode++)
        check_thread_leaks_nothing(begin_capture, &mode);
}

static void bind_and_capture(void *ctx)
{
    REQUIRE_OK(gpuctx_bind(ctx));
    begin_capture(NULL);
}

/* The context is not the thread's, so its capture may be ended elsewhere, or be gone already. */
static void with_a_bound_context_that_is_capturing(void)
{
    gpuctx *ctx = test_create(0);
    test_thread_join(test_thread_start(bind_and_capture, ctx));
    int capturing;
    REQUIRE_OK(gpuctx_is_capturing(ctx, &capturing));
    if (capturing)
        CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK_OK(gpuctx_destroy(ctx));
    check_nothing_is_live();
}

static void publish(void *result)
{
    CHECK_OK(gpuctx_publish(*(gpuctx_result *)result, "late", 4));
}

static void leave_results(void *arg)
{
    gpuctx *ctx = busy_context();
    gpuctx_result *late = arg, never;
    gpuctx_error_slot *errors;
    REQUIRE_OK(gpuctx_result_create(ctx, &never));
    REQUIRE_OK(gpuctx_result_create(ctx, late));
    REQUIRE_OK(gpuctx_errors(ctx, &errors));
    CHECK_OK(gpuctx_raise(errors, 1, "unread"));
    test_hold_for(test_exec(ctx), 20);
    CHECK_OK(gpuctx_launch_host(ctx, publish, late));
}

static void with_results_and_an_error_pending(void)
{
    gpuctx_result late;
    check_thread_leaks_nothing(leave_results, &late);
}

static void leave_children(void *arg)
{
    (void)arg;
    gpuctx *children[2], *grandchild;
    void *ptr;
    REQUIRE_OK(gpuctx_fork(busy_context(), 2, children));
    REQUIRE_OK(gpuctx_fork(children[0], 1, &grandchild));
    CHECK_OK(gpuctx_scratch(children[1], GPUCTX_ALLOCATION, 0, &ptr));
    CHECK_OK(gpuctx_scratch(grandchild, GPUCTX_SCALAR, 0, &ptr));
}

static void with_children_not_joined(void)
{
    check_thread_leaks_nothing(leave_children, NULL);
}

static void begin_access(void *object)
{
    CHECK_OK(gpuctx_access_begin(busy_context(), 1, &(gpuctx_intent){object, GPUCTX_WRITE}));
}

static void between_access_begin_and_end(void)
{
    int object;
    check_thread_leaks_nothing(begin_access, &object);
    begin_access(&object);
    CHECK_OK(gpuctx_access_end(test_current()));
}

static void hold_own_stream(void *hold)
{
    *(test_hold **)hold = test_hold_stream(test_exec(test_current()));
}

/* The next context must not inherit the work that is left on it. */
static void with_a_stream_that_cannot_be_waited_for(void)
{
    test_hold *hold = NULL;
    test_fail_call(CALL(stream_sync), 1, GX_UNKNOWN, TEST_FOR_GOOD);
    test_thread_join(test_thread_start(hold_own_stream, &hold));
    CHECK(test_stop_failing_calls());
    REQUIRE(hold);
    CHECK(test_stream_finishes(test_exec(test_current()), TEST_PATIENCE_MS));
    test_release(hold);
}

static test_signal cancellable;

/* Spends its time in each of our blocking calls. Only the last line may act on the request. */
static void *block_in_calls(void *finished)
{
    static char host[1 << 20];
    int state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    gpuctx *ctx = busy_context();
    void *block = test_malloc(ctx, sizeof host);
    gpuctx_result result;
    REQUIRE_OK(gpuctx_result_create(ctx, &result));
    test_hold_for(test_exec(ctx), 30);
    CHECK_OK(gpuctx_launch_host(ctx, publish, &result));
    test_hold_for(test_special(ctx), 60);
    test_raise(&cancellable);
    pthread_setcancelstate(state, NULL);

    gpuctx_status status = gpuctx_result_wait(ctx, result, host, 4);
    if (!status)
        status = gpuctx_sync(ctx);
    if (!status)
        status = gpuctx_copy(ctx, host, block, sizeof host);
    if (!status)
        status = gpuctx_free(ctx, block);
    if (!status)
        status = gpuctx_trim(0, 0);
    if (!status)
        status = gpuctx_malloc(ctx, 32 << 20, &block);
    if (!status)
        status = gpuctx_free(ctx, block);
    *(bool *)finished = status == GPUCTX_OK;
    for (;;)
        pause();
    return NULL;
}

static void when_cancelled_inside_our_calls(void)
{
    test_use_device(0);
    bool finished = false;
    pthread_t thread;
    unsigned before = test_raised(&cancellable);
    REQUIRE(pthread_create(&thread, NULL, block_in_calls, &finished) == 0);
    test_await(&cancellable, before + 1);
    pthread_cancel(thread);
    void *outcome;
    pthread_join(thread, &outcome);
    CHECK(outcome == PTHREAD_CANCELED);
    CHECK(finished);
    check_nothing_is_live();
}

/* The request is pending through first use, and through the library's thread destructor. */
static void *return_with_a_request_pending(void *ok)
{
    gpuctx *ctx;
    void *ptr;
    pthread_cancel(pthread_self());
    *(bool *)ok = gpuctx_current(&ctx) == GPUCTX_OK &&
                  gpuctx_scratch(ctx, GPUCTX_REDUCTION, 0, &ptr) == GPUCTX_OK;
    return NULL;
}

static void with_a_cancellation_pending(void)
{
    bool ok = false;
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, return_with_a_request_pending, &ok) == 0);
    pthread_join(thread, NULL);
    CHECK(ok);
    check_nothing_is_live();
}

TEST_MAIN(TEST_CASE(with_a_bound_context), TEST_CASE(with_an_open_capture),
          TEST_CASE(with_an_open_plain_capture), TEST_CASE(with_a_bound_context_that_is_capturing),
          TEST_CASE(with_results_and_an_error_pending), TEST_CASE(with_children_not_joined),
          TEST_CASE(between_access_begin_and_end),
          TEST_CASE(with_a_stream_that_cannot_be_waited_for),
          TEST_CASE(when_cancelled_inside_our_calls), TEST_CASE(with_a_cancellation_pending))
