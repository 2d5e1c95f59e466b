/* The end of the process: exit status 0, no hang and no output. */
#include "support/support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What a C++ compiler calls to register the destructor of a thread_local object. */
int __cxa_thread_atexit_impl(void (*destructor)(void *), void *object, void *dso);
extern void *__dso_handle;

static void check_exits_cleanly(void (*body)(void))
{
    static test_outcome outcome;
    test_subprocess(body, &outcome);
    if (outcome.status != 0 || outcome.output[0])
        FAIL("exit status %d, with output: %s", outcome.status, outcome.output);
}

/* A thread's typical work. Gives the first status that is not GPUCTX_OK. */
static gpuctx_status use_library(void)
{
    static const char data[512];
    gpuctx *ctx;
    void *scratch, *block, *pinned;
    gpuctx_status status = gpuctx_current(&ctx);
    if (!status)
        status = gpuctx_scratch(ctx, GPUCTX_REDUCTION, 128 << 10, &scratch);
    if (!status)
        status = gpuctx_malloc(ctx, 3 << 20, &block);
    if (!status)
        status = gpuctx_copy(ctx, block, data, sizeof data);
    if (!status)
        status = gpuctx_free(ctx, block);
    if (!status)
        status = gpuctx_host_alloc(ctx, 4096, &pinned);
    if (!status)
        status = gpuctx_host_free(ctx, pinned);
    return status ? status : gpuctx_sync(ctx);
}

/* The harness may be gone when handlers run, so they report through the exit status. */
static void expect(gpuctx_status status, gpuctx_status expected)
{
    if (status == expected)
        return;
    fprintf(stderr, "%s, not %s: %s\n", gpuctx_status_name(status), gpuctx_status_name(expected),
            gpuctx_last_error());
    _exit(3);
}

static test_signal working, refused;

static void use_once(void *arg)
{
    (void)arg;
    expect(use_library(), GPUCTX_OK);
}

/* Goes on calling after the first refusal, as a careless worker would. */
static void *work_for_ever(void *trims)
{
    gpuctx_status status;
    while ((status = use_library()) == GPUCTX_OK) {
        test_raise(&working);
        if (trims && (status = gpuctx_trim(0, 0)) != GPUCTX_OK)
            break;
    }
    expect(status, GPUCTX_ERR_STATE);
    test_raise(&refused);
    for (;;) {
        expect(use_library(), GPUCTX_ERR_STATE);
        test_sleep_ms(0.1);
    }
    return NULL;
}

static void start_detached(void *(*fn)(void *), void *arg)
{
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, fn, arg) == 0);
    pthread_detach(thread);
}

enum { WORKERS = 6 };

static void leave_workers_running(void)
{
    test_use_device(0); /* CUDA can take longer to start than test_await waits */
    for (int i = 0; i < WORKERS; i++)
        start_detached(work_for_ever, i == 0 ? &working : NULL);
    test_await(&working, 20);
}

static void await_refusals(void)
{
    if (!test_await(&refused, WORKERS))
        _exit(4);
}

static void leave_workers_running_and_linger(void)
{
    atexit(await_refusals);
    leave_workers_running();
}

static void while_workers_are_in_calls(void)
{
    for (int i = 0; i < (test_on_host() ? 4 : 1); i++)
        check_exits_cleanly(leave_workers_running);
}

static void workers_are_refused_from_then_on(void)
{
    test_needs_host("a refusal does not reach CUDA");
    check_exits_cleanly(leave_workers_running_and_linger);
}

static void *use_and_stay(void *arg)
{
    (void)arg;
    (void)use_library();
    for (;;)
        pause();
    return NULL;
}

/* The stall and the hold would each fail the child if the exit waited for them. */
static void leave_a_worker_in_the_driver(void)
{
    test_exec(test_current());
    test_stall_call(ANY_ALLOCATION, 1);
    start_detached(use_and_stay, NULL);
    CHECK(test_await_stall());
}

static void while_a_worker_is_stalled_in_the_driver(void)
{
    test_needs_host("the worker stops just short of the driver, so CUDA has no part in it");
    check_exits_cleanly(leave_a_worker_in_the_driver);
}

static void leave_work_queued(void)
{
    expect(use_library(), GPUCTX_OK);
    test_hold_stream(test_exec(test_current()));
    exit(0);
}

static void with_work_still_queued(void)
{
    test_needs_host("CUDA's own exit handler may wait for the device");
    check_exits_cleanly(leave_work_queued);
}

static void expect_success(void)
{
    expect(use_library(), GPUCTX_OK);
}

