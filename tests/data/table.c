/* Packed tables: names, placement, and what an update moves. */
#include "tables.h"

static void sets_lists_removes_and_clears(void)
{
    gpuctx *ctx = test_current();
    gpuctx_table *table = filled_table(ctx, 0, 3, 100);
    CHECK_THAT(table_info(table).buffers, ==, 8);
    set_pattern(ctx, table, "höhe/高さ", 7, 33);
    set_pattern(ctx, table, "array/0", 8, 200);
    int found = -1;
    CHECK(CHECK_OK(gpuctx_table_remove(table, "array/1", &found)) && found == 1);
    CHECK(CHECK_OK(gpuctx_table_remove(table, "array/1", &found)) && found == 0);

    const char *names[3] = {0};
    size_t count = 0;
    CHECK(CHECK_OK(gpuctx_table_names(table, 0, NULL, &count)) && count == 3);
    REQUIRE_OK(gpuctx_table_names(table, 2, names, &count));
    CHECK(!strcmp(names[0], "array/0") && !strcmp(names[1], "array/2") && !names[2]);
    gpuctx_descriptor descriptor;
    CHECK_STATUS(gpuctx_table_find(ctx, table, "array/1", &descriptor), GPUCTX_ERR_NOT_FOUND);
    CHECK_MESSAGE("array/1");
    CHECK(table_info(table).changed);
    CHECK(kernel_sees(ctx, table_args(ctx, table), "höhe/高さ", 7, 33));
    CHECK(!table_info(table).changed);
    CHECK(!kernel_sees(ctx, table_args(ctx, table), "array/1", 1, 100));

    CHECK_OK(gpuctx_table_clear(table));
    CHECK(!kernel_sees(ctx, table_args(ctx, table), "array/2", 2, 100));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

static void refuses_bad_input(void)
{
    gpuctx *ctx = test_current();
    gpuctx_table *table = NULL;
    CHECK_STATUS(gpuctx_table_create(ctx, GPUCTX_MAX_TABLE_BUFFERS + 1, &table),
                 GPUCTX_ERR_INVALID);
    table = new_table(ctx, GPUCTX_MAX_TABLE_BUFFERS);
    char longest[GPUCTX_MAX_TABLE_NAME + 2] = "";
    memset(longest, 'x', GPUCTX_MAX_TABLE_NAME + 1);
    const char *bad[] = {NULL, "", longest, "\xff", "cut\xe2\x82", "\xc0\xaf", "\xed\xa0\x80"};
    for (size_t i = 0; i < TEST_COUNT(bad); i++)
        CHECK_STATUS(gpuctx_table_set(ctx, table, bad[i], "", 1, 0), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_table_set(ctx, table, "a", "", 1, 24), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_table_set(ctx, table, "a", "", 1, 8192), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_table_set(ctx, table, "a", NULL, SIZE_MAX - 3, 0), GPUCTX_ERR_NO_MEMORY);
    CHECK_STATUS(gpuctx_table_set(ctx, table, "a", test_malloc(ctx, 8), 8, 0), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("device memory");
    CHECK(!table_info(table).changed && !table_info(table).arrays);

    set_pattern(ctx, table, longest + 1, 1, 8);
    CHECK(kernel_sees(ctx, table_args(ctx, table), longest + 1, 1, 8));
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

static void keys_are_fixed(void)
{
    CHECK(gpuctx_table_key("positions") == 0x41810bfd1e02182dU);
    CHECK(gpuctx_table_key("高さ") == 0xe8b54a48e0c194e4U);
}

static void names_with_one_key_are_never_confused(void)
{
    const char *first = "jrGv-DoMYg0";
    const char *twin = "y8sfn4D3jgy";
    REQUIRE(gpuctx_table_key(first) == gpuctx_table_key(twin));
    gpuctx *ctx = test_current();
    gpuctx_table *table = new_table(ctx, 0);
    set_pattern(ctx, table, first, 1, 8);
    CHECK_STATUS(gpuctx_table_set(ctx, table, twin, "", 1, 0), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE(first);
    gpuctx_descriptor descriptor;
    CHECK_STATUS(gpuctx_table_find(ctx, table, twin, &descriptor), GPUCTX_ERR_NOT_FOUND);
    CHECK_OK(gpuctx_table_remove(table, twin, NULL));
    CHECK(kernel_sees(ctx, table_args(ctx, table), first, 1, 8));
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

static void belongs_to_one_device(void)
{
    test_needs_devices(2);
    gpuctx *second = test_create(1);
    gpuctx_table *table = filled_table(second, 0, 2, 8);
    CHECK_THAT(table_info(table).device, ==, 1);
    CHECK_STATUS(gpuctx_table_update(test_current(), table), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_destroy(second));
    second = test_create(1);
    CHECK(kernel_sees(second, table_args(second, table), "array/1", 1, 8));
    CHECK_OK(gpuctx_table_destroy(NULL, table));
    CHECK_THAT(test_stats(1).live_bytes, ==, 0);
    CHECK_OK(gpuctx_destroy(second));
}

static void new_names_go_to_the_least_full_buffer(void)
{
    static const size_t sizes[] = {900, 100, 500, 300, 300, 50, 10};
    static const unsigned expected[] = {0, 1, 2, 1, 1, 2, 2};
    gpuctx *ctx = test_current();
    gpuctx_table *table = new_table(ctx, 3);
    for (size_t i = 0; i < TEST_COUNT(sizes); i++)
        set_pattern(ctx, table, name_of(i).text, i, sizes[i]);
    gpuctx_descriptor descriptor;
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        REQUIRE_OK(gpuctx_table_find(ctx, table, name_of(i).text, &descriptor));
        CHECK_THAT(descriptor.buffer, ==, expected[i]);
    }
    CHECK_OK(gpuctx_table_remove(table, "array/0", NULL));
    set_pattern(ctx, table, "next", 0, 1);
    REQUIRE_OK(gpuctx_table_find(ctx, table, "next", &descriptor));
    CHECK_THAT(descriptor.buffer, ==, 0);
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

static void device_only_arrays_are_zeroed_and_never_staged(void)
{
    gpuctx *ctx = test_current();
    gpuctx_table *table = new_table(ctx, 0);
    gpuctx_transfer_stats before = transfers();
    for (int round = 0; round < 2; round++) {
        CHECK_OK(gpuctx_table_set(ctx, table, "work", NULL, GX_MIB, 0));
        void *work = array_address(ctx, table, "work");
        CHECK(test_all_bytes(test_exec(ctx), work, 0, GX_MIB));
        CHECK_OK(gpuctx_fill(ctx, work, 5, GX_MIB));
    }
    CHECK_THAT(total(transfers_since(before).bytes), <=, 1024);
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

static void uploads_once_for_each_buffer(void)
{
    gpuctx *ctx = test_current();
    gpuctx_transfer_stats before = transfers();
    gpuctx_table *table = filled_table(ctx, 0, 1000, 1024);
    CHECK_THAT(transfers_since(before).transfers[GPUCTX_HOST_TO_DEVICE], ==, 8 + 1);
    CHECK_THAT(test_calls(CALL(copy)), ==, 8 + 2);

    before = transfers();
    for (size_t i = 0; i < 1000; i += 13) {
        set_pattern(ctx, table, name_of(i).text, 0, 3000);
        set_pattern(ctx, table, name_of(i).text, i + 1, 1024);
    }
    CHECK_THAT(total(transfers_since(before).transfers), ==, 0);
    CHECK_OK(gpuctx_table_update(ctx, table));
    gpuctx_transfer_stats moved = transfers_since(before);
    CHECK_THAT(moved.transfers[GPUCTX_HOST_TO_DEVICE], ==, 8 + 1);
    CHECK_THAT(moved.bytes[GPUCTX_HOST_TO_DEVICE], ==,
               77 * 1024 + table_info(table).descriptor_bytes / 2);

    before = transfers();
    CHECK(kernel_sees(ctx, table_args(ctx, table), "array/13", 14, 1024));
    CHECK_THAT(total(transfers_since(before).transfers), ==, 0);
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

static void one_change_moves_only_itself(void)
{
    gpuctx *ctx = test_current();
    gpuctx_table *table = filled_table(ctx, 0, 10000, 64);
    gpuctx_table_args first = table_args(ctx, table);

    gpuctx_transfer_stats before = transfers();
    set_pattern(ctx, table, "array/5000", 1, 64);
    CHECK_THAT(table_args(ctx, table).generation, ==, first.generation);
    CHECK_THAT(total(transfers_since(before).bytes), ==, 64);
    CHECK(kernel_sees(ctx, first, "array/5000", 1, 64));

    for (uint64_t i = 1; i <= 20; i++) {
        before = transfers();
        set_pattern(ctx, table, name_of(i * 400).text, i, 100);
        gpuctx_table_args args = table_args(ctx, table);
        CHECK_THAT(total(transfers_since(before).bytes), <=, 100 + 2 * sizeof(gpuctx_descriptor));
        CHECK_THAT(args.generation, ==, first.generation + i);
        CHECK(memcmp(args.buffers, first.buffers, sizeof args.buffers) == 0);
    }
    CHECK(kernel_sees(ctx, table_args(ctx, table), "array/400", 1, 100));
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

static void update_neither_waits_nor_disturbs_queued_work(void)
{
    enum { COUNT = 40, BYTES = 2000 };
    gpuctx *ctx = test_current();
    gpuctx_table *table = filled_table(ctx, 2, COUNT, BYTES);
    char *seen = test_malloc(ctx, 2 * BYTES);
    void *first = array_address(ctx, table, "array/0");
    void *last = array_address(ctx, table, "array/39");

    uint64_t waits = test_calls(ANY_WAIT);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    test_copy(test_exec(ctx), seen, first, BYTES);
    test_copy(test_exec(ctx), seen + BYTES, last, BYTES);
    test_fill(test_exec(ctx), last, 9, BYTES);
    set_pattern(ctx, table, "array/0", 50, BYTES);
    CHECK_OK(gpuctx_table_update(ctx, table));
    for (size_t i = 1; i < COUNT - 1; i++) {
        CHECK_OK(gpuctx_table_remove(table, name_of(i).text, NULL));
        CHECK_OK(gpuctx_table_update(ctx, table));
    }
    set_pattern(ctx, table, "large", 51, 20 * GX_MIB);
    CHECK_OK(gpuctx_table_update(ctx, table));
    CHECK_THAT(test_calls(ANY_WAIT), ==, waits);
    CHECK(test_is_held(hold));
    test_release(hold);

    CHECK(holds_pattern(ctx, seen, 0, BYTES) && holds_pattern(ctx, seen + BYTES, 39, BYTES));
    CHECK(array_address(ctx, table, "array/39") != last);
    CHECK(test_all_bytes(test_exec(ctx), array_address(ctx, table, "array/39"), 9, BYTES));
    CHECK(kernel_sees(ctx, table_args(ctx, table), "array/0", 50, BYTES));
    CHECK(kernel_sees(ctx, table_args(ctx, table), "large", 51, 20 * GX_MIB));
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

static void update_that_does_not_fit_changes_nothing(void)
{
    test_option("device_limit", "32M");
    gpuctx *ctx = test_current();
    gpuctx_table *table = filled_table(ctx, 2, 4, 500);
    gpuctx_table_args before = table_args(ctx, table);
    size_t live = test_stats(0).live_bytes;
    set_pattern(ctx, table, "array/0", 9, 90000);
    CHECK_OK(gpuctx_table_set(ctx, table, "huge", NULL, 64 * GX_MIB, 0));
    CHECK_STATUS(gpuctx_table_update(ctx, table), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(table_info(table).generation, ==, before.generation);
    CHECK_THAT(test_stats(0).live_bytes, ==, live);
    CHECK(kernel_sees(ctx, before, "array/0", 0, 500));

    CHECK_OK(gpuctx_table_remove(table, "huge", NULL));
    CHECK(kernel_sees(ctx, table_args(ctx, table), "array/0", 9, 90000));
    CHECK(kernel_sees(ctx, table_args(ctx, table), "array/2", 2, 500));
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

/* In a table this large, the descriptors are patched one by one. */
static void each_failed_step_leaves_the_old_generation(void)
{
    gpuctx *ctx = test_current();
    for (uint64_t nth = 1; nth <= 3 + 3; nth++) {
        gpuctx_table *table = filled_table(ctx, 0, 600, 40);
        gpuctx_table_args before = table_args(ctx, table);
        for (size_t i = 0; i < 3; i++)
            set_pattern(ctx, table, name_of(i).text, 99, 50);
        test_fail_call(CALL(copy), nth, GX_UNKNOWN, TEST_ONCE);
        CHECK_STATUS(gpuctx_table_update(ctx, table), GPUCTX_ERR_CUDA);
        for (size_t i = 0; i < 3; i++)
            CHECK(kernel_sees(ctx, before, name_of(i).text, i, 40));
        CHECK(kernel_sees(ctx, table_args(ctx, table), "array/2", 99, 50));
        CHECK_OK(gpuctx_table_destroy(ctx, table));
    }
}

static void old_buffer_is_freed_in_stream_order(void)
{
    const size_t bytes = 4 * GX_MIB;
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    gpuctx_table *table = filled_table(ctx, 1, 1, bytes);
    void *seen = test_malloc(ctx, bytes);
    test_hold_for(test_exec(ctx), 100);
    test_copy(test_exec(ctx), seen, array_address(ctx, table, "array/0"), bytes);
    CHECK_OK(gpuctx_table_clear(table));
    CHECK_OK(gpuctx_table_update(ctx, table));
    for (int i = 0; i < 4; i++)
        CHECK_OK(gpuctx_fill(other, test_malloc(other, bytes), 0, bytes));
    CHECK_OK(gpuctx_destroy(other));
    CHECK(holds_pattern(ctx, seen, 0, bytes));
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

static void outgrows_the_pinned_limit(void)
{
    test_option("pinned_limit", "2M");
    gpuctx *ctx = test_current();
    gpuctx_table *table = filled_table(ctx, 2, 4, 3 * GX_MIB);
    gpuctx_table_args args = table_args(ctx, table);
    set_pattern(ctx, table, "array/1", 9, 3 * GX_MIB);
    CHECK_THAT(table_args(ctx, table).generation, ==, args.generation);
    CHECK(kernel_sees(ctx, args, "array/1", 9, 3 * GX_MIB));
    CHECK(kernel_sees(ctx, args, "array/3", 3, 3 * GX_MIB));
    CHECK_OK(gpuctx_table_destroy(ctx, table));
}

TEST_MAIN(TEST_CASE(sets_lists_removes_and_clears), TEST_CASE(refuses_bad_input),
          TEST_CASE(keys_are_fixed), TEST_CASE(names_with_one_key_are_never_confused),
          TEST_CASE(belongs_to_one_device), TEST_CASE(new_names_go_to_the_least_full_buffer),
          TEST_CASE(device_only_arrays_are_zeroed_and_never_staged),
          TEST_CASE(uploads_once_for_each_buffer), TEST_CASE(one_change_moves_only_itself),
          TEST_CASE(update_neither_waits_nor_disturbs_queued_work),
          TEST_CASE(update_that_does_not_fit_changes_nothing),
          TEST_CASE(each_failed_step_leaves_the_old_generation),
          TEST_CASE(old_buffer_is_freed_in_stream_order), TEST_CASE(outgrows_the_pinned_limit))
