/* Large blocks are everyone's once more than one cache wants memory. */
#include "late_write.h"

#include "context/state.h"
#include "heap/heaps.h"

#define LARGE (64 * GX_MIB)

enum { CONTEXTS = 8 };

static void create_all(gpuctx **contexts, size_t count)
{
    warm_up();
    for (size_t i = 0; i < count; i++)
        test_exec(contexts[i] = test_create(0));
}

static void destroy_all(gpuctx **contexts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        CHECK_OK(gpuctx_destroy(contexts[i]));
}

static void use(gpuctx *ctx, size_t bytes)
{
    void *block = test_malloc(ctx, bytes);
    CHECK_OK(gpuctx_fill(ctx, block, 1, 16));
    CHECK_OK(gpuctx_free(ctx, block));
}

/* Leaves each with the knowledge that the other wants memory too, and the pool empty. */
static void create_rivals(gpuctx **pair)
{
    create_all(pair, 2);
    for (int turn = 0; turn < 3; turn++) {
        use(pair[turn % 2], LARGE);
        CHECK_OK(gpuctx_sync(pair[turn % 2]));
    }
    check_pool_empties(0);
}

static void contexts_that_take_turns_hold_one_block(void)
{
    gpuctx *contexts[CONTEXTS];
    create_all(contexts, CONTEXTS);
    for (size_t bytes = 2 * GX_MIB; bytes <= LARGE; bytes *= 2) {
        for (size_t turn = 0; turn < (size_t)3 * CONTEXTS; turn++) {
            use(contexts[turn % CONTEXTS], bytes);
            CHECK_OK(gpuctx_sync(contexts[turn % CONTEXTS]));
        }
        CHECK_THAT(test_stats(0).held_bytes, ==, bytes);
        check_pool_empties(0);
    }
    destroy_all(contexts, CONTEXTS);
}

static void turns_with_many_small_blocks_hold_one_turns(void)
{
    enum { BLOCKS = 1024, SMALL = 64 * GX_KIB };
    gpuctx *contexts[CONTEXTS];
    void *blocks[BLOCKS];
    create_all(contexts, CONTEXTS);
    for (size_t turn = 0; turn < CONTEXTS; turn++) {
        for (size_t i = 0; i < BLOCKS; i++)
            blocks[i] = test_malloc(contexts[turn], SMALL);
        for (size_t i = 0; i < BLOCKS; i++)
            CHECK_OK(gpuctx_free(contexts[turn], blocks[i]));
        CHECK_OK(gpuctx_sync(contexts[turn]));
    }
    CHECK_THAT(test_stats(0).held_peak, <=, (size_t)BLOCKS * SMALL * 5 / 4);
    destroy_all(contexts, CONTEXTS);
}

#define MIDDLING (3 * GX_MIB / 4)

static void use_four_at_once(gpuctx *ctx)
{
    void *blocks[4];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        blocks[i] = test_malloc(ctx, MIDDLING);
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
}

static void check_busy_cache_is_asked(gpuctx **pair)
{
    void *blocks[4];
    gpuctx_stream stream = test_exec(pair[0]);
    use_four_at_once(pair[0]);
    blocks[0] = test_malloc(pair[1], 2 * GX_MIB);
    size_t held = test_stats(0).held_bytes;
    make_a_call(pair[0]);
    test_stream_sync(stream);
    for (size_t i = 1; i < TEST_COUNT(blocks); i++)
        blocks[i] = test_malloc(pair[1], MIDDLING);
    CHECK_THAT(test_stats(0).held_bytes, ==, held);
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_free(pair[1], blocks[i]));
}

static void a_busy_cache_is_asked_each_time_the_pool_grows_anew(void)
{
    gpuctx *pair[2];
    create_rivals(pair);
    check_busy_cache_is_asked(pair);
    check_pool_empties(0);
    check_busy_cache_is_asked(pair);
    destroy_all(pair, 2);
}

static void it_is_not_asked_for_as_much_again(void)
{
    gpuctx *pair[2];
    create_rivals(pair);
    uint64_t records = test_calls(CALL(event_record));
    for (int round = 0; round < 40; round++) {
        use_four_at_once(pair[0]);
        test_malloc(pair[1], 2 * GX_MIB);
    }
    CHECK_THAT(test_calls(CALL(event_record)) - records, <=, 4);
    destroy_all(pair, 2);
}

