/* Plain copies between every pair of kinds. */
#include "memory.h"

static void check_copy(gpuctx *ctx, int to, int from, gpuctx_stream_kind stream, size_t bytes)
{
    gpuctx_buffer *src = patterned(ctx, from, bytes, bytes + 3);
    gpuctx_buffer *dst = patterned(ctx, to, 1, bytes + 8);
    unsigned char *source = pattern(bytes, bytes + 3);
    unsigned char *expected = pattern(1, bytes + 8);
    memcpy(expected + 5, source + 3, bytes);

    char *target = gpuctx_buffer_data(dst);
    char *origin = gpuctx_buffer_data(src);
    CHECK_OK(gpuctx_copy_on(ctx, stream, target + 5, origin + 3, bytes));
    if (from == GPUCTX_MEMORY_HOST)
        memset(origin, 0, bytes + 3);
    if (to == GPUCTX_MEMORY_HOST)
        CHECK(memcmp(target, expected, bytes + 8) == 0);
    CHECK_OK(gpuctx_sync(ctx));
    if (!holds(ctx, target, expected, bytes + 8))
        FAIL("%zu bytes from kind %d to kind %d differ", bytes, from, to);

    free(source);
    free(expected);
    CHECK_OK(gpuctx_buffer_release(ctx, src));
    CHECK_OK(gpuctx_buffer_release(ctx, dst));
}

static void copies_between_all_kinds(void)
{
    static const size_t sizes[] = {1, 4097, 300001, 2 * GX_MIB + 13};
    for (size_t i = 0; i < TEST_COUNT(sizes); i++)
        for (int pair = 0; pair < KINDS * KINDS; pair++)
            check_copy(test_current(), pair / KINDS, pair % KINDS,
                       i % 2 ? GPUCTX_SPECIAL : GPUCTX_EXEC, sizes[i]);
}

static void only_queues_without_a_pageable_destination(void)
{
    enum { BYTES = 100000 };
    gpuctx *ctx = test_current();
    gpuctx_buffer *buffers[KINDS][2];
    for (int kind = 0; kind < KINDS; kind++)
        for (int side = 0; side < 2; side++)
            buffers[kind][side] = patterned(ctx, kind, (uint64_t)side, BYTES);

    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (int to = GPUCTX_MEMORY_PINNED; to < KINDS; to++)
        for (int from = to == GPUCTX_MEMORY_PINNED; from < KINDS; from++) {
            CHECK_OK(gpuctx_copy(ctx, gpuctx_buffer_data(buffers[to][0]),
                                 gpuctx_buffer_data(buffers[from][1]), BYTES));
            if (!test_is_held(hold))
                FAIL("a copy from kind %d to kind %d waited", from, to);
        }
    unsigned char *before = pattern(0, BYTES);
    CHECK(memcmp(gpuctx_buffer_data(buffers[GPUCTX_MEMORY_PINNED][0]), before, BYTES) == 0);
    free(before);
    test_release(hold);

    for (int kind = 0; kind < KINDS; kind++) {
        CHECK(holds_pattern(ctx, gpuctx_buffer_data(buffers[kind][0]), kind != 0, BYTES));
        CHECK_OK(gpuctx_buffer_release(ctx, buffers[kind][0]));
        CHECK_OK(gpuctx_buffer_release(ctx, buffers[kind][1]));
    }
}

static void set_to_seven(void *value)
{
    *(int *)value = 7;
}

static void pageable_destination_comes_after_queued_work(void)
{
    gpuctx *ctx = test_current();
    int *device = test_malloc(ctx, sizeof(int));
    int found = 0;
    test_hold_for(test_exec(ctx), 30);
    CHECK_OK(gpuctx_fill(ctx, device, 1, sizeof(int)));
    CHECK_OK(gpuctx_copy(ctx, &found, device, sizeof found));
    CHECK_THAT(found, ==, 0x01010101);

    int written = 0;
    test_hold_for(test_exec(ctx), 30);
    CHECK_OK(gpuctx_launch_host(ctx, set_to_seven, &written));
    CHECK_OK(gpuctx_copy(ctx, &found, &written, sizeof found));
    CHECK_THAT(found, ==, 7);
    CHECK_OK(gpuctx_sync(ctx));
}

static void special_stream_passes_held_kernels(void)
{
    enum { BYTES = 3 << 20 };
    gpuctx *ctx = test_current();
    void *device = test_malloc(ctx, BYTES);
    unsigned char *data = pattern(1, BYTES);
    unsigned char *back = pattern(2, BYTES);
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_copy_on(ctx, GPUCTX_SPECIAL, device, data, BYTES));
    CHECK_OK(gpuctx_copy_on(ctx, GPUCTX_SPECIAL, back, device, BYTES));
    CHECK(test_is_held(hold));
    CHECK(memcmp(data, back, BYTES) == 0);
    free(data);
    free(back);
}

static void block_freed_under_a_special_copy_is_not_overwritten(void)
{
    enum { BYTES = 4096 };
    gpuctx *ctx = test_current();
    void *src = test_malloc(ctx, BYTES);
    void *dst = test_malloc(ctx, BYTES);
    write_pattern(ctx, src, 1, BYTES);
    test_hold_for(test_special(ctx), 50);
    CHECK_OK(gpuctx_copy_on(ctx, GPUCTX_SPECIAL, dst, src, BYTES));
    CHECK_OK(gpuctx_free(ctx, src));
    for (int i = 0; i < 8; i++)
        CHECK_OK(gpuctx_fill(ctx, test_malloc(ctx, BYTES), 0, BYTES));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(holds_pattern(ctx, dst, 1, BYTES));
}

