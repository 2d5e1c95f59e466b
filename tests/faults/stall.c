/* While one thread is stalled inside the driver, warm calls on another finish. One that waited for
 * it would outlast the stall, which fails the case. */
#include "support/support.h"

static void run_warm_calls(gpuctx *other)
{
    gpuctx *ctx = test_current();
    void *ptr;
    test_exec(ctx);
    test_special(ctx);
    CHECK_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 0, &ptr));
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 1 << 20)));
    ptr = test_malloc(ctx, 4096);
    CHECK_OK(gpuctx_fill(ctx, ptr, 1, 4096));
    CHECK_OK(gpuctx_free(ctx, ptr));
    CHECK_OK(gpuctx_host_alloc(ctx, 4096, &ptr));
    CHECK_OK(gpuctx_host_free(NULL, ptr));

    gpuctx_mark mark;
    CHECK_OK(gpuctx_scratch_mark(ctx, &mark));
    CHECK_OK(gpuctx_scratch_push(ctx, 4096, &ptr));
    CHECK_OK(gpuctx_scratch_pop(ctx, mark));

    gpuctx_event *event;
    REQUIRE_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_PLAIN, &event));
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    CHECK_OK(gpuctx_wait(ctx, other));
    gpuctx *children[2];
    REQUIRE_OK(gpuctx_fork(ctx, 2, children));
    CHECK_OK(gpuctx_join(ctx, 2, children, GPUCTX_JOIN_RELEASE));

    gpuctx_result result;
    int value = 5;
    REQUIRE_OK(gpuctx_result_create(ctx, &result));
    CHECK_OK(gpuctx_publish(result, &value, sizeof value));
    CHECK_OK(gpuctx_result_wait(ctx, result, &value, sizeof value));
    CHECK_OK(gpuctx_sync(ctx));
}

static void stall_beside_warm_calls(int call, void (*cold_work)(void *arg))
{
    gpuctx *other = test_create(0);
    test_exec(other);
    for (int i = 0; i < 3; i++)
        run_warm_calls(other);
    test_stall_call(call, 1);
    pthread_t thread = test_thread_start(cold_work, NULL);
    if (CHECK(test_await_stall()))
        for (int i = 0; i < 100; i++)
            run_warm_calls(other);
    test_end_stall();
    test_thread_join(thread);
    CHECK_OK(gpuctx_destroy(other));
}

static void allocate_device_memory(void *arg)
{
    (void)arg;
    CHECK_OK(gpuctx_free(test_current(), test_malloc(test_current(), 96 << 20)));
}

static void allocate_pinned_memory(void *arg)
{
    (void)arg;
    void *ptr;
    REQUIRE_OK(gpuctx_host_alloc(test_current(), 96 << 20, &ptr));
    CHECK_OK(gpuctx_host_free(NULL, ptr));
}

static void make_streams(void *arg)
{
    (void)arg;
    gpuctx *children[8];
    REQUIRE_OK(gpuctx_fork(test_current(), TEST_COUNT(children), children));
    for (size_t i = 0; i < TEST_COUNT(children); i++)
        test_special(children[i]);
    CHECK_OK(gpuctx_join(test_current(), TEST_COUNT(children), children, GPUCTX_JOIN_RELEASE));
}

static void start_second_device(void *arg)
{
    (void)arg;
    CHECK_OK(gpuctx_set_device(1));
    test_exec(test_current());
}

static void beside_a_device_allocation(void)
{
    stall_beside_warm_calls(ANY_ALLOCATION, allocate_device_memory);
}

static void beside_a_pinned_allocation(void)
{
    stall_beside_warm_calls(ANY_ALLOCATION, allocate_pinned_memory);
}

static void beside_a_new_stream(void)
{
    stall_beside_warm_calls(CALL(stream_create), make_streams);
}

static void beside_the_start_of_another_device(void)
{
    test_needs_devices(2);
    stall_beside_warm_calls(CALL(context_retain), start_second_device);
}

static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(beside_a_device_allocation),
                   TEST_CASE(beside_a_pinned_allocation), TEST_CASE(beside_a_new_stream),
                   TEST_CASE(beside_the_start_of_another_device))
