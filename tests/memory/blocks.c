/* Device blocks: sizes, alignment, who may free them, and the counters. */
#include "common.h"

static void blocks_are_aligned_apart_and_usable(void)
{
    static const size_t sizes[] = {1,          255,           256,   257,    4096,
                                   65535,      65536,         65537, GX_MIB, 2 * GX_MIB - 1,
                                   2 * GX_MIB, 5 * GX_MIB + 1};
    gpuctx *ctx = test_current();
    void *blocks[TEST_COUNT(sizes)];
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        blocks[i] = test_malloc(ctx, sizes[i]);
        CHECK_THAT((uintptr_t)blocks[i] % 512, ==, 0);
        CHECK_OK(gpuctx_fill(ctx, blocks[i], (int)i, sizes[i]));
    }
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        CHECK(test_all_bytes(test_exec(ctx), blocks[i], (int)i, sizes[i]));
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    }
    check_pool_empties(0);
}

static void the_option_picks_the_backing(void)
{
    test_malloc(test_current(), 1);
    CHECK_THAT(test_live(TEST_MAPPED_PAGES) > 0, ==, on_pages());
    CHECK_THAT(test_live(TEST_DEVICE_BUFFERS) > 0, ==, !on_pages());
}

static void a_device_without_page_mapping_gets_slabs(void)
{
    test_needs_host("it switches page mapping off");
    gx_host_set_feature(GX_HOST_PAGE_MAPPING, false);
    if (on_pages()) {
        gpuctx *ctx;
        void *ptr;
        gpuctx_status status = gpuctx_current(&ctx);
        CHECK(status != GPUCTX_OK || gpuctx_malloc(ctx, 1, &ptr) != GPUCTX_OK);
        CHECK_MESSAGE("backing");
        REQUIRE_OK(gpuctx_shutdown());
    }
    test_option("backing", "auto");
    test_malloc(test_current(), 1);
    CHECK_THAT(test_live(TEST_DEVICE_BUFFERS), ==, 1);
}

static void zero_bytes_and_null_cost_nothing(void)
{
    gpuctx *ctx = test_current();
    void *ptrs[] = {UNTOUCHED, UNTOUCHED, UNTOUCHED, UNTOUCHED};
    CHECK_OK(gpuctx_malloc(ctx, 0, &ptrs[0]));
    CHECK_OK(gpuctx_malloc_aligned(ctx, 0, 4096, &ptrs[1]));
    CHECK_OK(gpuctx_malloc_async(NULL, 0, &ptrs[2]));
    CHECK_OK(gpuctx_host_alloc(ctx, 0, &ptrs[3]));
    for (size_t i = 0; i < TEST_COUNT(ptrs); i++)
        CHECK(ptrs[i] == NULL);
    CHECK_OK(gpuctx_free(ctx, NULL));
    CHECK_OK(gpuctx_free_async(NULL, NULL));
    CHECK_OK(gpuctx_host_free(ctx, NULL));
    CHECK_THAT(test_calls(ANY_ALLOCATION), ==, 0);
}

static void larger_alignments_hold_and_waste_little(void)
{
    gpuctx *ctx = test_current();
    void *spoiler = test_malloc(ctx, 256);
    size_t live = test_stats(0).live_bytes;
    for (size_t alignment = 1; alignment <= GX_GIB; alignment *= 4) {
        for (size_t bytes = 1536; bytes < 4 * GX_MIB; bytes *= 128) {
            void *ptr = NULL;
            REQUIRE_OK(gpuctx_malloc_aligned(ctx, bytes, alignment, &ptr));
            CHECK_THAT((uintptr_t)ptr % gx_max(alignment, 512), ==, 0);
            CHECK_THAT(test_stats(0).live_bytes - live, ==, bytes);
            CHECK_OK(gpuctx_fill(ctx, ptr, 9, bytes));
            CHECK(test_all_bytes(test_exec(ctx), ptr, 9, bytes));
            CHECK_OK(gpuctx_free(ctx, ptr));
        }
    }
    if (on_pages())
        CHECK_THAT(test_stats(0).held_peak, <=, 32 * GX_MIB);
    CHECK_OK(gpuctx_free(ctx, spoiler));
    check_pool_empties(0);
}

static void blocks_over_4_gib_work(void)
{
    const size_t bytes = 4 * GX_GIB + 16 * GX_KIB;
    gpuctx *ctx = test_current();
    gpuctx_device_info info = {.struct_size = sizeof info};
    REQUIRE_OK(gpuctx_get_device_info(0, &info));
    if (info.total_bytes < 2 * bytes)
        test_skip("the device is too small");
    char *large = test_malloc(ctx, bytes);
    char *small = test_malloc(ctx, 4096);
    CHECK(!overlap(large, bytes, small, 4096));
    CHECK_THAT(test_stats(0).live_bytes, ==, bytes + 4096);
    CHECK_OK(gpuctx_fill(ctx, large, 1, 4096));
    CHECK_OK(gpuctx_fill(ctx, large + 4 * GX_GIB, 2, 4096));
    CHECK(test_all_bytes(test_exec(ctx), large, 1, 4096));
    CHECK(test_all_bytes(test_exec(ctx), large + 4 * GX_GIB, 2, 4096));
    CHECK_STATUS(gpuctx_free(ctx, large + 4 * GX_GIB), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_free(ctx, large));
    CHECK_OK(gpuctx_free(ctx, small));
    check_pool_empties(0);
}

