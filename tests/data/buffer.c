/* Buffers: their kinds, ownership, resizing and transfers. */
#include "memory.h"

enum { BYTES = 4096 };

static gpuctx_buffer_info info_of(const gpuctx_buffer *buffer)
{
    gpuctx_buffer_info info = {.struct_size = sizeof info};
    REQUIRE_OK(gpuctx_buffer_get_info(buffer, &info));
    return info;
}

static void check_nothing_is_live(gpuctx *ctx)
{
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
}

static void describes_each_kind(void)
{
    gpuctx *ctx = test_current();
    for (int kind = 0; kind < KINDS; kind++) {
        gpuctx_buffer *buffer = new_buffer(ctx, kind, 1000);
        gpuctx_buffer_info info = info_of(buffer);
        void *data = gpuctx_buffer_data(buffer);
        CHECK(data && (uintptr_t)data % 256 == 0);
        CHECK(info.size == 1000 && info.capacity == 1000 && gpuctx_buffer_size(buffer) == 1000);
        CHECK((int)info.kind == kind && info.ownership == GPUCTX_OWNED);
        CHECK_THAT(info.device, ==, kind >= GPUCTX_MEMORY_DEVICE ? 0 : -1);
        CHECK_THAT(info.host_address, ==, kind == GPUCTX_MEMORY_DEVICE ? NULL : data);
        CHECK((info.device_address == NULL) == (kind == GPUCTX_MEMORY_HOST));
        if (kind == GPUCTX_MEMORY_PINNED) {
            write_pattern(ctx, info.device_address, 1, 1000);
            CHECK(holds_pattern(ctx, info.host_address, 1, 1000));
        }
        CHECK_OK(gpuctx_buffer_release(ctx, buffer));

        buffer = new_buffer(ctx, kind, 0);
        CHECK(!gpuctx_buffer_data(buffer) && (int)info_of(buffer).kind == kind);
        CHECK_OK(gpuctx_buffer_release(NULL, buffer));
        CHECK_STATUS(gpuctx_buffer_create(ctx, (gpuctx_memory_kind)kind, SIZE_MAX - 3, &buffer),
                     GPUCTX_ERR_NO_MEMORY);
    }
    check_nothing_is_live(ctx);
}

static void destroy_and_count(void *resource, void *count)
{
    test_buffer_destroy(resource);
    test_raise(count);
}

static void wraps_outside_memory(void)
{
    gpuctx *ctx = test_current();
    for (int kind = 0; kind < KINDS; kind++) {
        void *memory = test_buffer_create((gx_memory_kind)kind, 0, BYTES);
        test_signal deleted = {0};
        gpuctx_deleter deleter = {destroy_and_count, &deleted};
        gpuctx_buffer *buffer = NULL;
        CHECK_STATUS(gpuctx_buffer_wrap(ctx, memory, BYTES, GPUCTX_BORROWED, &deleter, &buffer),
                     GPUCTX_ERR_INVALID);
        REQUIRE_OK(gpuctx_buffer_wrap(ctx, memory, BYTES, GPUCTX_BORROWED, NULL, &buffer));
        CHECK((int)info_of(buffer).kind == kind && info_of(buffer).ownership == GPUCTX_BORROWED);
        CHECK_OK(gpuctx_buffer_release(ctx, buffer));
        write_pattern(ctx, memory, 1, BYTES);

        REQUIRE_OK(gpuctx_buffer_wrap(ctx, memory, BYTES, GPUCTX_OWNED, &deleter, &buffer));
        CHECK_OK(gpuctx_buffer_retain(buffer));
        CHECK_OK(gpuctx_buffer_release(NULL, buffer));
        test_hold *hold = test_hold_stream(test_exec(ctx));
        CHECK_OK(gpuctx_buffer_release(ctx, buffer));
        CHECK_THAT(test_raised(&deleted), ==, 0);
        test_release(hold);
        CHECK_OK(gpuctx_sync(ctx));
        CHECK_THAT(test_raised(&deleted), ==, 1);
    }
}

