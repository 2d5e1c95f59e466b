/* How the pool gets its memory: the size and abilities of pieces, and who waits for a growth. */
#include "common.h"

static void model_card(const char *size)
{
    test_needs_host("it looks at the driver's pieces");
    test_option("host_device_size", "%s", size);
}

static size_t piece_at(const void *ptr)
{
    return gx_host_piece_at(ptr).bytes;
}

static void pieces_follow_the_growth_and_the_card(void)
{
    model_card("80G");
    gpuctx *ctx = test_current();
    CHECK_THAT(piece_at(test_malloc(ctx, 2 * GX_MIB)), ==, 2 * GX_MIB);
    CHECK_THAT(piece_at(test_malloc(ctx, 10 * GX_MIB)), ==, 10 * GX_MIB);
    uint64_t before = test_calls(CALL(piece_create));
    CHECK_THAT(piece_at(test_malloc(ctx, 40 * GX_GIB)), ==, 64 * GX_MIB);
    CHECK_THAT(test_calls(CALL(piece_create)) - before, ==, 640);
    CHECK_THAT(test_stats(0).held_bytes, ==, 40 * GX_GIB + 12 * GX_MIB);
}

static void pieces_follow_the_limit(void)
{
    model_card("80G");
    test_option("device_limit", "8G");
    CHECK_THAT(piece_at(test_malloc(test_current(), GX_GIB)), ==, 8 * GX_MIB);
}

static void pieces_follow_what_neighbours_leave(void)
{
    model_card("80G");
    void *theirs = test_buffer_create(GX_DEVICE, 0, 76 * GX_GIB);
    CHECK_THAT(piece_at(test_malloc(test_current(), GX_GIB)), ==, 4 * GX_MIB);
    test_buffer_destroy(theirs);
}

static void they_do_so_also_after_a_small_first_block(void)
{
    model_card("140G");
    void *theirs = test_buffer_create(GX_DEVICE, 0, 136 * GX_GIB);
    test_malloc(test_current(), 512);
    char *block = test_malloc(test_current(), 100 * GX_MIB);
    CHECK_THAT(piece_at(block + 50 * GX_MIB), ==, 4 * GX_MIB);
    test_buffer_destroy(theirs);
}

static void many_small_growths_come_in_larger_pieces(void)
{
    model_card("80G");
    for (size_t i = 0; i < 16384; i++)
        test_malloc(test_current(), GX_MIB);
    CHECK_THAT(test_calls(CALL(piece_create)), <, 3000);
    CHECK_THAT(test_stats(0).held_bytes, <, 16 * GX_GIB + 64 * GX_MIB);
}

static void a_pool_that_is_being_filled_grows_by_whole_pieces(void)
{
    model_card("80G");
    test_random random = test_random_start(0);
    while (test_stats(0).live_bytes < 24 * GX_GIB)
        test_malloc(test_current(), test_random_size(&random, 64 * GX_KIB, 32 * GX_MIB));
    CHECK_THAT(test_calls(CALL(piece_create)), <, 450);
    CHECK_THAT(test_stats(0).held_bytes, <, test_stats(0).live_bytes + 128 * GX_MIB);
}

static void a_piece_that_a_live_block_touches_stays(void)
{
    model_card("80G");
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, GX_GIB)));
    void *kept = test_malloc(ctx, 100 * GX_MIB);
    CHECK_OK(gpuctx_fill(ctx, kept, 7, 100 * GX_MIB));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, 128 * GX_MIB);
    CHECK(test_all_bytes(test_exec(ctx), kept, 7, 100 * GX_MIB));
}

static void pieces_shrink_where_survivors_strand_the_card(void)
{
    enum { PIECES = 1000, SURVIVORS = 100 };
    static void *blocks[PIECES];
    model_card("64G");
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 64 * GX_MIB * PIECES)));
    for (size_t i = 0; i < PIECES; i++) {
        bool survives = i % (PIECES / SURVIVORS) == 0;
        if (survives)
            test_malloc(ctx, GX_MIB);
        blocks[i] = test_malloc(ctx, (survives ? 63 : 64) * GX_MIB);
    }
    for (size_t i = 0; i < PIECES; i++)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    char *moved = test_malloc(ctx, 8 * GX_GIB);
    CHECK_THAT(piece_at(moved + 4 * GX_GIB), ==, 16 * GX_MIB);
}

static void pieces_get_the_abilities_that_the_device_grants(void)
{
    static const unsigned all = GX_PIECE_RDMA | GX_PIECE_DESCRIPTOR | GX_PIECE_FABRIC;
    static const unsigned refusals[] = {0, GX_PIECE_FABRIC, GX_PIECE_FABRIC | GX_PIECE_RDMA,
                                        GX_PIECE_FABRIC | GX_PIECE_DESCRIPTOR, all};
    model_card("80G");
    for (size_t i = 0; i < TEST_COUNT(refusals); i++) {
        gx_host_refuse_abilities(refusals[i]);
        test_malloc(test_current(), 2 * GX_MIB);
        uint64_t before = test_calls(CALL(piece_create));
        void *block = test_malloc(test_current(), 2 * GX_MIB);
        CHECK_THAT(gx_host_piece_at(block).abilities, ==, all & ~refusals[i]);
        CHECK_THAT(test_calls(CALL(piece_create)) - before, ==, 1);
        CHECK_OK(gpuctx_shutdown());
    }
    gx_host_refuse_abilities(0);
}

