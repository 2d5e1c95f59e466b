/* What a deleter finds, and what it may do. */
#include "support/support.h"

enum { BYTES = 4096 };

static void refill_the_context(void *block, void *ctx)
{
    test_exec(ctx);
    CHECK_OK(gpuctx_free(ctx, block));
}

static void check_target_is_emptied_again(gpuctx_status (*replace)(gpuctx *to, gpuctx *from))
{
    gpuctx *to = test_create(0);
    gpuctx *from = test_create(0);
    gpuctx_stream stream = test_exec(from);
    CHECK_OK(gpuctx_adopt_scratch(to, GPUCTX_SCALAR, test_malloc(from, BYTES), BYTES, GPUCTX_OWNED,
                                  &(gpuctx_deleter){refill_the_context, to}));
    CHECK_OK(replace(to, from));
    CHECK(test_exec(to) == stream);
    CHECK_OK(gpuctx_destroy(to));
    CHECK_OK(gpuctx_destroy(from));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

/* The runner notices the stream that would be lost. */
static void one_may_use_the_target_of_a_move(void)
{
    check_target_is_emptied_again(gpuctx_move);
}

static void one_may_use_the_target_of_a_borrow(void)
{
    check_target_is_emptied_again(gpuctx_borrow);
}

static void note_current_device(void *memory, void *device)
{
    *(int *)device = test_current_device();
    test_buffer_destroy(memory);
}

static void a_buffers_finds_the_threads_device_current(void)
{
    test_needs_devices(2);
    gpuctx *ctx = test_create(1);
    test_use_device(0);
    int device = -1;
    gpuctx_buffer *buffer = NULL;
    CHECK_OK(gpuctx_buffer_wrap(ctx, test_buffer_create(GX_DEVICE, 1, BYTES), BYTES, GPUCTX_OWNED,
                                &(gpuctx_deleter){note_current_device, &device}, &buffer));
    CHECK_OK(gpuctx_buffer_release(NULL, buffer));
    CHECK_THAT(device, ==, 0);
    CHECK_OK(gpuctx_destroy(ctx));
}

TEST_MAIN(TEST_CASE(one_may_use_the_target_of_a_move),
          TEST_CASE(one_may_use_the_target_of_a_borrow),
          TEST_CASE(a_buffers_finds_the_threads_device_current))