static void owned_memory_is_freed_by_its_origin(void)
{
    gpuctx *ctx = test_current();
    void *memory[] = {malloc(BYTES), test_buffer_create(GX_PINNED, 0, BYTES),
                      test_buffer_create(GX_DEVICE, 0, BYTES),
                      test_buffer_create(GX_MANAGED, 0, BYTES), test_malloc(ctx, BYTES)};
    gpuctx_buffer *buffer = NULL;
    CHECK_STATUS(gpuctx_buffer_wrap(ctx, (char *)memory[4] + 256, 8, GPUCTX_OWNED, NULL, &buffer),
                 GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_buffer_wrap(ctx, memory[4], BYTES + 1, GPUCTX_BORROWED, NULL, &buffer),
                 GPUCTX_ERR_INVALID);
    for (size_t i = 0; i < TEST_COUNT(memory); i++) {
        REQUIRE_OK(gpuctx_buffer_wrap(ctx, memory[i], BYTES, GPUCTX_OWNED, NULL, &buffer));
        CHECK_OK(gpuctx_buffer_release(ctx, buffer));
    }
    check_nothing_is_live(ctx);
}

static void outlasts_the_work_of_every_releaser(void)
{
    gpuctx *ctx = test_current();
    gpuctx *reader = test_create(0);
    void *result = test_malloc(reader, BYTES);
    for (int kind = GPUCTX_MEMORY_PINNED; kind < KINDS; kind++) {
        gpuctx_buffer *buffer = patterned(ctx, kind, (uint64_t)kind, BYTES);
        CHECK_OK(gpuctx_buffer_retain(buffer));
        test_hold_for(test_exec(reader), 50);
        CHECK_OK(gpuctx_copy(reader, result, gpuctx_buffer_data(buffer), BYTES));
        CHECK_OK(gpuctx_buffer_release(reader, buffer));
        CHECK_OK(gpuctx_buffer_release(ctx, buffer));
        CHECK_OK(gpuctx_sync(ctx));
        gpuctx_buffer *next = patterned(ctx, kind, 99, BYTES);
        CHECK(holds_pattern(reader, result, (uint64_t)kind, BYTES));
        CHECK_OK(gpuctx_buffer_release(ctx, next));
    }
    CHECK_OK(gpuctx_free(reader, result));
    CHECK_OK(gpuctx_destroy(reader));
    check_nothing_is_live(ctx);
}

static void share_and_release(size_t index, void *buffer)
{
    (void)index;
    gpuctx *ctx = test_current();
    for (int i = 0; i < 50; i++) {
        CHECK_OK(gpuctx_buffer_retain(buffer));
        CHECK_OK(gpuctx_buffer_release(i % 2 ? ctx : NULL, buffer));
    }
    CHECK(holds_pattern(ctx, gpuctx_buffer_data(buffer), 1, BYTES));
    CHECK_OK(gpuctx_buffer_release(ctx, buffer));
}

static void threads_share_a_buffer(void)
{
    for (int kind = GPUCTX_MEMORY_PINNED; kind < KINDS; kind++) {
        gpuctx_buffer *buffer = patterned(test_current(), kind, 1, BYTES);
        for (int i = 1; i < 6; i++)
            CHECK_OK(gpuctx_buffer_retain(buffer));
        test_run_threads(6, share_and_release, buffer);
    }
    check_nothing_is_live(test_current());
}

static void detached_memory_is_freed_later(void)
{
    gpuctx *ctx = test_current();
    for (int kind = 0; kind < KINDS; kind++) {
        gpuctx_buffer *buffer = patterned(ctx, kind, 1, BYTES);
        void *ptr = NULL;
        CHECK_OK(gpuctx_buffer_retain(buffer));
        CHECK_STATUS(gpuctx_buffer_detach(buffer, &ptr), GPUCTX_ERR_STATE);
        CHECK_OK(gpuctx_buffer_release(NULL, buffer));
        REQUIRE_OK(gpuctx_buffer_detach(buffer, &ptr));
        CHECK(!gpuctx_buffer_data(buffer) && !info_of(buffer).size && !info_of(buffer).capacity);
        CHECK_OK(gpuctx_buffer_release(ctx, buffer));
        CHECK_OK(gpuctx_sync(ctx));
        CHECK(holds_pattern(ctx, ptr, 1, BYTES));
        CHECK_OK(gpuctx_buffer_free_detached(ctx, ptr));
    }
    check_nothing_is_live(ctx);
}

