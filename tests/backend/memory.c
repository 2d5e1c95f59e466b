/* Allocations, virtual memory, fills and copies. */
#include "common.h"

#include <string.h>

static gx_pointer_info info_of(const void *ptr)
{
    gx_pointer_info info;
    DO(pointer_info(ptr, &info));
    return info;
}

static void tells_the_kinds_of_memory_apart(void)
{
    const size_t bytes = 3 * GX_MIB;
    for (gx_memory_kind kind = GX_PAGEABLE; kind <= GX_MANAGED; kind++) {
        char *buffer = test_buffer_create(kind, 0, bytes);
        gx_pointer_info info = info_of(buffer + bytes - 1);
        CHECK_THAT(info.kind, ==, kind);
        CHECK_THAT(info.device, ==, kind == GX_PAGEABLE ? -1 : 0);
        CHECK_THAT(info.start, ==, kind == GX_PAGEABLE ? NULL : buffer);
        if (kind != GX_PAGEABLE) {
            CHECK_THAT(info.bytes, ==, bytes);
            CHECK_THAT((uintptr_t)buffer % 256, ==, 0);
        }
        test_buffer_destroy(buffer);
    }
    CHECK_THAT(info_of(NULL).kind, ==, GX_PAGEABLE);
}

static void refuses_bad_allocations_and_frees(void)
{
    test_use_device(0);
    void *ptr = NULL;
    size_t free_bytes;
    size_t total_bytes;
    DO(device_memory(&free_bytes, &total_bytes));
    CHECK_CODE(device_alloc(total_bytes + 1, &ptr), GX_OUT_OF_MEMORY);
    CHECK_CODE(device_alloc(0, &ptr), GX_INVALID_VALUE);
    CHECK_CODE(managed_alloc(0, &ptr), GX_INVALID_VALUE);
    char *device = test_buffer_create(GX_DEVICE, 0, 1024);
    char *pinned = test_buffer_create(GX_PINNED, 0, 1024);
    CHECK_CODE(device_free(device + 256), GX_INVALID_VALUE);
    CHECK_CODE(pinned_free(device), GX_INVALID_VALUE);
    CHECK_CODE(pinned_device_address(&ptr, &ptr), GX_INVALID_VALUE);
    DO(pinned_device_address(pinned + 8, &ptr));
    CHECK(ptr == pinned + 8);
    test_buffer_destroy(device);
    test_buffer_destroy(pinned);
}

static void frees_and_a_sync_wait_for_the_device(void)
{
    gpuctx_stream stream = start_with_stream();
    for (gx_memory_kind kind = GX_PINNED; kind <= GX_DEVICE; kind++) {
        void *buffer = test_buffer_create(kind, 0, 4 * GX_MIB);
        test_hold *hold = test_hold_for(stream, SETTLE_MS);
        test_buffer_destroy(buffer);
        CHECK(!test_is_held(hold));
    }
    test_hold *hold = test_hold_for(stream, SETTLE_MS);
    DO(context_sync());
    CHECK(!test_is_held(hold));
    test_stream_destroy(stream);
}

static void copies_between_all_kinds(void)
{
    gpuctx_stream stream = start_with_stream();
    unsigned char pattern[300];
    unsigned char seen[sizeof pattern];
    for (int pair = 0; pair < 16; pair++) {
        char *from = test_buffer_create(pair / 4, 0, sizeof pattern);
        char *to = test_buffer_create(pair % 4, 0, sizeof pattern);
        for (size_t i = 0; i < sizeof pattern; i++)
            pattern[i] = (unsigned char)(i * 7 + (size_t)pair);
        test_write(stream, from, pattern, sizeof pattern);
        test_write(stream, to, from, sizeof pattern);
        test_read(stream, seen, to, sizeof seen);
        CHECK(memcmp(seen, pattern, sizeof seen) == 0);
        test_buffer_destroy(from);
        test_buffer_destroy(to);
    }
    test_stream_destroy(stream);
}