static void check_two_devices(void)
{
    enum { BYTES = 1 << 20 };
    gpuctx *first = test_create(0);
    gpuctx *second = test_create(1);
    void *here = test_malloc(first, BYTES);
    void *there = test_malloc(second, BYTES);
    write_pattern(first, here, 1, BYTES);
    CHECK_OK(gpuctx_copy(first, there, here, BYTES));
    CHECK_OK(gpuctx_sync(first));
    CHECK(holds_pattern(second, there, 1, BYTES));

    write_pattern(second, there, 2, BYTES);
    CHECK_OK(gpuctx_copy(first, here, there, BYTES));
    CHECK(holds_pattern(first, here, 2, BYTES));

    unsigned char *data = pattern(3, BYTES);
    CHECK_OK(gpuctx_copy(first, there, data, BYTES));
    memset(data, 0, BYTES);
    CHECK_OK(gpuctx_copy(first, data, there, BYTES));
    CHECK(holds_pattern(first, data, 3, BYTES));
    free(data);
    CHECK_OK(gpuctx_destroy(first));
    CHECK_OK(gpuctx_destroy(second));
}

static void crosses_devices_with_peer_access(void)
{
    test_needs_devices(2);
    if (gpuctx_enable_peer_access(1, 0) != GPUCTX_OK)
        test_skip("the devices are not peers");
    check_two_devices();
}

static void crosses_devices_without_peer_access(void)
{
    test_needs_devices(2);
    if (test_on_host())
        gx_host_set_feature(GX_HOST_PEERS, false);
    check_two_devices();
}

static void refuses_bad_ranges(void)
{
    gpuctx *ctx = test_current();
    char *block = test_malloc(ctx, 1024);
    char *other = test_malloc(ctx, 4096);
    char host[2048] = {0};
    void *pinned = NULL;
    REQUIRE_OK(gpuctx_host_alloc(ctx, 1024, &pinned));
    write_pattern(ctx, block, 1, 1024);
    gpuctx_transfer_stats before = transfers();

    CHECK_STATUS(gpuctx_copy(ctx, block + 99, block, 100), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("overlap");
    CHECK_STATUS(gpuctx_copy(ctx, block, block, 1), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_copy(ctx, host, host + 1, 2), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_copy(ctx, block + 1, host, 1024), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("past the end");
    CHECK_STATUS(gpuctx_copy(ctx, other, block, 1025), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_copy(ctx, other, pinned, 1025), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_copy(ctx, host, host + 8, SIZE_MAX - 3), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_copy(ctx, NULL, host, 1), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_copy(ctx, block, NULL, 1), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_copy(NULL, block, host, 1), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_copy_on(ctx, (gpuctx_stream_kind)2, block, host, 1), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_free(ctx, other));
    CHECK_STATUS(gpuctx_copy(ctx, other, host, 1), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_copy(ctx, NULL, NULL, 0));

    CHECK(holds_pattern(ctx, block, 1, 1024));
    CHECK_THAT(total(transfers_since(before).transfers), ==, 0);
    CHECK_OK(gpuctx_copy(ctx, block + 512, block, 512));
}

typedef struct log_record {
    int calls;
    gpuctx_direction direction;
    size_t bytes;
    char text[128];
} log_record;

static void note_transfer(gpuctx_direction direction, size_t bytes, const char *text, void *user)
{
    log_record *record = user;
    *record = (log_record){record->calls + 1, direction, bytes, ""};
    strncat(record->text, text, sizeof record->text - 1);
}

static void counts_and_logs_transfers(void)
{
    enum { BYTES = 3 << 19 };
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, BYTES);
    unsigned char *host = pattern(1, BYTES);
    log_record record = {0};
    gpuctx_transfer_stats before = transfers();

    CHECK_OK(gpuctx_set_transfer_log(note_transfer, &record));
    CHECK_OK(gpuctx_copy(ctx, device, host, BYTES));
    CHECK(strcmp(record.text, "1.50 MiB host to device, on device 0") == 0);
    CHECK_OK(gpuctx_copy(ctx, host, device, 20));
    CHECK(record.calls == 2 && record.direction == GPUCTX_DEVICE_TO_HOST && record.bytes == 20);
    CHECK_OK(gpuctx_set_transfer_log(NULL, NULL));
    CHECK_OK(gpuctx_copy(ctx, device, device + 30, 30));
    CHECK_OK(gpuctx_copy(ctx, host, host + 40, 40));
    CHECK_THAT(record.calls, ==, 2);

    const size_t expected[] = {BYTES, 20, 30, 40};
    gpuctx_transfer_stats moved = transfers_since(before);
    for (int direction = 0; direction < 4; direction++) {
        CHECK_THAT(moved.transfers[direction], ==, 1);
        CHECK_THAT(moved.bytes[direction], ==, expected[direction]);
    }
    free(host);
}

TEST_MAIN(TEST_CASE(copies_between_all_kinds),
          TEST_CASE(only_queues_without_a_pageable_destination),
          TEST_CASE(pageable_destination_comes_after_queued_work),
          TEST_CASE(special_stream_passes_held_kernels),
          TEST_CASE(block_freed_under_a_special_copy_is_not_overwritten),
          TEST_CASE(crosses_devices_with_peer_access),
          TEST_CASE(crosses_devices_without_peer_access), TEST_CASE(refuses_bad_ranges),
          TEST_CASE(counts_and_logs_transfers))
