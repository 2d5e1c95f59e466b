/* The states that a heap counts, and the check that must notice when its records are damaged. */
#include "common.h"

#include "heap/heaps.h"
#include "pool/debug.h"

#define PIECE (2 * GX_MIB)

static gx_heap *device_heap(void)
{
    gx_heap *heap = gx_heap_if_made(0, false);
    REQUIRE(heap != NULL);
    return heap;
}

static gx_block *record_of(const void *ptr)
{
    gx_block *block = gx_map_peek((uintptr_t)ptr);
    REQUIRE(block != NULL);
    return block;
}

static void check_state(const void *ptr, gx_block_state state)
{
    CHECK_THAT(gx_state_of(record_of(ptr)), ==, state);
    CHECK_OK(gx_pools_check());
}

static void free_on_own_context(void *block)
{
    test_exec(test_current());
    CHECK_OK(gpuctx_free(test_current(), block));
}

static void a_block_passes_through_each_state(void)
{
    confine_pool(PIECE);
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_exec(ctx);
    void *block = test_malloc(ctx, PIECE);
    check_state(block, GX_LIVE);
    CHECK_OK(gpuctx_free(ctx, block));
    check_state(block, GX_CACHED);

    CHECK(test_malloc(ctx, PIECE) == block);
    test_hold *hold = test_hold_stream(stream);
    CHECK_OK(gpuctx_record_use(stream, block, GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_free(ctx, block));
    check_state(block, GX_PENDING);
    CHECK_THAT(device_heap()->pending, ==, PIECE);

    test_release(hold);
    test_stream_sync(stream);
    CHECK_OK(gpuctx_reserve(0, PIECE));
    check_state(block, GX_IDLE);

    test_option("cache_limit", "0");
    test_stall_call(CALL(event_record), 1);
    pthread_t freer = test_thread_start(free_on_own_context, test_malloc(ctx, PIECE));
    if (CHECK(test_await_stall())) {
        check_state(block, GX_IN_TRANSIT);
        CHECK_THAT(device_heap()->in_transit, ==, PIECE);
    }
    test_end_stall();
    test_thread_join(freer);
}

static void a_graph_retains_what_its_capture_frees(void)
{
    gpuctx *ctx = test_current();
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    void *block = test_malloc(ctx, PIECE);
    CHECK_OK(gpuctx_free(ctx, block));
    check_state(block, GX_RETAINED);
    CHECK_THAT(test_stats(0).live_bytes, ==, PIECE);
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    check_pool_empties(0);
}

#define CHECK_NOTICES(field, wrong, cause)                                                         \
    do {                                                                                           \
        __typeof__((void)0, (field)) right = (field);                                              \
        (field) = (wrong);                                                                         \
        CHECK_STATUS(gx_pools_check(), GPUCTX_ERR_STATE);                                          \
        CHECK_MESSAGE(cause);                                                                      \
        (field) = right;                                                                           \
        CHECK_OK(gx_pools_check());                                                                \
    } while (0)

static void the_check_notices_wrong_counts(void)
{
    confine_pool(4 * PIECE);
    test_malloc(test_current(), PIECE);
    gx_heap *heap = device_heap();
    CHECK_NOTICES(heap->live, heap->live + 256, "counted in a state");
    CHECK_NOTICES(heap->in_transit, 256, "counted in a state");
    CHECK_NOTICES(heap->pending, 256, "in no list");
    CHECK_NOTICES(heap->held, heap->held + PIECE, "held is not");
    CHECK_NOTICES(heap->idle.bytes, heap->idle.bytes - 256, "arena's lists");
}

static void the_check_notices_damaged_records(void)
{
    confine_pool(4 * PIECE);
    gpuctx *ctx = test_current();
    gx_block *live = record_of(test_malloc(ctx, PIECE));
    gx_block *cached = record_of(test_malloc(ctx, 4096));
    CHECK_OK(gpuctx_free(ctx, gx_block_ptr(cached)));
    gx_heap *heap = device_heap();
    gx_block *idle = gx_arena_first(&heap->idle);
    REQUIRE(idle != NULL);

    CHECK_NOTICES(live->owner, GX_UNUSED, "no state");
    CHECK_NOTICES(live->owner, GX_IN_TRANSIT, "counted in a state");
    CHECK_NOTICES(live->size, PIECE - 4096, "do not tile");
    CHECK_NOTICES(gx_map_at(live->start)->starts, idle, "do not tile");
    CHECK_NOTICES(gx_map_at(gx_block_end(idle))->ends, live, "from its end");
    CHECK_NOTICES(idle->prev, live, "arena's lists");
    CHECK_NOTICES(heap->idle.filled_words, 0, "in no list");
    CHECK_NOTICES(cached->next, idle, "cached block is in no list");
}

static void option_debug_runs_the_check(void)
{
    test_option("debug", "on");
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, PIECE)));
    device_heap()->live++;
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("device 0's device pool are damaged");
    CHECK_STATUS(gpuctx_trim(0, 0), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_shutdown(), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_sync(test_current()));
}

ON_BOTH_BACKINGS(TEST_CASE(a_block_passes_through_each_state),
                 TEST_CASE(a_graph_retains_what_its_capture_frees),
                 TEST_CASE(the_check_notices_wrong_counts),
                 TEST_CASE(the_check_notices_damaged_records),
                 TEST_CASE(option_debug_runs_the_check))
