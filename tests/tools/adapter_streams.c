/* What frameworks do with streams of their own: telling them apart, and copying on them. */
#include "data/memory.h"

#include <gpuctx/adapters.h>

/* Small, in one chunk, with helpers, and more than the staging holds. */
static const size_t sizes[] = {1, 100 * GX_KIB, LARGE, 70 * GX_MIB};

/* The second answer comes from the warm path. */
static uint64_t id_of(gpuctx_stream stream)
{
    uint64_t cold = 1, warm = 1;
    void *block = NULL;
    REQUIRE_OK(gpuctx_adapter_stream_id(stream, &cold));
    REQUIRE_OK(gpuctx_adapter_malloc_async(0, stream, 1, &block));
    REQUIRE_OK(gpuctx_adapter_free_async(0, stream, block));
    REQUIRE_OK(gpuctx_adapter_stream_id(stream, &warm));
    CHECK_THAT(warm, ==, cold);
    return warm;
}

static void only_streams_that_can_end_have_ids_and_each_its_own(void)
{
    CHECK_THAT(id_of(NULL), ==, 0);
    test_use_device(0);
    CHECK_THAT(id_of(NULL) | id_of(GX_STREAM_LEGACY) | id_of(GX_STREAM_PER_THREAD), ==, 0);
    uint64_t ids[6];
    for (size_t i = 0; i < TEST_COUNT(ids); i += 2) {
        gpuctx_stream stream = test_stream_create(0);
        ids[i] = id_of(stream);
        CHECK_OK(gpuctx_stream_declare(stream));
        CHECK_THAT(id_of(stream), ==, ids[i]);
        CHECK_OK(gpuctx_stream_retract(stream));
        test_stream_destroy(stream);

        gx_driver_context green = test_context_create(0, true);
        test_use_context(green);
        ids[i + 1] = id_of(NULL);
        test_stream_sync(NULL);
        test_use_device(0);
        CHECK_THAT(id_of(NULL), ==, 0);
        test_context_destroy(green);
    }
    for (size_t i = 0; i < TEST_COUNT(ids); i++)
        for (size_t j = 0; j < i; j++)
            CHECK(ids[i] && ids[j] && ids[i] != ids[j]);
    CHECK_STATUS(gpuctx_adapter_stream_id(NULL, NULL), GPUCTX_ERR_INVALID);
}

static gpuctx_status copy_on(gpuctx_stream stream, void *dst, const void *src, size_t bytes)
{
    return gpuctx_adapter_copy(0, stream, dst, bytes, src, bytes, bytes, 1);
}

static void a_capture_is_neither_asked_nor_copied_in(void)
{
    gpuctx_stream stream = test_stream_create(0);
    void *device = test_malloc(test_current(), 8);
    uint64_t id = 1;
    test_capture_begin(stream, GX_MODE_GLOBAL);
    CHECK_OK(gpuctx_adapter_stream_id(stream, &id));
    CHECK_THAT(id, ==, 0);
    CHECK_STATUS(copy_on(stream, device, &id, 8), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("cannot be captured");
    CHECK_THAT(test_capture_end(stream, NULL), ==, GX_SUCCESS);

    gpuctx_stream own = test_exec(test_current());
    test_capture_begin(own, GX_MODE_GLOBAL);
    CHECK_STATUS(copy_on(stream, device, &id, 8), GPUCTX_ERR_STATE);
    CHECK_THAT(test_capture_end(own, NULL), ==, GX_SUCCESS);
    test_stream_destroy(stream);
}

static void copy_behind_a_hold(gpuctx_stream stream, gx_memory_kind kind, size_t bytes)
{
    unsigned char *data = pattern(bytes, bytes);
    unsigned char *host = test_buffer_create(kind, 0, bytes);
    void *device = test_buffer_create(GX_DEVICE, 0, bytes);
    test_fill(stream, device, 0, bytes);
    memcpy(host, data, bytes);

    test_hold_for(stream, 30);
    test_fill(stream, device, 1, bytes);
    CHECK_OK(copy_on(stream, device, host, bytes));
    CHECK(test_stream_idle(stream));
    memset(host, 0, bytes);
    CHECK_OK(copy_on(stream, host, device, bytes));
    CHECK(memcmp(host, data, bytes) == 0);

    test_hold_for(stream, 30);
    test_fill(stream, device, 2, bytes);
    CHECK_OK(copy_on(stream, host, device, bytes));
    CHECK(host[0] == 2 && host[bytes - 1] == 2);
    test_buffer_destroy(device);
    test_buffer_destroy(host);
    free(data);
}

static void a_copy_follows_its_stream_and_is_done_on_return(void)
{
    test_use_device(0);
    gpuctx_stream own = test_stream_create(0);
    for (size_t i = 0; i < TEST_COUNT(sizes); i++)
        copy_behind_a_hold(own, GX_PAGEABLE, sizes[i]);
    copy_behind_a_hold(own, GX_PINNED, LARGE);
    copy_behind_a_hold(NULL, GX_PAGEABLE, LARGE);
    copy_behind_a_hold(GX_STREAM_PER_THREAD, GX_PAGEABLE, LARGE);
    CHECK_THAT(test_stats(0).pinned_live_bytes + test_stats(0).streams, ==, 0);
    test_stream_destroy(own);
}

static void a_copy_does_not_wait_for_the_threads_own_uploads(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    unsigned char *data = pattern(1, 16 * GX_MIB);
    void *device = test_malloc(ctx, 16 * GX_MIB), *other = test_malloc(ctx, 16 * GX_MIB);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (int i = 0; i < 4; i++)
        CHECK_OK(gpuctx_copy(ctx, other, data, 16 * GX_MIB));
    CHECK_OK(copy_on(stream, device, data, 16 * GX_MIB));
    CHECK(test_is_held(hold));
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    test_stream_destroy(stream);
    free(data);
}

static void a_copy_goes_to_the_named_device(void)
{
    test_needs_devices(2);
    test_use_device(0);
    char *device = NULL, back[6] = "-----";
    REQUIRE_OK(gpuctx_adapter_malloc(1, 8, (void **)&device));
    CHECK_OK(gpuctx_adapter_copy(1, NULL, device, 4, "abcd", 2, 2, 2));
    CHECK_OK(gpuctx_adapter_copy(1, NULL, back, 3, device, 4, 2, 2));
    CHECK(strcmp(back, "ab-cd") == 0);
    CHECK_THAT(test_current_device(), ==, 0);
    CHECK_STATUS(gpuctx_adapter_copy(1, test_exec(test_current()), device, 1, back, 1, 1, 1),
                 GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_adapter_copy(1, NULL, device, 1, back, 2, 2, 2), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("dst_pitch");
}

TEST_MAIN(TEST_CASE(only_streams_that_can_end_have_ids_and_each_its_own),
          TEST_CASE(a_capture_is_neither_asked_nor_copied_in),
          TEST_CASE(a_copy_follows_its_stream_and_is_done_on_return),
          TEST_CASE(a_copy_does_not_wait_for_the_threads_own_uploads),
          TEST_CASE(a_copy_goes_to_the_named_device))
