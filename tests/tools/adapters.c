/* The calls that frameworks make. */
#include "support/support.h"

#include <gpuctx/adapters.h>
#include <string.h>

#define MIB ((size_t)1 << 20)

static void a_stream_ordered_block_goes_to_the_named_device(void)
{
    test_needs_devices(2);
    test_use_device(0);
    void *block, *untouched = &block;
    REQUIRE_OK(gpuctx_adapter_malloc_async(1, NULL, 8 * MIB, &block));
    CHECK_THAT(test_stats(1).live_bytes, ==, 8 * MIB);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    CHECK_THAT(test_current_device(), ==, 0);

    CHECK_STATUS(gpuctx_adapter_malloc_async(1, test_exec(test_current()), MIB, &untouched),
                 GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("belongs to device 0");
    CHECK(untouched == &block);
    CHECK_STATUS(gpuctx_adapter_free(0, block), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_free_async(NULL, block));
}

static void devices_that_frameworks_use_become_peers(void)
{
    test_needs_host("it needs three devices that can be peers");
    test_needs_devices(3);
    test_option("backing", "slabs");
    void *blocks[3];
    for (int run = 1; run <= 2; run++) {
        REQUIRE_OK(gpuctx_adapter_malloc(0, MIB, &blocks[0]));
        REQUIRE_OK(gpuctx_adapter_malloc_async(2, NULL, MIB, &blocks[1]));
        uint64_t asked = test_calls(CALL(peer_possible));
        REQUIRE_OK(gpuctx_adapter_malloc(0, MIB, &blocks[2]));
        CHECK_THAT(test_calls(CALL(peer_possible)), ==, asked);
        CHECK_THAT(test_calls(CALL(peer_enable)), ==, 2 * run);
        gpuctx_device_info bystander = {.struct_size = sizeof bystander};
        CHECK_OK(gpuctx_get_device_info(1, &bystander));
        CHECK(!bystander.initialized);
        REQUIRE_OK(gpuctx_shutdown());
    }
}

static void a_block_without_a_stream_is_idle(void)
{
    test_option("device_limit", "96M");
    gpuctx *ctx = test_current();
    void *busy = test_malloc(ctx, 64 * MIB), *block;
    test_hold *hold = test_hold_for(test_exec(ctx), 100);
    REQUIRE_OK(gpuctx_free(ctx, busy));
    REQUIRE_OK(gpuctx_adapter_malloc(0, 64 * MIB, &block));
    CHECK(!test_is_held(hold));
    CHECK_OK(gpuctx_adapter_free(0, block));
}

static void a_free_without_a_stream_waits_for_every_stream(void)
{
    gpuctx_stream unknown = test_stream_create(0);
    void *block = gpuctx_torch_pool_alloc(8 * MIB, 0, NULL);
    REQUIRE(block);
    test_hold *hold = test_hold_for(unknown, 100);
    gpuctx_torch_pool_free(block, 8 * MIB, 0, NULL);
    CHECK(!test_is_held(hold));
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    test_stream_destroy(unknown);
}

static void a_segment_taken_during_a_capture_is_not_the_graphs(void)
{
    gpuctx_stream stream = test_stream_create(0);
    test_graph graph;
    test_capture_begin(stream, GX_MODE_GLOBAL);
    void *block = gpuctx_torch_pool_alloc(8 * MIB, 0, stream);
    REQUIRE(block);
    test_fill(stream, block, 7, 64);
    REQUIRE(CHECK_THAT(test_capture_end(stream, &graph), ==, GX_SUCCESS));
    test_graph_launch(&graph, stream);
    CHECK(test_all_bytes(stream, block, 7, 64));
    gpuctx_torch_pool_free(block, 8 * MIB, 0, stream);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
    test_graph_destroy(&graph);
    test_stream_destroy(stream);
}

static void small_blocks_without_a_stream_share_pages(void)
{
    void *blocks[1000];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        REQUIRE_OK(gpuctx_adapter_malloc(0, 1000, &blocks[i]));
    CHECK_THAT(test_stats(0).held_bytes, <=, 8 * MIB);
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_adapter_free(0, blocks[i]));
}

