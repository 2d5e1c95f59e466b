/* Buffers and tables that outlive the library or their device, and faults in the middle of a copy.
 */
#include "tables.h"

typedef struct survivors {
    gpuctx_buffer *buffers[KINDS];
    gpuctx_table *table;
} survivors;

static survivors make_survivors(gpuctx *ctx)
{
    survivors made = {.table = filled_table(ctx, 0, 20, 100)};
    set_pattern(ctx, made.table, "waiting", 1, 100);
    for (int kind = 0; kind < KINDS; kind++)
        made.buffers[kind] = patterned(ctx, kind, 1, 4096);
    return made;
}

static void end_survivors(gpuctx *ctx, const survivors *old)
{
    for (int kind = 0; kind < KINDS; kind++)
        CHECK_OK(gpuctx_buffer_release(ctx, old->buffers[kind]));
    CHECK_OK(gpuctx_table_destroy(ctx, old->table));
}

/* New objects may get the addresses of the old ones, whose end must not free them. */
static void check_only_their_end_works(const survivors *old, gpuctx_status expected)
{
    gpuctx *ctx = test_current();
    survivors fresh = make_survivors(ctx);
    gpuctx_buffer *stale = old->buffers[GPUCTX_MEMORY_DEVICE];
    gpuctx_buffer *made = NULL;
    void *ptr = NULL;
    CHECK_STATUS(gpuctx_buffer_to_host(ctx, stale, &made), expected);
    CHECK_STATUS(gpuctx_buffer_copy(ctx, stale, fresh.buffers[0], NULL), expected);
    CHECK_STATUS(gpuctx_buffer_resize(ctx, stale, 9000), expected);
    CHECK_STATUS(gpuctx_buffer_detach(stale, &ptr), expected);
    CHECK_STATUS(gpuctx_table_update(ctx, old->table), expected);
    CHECK_STATUS(gpuctx_table_set(ctx, old->table, "waiting", "", 1, 0), expected);
    end_survivors(ctx, old);
    for (int kind = 0; kind < KINDS; kind++)
        CHECK_OK(gpuctx_buffer_copy(ctx, fresh.buffers[kind], fresh.buffers[3 - kind], NULL));
    CHECK(kernel_sees(ctx, table_args(ctx, fresh.table), "waiting", 1, 100));
    end_survivors(ctx, &fresh);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void end_after_shutdown(void)
{
    survivors old = make_survivors(test_current());
    REQUIRE_OK(gpuctx_shutdown());
    end_survivors(NULL, &old);
    CHECK_THAT(test_live(TEST_ALL_HANDLES), ==, 0);
}

static void end_after_a_restart(void)
{
    survivors old = make_survivors(test_current());
    REQUIRE_OK(gpuctx_shutdown());
    check_only_their_end_works(&old, GPUCTX_ERR_STATE);
}

static void end_after_a_reset(void)
{
    test_needs_host("resets the device");
    survivors old = make_survivors(test_current());
    test_reset_device(0);
    check_only_their_end_works(&old, GPUCTX_ERR_DEVICE_LOST);
}

static void lose_device(void *unused)
{
    (void)unused;
    gx_host_inject_fault(0, GX_ILLEGAL_ADDRESS);
}

static void device_is_lost_during_a_copy(void)
{
    const size_t bytes = 8 * GX_MIB;
    test_needs_host("loses the device");
    test_option("copy_threads", "2");
    test_option("pinned_limit", "4M");
    gpuctx *ctx = test_current();
    survivors old = make_survivors(ctx);
    void *device = test_malloc(ctx, bytes);
    unsigned char *data = pattern(1, bytes);
    test_before_call(CALL(copy), 3, lose_device, NULL);
    CHECK_STATUS(gpuctx_copy(ctx, data, device, bytes), GPUCTX_ERR_DEVICE_LOST);
    CHECK_STATUS(gpuctx_copy(ctx, device, data, bytes), GPUCTX_ERR_DEVICE_LOST);
    CHECK_STATUS(gpuctx_table_update(ctx, old.table), GPUCTX_ERR_DEVICE_LOST);
    end_survivors(ctx, &old);
    free(data);
}

static void large_copy_survives_each_failed_call(void)
{
    const size_t bytes = 2 * GX_MIB;
    test_option("copy_threads", "2");
    test_option("pinned_limit", "4M");
    gpuctx *ctx = test_current();
    void *device = test_malloc(ctx, bytes);
    for (int upload = 0; upload < 2; upload++)
        for (uint64_t nth = 1; nth < 60; nth += 1 + nth / 8) {
            unsigned char *host = pattern(upload ? nth : 0, bytes);
            write_pattern(ctx, device, upload ? 0 : nth, bytes);
            void *dst = upload ? device : host;
            void *src = upload ? host : device;
            test_fail_call(ANY_FORWARD_CALL, nth, GX_UNKNOWN, (test_repeat)(nth % 2));
            gpuctx_status status = gpuctx_copy(ctx, dst, src, bytes);
            test_stop_failing_calls();
            if (status != GPUCTX_OK)
                CHECK_OK(gpuctx_copy(ctx, dst, src, bytes));
            CHECK(holds_pattern(ctx, dst, nth, bytes));
            CHECK_OK(gpuctx_sync(ctx));
            CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
            free(host);
        }
}

TEST_MAIN(TEST_CASE(end_after_shutdown), TEST_CASE(end_after_a_restart),
          TEST_CASE(end_after_a_reset), TEST_ISOLATED(device_is_lost_during_a_copy),
          TEST_CASE(large_copy_survives_each_failed_call))
