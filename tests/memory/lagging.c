/* Memory behind a stream that lags: who reuses it, what it costs, and who never waits for it. */
#include "late_write.h"

#include "heap/heaps.h"

static void a_stream_reuses_its_pending_memory_before_the_pool_grows(void)
{
    warm_up();
    test_option("cache_limit", "0");
    gpuctx *ctx = test_current();
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (size_t bytes = GX_GIB; bytes >= 256; bytes /= 4)
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, bytes)));
    CHECK_THAT(test_stats(0).held_bytes, <=, GX_GIB + GX_PAGE_BYTES);

    /* It takes no more than it needs, and the rest stays pending for others. */
    test_option("cache_limit", "none");
    gpuctx_stream stream = test_exec(ctx);
    block_on(stream, GX_MIB);
    CHECK_THAT(gx_heap_if_made(0, false)->pending, >, GX_GIB / 2);
    test_release(hold);
}

static void a_stream_does_not_wait_for_a_stranger_while_the_pool_can_grow(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    gpuctx_stream stranger = test_stream_create(0);
    void *block = test_malloc(ctx, POOL);
    test_hold *holds[] = {test_hold_stream(test_exec(ctx)), write_late(stranger, block, POOL)};
    CHECK_OK(gpuctx_record_use(stranger, block, GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK(!overlap(test_malloc(ctx, POOL), POOL, block, POOL));
    test_release(holds[0]);
    CHECK(test_stream_finishes(test_exec(ctx), TEST_PATIENCE_MS));
    test_release(holds[1]);
    test_stream_destroy(stranger);
}

static void a_pile_behind_one_stream_hides_nothing_of_another(void)
{
    enum { PILE = 2000 };
    warm_up();
    gpuctx *ctx = test_current();
    gpuctx_stream streams[] = {test_stream_create(0), test_stream_create(0)};
    test_hold *holds[] = {test_hold_stream(streams[0]), test_hold_stream(streams[1])};
    void *blocks[PILE + 1];
    for (size_t i = 0; i <= PILE; i++)
        blocks[i] = test_malloc(ctx, i < PILE ? 4096 : 8 * POOL);
    for (size_t i = 0; i <= PILE; i++) {
        CHECK_OK(gpuctx_record_use(streams[i == PILE], blocks[i], GPUCTX_USE_QUEUED));
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    }
    CHECK_THAT(gx_heap_if_made(0, false)->waiting.queue_count, ==, 2);
    test_release(holds[1]);
    test_stream_sync(streams[1]);
    uint64_t queries = test_calls(CALL(event_query));
    CHECK(overlap(test_malloc(ctx, 8 * POOL), 8 * POOL, blocks[PILE], 8 * POOL));
    CHECK_THAT(test_calls(CALL(event_query)) - queries, <=, 4);
    test_release(holds[0]);
    test_stream_destroy(streams[0]);
    test_stream_destroy(streams[1]);
}

/* A collective on the device may be waiting for this very thread. */
static void no_pinned_allocation_waits_for_the_device(void)
{
    test_option("pinned_limit", "64M");
    warm_up();
    gpuctx *ctx = test_current();
    gpuctx_stream collective = test_stream_create(0);
    CHECK_OK(gpuctx_host_free(NULL, pinned_block(ctx, GX_MIB)));
    test_hold *hold = test_hold_stream(collective);
    for (size_t mib = 2; mib <= 64; mib += 2)
        CHECK_OK(gpuctx_host_free(NULL, pinned_block(ctx, mib * GX_MIB)));
    CHECK(test_is_held(hold));
    CHECK_THAT(test_calls(CALL(pinned_free)), ==, 0);
    CHECK_THAT(test_stats(0).pinned_held_bytes, <=, (on_pages() ? 1U : 4U) * 64 * GX_MIB);
    test_release(hold);
    test_stream_destroy(collective);
}

static void wait_at_the_pinned_limit(void *hold)
{
    gpuctx *ctx = test_current();
    void *block = pinned_block(ctx, 6 * GX_MIB);
    *(test_hold * _Atomic *)hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_host_free(ctx, block));
    CHECK_OK(gpuctx_host_free(NULL, pinned_block(ctx, 6 * GX_MIB)));
}

static void a_copy_does_not_wait_for_anothers_turn(void)
{
    static char host[4096];
    test_option("pinned_limit", "8M");
    warm_up();
    gpuctx *ctx = test_current();
    void *device = test_malloc(ctx, sizeof host);
    test_hold *_Atomic hold = NULL;
    pthread_t waiter = test_thread_start(wait_at_the_pinned_limit, (void *)&hold);
    double start = test_now_ms();
    while (!hold && test_keep_waiting(start, TEST_PATIENCE_MS)) {
    }
    REQUIRE(hold != NULL);
    /* Its turns grow, so a copy soon begins and ends within one, unless it waits for it. */
    const gx_budget *budget = gx_heap_if_made(0, true)->budget;
    bool within_a_turn = false;
    while (!within_a_turn && test_keep_waiting(start, TEST_PATIENCE_MS)) {
        within_a_turn = budget->shortage && test_now_ms() - start > 200;
        CHECK_OK(gpuctx_copy(ctx, device, host, sizeof host));
        within_a_turn &= budget->shortage;
        CHECK_OK(gpuctx_sync(ctx));
    }
    CHECK(within_a_turn);
    test_release(hold);
    test_thread_join(waiter);
}

static void a_full_device_gives_up_its_caches_for_a_handle(void)
{
    test_needs_host("it fills the device");
    test_option("host_device_size", "64M");
    gpuctx *ctx = test_current();
    test_exec(ctx);
    gx_host_set_handle_room(GX_MIB);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 64 * GX_MIB)));
    CHECK_OK(gpuctx_special_stream(ctx, &(gpuctx_stream){NULL}));
    gx_host_set_handle_room(0);
}

ON_BOTH_BACKINGS(TEST_CASE(a_stream_reuses_its_pending_memory_before_the_pool_grows),
                 TEST_CASE(a_stream_does_not_wait_for_a_stranger_while_the_pool_can_grow),
                 TEST_CASE(a_pile_behind_one_stream_hides_nothing_of_another),
                 TEST_CASE(no_pinned_allocation_waits_for_the_device),
                 TEST_CASE(a_copy_does_not_wait_for_anothers_turn),
                 TEST_CASE(a_full_device_gives_up_its_caches_for_a_handle))
