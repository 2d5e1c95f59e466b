/* Which devices a process sees, and which it initialises. */
#include "faults/scene.h"

#include <dlfcn.h>

static scene shared;

static void run_and_exit(void *arg)
{
    const operation *op = arg;
    if (op->needs & USES_CURRENT_DEVICE)
        CHECK_OK(gpuctx_set_device(1));
    CHECK_OK(op->run(&shared));
}

static void close_and_exit(void *arg)
{
    (void)arg;
    scene_close(&shared, false);
}

static void run_on_a_fresh_thread(const operation *op)
{
    scene_open(&shared, 1, op->needs);
    test_thread_join(test_thread_start(run_and_exit, (void *)op));
    scene_verify(&shared);
    test_thread_join(test_thread_start(close_and_exit, NULL));
    CHECK_OK(gpuctx_shutdown());
    CHECK(!gx_host_was_initialized(0));
    gx_host_restore();
}

static void using_device_1_never_initialises_device_0(void)
{
    test_needs_host("only it can tell that a device was never initialised");
    scene_set_options();
    for_each_operation(run_on_a_fresh_thread);
}

static void queries_initialise_no_device(void)
{
    test_needs_host("only it can tell that a device was never initialised");
    int count;
    gpuctx_device_info info = {.struct_size = sizeof info};
    CHECK_OK(gpuctx_device_count(&count));
    CHECK_OK(gpuctx_get_device_info(0, &info));
    CHECK_OK(gpuctx_trim(0, 0));
    (void)test_stats(0);
    CHECK(!info.initialized && !gx_host_was_initialized(0));
}

static void check_no_device(void)
{
    int count = -7;
    gpuctx *ctx = NULL;
    for (int attempt = 0; attempt < 2; attempt++) {
        CHECK_STATUS(gpuctx_device_count(&count), GPUCTX_ERR_NO_DEVICE);
        CHECK_STATUS(gpuctx_create(0, &ctx), GPUCTX_ERR_NO_DEVICE);
        CHECK_STATUS(gpuctx_current(&ctx), GPUCTX_ERR_NO_DEVICE);
        CHECK_MESSAGE("GPUCTX_BACKEND=host");
    }
    CHECK(count == -7 && !ctx);
}

static void no_driver_is_a_clear_error_and_host_still_starts(void)
{
#ifndef GX_HAVE_CUDA
    test_skip("this build has no CUDA backend");
#endif
    if (dlopen("libcuda.so.1", RTLD_LAZY))
        test_skip("this machine has a driver");
    test_option("backend", "cuda");
    check_no_device();
    CHECK_MESSAGE("driver");
    test_option("backend", "host");
    test_exec(test_current());
}

/* The library is loaded by now, so each of these also sets the variable between load and use. */
static void an_empty_visible_list_is_a_clear_error(void)
{
    test_needs_cuda("CUDA reads the variable");
    test_setenv("CUDA_VISIBLE_DEVICES", "");
    check_no_device();
    CHECK_MESSAGE("CUDA_VISIBLE_DEVICES");
}

static void an_empty_visible_list_holds_from_the_start(void)
{
    test_needs_cuda("CUDA reads the variable");
    static test_outcome outcome;
    test_setenv("CUDA_VISIBLE_DEVICES", "");
    test_subprocess(check_no_device, &outcome);
    if (outcome.status != 0)
        FAIL("%s", outcome.output);
}

static void a_visible_list_set_after_option_calls_counts(void)
{
    test_needs_cuda("CUDA reads the variable");
    const char *backend;
    test_option("device_limit", "50%%");
    CHECK_OK(gpuctx_backend(&backend));
    test_setenv("CUDA_VISIBLE_DEVICES", "0");
    int count = 0;
    gpuctx *ctx;
    CHECK_OK(gpuctx_device_count(&count));
    CHECK_THAT(count, ==, 1);
    CHECK_STATUS(gpuctx_create(1, &ctx), GPUCTX_ERR_INVALID);
    test_exec(test_current());
}

static void the_host_device_count_is_read_at_first_use(void)
{
    test_needs_host("it reads the variable");
    int count = 0;
    test_setenv("GPUCTX_HOST_DEVICES", "3");
    CHECK_OK(gpuctx_device_count(&count));
    CHECK_THAT(count, ==, 3);
}

static void a_device_that_appears_after_a_shutdown_pools_its_events(void)
{
    test_needs_host("a process cannot gain a GPU");
    test_current();
    CHECK_OK(gpuctx_shutdown());
    test_needs_devices(GX_MAX_DEVICES);
    gpuctx *ctx = test_create(GX_MAX_DEVICES - 1);
    gpuctx_event *event = NULL;
    CHECK_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_PLAIN, &event));
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK_OK(gpuctx_event_destroy(NULL, event));
    CHECK_THAT(test_stats(GX_MAX_DEVICES - 1).events, ==, 1);
    CHECK_OK(gpuctx_destroy(ctx));
}

TEST_MAIN(TEST_CASE(a_device_that_appears_after_a_shutdown_pools_its_events),
          TEST_CASE(using_device_1_never_initialises_device_0),
          TEST_CASE(queries_initialise_no_device),
          TEST_ISOLATED(no_driver_is_a_clear_error_and_host_still_starts),
          TEST_ISOLATED(an_empty_visible_list_is_a_clear_error),
          TEST_CASE(an_empty_visible_list_holds_from_the_start),
          TEST_ISOLATED(a_visible_list_set_after_option_calls_counts),
          TEST_ISOLATED(the_host_device_count_is_read_at_first_use))
