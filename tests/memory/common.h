/* Shared by the suites of the device pool and the pinned cache. */
#ifndef TEST_MEMORY_COMMON_H
#define TEST_MEMORY_COMMON_H

#include "support/support.h"

#include <stdio.h>
#include <string.h>

/* Long enough for work that is wrongly free to run to finish. */
#define SETTLE_MS 25

#define ON_BOTH_BACKINGS(...)                                                                      \
    static const char *const backings[] = {"backing=pages", "backing=slabs", NULL};                \
    TEST_MAIN_FOR_EACH(backings, __VA_ARGS__)

/* What an output holds after a call that must not write it. */
#define UNTOUCHED ((void *)0x5150)

static inline bool on_pages(void)
{
    gpuctx_option_info info = {.struct_size = sizeof info};
    REQUIRE_OK(gpuctx_get_option("backing", &info));
    return strcmp(info.value, "pages") == 0;
}

static inline bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

static inline void *pinned_block(gpuctx *ctx, size_t bytes)
{
    void *ptr = NULL;
    REQUIRE_OK(gpuctx_host_alloc(ctx, bytes, &ptr));
    return ptr;
}

static inline gpuctx *on_stream_zero(gpuctx *ctx)
{
    REQUIRE_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, NULL, GPUCTX_BORROWED, NULL));
    return ctx;
}

static inline void *block_on(gpuctx_stream stream, size_t bytes)
{
    void *ptr = NULL;
    REQUIRE_OK(gpuctx_malloc_async(stream, bytes, &ptr));
    return ptr;
}

/* A call that names the context and does nothing else, so that it answers what it has been asked.
 */
static inline void make_a_call(gpuctx *ctx)
{
    CHECK_OK(gpuctx_fill(ctx, NULL, 0, 0));
}

static inline void retract_stream(void *stream)
{
    CHECK_OK(gpuctx_stream_retract(stream));
}

/* With no trim and no request. */
static inline bool live_falls_to_zero(void)
{
    for (double start = test_now_ms(); test_stats(0).live_bytes;)
        if (!test_keep_waiting(start, TEST_PATIENCE_MS))
            return false;
    return true;
}

/* An empty plain capture, after which only its user may touch the context's exec stream. */
static inline void show_a_plain_capture(gpuctx *ctx)
{
    test_capture_begin(test_exec(ctx), GX_MODE_RELAXED);
    CHECK_OK(gpuctx_is_capturing(ctx, &(int){0}));
    CHECK_THAT(test_capture_end(test_exec(ctx), NULL), ==, GX_SUCCESS);
}

/* Makes device 0 current, and runs a fill and a copy: on CUDA the first may wait for held streams.
 */
static inline void warm_up(void)
{
    test_use_device(0);
    char *buffer = test_buffer_create(GX_DEVICE, 0, 2);
    test_fill(GX_STREAM_PER_THREAD, buffer, 0, 1);
    test_copy(GX_STREAM_PER_THREAD, buffer + 1, buffer, 1);
    test_stream_sync(GX_STREAM_PER_THREAD);
    test_buffer_destroy(buffer);
}

/* Leaves the pool with this much in one piece and no way to grow, so that blocks must be reused. */
static inline void confine_pool(size_t bytes)
{
    test_option("device_limit", "%zu", bytes);
    warm_up();
    REQUIRE_OK(gpuctx_reserve(0, bytes));
}

/* With no block live and no work queued, a trim must leave the device nothing. */
static inline void check_pool_empties(int device)
{
    CHECK_THAT(test_stats(device).live_bytes, ==, 0);
    CHECK_OK(gpuctx_trim(device, 0));
    CHECK_THAT(test_stats(device).held_bytes, ==, 0);
}

#endif
