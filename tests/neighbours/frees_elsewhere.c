/* A free from anywhere waits for the stream that allocated the block. */
#include "memory/late_write.h"

/* The second round takes the warm path, where there is one. */
enum { ROUNDS = 2 };

static gpuctx *with_stream(void)
{
    gpuctx *ctx = test_create(0);
    test_exec(ctx);
    return ctx;
}

/* The freeing context is the likeliest to get the block, since it may be in its cache. */
static void check_taker_waits(gpuctx *taker, test_hold *hold)
{
    void *block = test_malloc(taker, POOL);
    CHECK_OK(gpuctx_fill(taker, block, NEXT, POOL));
    CHECK(!test_stream_finishes(test_exec(taker), SETTLE_MS));
    test_release(hold);
    CHECK(test_all_bytes(test_exec(taker), block, NEXT, POOL));
    CHECK_OK(gpuctx_free(taker, block));
    CHECK_OK(gpuctx_sync(taker));
}

static void on_another_context(void)
{
    confine_pool(POOL);
    gpuctx *maker = with_stream();
    gpuctx *freer = test_current();
    for (int round = 0; round < ROUNDS; round++) {
        void *block = test_malloc(maker, POOL);
        test_hold *hold = write_late(test_exec(maker), block, POOL);
        CHECK_OK(gpuctx_free(freer, block));
        check_taker_waits(freer, hold);
    }
    CHECK_OK(gpuctx_destroy(maker));
}

static void free_with_no_context(void *block)
{
    CHECK_OK(gpuctx_free_anywhere(block));
    CHECK_STATUS(gpuctx_find_current(&(gpuctx *){NULL}), GPUCTX_ERR_NOT_FOUND);
}

static void from_a_destructor_with_or_without_a_context(void)
{
    confine_pool(POOL);
    gpuctx *maker = with_stream();
    gpuctx *freer = test_current();
    for (int round = 0; round < ROUNDS; round++) {
        void *block = test_malloc(maker, POOL);
        test_hold *hold = write_late(test_exec(maker), block, POOL);
        test_thread_join(test_thread_start(free_with_no_context, block));
        check_taker_waits(freer, hold);

        block = test_malloc(maker, POOL);
        hold = write_late(test_exec(freer), block, POOL);
        CHECK_OK(gpuctx_free_anywhere(block));
        check_taker_waits(maker, hold);
    }
    CHECK_OK(gpuctx_destroy(maker));
}

static void between_any_two_kinds_of_stream(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    gpuctx_stream declared = test_stream_create(0);
    gpuctx_stream unknown = test_stream_create(0);
    CHECK_OK(gpuctx_stream_declare(declared));
    const gpuctx_stream streams[] = {NULL, declared, test_special(ctx), unknown};
    for (size_t from = 0; streams[from] != unknown; from++)
        for (size_t to = 0; to < ROUNDS * TEST_COUNT(streams); to++) {
            void *block = block_on(streams[from], POOL);
            test_hold *hold = write_late(streams[from], block, POOL);
            CHECK_OK(gpuctx_free_async(streams[to / ROUNDS], block));
            check_taker_waits(ctx, hold);
        }
    CHECK_OK(gpuctx_stream_retract(declared));
    test_stream_destroy(declared);
    test_stream_destroy(unknown);
}

static void the_origin_may_end_first(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    CHECK_OK(gpuctx_stream_declare(stream));
    void *block = block_on(stream, POOL);
    test_hold *hold = write_late(stream, block, POOL);
    CHECK_OK(gpuctx_stream_retract(stream));
    CHECK_OK(gpuctx_free(ctx, block));
    check_taker_waits(ctx, hold);
    test_stream_destroy(stream);

    gpuctx *gone = with_stream();
    block = test_malloc(gone, POOL);
    CHECK_OK(gpuctx_destroy(gone));
    uint64_t records = test_calls(CALL(event_record));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK(test_malloc(ctx, POOL) == block);
    CHECK_THAT(test_calls(CALL(event_record)), ==, records);
}

static void the_origin_follows_a_move_and_a_new_stream(void)
{
    confine_pool(POOL);
    gpuctx *maker = with_stream();
    gpuctx *heir = test_create(0);
    void *block = test_malloc(maker, POOL);
    CHECK_OK(gpuctx_move(heir, maker));
    CHECK_OK(gpuctx_adopt_stream(heir, GPUCTX_EXEC, test_stream_create(0), GPUCTX_OWNED, NULL));
    test_hold *hold = write_late(test_exec(heir), block, POOL);
    CHECK_OK(gpuctx_free(maker, block));
    check_taker_waits(maker, hold);
    CHECK_OK(gpuctx_destroy(maker));
    CHECK_OK(gpuctx_destroy(heir));
}