static void a_large_block_serves_another_with_no_further_call(void)
{
    gpuctx *pair[2];
    create_rivals(pair);
    gpuctx_stream stream = test_exec(pair[0]);
    use(pair[0], LARGE);
    test_stream_sync(stream);
    use(pair[1], LARGE);
    CHECK_THAT(test_stats(0).held_bytes, ==, LARGE);
    destroy_all(pair, 2);
}

static void until_its_work_is_done_it_serves_only_its_own_stream(void)
{
    gpuctx *pair[2];
    create_rivals(pair);
    void *block = test_malloc(pair[0], LARGE);
    test_malloc(pair[1], LARGE); /* so that the two holes do not touch */
    test_hold *hold = write_late(test_exec(pair[0]), block, POOL);
    CHECK_OK(gpuctx_free(pair[0], block));
    void *other = test_malloc(pair[1], LARGE);
    CHECK(!overlap(other, LARGE, block, LARGE));
    CHECK_OK(gpuctx_free(pair[1], other));
    CHECK_OK(gpuctx_sync(pair[1]));
    /* An idle block would fit as well, but the others can use that one. */
    CHECK(test_malloc(pair[0], LARGE) == block);
    check_write_waits(test_exec(pair[0]), block, hold);
    destroy_all(pair, 2);
}

/* The second hole fits best. Unless it lags, the asker has freed only the first. */
static void check_best_hole_is_taken(bool lagging)
{
    static const size_t sizes[] = {3 * LARGE, LARGE, 2 * LARGE};
    gpuctx *pair[2];
    void *holes[TEST_COUNT(sizes)];
    create_rivals(pair);
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        holes[i] = test_malloc(pair[i && !lagging], sizes[i]);
        test_malloc(pair[1], LARGE); /* so that the holes do not touch */
    }
    test_hold *hold = test_hold_stream(test_exec(pair[0]));
    for (size_t i = 0; i < TEST_COUNT(sizes); i++)
        CHECK_OK(gpuctx_free(pair[i && !lagging], holes[i]));
    CHECK_OK(gpuctx_sync(pair[1]));
    CHECK(test_malloc(pair[0], LARGE - GX_MIB) == holes[1]);
    test_release(hold);
    destroy_all(pair, 2);
}

static void the_best_hole_is_taken_whoever_freed_it(void)
{
    check_best_hole_is_taken(false);
}

static void a_lagging_stream_takes_the_best_of_its_own(void)
{
    check_best_hole_is_taken(true);
}

static uint64_t events_for_a_round(gpuctx *ctx)
{
    uint64_t before = test_calls(CALL(event_record));
    for (int i = 0; i < 100; i++)
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, LARGE)));
    return test_calls(CALL(event_record)) - before;
}

static void a_cache_that_is_alone_keeps_large_blocks(void)
{
    gpuctx *pair[2];
    create_all(pair, 2);
    test_malloc(pair[1], 4096);
    CHECK_THAT(events_for_a_round(pair[0]), ==, 0);
    use(pair[1], LARGE);
    CHECK_THAT(events_for_a_round(pair[0]), >=, 100);
    for (int round = 0; round < 10; round++)
        events_for_a_round(pair[0]);
    CHECK_THAT(events_for_a_round(pair[0]), ==, 0);
    destroy_all(pair, 2);
}

static size_t cached_after_freeing_a_hundred(size_t limit)
{
    gpuctx *pair[2];
    void *blocks[100];
    test_option("device_limit", "%zu", limit);
    create_rivals(pair);
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        blocks[i] = test_malloc(pair[0], GX_MIB / 2);
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_free(pair[0], blocks[i]));
    size_t cached = test_stats(0).held_bytes - gx_heap_free(gx_heap_if_made(0, false));
    destroy_all(pair, 2);
    return cached;
}

static void a_cache_keeps_less_where_there_is_less_room(void)
{
    if (test_on_host())
        test_option("host_device_size", "16G");
    CHECK_THAT(cached_after_freeing_a_hundred(16 * GX_GIB), >=, 50 * GX_MIB);
    CHECK_THAT(cached_after_freeing_a_hundred(GX_GIB), <=, 8 * GX_MIB);
    CHECK_THAT(cached_after_freeing_a_hundred(256 * GX_MIB), ==, 0);
}