/* C code on the same stream leaves blocks and gaps that are aligned to 256 bytes only. */
static void allocate_among_others(gpuctx_stream stream)
{
    void *others[64], *ours[TEST_COUNT(others)];
    for (size_t round = 0; round < 40; round++) {
        for (size_t i = 0; i < TEST_COUNT(others); i++)
            REQUIRE_OK(gpuctx_malloc_async(stream, 256 * (1 + (i + round) % 7), &others[i]));
        for (size_t i = 0; i < TEST_COUNT(others); i += 2)
            REQUIRE_OK(gpuctx_free_async(stream, others[i]));
        for (size_t i = 0; i < TEST_COUNT(ours); i++) {
            size_t bytes = i % 8 ? 1 + 200 * (i % 9) : 1 + 3001 * i;
            REQUIRE_OK(gpuctx_adapter_malloc_async(0, stream, bytes, &ours[i]));
            REQUIRE(CHECK_THAT((uintptr_t)ours[i] % 512, ==, 0));
        }
        for (size_t i = 0; i < TEST_COUNT(ours); i++)
            REQUIRE_OK(gpuctx_adapter_free_async(0, stream, ours[i]));
        for (size_t i = 1; i < TEST_COUNT(others); i += 2)
            REQUIRE_OK(gpuctx_free_async(stream, others[i]));
    }
}

static void blocks_are_aligned_to_512_bytes(void)
{
    gpuctx_stream unknown = test_stream_create(0);
    test_graph graph;
    allocate_among_others(NULL);
    allocate_among_others(unknown);
    test_capture_begin(unknown, GX_MODE_GLOBAL);
    allocate_among_others(unknown);
    REQUIRE(CHECK_THAT(test_capture_end(unknown, &graph), ==, GX_SUCCESS));
    test_graph_destroy(&graph);
    test_stream_destroy(unknown);

    void *blocks[4];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++) {
        REQUIRE_OK(gpuctx_adapter_malloc(0, 1, &blocks[i]));
        CHECK_THAT((uintptr_t)blocks[i] % 512, ==, 0);
    }
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_adapter_free(0, blocks[i]));
}

static void only_a_cached_block_is_taken(void)
{
    test_option("idle_age", "none"); /* the housekeeper makes a thread's next call a cold one */
    test_use_device(0);
    void *block;
    CHECK(!gpuctx_adapter_take_cached(0, NULL, MIB));
    REQUIRE_OK(gpuctx_adapter_malloc_async(0, NULL, 8 * MIB, &block));
    REQUIRE_OK(gpuctx_adapter_free_async(0, NULL, block));
    uint64_t driver_allocations = test_stats(0).driver_allocations;
    CHECK(!gpuctx_adapter_take_cached(0, NULL, 64 * MIB));
    CHECK(!gpuctx_adapter_take_cached(0, NULL, 0));
    CHECK(!gpuctx_adapter_take_cached(0, NULL, SIZE_MAX));
    CHECK(!gpuctx_adapter_take_cached(-1, NULL, 8 * MIB));
    REQUIRE((block = gpuctx_adapter_take_cached(0, NULL, 8 * MIB)));
    CHECK_THAT(test_stats(0).live_bytes, ==, 8 * MIB);
    CHECK_THAT(test_stats(0).driver_allocations, ==, driver_allocations);
    CHECK_OK(gpuctx_adapter_free_async(0, NULL, block));
}

/* The stream is warm afterwards. */
static void *block_to_reuse(gpuctx_stream stream, size_t bytes)
{
    void *block;
    REQUIRE_OK(gpuctx_adapter_malloc_async(0, stream, bytes, &block));
    REQUIRE(gpuctx_adapter_reuse(0, stream, block, bytes));
    return block;
}

static void a_reused_block_has_its_new_size_and_costs_no_event(void)
{
    test_option("idle_age", "none");
    gpuctx_stream stream = test_stream_create(0);
    const size_t sizes[] = {512, 4096, 8 * MIB};
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        void *block = block_to_reuse(stream, sizes[i] - 100);
        uint64_t events = test_calls(CALL(event_record));
        CHECK(gpuctx_adapter_reuse(0, stream, block, sizes[i]));
        CHECK_THAT(test_calls(CALL(event_record)), ==, events);
        CHECK_THAT(test_stats(0).live_bytes, ==, sizes[i]);
        CHECK_OK(gpuctx_fill(test_current(), block, 1, sizes[i]));
        CHECK_OK(gpuctx_sync(test_current()));
        CHECK_OK(gpuctx_adapter_free_async(0, stream, block));
    }
    test_stream_destroy(stream);
}