static void the_origin_outlasts_a_release(void)
{
    confine_pool(POOL);
    gpuctx *maker = with_stream();
    void *block = test_malloc(maker, POOL);
    CHECK_OK(gpuctx_release(maker));
    test_hold *hold = write_late(test_exec(maker), block, POOL);
    CHECK_OK(gpuctx_free(test_current(), block));
    check_taker_waits(test_current(), hold);
    CHECK_OK(gpuctx_destroy(maker));
}

static void a_stream_is_an_origin_until_its_last_promise_ends(void)
{
    confine_pool(POOL);
    gpuctx *lender = with_stream();
    gpuctx *borrower = test_create(0);
    gpuctx_stream stream = test_exec(lender);
    CHECK_OK(gpuctx_adopt_stream(borrower, GPUCTX_EXEC, stream, GPUCTX_BORROWED, NULL));
    void *block = block_on(stream, POOL);
    CHECK_OK(gpuctx_destroy(borrower));
    test_hold *hold = write_late(stream, block, POOL);
    CHECK_OK(gpuctx_free(test_current(), block));
    check_taker_waits(test_current(), hold);
    CHECK_OK(gpuctx_destroy(lender));
}

static void the_freeing_context_may_end_first(void)
{
    confine_pool(POOL);
    gpuctx *freer = with_stream();
    void *blocks[] = {test_malloc(test_current(), POOL / 2), test_malloc(test_current(), POOL / 2)};
    test_hold *hold = write_late(test_exec(test_current()), blocks[0], POOL / 2);
    CHECK_OK(gpuctx_free(freer, blocks[0]));
    CHECK_OK(gpuctx_free(freer, blocks[1]));
    CHECK_OK(gpuctx_destroy(freer));
    check_next_owner_waits(&hold, 1);
}

static void a_buffer_with_no_context(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    gpuctx_buffer *buffer = NULL;
    REQUIRE_OK(gpuctx_buffer_create(ctx, GPUCTX_MEMORY_DEVICE, POOL, &buffer));
    test_hold *hold = write_late(test_exec(ctx), gpuctx_buffer_data(buffer), POOL);
    CHECK_OK(gpuctx_buffer_release(NULL, buffer));
    check_next_owner_waits(&hold, 1);
}

static void a_table_with_no_context(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    gpuctx_table *table = NULL;
    REQUIRE_OK(gpuctx_table_create(ctx, 1, &table));
    REQUIRE_OK(gpuctx_table_set(ctx, table, "zeros", NULL, 4 * POOL, 0));
    REQUIRE_OK(gpuctx_table_update(ctx, table));
    CHECK_OK(gpuctx_sync(ctx));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_table_destroy(NULL, table));
    size_t held = test_stats(0).held_bytes;
    gpuctx *next = with_stream();
    test_malloc(next, 4 * POOL);
    CHECK_THAT(test_stats(0).held_bytes, >, held);
    test_release(hold);
    CHECK_OK(gpuctx_destroy(next));
}

static void a_pinned_block(void)
{
    warm_up();
    test_option("pinned_limit", "%zu", POOL);
    gpuctx *maker = with_stream();
    gpuctx *freer = test_current();
    test_exec(freer);
    for (int way = 0; way <= ROUNDS; way++) {
        gpuctx_buffer *buffer = NULL;
        void *block = NULL;
        REQUIRE_OK(gpuctx_buffer_create(maker, GPUCTX_MEMORY_PINNED, POOL, &buffer));
        test_hold *hold =
            test_hold_for(way % 2 ? test_special(maker) : test_exec(maker), 2 * SETTLE_MS);
        if (way < ROUNDS) {
            CHECK_OK(gpuctx_buffer_detach(buffer, &block));
            CHECK_OK(gpuctx_host_free(freer, block));
        }
        CHECK_OK(gpuctx_buffer_release(NULL, buffer));
        block = pinned_block(freer, POOL);
        CHECK(!test_is_held(hold));
        CHECK_OK(gpuctx_host_free(NULL, block));
    }
    CHECK_OK(gpuctx_destroy(maker));
}