static void resize_keeps_the_contents(void)
{
    gpuctx *ctx = test_current();
    for (int kind = 0; kind < KINDS; kind++) {
        gpuctx_buffer *buffer = patterned(ctx, kind, 1, BYTES);
        void *first = gpuctx_buffer_data(buffer);
        CHECK_OK(gpuctx_buffer_resize(ctx, buffer, 10));
        CHECK(info_of(buffer).size == 10 && info_of(buffer).capacity == BYTES);
        CHECK_OK(gpuctx_buffer_resize(ctx, buffer, BYTES));
        CHECK_STATUS(gpuctx_buffer_resize(ctx, buffer, SIZE_MAX - 3), GPUCTX_ERR_NO_MEMORY);
        CHECK(gpuctx_buffer_data(buffer) == first && gpuctx_buffer_size(buffer) == BYTES);

        test_hold_for(test_exec(ctx), 20);
        CHECK_OK(gpuctx_buffer_resize(ctx, buffer, 10 * BYTES));
        CHECK((int)info_of(buffer).kind == kind && info_of(buffer).capacity == 10 * BYTES);
        gpuctx_buffer *successor = patterned(ctx, kind, 2, BYTES);
        CHECK(holds_pattern(ctx, gpuctx_buffer_data(buffer), 1, BYTES));
        CHECK_OK(gpuctx_buffer_release(ctx, successor));
        CHECK_OK(gpuctx_buffer_release(ctx, buffer));
    }
    check_nothing_is_live(ctx);
}

static void growth_leaves_borrowed_memory_alone(void)
{
    gpuctx *ctx = test_current();
    char text[] = "borrowed";
    gpuctx_buffer *buffer = NULL;
    REQUIRE_OK(gpuctx_buffer_wrap(ctx, text, sizeof text, GPUCTX_BORROWED, NULL, &buffer));
    CHECK_OK(gpuctx_buffer_resize(ctx, buffer, 100));
    CHECK(gpuctx_buffer_data(buffer) != text && strcmp(gpuctx_buffer_data(buffer), text) == 0);
    CHECK(info_of(buffer).ownership == GPUCTX_OWNED);
    CHECK_OK(gpuctx_buffer_release(ctx, buffer));
}

static void transfers_into_new_buffers(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    gpuctx_buffer *chain[4] = {patterned(ctx, GPUCTX_MEMORY_HOST, 1, BYTES)};
    test_hold *holds_up[] = {test_hold_stream(test_exec(other)),
                             test_hold_stream(test_special(ctx))};
    gpuctx_transfer_stats before = transfers();
    REQUIRE_OK(gpuctx_buffer_to_device(ctx, chain[0], &chain[1]));
    REQUIRE_OK(gpuctx_buffer_to_device(ctx, chain[1], &chain[2]));
    REQUIRE_OK(gpuctx_buffer_to_host(ctx, chain[2], &chain[3]));
    CHECK(memcmp(gpuctx_buffer_data(chain[3]), gpuctx_buffer_data(chain[0]), BYTES) == 0);
    CHECK(test_is_held(holds_up[0]) && test_is_held(holds_up[1]));
    test_release(holds_up[0]);
    test_release(holds_up[1]);

    CHECK(info_of(chain[2]).kind == GPUCTX_MEMORY_DEVICE);
    CHECK(gpuctx_buffer_data(chain[1]) != gpuctx_buffer_data(chain[2]));
    for (int direction = 0; direction < GPUCTX_HOST_TO_HOST; direction++)
        CHECK_THAT(transfers_since(before).bytes[direction], ==, BYTES);
    for (int i = 0; i < 4; i++)
        CHECK_OK(gpuctx_buffer_release(ctx, chain[i]));
    CHECK_OK(gpuctx_destroy(other));
}

static void moves_to_another_device(void)
{
    test_needs_devices(2);
    gpuctx *second = test_create(1);
    gpuctx_buffer *here = patterned(test_current(), GPUCTX_MEMORY_DEVICE, 1, BYTES);
    gpuctx_buffer *there = NULL;
    REQUIRE_OK(gpuctx_buffer_to_device(second, here, &there));
    CHECK_THAT(info_of(there).device, ==, 1);
    CHECK(holds_pattern(second, gpuctx_buffer_data(there), 1, BYTES));
    CHECK_STATUS(gpuctx_buffer_resize(second, here, 2 * BYTES), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_buffer_release(second, here));
    CHECK_OK(gpuctx_buffer_release(NULL, there));
    CHECK_OK(gpuctx_destroy(second));
}

