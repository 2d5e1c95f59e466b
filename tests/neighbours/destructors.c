/* Attachments whose destructors wait for the whole device, as cublasDestroy does, and constructors
 * that throw. */
#include "memory/common.h"

enum { THREADS = 6 };

static test_signal destroyed;

static gpuctx_status create(gpuctx *ctx, void *user, void **object)
{
    (void)ctx;
    *object = user;
    return GPUCTX_OK;
}

static void wait_for_device(void *object, void *user)
{
    (void)object, (void)user;
    CHECK_THAT(gx_driver.context_sync(), ==, GX_SUCCESS);
    test_raise(&destroyed);
}

static const gpuctx_attachment_type handle = {sizeof handle, create, wait_for_device, NULL};

static gpuctx *with_handle(gpuctx *ctx)
{
    CHECK_OK(gpuctx_attachment(ctx, &handle, &(void *){NULL}));
    return ctx;
}

static void begin(void)
{
    destroyed = (test_signal){0};
    test_option("stream_cache", "1");
    warm_up();
}

static void attach_and_exit(size_t index, void *attached)
{
    (void)index;
    with_handle(test_current());
    test_raise(attached);
    test_await(attached, THREADS);
}

static void threads_exit_beside_a_capture_that_we_cannot_see(void)
{
    begin();
    gpuctx_stream stranger = test_stream_create(0);
    test_capture_begin(stranger, GX_MODE_RELAXED);
    test_run_threads(THREADS, attach_and_exit, &(test_signal){0});
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_capture_end(stranger, NULL), ==, GX_SUCCESS);
    CHECK_THAT(test_raised(&destroyed), ==, 0);
    CHECK_OK(gpuctx_release(test_current()));
    CHECK_THAT(test_raised(&destroyed), ==, THREADS - 1);
    test_stream_destroy(stranger);
}

static void a_release_puts_them_off_for_a_capture_that_we_can_see(void)
{
    begin();
    test_option("stream_cache", "0");
    gpuctx_stream borrowed = test_stream_create(0);
    const gpuctx_stream streams[] = {test_exec(test_current()), test_blocking_stream_create(0),
                                     test_stream_create(0)};
    for (unsigned i = 0; i < TEST_COUNT(streams); i++) {
        gpuctx *own = with_handle(test_create(0));
        gpuctx *adopting = test_create(0);
        CHECK_OK(gpuctx_adopt_stream(adopting, GPUCTX_EXEC, borrowed, GPUCTX_BORROWED, NULL));
        with_handle(adopting);
        test_capture_begin(streams[i], GX_MODE_RELAXED);
        if (i == 2)
            block_on(streams[i], 1);
        CHECK_OK(gpuctx_destroy(adopting));
        CHECK_OK(gpuctx_release(own));
        CHECK_THAT(test_capture_end(streams[i], NULL), ==, GX_SUCCESS);
        CHECK_OK(gpuctx_destroy(own));
        CHECK_THAT(test_raised(&destroyed), ==, 2 * (i + 1));
    }
    test_stream_destroy(borrowed);
    test_stream_destroy(streams[1]);
    test_stream_destroy(streams[2]);
}

/* This unwinds the stack as a C++ exception does. */
static gpuctx_status unwind(gpuctx *ctx, void *user, void **object)
{
    (void)ctx, (void)user, (void)object;
    pthread_exit(NULL);
}

static void construct(void *ctx)
{
    static const gpuctx_attachment_type throwing = {sizeof throwing, unwind, NULL, NULL};
    (void)gpuctx_attachment(ctx, &throwing, &(void *){NULL});
    FAIL("the constructor returned");
}

static void a_constructor_may_throw(void)
{
    gpuctx *ctx = test_create(0);
    test_thread_join(test_thread_start(construct, ctx));
    CHECK_OK(gpuctx_destroy(ctx));
    CHECK_OK(gpuctx_shutdown());
    CHECK_THAT(test_live(TEST_STREAMS), ==, 0);
}

TEST_MAIN(TEST_CASE(threads_exit_beside_a_capture_that_we_cannot_see),
          TEST_CASE(a_release_puts_them_off_for_a_capture_that_we_can_see),
          TEST_CASE(a_constructor_may_throw))