static void fills_and_copies_keep_to_their_bounds(void)
{
    const size_t bytes = 4 * GX_MIB;
    gpuctx_stream stream = start_with_stream();
    char *buffer = warm_buffer(stream, bytes);
    DO(fill(buffer, '.', bytes, stream));
    DO(fill(buffer + 100, 0, bytes - 200, stream));
    CHECK(test_all_bytes(stream, buffer, '.', 100));
    CHECK(test_all_bytes(stream, buffer + 100, 0, bytes - 200));
    CHECK(test_all_bytes(stream, buffer + bytes - 100, '.', 100));

    char seen[9] = "";
    DO(copy_2d(buffer, 4, "ab-cd-", 3, 2, 2, stream));
    test_read(stream, seen, buffer, 8);
    CHECK(strcmp(seen, "ab..cd..") == 0);
    CHECK_CODE(copy_2d(buffer, 1, seen, 3, 2, 2, stream), GX_INVALID_VALUE);
    CHECK_CODE(fill(seen, 0, sizeof seen, stream), GX_INVALID_VALUE);
    CHECK_CODE(fill(buffer + 1, 0, bytes, stream), GX_INVALID_VALUE);
    CHECK_CODE(copy(buffer + bytes - 1, seen, 2, stream), GX_INVALID_VALUE);
    CHECK_CODE(copy(buffer, seen, 0, stream), GX_SUCCESS);
    test_stream_destroy(stream);
    test_buffer_destroy(buffer);
}

static void map_new_page(char *address)
{
    gx_piece piece;
    DO(piece_create(ON_DEVICE, GX_PAGE_BYTES, 0, &piece));
    DO(piece_map(address, GX_PAGE_BYTES, piece));
    DO(piece_release(piece));
}

static void pages_map_into_a_range(void)
{
    if (!properties_of_first().maps_pages)
        test_skip("the device cannot map pages");
    const size_t page = GX_PAGE_BYTES;
    gpuctx_stream stream = start_with_stream();
    void *range;
    CHECK_CODE(range_reserve(1, &range), GX_INVALID_VALUE);
    DO(range_reserve(8 * page, &range));
    char *base = range;
    CHECK_THAT((uintptr_t)base % page, ==, 0);
    map_new_page(base + page);
    map_new_page(base + 2 * page);
    CHECK(gx_driver.pages_allow(base, 2 * page, ON_DEVICE) != GX_SUCCESS);
    DO(pages_allow(base + page, 2 * page, ON_DEVICE));
    DO(fill(base + page, 7, 2 * page, stream));
    CHECK(test_all_bytes(stream, base + page, 7, 2 * page));
    DO(pages_allow(base + page, 2 * page, ON_DEVICE));
    CHECK(test_all_bytes(stream, base + page, 7, 2 * page));

    gx_pointer_info info = info_of(base + 2 * page + 5);
    CHECK(info.kind == GX_DEVICE && info.device == 0);
    CHECK_THAT(info.start, ==, base);
    CHECK_THAT(info.bytes, ==, 8 * page);
    CHECK_THAT(info_of(base).kind, ==, GX_PAGEABLE);
    CHECK_CODE(fill(base + 2 * page, 0, 2 * page, stream), GX_INVALID_VALUE);
    CHECK_CODE(range_free(base, 8 * page), GX_INVALID_VALUE);

    test_hold *hold = test_hold_stream(stream);
    map_new_page(base + 3 * page);
    DO(pages_allow(base + 3 * page, page, ON_DEVICE));
    DO(pages_unmap(base + page, 3 * page));
    DO(range_free(base, 8 * page));
    CHECK(test_is_held(hold));
    test_release(hold);
    test_stream_destroy(stream);
}

static void hints_take_only_managed_memory(void)
{
    if (!properties_of_first().concurrent_managed)
        test_skip("the device cannot prefetch");
    gpuctx_stream stream = start_with_stream();
    char *managed = test_buffer_create(GX_MANAGED, 0, 4096);
    char *device = test_buffer_create(GX_DEVICE, 0, 4096);
    memset(managed, 3, 4096);
    for (int target = 0; target >= -1; target--) {
        DO(managed_prefer(managed, 4096, target));
        DO(managed_prefetch(managed, 4096, target, stream));
        CHECK(test_all_bytes(stream, managed, 3, 4096));
    }
    CHECK_CODE(managed_prefer(device, 4096, 0), GX_INVALID_VALUE);
    CHECK_CODE(managed_prefetch(device, 4096, 0, stream), GX_INVALID_VALUE);
    test_buffer_destroy(managed);
    test_buffer_destroy(device);
    test_stream_destroy(stream);
}

TEST_MAIN(TEST_CASE(tells_the_kinds_of_memory_apart), TEST_CASE(refuses_bad_allocations_and_frees),
          TEST_CASE(frees_and_a_sync_wait_for_the_device), TEST_CASE(copies_between_all_kinds),
          TEST_CASE(fills_and_copies_keep_to_their_bounds), TEST_CASE(pages_map_into_a_range),
          TEST_CASE(hints_take_only_managed_memory))