static void a_declared_access_delays_the_reuse(void)
{
    confine_pool(POOL);
    gpuctx *maker = test_current();
    gpuctx *user = with_stream();
    for (int ended = 0; ended < 2; ended++) {
        char *block = test_malloc(maker, POOL);
        REQUIRE_OK(gpuctx_access_begin(user, 1, &(gpuctx_intent){block + 100, GPUCTX_WRITE}));
        test_hold *hold = write_late(test_exec(user), block, POOL);
        if (ended)
            CHECK_OK(gpuctx_access_end(user));
        CHECK_OK(gpuctx_free(maker, block));
        if (!ended)
            CHECK_OK(gpuctx_access_end(user));
        check_taker_waits(maker, hold);
    }
    CHECK_OK(gpuctx_destroy(user));
}

static void option_debug_waits_for_the_origin_too(void)
{
    test_option("debug", "on");
    warm_up();
    gpuctx *maker = with_stream();
    void *block = test_malloc(maker, 4096);
    test_hold *hold = test_hold_for(test_exec(maker), 2 * SETTLE_MS);
    CHECK_OK(gpuctx_free(test_current(), block));
    CHECK(!test_is_held(hold));
    CHECK_OK(gpuctx_destroy(maker));
}

static void a_capturing_home_keeps_its_capture_and_the_block(void)
{
    confine_pool(POOL);
    gpuctx *maker = with_stream();
    gpuctx *freer = test_current();
    for (int seen = 0; seen < 2; seen++) {
        void *block = test_malloc(maker, POOL);
        test_hold *hold = write_late(test_exec(maker), block, POOL);
        test_graph graph;
        test_capture_begin(test_exec(maker), GX_MODE_GLOBAL);
        if (seen)
            CHECK_OK(gpuctx_scratch_pop(maker, 0));
        CHECK_OK(gpuctx_free(freer, block));
        CHECK_STATUS(gpuctx_malloc(freer, POOL, &block), GPUCTX_ERR_NO_MEMORY);
        REQUIRE(CHECK_THAT(test_capture_end(test_exec(maker), &graph), ==, GX_SUCCESS));
        CHECK_THAT(test_stats(0).live_bytes, ==, seen ? POOL : 0);
        test_graph_destroy(&graph);
        CHECK(live_falls_to_zero());
        make_a_call(maker);
        check_taker_waits(freer, hold);
    }
    CHECK_OK(gpuctx_destroy(maker));
}

enum { MAKERS = 40, FREES = 20000 };

static void many_frees_share_an_event(void)
{
    gpuctx *freer = test_current();
    gpuctx *makers[MAKERS];
    test_exec(freer);
    for (size_t i = 0; i < MAKERS; i++)
        makers[i] = with_stream();
    uint64_t records = 0;
    for (size_t i = 0; i < FREES; i++) {
        void *block = test_malloc(makers[i % MAKERS], 4096);
        records -= test_calls(CALL(event_record));
        CHECK_OK(gpuctx_free(freer, block));
        records += test_calls(CALL(event_record));
    }
    CHECK_THAT(records, <, FREES / 32);
    for (size_t i = 0; i < MAKERS; i++)
        CHECK_OK(gpuctx_destroy(makers[i]));
    check_pool_empties(0);
}

static void contexts_that_free_for_each_other_hold_little(void)
{
    gpuctx *pair[] = {with_stream(), with_stream()};
    for (size_t i = 0; i < 1000; i++) {
        CHECK_OK(gpuctx_free(pair[i % 2], test_malloc(pair[1 - i % 2], 4 * GX_MIB)));
        test_stream_sync(test_exec(pair[i % 2]));
    }
    CHECK_THAT(test_stats(0).held_peak, <=, 128 * GX_MIB);
    CHECK_OK(gpuctx_destroy(pair[0]));
    CHECK_OK(gpuctx_destroy(pair[1]));
}

ON_BOTH_BACKINGS(
    TEST_CASE(on_another_context), TEST_CASE(from_a_destructor_with_or_without_a_context),
    TEST_CASE(between_any_two_kinds_of_stream), TEST_CASE(the_origin_may_end_first),
    TEST_CASE(the_origin_follows_a_move_and_a_new_stream), TEST_CASE(the_origin_outlasts_a_release),
    TEST_CASE(a_stream_is_an_origin_until_its_last_promise_ends),
    TEST_CASE(the_freeing_context_may_end_first), TEST_CASE(a_buffer_with_no_context),
    TEST_CASE(a_table_with_no_context), TEST_CASE(a_pinned_block),
    TEST_CASE(a_declared_access_delays_the_reuse), TEST_CASE(option_debug_waits_for_the_origin_too),
    TEST_CASE(a_capturing_home_keeps_its_capture_and_the_block),
    TEST_CASE(many_frees_share_an_event), TEST_CASE(contexts_that_free_for_each_other_hold_little))