static void only_a_block_that_fits_is_reused(void)
{
    test_option("idle_age", "none");
    gpuctx_stream stream = test_stream_create(0);
    char *block = block_to_reuse(stream, MIB);
    const size_t sizes[] = {0, MIB / 2, MIB + 1, SIZE_MAX};
    for (size_t i = 0; i < TEST_COUNT(sizes); i++)
        CHECK(!gpuctx_adapter_reuse(0, stream, block, sizes[i]));
    CHECK(!gpuctx_adapter_reuse(-1, stream, block, MIB));
    CHECK(!gpuctx_adapter_reuse(1, stream, block, MIB));
    CHECK(!gpuctx_adapter_reuse(0, stream, NULL, MIB));
    CHECK(!gpuctx_adapter_reuse(0, stream, block + 512, MIB));
    CHECK_OK(gpuctx_adapter_free_async(0, stream, block));
    CHECK(!gpuctx_adapter_reuse(0, stream, block, MIB));
    test_stream_destroy(stream);
}

static void a_block_that_other_work_may_use_is_not_reused(void)
{
    test_option("idle_age", "none");
    gpuctx_stream stream = test_stream_create(0);
    void *of_a_context = test_malloc(test_current(), MIB);
    void *recorded = block_to_reuse(stream, MIB), *older = block_to_reuse(stream, MIB), *captured;
    test_hold *hold = test_hold_stream(test_exec(test_current()));
    REQUIRE_OK(gpuctx_record_use(test_exec(test_current()), recorded, GPUCTX_USE_QUEUED));
    CHECK(!gpuctx_adapter_reuse(0, stream, of_a_context, MIB));
    CHECK(!gpuctx_adapter_reuse(0, stream, recorded, MIB));
    test_release(hold);

    test_graph graph;
    test_capture_begin(stream, GX_MODE_GLOBAL);
    CHECK(!gpuctx_adapter_reuse(0, stream, older, MIB));
    REQUIRE_OK(gpuctx_adapter_malloc_async(0, stream, MIB, &captured));
    REQUIRE(CHECK_THAT(test_capture_end(stream, &graph), ==, GX_SUCCESS));
    void *blocks[] = {block_to_reuse(stream, MIB), of_a_context, recorded, older, captured};
    CHECK(!gpuctx_adapter_reuse(0, stream, captured, MIB));
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_adapter_free_async(0, stream, blocks[i]));
    test_graph_destroy(&graph);
    test_stream_destroy(stream);
}

static void a_trim_waits_for_the_work_on_freed_blocks_only(void)
{
    gpuctx_stream streams[] = {test_exec(test_current()), test_stream_create(0)};
    gpuctx_stream bystander = test_stream_create(0);
    test_hold *holds[TEST_COUNT(streams)];
    void *blocks[TEST_COUNT(streams)];
    for (size_t i = 0; i < TEST_COUNT(streams); i++)
        REQUIRE_OK(gpuctx_adapter_malloc_async(0, streams[i], 64 * MIB, &blocks[i]));
    test_hold *unrelated = test_hold_stream(bystander);
    for (size_t i = 0; i < TEST_COUNT(streams); i++) {
        holds[i] = test_hold_for(streams[i], i ? 200 : 100);
        REQUIRE_OK(gpuctx_adapter_free_async(0, streams[i], blocks[i]));
    }
    CHECK_OK(gpuctx_adapter_trim(0));
    CHECK(!test_is_held(holds[0]) && !test_is_held(holds[1]) && test_is_held(unrelated));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
    CHECK_STATUS(gpuctx_adapter_trim(-1), GPUCTX_ERR_INVALID);
    test_release(unrelated);
    test_stream_destroy(bystander);
    test_stream_destroy(streams[1]);
}