static void expect_success_and_shut_down(void)
{
    expect_success();
    expect(gpuctx_shutdown(), GPUCTX_OK);
}

static gpuctx *kept_context;
static void *kept_block;

static void expect_refusal(void)
{
    uint64_t calls = test_calls(ANY_CALL);
    expect(use_library(), GPUCTX_ERR_STATE);
    expect(gpuctx_free(kept_context, kept_block), GPUCTX_ERR_STATE);
    expect(gpuctx_destroy(kept_context), GPUCTX_ERR_STATE);
    expect(gpuctx_shutdown(), GPUCTX_ERR_STATE);
    if (test_calls(ANY_CALL) != calls || !strstr(gpuctx_last_error(), "exiting"))
        _exit(5);
}

static void register_before_first_use(void)
{
    atexit(expect_refusal);
    kept_context = test_create(0);
    kept_block = test_malloc(kept_context, 256);
}

static void register_after_first_use(void)
{
    expect_success();
    atexit(expect_success_and_shut_down);
}

static void atexit_registered_before_first_use_is_refused(void)
{
    check_exits_cleanly(register_before_first_use);
}

static void atexit_registered_after_first_use_works(void)
{
    check_exits_cleanly(register_after_first_use);
}

static void register_without_use(void)
{
    atexit(expect_success);
}

static void first_use_in_atexit_works(void)
{
    test_needs_host("CUDA does not promise to start after main");
    check_exits_cleanly(register_without_use);
}

static pthread_key_t key_before, key_after;
static test_signal destructors_run;

static void use_in_destructor(void *arg)
{
    use_once(arg);
    test_raise(&destructors_run);
}

/* Asks for a second round, which comes after the library's destructor whatever the keys' order. */
static void use_in_two_rounds(void *key)
{
    use_in_destructor(NULL);
    if (key == &key_before)
        pthread_setspecific(key_before, &destructors_run);
}

static void set_destructors(void *uses_first)
{
    __cxa_thread_atexit_impl(use_in_destructor, NULL, &__dso_handle);
    pthread_setspecific(key_before, &key_before);
    if (uses_first)
        expect_success();
    __cxa_thread_atexit_impl(use_in_destructor, NULL, &__dso_handle);
    pthread_setspecific(key_after, &key_after);
}

static void call_from_destructors(void)
{
    REQUIRE(pthread_key_create(&key_before, use_in_two_rounds) == 0);
    test_thread_join(test_thread_start(use_once, NULL));
    REQUIRE(pthread_key_create(&key_after, use_in_two_rounds) == 0);
    test_thread_join(test_thread_start(set_destructors, &key_before));
    test_thread_join(test_thread_start(set_destructors, NULL));
    CHECK_THAT(test_raised(&destructors_run), ==, 10);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_OK(gpuctx_shutdown());
    CHECK_THAT(test_live(TEST_ALL_HANDLES), ==, 0);

    /* The main thread's thread_local objects end in exit, before the atexit handlers. */
    __cxa_thread_atexit_impl(use_once, NULL, &__dso_handle);
}

static void thread_local_destructors_work(void)
{
    check_exits_cleanly(call_from_destructors);
}

static pthread_t pool_thread;
static test_signal pool_ends;

static void serve(void *arg)
{
    use_once(arg);
    test_raise(&working);
    test_await(&pool_ends, 1);
}

static void join_pool(void)
{
    uint64_t calls = test_calls(ANY_CALL);
    test_raise(&pool_ends);
    test_thread_join(pool_thread);
    if (test_calls(ANY_CALL) != calls)
        _exit(5);
}

static void keep_a_static_thread_pool(void)
{
    atexit(join_pool);
    test_use_device(0);
    pool_thread = test_thread_start(serve, NULL);
    test_await(&working, 1);
}

static void a_thread_that_ends_during_exit_leaves_cuda_alone(void)
{
    check_exits_cleanly(keep_a_static_thread_pool);
}

TEST_MAIN(TEST_CASE(while_workers_are_in_calls), TEST_CASE(workers_are_refused_from_then_on),
          TEST_CASE(while_a_worker_is_stalled_in_the_driver), TEST_CASE(with_work_still_queued),
          TEST_CASE(atexit_registered_before_first_use_is_refused),
          TEST_CASE(atexit_registered_after_first_use_works), TEST_CASE(first_use_in_atexit_works),
          TEST_CASE(thread_local_destructors_work),
          TEST_CASE(a_thread_that_ends_during_exit_leaves_cuda_alone))