static void copies_the_smaller_size(void)
{
    gpuctx *ctx = test_current();
    for (int pair = 0; pair < KINDS * KINDS; pair++) {
        size_t dst_bytes = pair % 3 ? BYTES : 100;
        size_t src_bytes = pair % 3 ? 100 : BYTES;
        gpuctx_buffer *dst = patterned(ctx, pair / KINDS, 1, dst_bytes);
        gpuctx_buffer *src = patterned(ctx, pair % KINDS, 2, src_bytes);
        unsigned char *expected = pattern(1, dst_bytes);
        write_pattern(ctx, expected, 2, 100);
        size_t copied = 0;
        test_hold_for(test_exec(ctx), 5);
        CHECK_OK(gpuctx_buffer_copy(ctx, dst, src, &copied));
        CHECK_THAT(copied, ==, 100);
        if (pair / KINDS <= GPUCTX_MEMORY_PINNED)
            CHECK(memcmp(gpuctx_buffer_data(dst), expected, dst_bytes) == 0);
        CHECK(holds(ctx, gpuctx_buffer_data(dst), expected, dst_bytes));
        free(expected);
        CHECK_OK(gpuctx_buffer_release(ctx, dst));
        CHECK_OK(gpuctx_buffer_release(ctx, src));
    }
}

/* Gives the number of prefetches. */
static uint64_t share_both_ways(size_t bytes)
{
    gpuctx *ctx = test_current();
    gpuctx_buffer *managed = patterned(ctx, GPUCTX_MEMORY_MANAGED, 1, bytes);
    gpuctx_buffer *on_device = NULL;
    gpuctx_buffer *on_host = NULL;
    uint64_t prefetches = test_calls(CALL(managed_prefetch));
    gpuctx_transfer_stats before = transfers();
    REQUIRE_OK(gpuctx_buffer_to_device(ctx, managed, &on_device));
    test_hold_for(test_exec(ctx), 20);
    CHECK_OK(gpuctx_fill(ctx, gpuctx_buffer_data(on_device), 7, bytes));
    REQUIRE_OK(gpuctx_buffer_to_host(ctx, on_device, &on_host));
    prefetches = test_calls(CALL(managed_prefetch)) - prefetches;
    const char *data = gpuctx_buffer_data(on_host);
    CHECK(data == gpuctx_buffer_data(managed) && data[bytes - 1] == 7);

    size_t copied = 0;
    CHECK_OK(gpuctx_buffer_copy(ctx, managed, managed, NULL));
    CHECK_OK(gpuctx_buffer_copy(ctx, on_host, on_device, &copied));
    CHECK_THAT(copied, ==, bytes);
    CHECK_THAT(total(transfers_since(before).bytes), ==, 0);
    void *ptr = NULL;
    CHECK_STATUS(gpuctx_buffer_detach(managed, &ptr), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_buffer_release(ctx, managed));
    CHECK_OK(gpuctx_buffer_release(ctx, on_device));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(data[0], ==, 7);
    CHECK_OK(gpuctx_buffer_release(ctx, on_host));
    return prefetches;
}

static void managed_memory_is_shared(void)
{
    test_current();
    gx_device_properties properties;
    REQUIRE(gx_driver.device_properties(0, &properties) == GX_SUCCESS);
    uint64_t expected = properties.concurrent_managed ? 2 : 0;
    CHECK_THAT(share_both_ways(GX_MIB - 1), ==, 0);
    CHECK_THAT(share_both_ways(GX_MIB), ==, expected);
    CHECK_THAT(test_calls(CALL(managed_prefer)), ==, expected);
    test_option("prefetch_threshold", "4K");
    CHECK_THAT(share_both_ways(BYTES), ==, expected);
}

static void prefetch_needs_the_devices_support(void)
{
    test_needs_host("turns a feature off");
    gx_host_set_feature(GX_HOST_CONCURRENT_MANAGED, false);
    CHECK_THAT(share_both_ways(GX_MIB), ==, 0);
}

TEST_MAIN(TEST_CASE(describes_each_kind), TEST_CASE(wraps_outside_memory),
          TEST_CASE(owned_memory_is_freed_by_its_origin),
          TEST_CASE(outlasts_the_work_of_every_releaser), TEST_CASE(threads_share_a_buffer),
          TEST_CASE(detached_memory_is_freed_later), TEST_CASE(resize_keeps_the_contents),
          TEST_CASE(growth_leaves_borrowed_memory_alone), TEST_CASE(transfers_into_new_buffers),
          TEST_CASE(moves_to_another_device), TEST_CASE(copies_the_smaller_size),
          TEST_CASE(managed_memory_is_shared), TEST_CASE(prefetch_needs_the_devices_support))