static void the_counters_follow_the_blocks(void)
{
    gpuctx *ctx = test_current();
    void *small = test_malloc(ctx, 1000);
    void *large = test_malloc(ctx, 3 * GX_MIB + 1);
    const size_t both = 1024 + 3 * GX_MIB + 16 * GX_KIB;
    gpuctx_stats busy = test_stats(0);
    CHECK_THAT(busy.live_bytes, ==, both);
    CHECK_THAT(busy.held_bytes, >=, both);
    CHECK_THAT(busy.driver_allocations, >, 0);
    if (on_pages())
        CHECK_THAT(busy.held_bytes, ==, (size_t)test_live(TEST_MAPPED_PAGES) * GX_PAGE_BYTES);
    CHECK_OK(gpuctx_free(ctx, large));
    CHECK_THAT(test_stats(0).live_bytes, ==, 1024);
    CHECK_OK(gpuctx_free(ctx, small));
    check_pool_empties(0);
    CHECK_THAT(test_stats(0).live_peak, ==, both);
    CHECK_THAT(test_stats(0).held_peak, ==, busy.held_bytes);
    CHECK_THAT(test_live(TEST_MAPPED_PAGES) + test_live(TEST_DEVICE_BUFFERS), ==, 0);
}

static void a_warm_loop_needs_no_event_and_no_memory(void)
{
    gpuctx *ctx = test_current();
    uint64_t calls = 0;
    uint64_t mallocs = 0;
    for (int round = 0; round < 20; round++) {
        if (round == 10) {
            calls = test_calls(ANY_ALLOCATION) + test_calls(CALL(event_record));
            mallocs = test_mallocs();
        }
        void *blocks[8];
        for (size_t i = 0; i < TEST_COUNT(blocks); i++)
            blocks[i] = test_malloc(ctx, (size_t)300 << 2 * i);
        for (size_t i = 0; i < TEST_COUNT(blocks); i++)
            CHECK_OK(gpuctx_free(ctx, blocks[i * 3 % TEST_COUNT(blocks)]));
    }
    CHECK_THAT(test_calls(ANY_ALLOCATION) + test_calls(CALL(event_record)), ==, calls);
    CHECK_THAT(test_mallocs(), ==, mallocs);
    CHECK_THAT(test_calls(ANY_WAIT), ==, 0);
}

static void free_neighbours_merge(void)
{
    enum { PIECES = 2048 };
    static void *pieces[PIECES];
    confine_pool(PIECES * 4096);
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < PIECES; i++)
        pieces[i] = test_malloc(ctx, 4096);
    for (size_t i = 0; i < PIECES; i++)
        CHECK_OK(gpuctx_free(ctx, pieces[i * 7 % PIECES]));
    uint64_t allocations = test_calls(ANY_ALLOCATION);
    test_malloc(ctx, PIECES * 4096);
    CHECK_THAT(test_calls(ANY_ALLOCATION), ==, allocations);
}

static void make_block(size_t index, void *blocks)
{
    gpuctx *ctx = test_current();
    void **block = (void **)blocks + index;
    *block = test_malloc(ctx, (size_t)1000 << 4 * index);
    CHECK_OK(gpuctx_fill(ctx, *block, (int)index + 1, (size_t)1000 << 4 * index));
}

static void a_block_outlives_its_thread(void)
{
    void *blocks[4];
    test_run_threads(TEST_COUNT(blocks), make_block, blocks);
    CHECK_OK(gpuctx_trim(0, 0));
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < TEST_COUNT(blocks); i++) {
        CHECK(test_all_bytes(test_exec(ctx), blocks[i], (int)i + 1, (size_t)1000 << 4 * i));
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    }
    check_pool_empties(0);
}

enum { BATCH = 64, BATCHES = 200, BATCH_BLOCK = 48 * 1024 };

typedef struct conveyor {
    void *blocks[BATCH];
    test_signal made, freed;
} conveyor;

static void consume(void *arg)
{
    conveyor *belt = arg;
    gpuctx *ctx = test_current();
    for (unsigned round = 1; round <= BATCHES && test_await(&belt->made, round); round++) {
        for (size_t i = 0; i < BATCH; i++)
            CHECK_OK(gpuctx_free(ctx, belt->blocks[i]));
        test_raise(&belt->freed);
    }
}

static void memory_stays_level_when_another_thread_frees(void)
{
    static conveyor belt;
    belt = (conveyor){0};
    gpuctx *ctx = test_current();
    pthread_t consumer = test_thread_start(consume, &belt);
    for (unsigned round = 1; round <= BATCHES; round++) {
        for (size_t i = 0; i < BATCH; i++)
            belt.blocks[i] = test_malloc(ctx, BATCH_BLOCK);
        test_raise(&belt.made);
        REQUIRE(test_await(&belt.freed, round));
    }
    test_thread_join(consumer);
    CHECK_THAT(test_stats(0).held_peak, <=, BATCHES * BATCH * BATCH_BLOCK / 8);
    check_pool_empties(0);
}

ON_BOTH_BACKINGS(TEST_CASE(blocks_are_aligned_apart_and_usable),
                 TEST_CASE(the_option_picks_the_backing),
                 TEST_CASE(a_device_without_page_mapping_gets_slabs),
                 TEST_CASE(zero_bytes_and_null_cost_nothing),
                 TEST_CASE(larger_alignments_hold_and_waste_little),
                 TEST_CASE(blocks_over_4_gib_work), TEST_CASE(the_counters_follow_the_blocks),
                 TEST_CASE(a_warm_loop_needs_no_event_and_no_memory),
                 TEST_CASE(free_neighbours_merge), TEST_CASE(a_block_outlives_its_thread),
                 TEST_CASE(memory_stays_level_when_another_thread_frees))