static void gaps_beyond_the_share_do_not_make_every_free_a_flush(void)
{
    enum { BLOCKS = 6000 };
    static void *blocks[BLOCKS];
    gpuctx *pair[2];
    test_option("device_limit", "1G");
    create_rivals(pair);
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = test_malloc(pair[0], 4 * GX_KIB);
    for (size_t i = 0; i < BLOCKS; i += 2)
        CHECK_OK(gpuctx_free(pair[0], blocks[i]));
    const gx_store *store = &pair[0]->stores.cache->store;
    CHECK_THAT(gx_store_cached(store), <=, 8 * GX_MIB);
    destroy_all(pair, 2);
}

static void the_free_of_a_large_block_leaves_the_small_ones_cached(void)
{
    gpuctx *pair[2];
    create_rivals(pair);
    void *small = test_malloc(pair[0], 4 * GX_KIB);
    CHECK_OK(gpuctx_free(pair[0], small));
    use(pair[0], LARGE);
    CHECK_THAT(gx_state_of(gx_map_peek((uintptr_t)small)), ==, GX_CACHED);
    destroy_all(pair, 2);
}

typedef struct owned_block {
    void *ptr;
    size_t bytes;
    gpuctx *maker;
} owned_block;

static void a_server_near_a_full_card_is_never_refused(void)
{
    enum { SERVERS = 16, REQUESTS = 30000, MOST_LIVE = 4096 };
    test_needs_host("it fills the card");
    if (!on_pages())
        test_skip("slabs do not merge");
    test_option("host_device_size", "80G");
    static owned_block live[MOST_LIVE];
    size_t count = 0;
    size_t live_bytes = 0;
    gpuctx *contexts[SERVERS];
    create_all(contexts, SERVERS);
    test_random random = test_random_start(0);
    for (size_t request = 0; request < REQUESTS; request++) {
        owned_block next = {.bytes = test_random_size(&random, GX_MIB, 256 * GX_MIB),
                            .maker = contexts[request % SERVERS]};
        while (count == MOST_LIVE || live_bytes + next.bytes > 80 * GX_GIB / 100 * 85) {
            owned_block *gone = &live[test_random_below(&random, count)];
            REQUIRE_OK(gpuctx_free(gone->maker, gone->ptr));
            live_bytes -= gone->bytes;
            *gone = live[--count];
        }
        next.ptr = test_malloc(next.maker, next.bytes);
        REQUIRE_OK(gpuctx_sync(next.maker));
        live_bytes += next.bytes;
        live[count++] = next;
    }
    /* Best fit needs no moves here. */
    CHECK_THAT(test_calls(CALL(pages_unmap)), <, REQUESTS / 100);
    destroy_all(contexts, SERVERS);
}

/* Each hand-off makes all other caches shed their blocks. */
static void a_cache_that_was_once_given_blocks_shows_no_more_hand_offs(void)
{
    gpuctx *pair[2];
    create_rivals(pair);
    gpuctx *maker = test_create(0);
    void *gift = test_malloc(maker, LARGE);
    CHECK_OK(gpuctx_destroy(maker));
    CHECK_OK(gpuctx_free(pair[0], gift));
    const gx_store *store = &pair[0]->stores.cache->store;
    REQUIRE(store->live < 0);
    size_t before = store->heap->handoffs;
    for (int turn = 0; turn < 4; turn++)
        use(pair[turn % 2], LARGE);
    CHECK_THAT(store->heap->handoffs, ==, before);
    destroy_all(pair, 2);
}

ON_BOTH_BACKINGS(TEST_CASE(contexts_that_take_turns_hold_one_block),
                 TEST_CASE(a_large_block_serves_another_with_no_further_call),
                 TEST_CASE(until_its_work_is_done_it_serves_only_its_own_stream),
                 TEST_CASE(the_best_hole_is_taken_whoever_freed_it),
                 TEST_CASE(a_lagging_stream_takes_the_best_of_its_own),
                 TEST_CASE(a_cache_that_is_alone_keeps_large_blocks),
                 TEST_CASE(a_cache_keeps_less_where_there_is_less_room),
                 TEST_CASE(turns_with_many_small_blocks_hold_one_turns),
                 TEST_CASE(gaps_beyond_the_share_do_not_make_every_free_a_flush),
                 TEST_CASE(the_free_of_a_large_block_leaves_the_small_ones_cached),
                 TEST_CASE(a_busy_cache_is_asked_each_time_the_pool_grows_anew),
                 TEST_CASE(it_is_not_asked_for_as_much_again),
                 TEST_CASE(a_cache_that_was_once_given_blocks_shows_no_more_hand_offs),
                 TEST_CASE(a_server_near_a_full_card_is_never_refused))