static void an_integrated_device_is_not_judged_by_its_free_bytes(void)
{
    model_card("8G");
    gx_host_set_integrated(true);
    void *block = NULL;
    CHECK_OK(gpuctx_malloc(test_current(), 6 * GX_GIB, &block));
    CHECK_STATUS(gpuctx_malloc(test_current(), 6 * GX_GIB, &block), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(test_stats(0).held_bytes, ==, 6 * GX_GIB);
    gx_host_set_integrated(false);
}

static void grow_by_a_gib(void *block)
{
    *(void **)block = test_malloc(test_current(), GX_GIB);
}

static void a_large_growth_holds_up_no_other(void)
{
    gpuctx *ctx = test_current();
    test_malloc(ctx, 256);
    void *large = NULL;
    test_stall_call(CALL(piece_create), 2);
    pthread_t grower = test_thread_start(grow_by_a_gib, &large);
    REQUIRE(CHECK(test_await_stall()));
    void *small = test_malloc(ctx, 8 * GX_MIB);
    CHECK_OK(gpuctx_trim(0, 0));
    test_end_stall();
    test_thread_join(grower);
    CHECK(!overlap(small, 8 * GX_MIB, large, GX_GIB));
    CHECK_THAT(test_stats(0).held_bytes, <=, GX_GIB + 12 * GX_MIB);
}

static void end_stall_soon(void *unused)
{
    (void)unused;
    test_sleep_ms(SETTLE_MS);
    test_end_stall();
}

static void two_growths_keep_to_one_limit(void)
{
    test_option("device_limit", "1536M");
    gpuctx *ctx = test_current();
    void *large = NULL;
    test_stall_call(CALL(piece_create), 2);
    pthread_t grower = test_thread_start(grow_by_a_gib, &large);
    REQUIRE(CHECK(test_await_stall()));
    test_malloc(ctx, 512 * GX_MIB);
    pthread_t ender = test_thread_start(end_stall_soon, NULL);
    void *block = NULL;
    CHECK_STATUS(gpuctx_malloc(ctx, 8 * GX_MIB, &block), GPUCTX_ERR_NO_MEMORY);
    test_thread_join(ender);
    test_thread_join(grower);
    CHECK_THAT(test_stats(0).held_peak, ==, 1536 * GX_MIB);
}

static void trim(void *unused)
{
    (void)unused;
    CHECK_OK(gpuctx_trim(0, 0));
}

static void a_trim_holds_up_no_growth(void)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, GX_GIB)));
    test_stall_call(CALL(pages_unmap), 2);
    pthread_t trimmer = test_thread_start(trim, NULL);
    REQUIRE(CHECK(test_await_stall()));
    test_malloc(ctx, 8 * GX_MIB);
    test_end_stall();
    test_thread_join(trimmer);
    CHECK_THAT(test_stats(0).held_bytes, ==, 8 * GX_MIB);
}

static void a_warm_step_asks_the_driver_for_nothing(void)
{
    enum { BLOCKS = 304 }; /* 95% of the card */
    model_card("80G");
    gpuctx *ctx = test_current();
    void *blocks[BLOCKS];
    for (int step = 0; step < 6; step++) {
        test_hold *hold = test_hold_stream(test_exec(ctx));
        for (int unsynced = 0; unsynced < 2; unsynced++) {
            for (size_t i = 0; i < BLOCKS; i++)
                blocks[i] = test_malloc(ctx, 256 * GX_MIB);
            for (size_t i = BLOCKS; i--;)
                CHECK_OK(gpuctx_free(ctx, blocks[i]));
        }
        test_release(hold);
        CHECK_OK(gpuctx_sync(ctx));
        CHECK_THAT(test_stats(0).driver_allocations, ==, BLOCKS);
    }
}

TEST_MAIN(TEST_CASE(pieces_follow_the_growth_and_the_card), TEST_CASE(pieces_follow_the_limit),
          TEST_CASE(pieces_follow_what_neighbours_leave),
          TEST_CASE(they_do_so_also_after_a_small_first_block),
          TEST_CASE(many_small_growths_come_in_larger_pieces),
          TEST_CASE(a_pool_that_is_being_filled_grows_by_whole_pieces),
          TEST_CASE(a_piece_that_a_live_block_touches_stays),
          TEST_CASE(pieces_shrink_where_survivors_strand_the_card),
          TEST_CASE(pieces_get_the_abilities_that_the_device_grants),
          TEST_CASE(an_integrated_device_is_not_judged_by_its_free_bytes),
          TEST_CASE(a_large_growth_holds_up_no_other), TEST_CASE(two_growths_keep_to_one_limit),
          TEST_CASE(a_trim_holds_up_no_growth), TEST_CASE(a_warm_step_asks_the_driver_for_nothing))
