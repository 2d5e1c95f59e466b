/* The calls that wait for a whole device, beside a capture that the library cannot see. */
#include "base/units.h"
#include "support/support.h"

#include <gpuctx/adapters.h>

#define HOLD_MS 100

static void *block_on_no_stream(void)
{
    void *block = NULL;
    REQUIRE_OK(gpuctx_adapter_malloc(0, GX_MIB, &block));
    return block;
}

/* Its stream is gone, so nothing but a wait for the device covers it. */
static test_hold *abandoned_work(void)
{
    gpuctx_stream stream = test_stream_create(0);
    test_hold *hold = test_hold_for(stream, HOLD_MS);
    test_stream_destroy(stream);
    return hold;
}

static void free_beside_a_capture(void *block, gpuctx_stream stranger, int mode)
{
    test_hold *hold = abandoned_work();
    test_capture_begin(stranger, mode);
    CHECK_OK(gpuctx_adapter_free(0, block));
    CHECK(!test_is_held(hold));
    CHECK_THAT(test_capture_end(stranger, NULL), ==, GX_SUCCESS);
}

static void a_free_spares_the_capture(void)
{
    gpuctx_stream strangers[] = {test_stream_create(0), test_blocking_stream_create(0)};
    for (size_t i = 0; i < TEST_COUNT(strangers); i++) {
        free_beside_a_capture(block_on_no_stream(), strangers[i], GX_MODE_GLOBAL);
        free_beside_a_capture(block_on_no_stream(), strangers[i], GX_MODE_RELAXED);
        test_stream_destroy(strangers[i]);
    }
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void so_does_the_first_on_a_full_device(void)
{
    test_needs_cuda("only its allocations share pages");
    gpuctx_stream stranger = test_stream_create(0);
    void *block = block_on_no_stream();
    void *fillers[256];
    size_t count = 0;
    for (size_t bytes = 1024 * GX_MIB * 1024; bytes >= 2 * GX_MIB; bytes /= 2)
        while (count < TEST_COUNT(fillers) && (fillers[count] = test_device_buffer_try(0, bytes)))
            count++;
    test_capture_begin(stranger, GX_MODE_GLOBAL);
    CHECK_OK(gpuctx_adapter_free(0, block));
    CHECK_THAT(test_capture_end(stranger, NULL), ==, GX_SUCCESS);
    while (count)
        test_buffer_destroy(fillers[--count]);
    test_stream_destroy(stranger);
}

static void a_shutdown_spares_the_capture(void)
{
    test_malloc(test_current(), GX_MIB);
    gpuctx_stream stranger = test_stream_create(0);
    test_hold *hold = abandoned_work();
    test_capture_begin(stranger, GX_MODE_GLOBAL);
    CHECK_OK(gpuctx_shutdown());
    CHECK(!test_is_held(hold));
    test_start_library();
    CHECK_THAT(test_capture_end(stranger, NULL), ==, GX_SUCCESS);
    test_stream_destroy(stranger);
}

static void free_behind_work(void)
{
    void *block = block_on_no_stream();
    test_hold *hold = abandoned_work();
    CHECK_OK(gpuctx_adapter_free(0, block));
    CHECK(!test_is_held(hold));
}

static gx_code free_later(void *ptr)
{
    (void)ptr;
    return GX_SUCCESS;
}

static void outlast_the_trial(void *unused)
{
    (void)unused;
    test_sleep_ms(HOLD_MS);
}

static void a_late_trial_is_run_again(void)
{
    void *block = block_on_no_stream();
    test_before_call(CALL(device_alloc), 1, outlast_the_trial, NULL);
    free_beside_a_capture(block, test_stream_create(0), GX_MODE_GLOBAL);
}

static void a_driver_whose_free_does_not_wait_is_found_out(void)
{
    void *block = block_on_no_stream();
    gx_driver.device_free = free_later;
    test_before_call(CALL(device_alloc), 1, outlast_the_trial, NULL);
    CHECK_OK(gpuctx_adapter_free(0, block));
    free_behind_work();
    free_behind_work();
    CHECK_THAT(test_calls(CALL(context_sync)), ==, 3);
}

static void a_failed_step_never_skips_the_wait(void)
{
    static const int steps[] = {CALL(launch_host), CALL(device_alloc), CALL(device_free),
                                CALL(stream_query)};
    test_option("backing", "pages");
    for (int round = 0; round < 2; round++) { /* before the trial has succeeded, and after */
        for (size_t i = 0; i < TEST_COUNT(steps); i++) {
            test_fail_call(steps[i], 1, GX_OUT_OF_MEMORY, TEST_FOR_GOOD);
            free_behind_work();
            CHECK(test_stop_failing_calls() || round > 0);
        }
        uint64_t syncs = test_calls(CALL(context_sync));
        free_behind_work();
        CHECK_THAT(test_calls(CALL(context_sync)), ==, syncs);
    }
}

/* The trial takes place once in a process. */
TEST_MAIN(TEST_CASE(a_free_spares_the_capture), TEST_ISOLATED(so_does_the_first_on_a_full_device),
          TEST_CASE(a_shutdown_spares_the_capture), TEST_ISOLATED(a_late_trial_is_run_again),
          TEST_ISOLATED(a_driver_whose_free_does_not_wait_is_found_out),
          TEST_ISOLATED(a_failed_step_never_skips_the_wait))
