/* A sticky fault, as the host backend models it. illegal_access.cu has the real one. */
#include "faults/scene.h"

static void needs_faults(void)
{
    test_needs_host("the fault is injected");
    scene_set_options();
}

static void fault_device_0(void *arg)
{
    (void)arg;
    gx_host_inject_fault(0, GX_ILLEGAL_ADDRESS);
}

static void check_teardown(void)
{
    CHECK_OK(gpuctx_shutdown());
    test_reset_device(0);
    test_reset_device(1);
    check_no_handle_is_left(0);
}

static void run_on_lost_device(const operation *op)
{
    static scene s;
    test_use_device(0);
    scene_open(&s, 0, op->needs);
    fault_device_0(NULL);
    uint64_t allocations = test_calls(ANY_ALLOCATION);
    gpuctx_status status = op->run(&s);
    if (status != GPUCTX_OK)
        CHECK_STATUS(status, GPUCTX_ERR_DEVICE_LOST);
    if (!(op->needs & TWO_DEVICES))
        CHECK_THAT(test_calls(ANY_ALLOCATION) - allocations, <=, 1);
    scene_close(&s, true);
    check_teardown();
}

static void every_call_works_or_says_lost_and_teardown_finishes(void)
{
    needs_faults();
    for_each_operation(run_on_lost_device);
}

static int count_call(int device, size_t bytes, void *calls)
{
    (void)device;
    (void)bytes;
    test_raise(calls);
    return 1;
}

static void an_allocation_says_lost_and_does_not_retry(void)
{
    needs_faults();
    static const gx_code sticky[] = {226, 700, 702, 710, 714, 715, 716,
                                     717, 718, 719, 721, 810, 911};
    test_signal callbacks = {0};
    CHECK_OK(gpuctx_set_oom_callback(count_call, &callbacks));
    for (size_t i = 0; i < TEST_COUNT(sticky); i++) {
        gpuctx *ctx = test_current();
        test_exec(ctx);
        void *warm = test_malloc(ctx, 256);
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 256)));
        gx_host_inject_fault(0, sticky[i]);
        CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_DEVICE_LOST);
        CHECK_THAT(gpuctx_last_code(), ==, sticky[i]);

        uint64_t allocations = test_calls(ANY_ALLOCATION);
        void *ptr = NULL;
        CHECK_STATUS(gpuctx_malloc(ctx, 256, &ptr), GPUCTX_ERR_DEVICE_LOST);
        CHECK_STATUS(gpuctx_malloc(ctx, 64 << 20, &ptr), GPUCTX_ERR_DEVICE_LOST);
        CHECK_STATUS(gpuctx_scratch(ctx, GPUCTX_ALLOCATION, 0, &ptr), GPUCTX_ERR_DEVICE_LOST);
        CHECK_STATUS(gpuctx_fill(ctx, warm, 0, 256), GPUCTX_ERR_DEVICE_LOST);
        CHECK_THAT(test_calls(ANY_ALLOCATION), ==, allocations);
        check_teardown();
    }
    CHECK_THAT(test_raised(&callbacks), ==, 0);
    CHECK_OK(gpuctx_set_oom_callback(NULL, NULL));
}

/* The fault comes while the host is already waiting. */
static void queue_fault(gpuctx *ctx)
{
    test_hold_for(test_exec(ctx), 20);
    REQUIRE_OK(gpuctx_launch_host(ctx, fault_device_0, NULL));
}

static void a_result_wait_ends(void)
{
    needs_faults();
    gpuctx *ctx = test_current();
    gpuctx_result waited, polled;
    REQUIRE_OK(gpuctx_result_create(ctx, &waited));
    REQUIRE_OK(gpuctx_result_create(ctx, &polled));
    queue_fault(ctx);
    int value = 7;
    CHECK_STATUS(gpuctx_result_wait(ctx, waited, &value, sizeof value), GPUCTX_ERR_DEVICE_LOST);
    CHECK_STATUS(gpuctx_result_poll(ctx, polled, &value, sizeof value), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(value, ==, 7);
    check_teardown();
}

static void a_fetch_behind_the_fault_gives_no_value(void)
{
    needs_faults();
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, sizeof(int));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    queue_fault(ctx);
    gpuctx_result result;
    REQUIRE_OK(gpuctx_result_fetch(ctx, block, sizeof(int), &result));
    test_release(hold);
    int value = 7;
    CHECK_STATUS(gpuctx_result_wait(ctx, result, &value, sizeof value), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(value, ==, 7);
    check_teardown();
}

static void a_wait_at_the_pinned_limit_ends(void)
{
    needs_faults();
    test_option("pinned_limit", "4M");
    gpuctx *ctx = test_current();
    void *ptr;
    REQUIRE_OK(gpuctx_host_alloc(ctx, 3 << 20, &ptr));
    test_hold_for(test_exec(ctx), 200);
    queue_fault(ctx);
    REQUIRE_OK(gpuctx_host_free(ctx, ptr));
    /* No work can touch the block any more, so handing it out is right too. */
    gpuctx_status status = gpuctx_host_alloc(ctx, 3 << 20, &ptr);
    if (status != GPUCTX_OK)
        CHECK_STATUS(status, GPUCTX_ERR_DEVICE_LOST);
    check_teardown();
}

static void fault_and_exit(void *arg)
{
    (void)arg;
    gpuctx *ctx = test_current();
    void *ptr;
    CHECK_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 0, &ptr));
    queue_fault(ctx);
}

static void a_thread_exits_and_other_devices_say_lost(void)
{
    needs_faults();
    gpuctx *other = test_create(1);
    test_thread_join(test_thread_start(fault_and_exit, NULL));
    CHECK_STATUS(gpuctx_malloc(other, SCENE_BYTES, &(void *){NULL}), GPUCTX_ERR_DEVICE_LOST);
    CHECK_OK(gpuctx_destroy(other));
    check_teardown();
}

static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(every_call_works_or_says_lost_and_teardown_finishes),
                   TEST_CASE(an_allocation_says_lost_and_does_not_retry),
                   TEST_CASE(a_result_wait_ends),
                   TEST_CASE(a_fetch_behind_the_fault_gives_no_value),
                   TEST_CASE(a_wait_at_the_pinned_limit_ends),
                   TEST_CASE(a_thread_exits_and_other_devices_say_lost))