static void a_trim_waits_whatever_the_order_of_the_frees(void)
{
    gpuctx_stream user = test_stream_create(0);
    void *blocks[2];
    test_hold *holds[TEST_COUNT(blocks)];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        REQUIRE_OK(gpuctx_adapter_malloc(0, 64 * MIB, &blocks[i]));
    for (size_t i = 0; i < TEST_COUNT(blocks); i++) {
        holds[i] = test_hold_for(user, i ? 300 : 100);
        REQUIRE_OK(gpuctx_record_use(user, blocks[i], GPUCTX_USE_QUEUED));
    }
    REQUIRE_OK(gpuctx_free_anywhere(blocks[1]));
    REQUIRE_OK(gpuctx_free_anywhere(blocks[0]));
    CHECK_OK(gpuctx_adapter_trim(0));
    CHECK(!test_is_held(holds[1]));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
    test_stream_destroy(user);
}

static void *held_back;

static int free_held_back(int device)
{
    if (!held_back)
        return 0;
    CHECK_OK(gpuctx_adapter_free(device, held_back));
    held_back = NULL;
    return 1;
}

static void the_reclaimer_runs_when_it_breaks_no_capture(void)
{
    test_option("device_limit", "96M");
    gpuctx_adapter_set_reclaimer(free_held_back);
    gpuctx *ctx = test_current();
    void *block;
    REQUIRE_OK(gpuctx_adapter_malloc(0, 64 * MIB, &held_back));
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_STATUS(gpuctx_adapter_malloc(0, 64 * MIB, &block), GPUCTX_ERR_NO_MEMORY);
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    REQUIRE(held_back);

    REQUIRE_OK(gpuctx_malloc(ctx, 64 * MIB, &block));
    REQUIRE(!held_back);
    held_back = block;
    CHECK_OK(gpuctx_adapter_trim(0));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
    gpuctx_adapter_set_reclaimer(NULL);
}

static void failures_change_nothing(void)
{
    test_option("device_limit", "64M");
    CHECK(gpuctx_torch_pool_alloc(65 * MIB, 0, NULL) == NULL);
    CHECK_MESSAGE("device_limit");
    char *block;
    CHECK_STATUS(gpuctx_adapter_malloc(0, 1, NULL), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_adapter_malloc(-1, 1, (void **)&block), GPUCTX_ERR_INVALID);
    REQUIRE_OK(gpuctx_adapter_malloc(0, MIB, (void **)&block));
    CHECK_STATUS(gpuctx_adapter_free(0, block + 256), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_adapter_free(0, &block), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_adapter_free(0, NULL));
    CHECK_OK(gpuctx_adapter_free(0, block));
    CHECK_STATUS(gpuctx_adapter_free(0, block), GPUCTX_ERR_INVALID);
    CHECK_THAT(test_stats(0).contexts, ==, 0);
}

static void free_twice(void)
{
    void *block = gpuctx_torch_pool_alloc(MIB, 0, NULL);
    gpuctx_torch_pool_free(block, MIB, 0, NULL);
    gpuctx_torch_pool_free(block, MIB, 0, NULL);
}

static void a_free_that_has_no_status_is_not_refused_silently(void)
{
    test_outcome outcome;
    test_subprocess(free_twice, &outcome);
    CHECK(strstr(outcome.output, "a block was not freed"));
}

TEST_MAIN(TEST_CASE(a_free_that_has_no_status_is_not_refused_silently),
          TEST_CASE(a_stream_ordered_block_goes_to_the_named_device),
          TEST_CASE(devices_that_frameworks_use_become_peers),
          TEST_CASE(a_block_without_a_stream_is_idle),
          TEST_CASE(a_free_without_a_stream_waits_for_every_stream),
          TEST_CASE(a_segment_taken_during_a_capture_is_not_the_graphs),
          TEST_CASE(small_blocks_without_a_stream_share_pages),
          TEST_CASE(blocks_are_aligned_to_512_bytes), TEST_CASE(only_a_cached_block_is_taken),
          TEST_CASE(a_reused_block_has_its_new_size_and_costs_no_event),
          TEST_CASE(only_a_block_that_fits_is_reused),
          TEST_CASE(a_block_that_other_work_may_use_is_not_reused),
          TEST_CASE(a_trim_waits_for_the_work_on_freed_blocks_only),
          TEST_CASE(a_trim_waits_whatever_the_order_of_the_frees),
          TEST_CASE(the_reclaimer_runs_when_it_breaks_no_capture),
          TEST_CASE(failures_change_nothing))
