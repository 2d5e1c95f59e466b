/* A real kernel faults. Each case has its own process, because the device is lost to it. */
#include "support/support.h"

#include <cuda_runtime.h>

static __global__ void write_to(int *address)
{
    *address = 1;
}

static void launch_fault(gpuctx *ctx)
{
    write_to<<<1, 1, 0, test_exec(ctx)>>>(reinterpret_cast<int *>(64));
}

static int count_call(int, size_t, void *calls)
{
    test_raise(calls);
    return 1;
}

static void waits_end_calls_say_lost_and_teardown_finishes(void)
{
    test_needs_cuda("it runs a kernel");
    static test_signal callbacks;
    CHECK_OK(gpuctx_set_oom_callback(count_call, &callbacks));
    gpuctx *ctx = test_create(0);
    void *ptr = test_malloc(ctx, 4096);
    CHECK_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 0, &ptr));
    CHECK_OK(gpuctx_host_alloc(ctx, 4096, &ptr));
    gpuctx_result result;
    REQUIRE_OK(gpuctx_result_create(ctx, &result));

    launch_fault(ctx);
    int value;
    CHECK_STATUS(gpuctx_result_wait(ctx, result, &value, sizeof value), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(gpuctx_last_code(), ==, cudaErrorIllegalAddress);
    uint64_t allocations = test_calls(ANY_ALLOCATION);
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_DEVICE_LOST);
    CHECK_STATUS(gpuctx_malloc(ctx, 4096, &ptr), GPUCTX_ERR_DEVICE_LOST);
    CHECK_STATUS(gpuctx_malloc(ctx, 1 << 30, &ptr), GPUCTX_ERR_DEVICE_LOST);
    CHECK_STATUS(gpuctx_host_alloc(ctx, 64 << 20, &ptr), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(test_calls(ANY_ALLOCATION), ==, allocations);
    CHECK_THAT(test_raised(&callbacks), ==, 0);
    CHECK_OK(gpuctx_destroy(ctx));
    CHECK_OK(gpuctx_shutdown());
}

static void fault_and_exit(void *)
{
    gpuctx *ctx = test_current();
    test_malloc(ctx, 4096);
    launch_fault(ctx);
    /* Only the user's own call sees the fault, so the allocation is the library's first sign. */
    CHECK_THAT(cudaStreamSynchronize(test_exec(ctx)), ==, cudaErrorIllegalAddress);
    void *ptr;
    CHECK_STATUS(gpuctx_malloc(ctx, 1 << 30, &ptr), GPUCTX_ERR_DEVICE_LOST);
}

static void an_allocation_that_finds_the_fault_says_lost(void)
{
    test_needs_cuda("it runs a kernel");
    test_thread_join(test_thread_start(fault_and_exit, NULL));
    CHECK_OK(gpuctx_shutdown());
}

/* Neither call has a stream to ask about, and the limit keeps them from the driver's allocator. */
static void check_lost_at_the_limit(gpuctx_status (*allocate)(size_t bytes))
{
    test_needs_cuda("it runs a kernel");
    static test_signal callbacks;
    test_option("device_limit", "64M");
    CHECK_OK(gpuctx_set_oom_callback(count_call, &callbacks));
    gpuctx *ctx = test_current();
    test_malloc(ctx, 40 << 20);
    gpuctx_stream stream = test_exec(ctx);
    launch_fault(ctx);
    CHECK_THAT(cudaStreamSynchronize(stream), ==, cudaErrorIllegalAddress);
    CHECK_STATUS(allocate(40 << 20), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(test_raised(&callbacks), ==, 0);
}

static gpuctx_status reserve(size_t bytes)
{
    return gpuctx_reserve(0, bytes);
}

static gpuctx_status allocate_pinned(size_t bytes)
{
    void *ptr;
    test_option("pinned_limit", "1M");
    return gpuctx_host_alloc(test_create(0), bytes, &ptr);
}

static void a_reserve_at_the_limit_says_lost(void)
{
    check_lost_at_the_limit(reserve);
}

static void a_pinned_request_at_the_limit_says_lost(void)
{
    check_lost_at_the_limit(allocate_pinned);
}

static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_ISOLATED(waits_end_calls_say_lost_and_teardown_finishes),
                   TEST_ISOLATED(an_allocation_that_finds_the_fault_says_lost),
                   TEST_ISOLATED(a_reserve_at_the_limit_says_lost),
                   TEST_ISOLATED(a_pinned_request_at_the_limit_says_lost))
