/* What the pool does not take, make or move without need. */
#include "common.h"
#include "heap/map.h"

#define PIECE (8 * GX_MIB)

static void use_a_piece(gpuctx *ctx)
{
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, PIECE)));
}

/* With no streams, what is taken from a cache is idle at once. */
static void a_cache_that_is_not_in_use_is_taken_before_the_pool_grows(void)
{
    gpuctx *other = test_create(0);
    use_a_piece(other);
    size_t held = test_stats(0).held_bytes;
    use_a_piece(test_current());
    CHECK_THAT(test_stats(0).held_bytes, ==, held);
    CHECK_OK(gpuctx_destroy(other));
}

static void a_cache_that_is_taken_keeps_its_gaps(void)
{
    gpuctx *other = test_create(0);
    char *small = test_malloc(other, 4096);
    use_a_piece(other);
    size_t held = test_stats(0).held_bytes;
    use_a_piece(test_current());
    CHECK_THAT(test_stats(0).held_bytes, ==, held);
    CHECK_THAT(gx_state_of(gx_map_peek((uintptr_t)small + 4096)), ==, GX_CACHED);
    CHECK_OK(gpuctx_destroy(other));
}

/* A flush would record an event. */
static void a_cache_keeps_its_own_blocks_after_a_flush(void)
{
    gpuctx *ctx = test_current();
    test_exec(ctx);
    void *blocks[200];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        blocks[i] = test_malloc(ctx, 64 * GX_KIB);
    use_a_piece(ctx);
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    uint64_t records = test_calls(CALL(event_record));
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    CHECK_THAT(test_calls(CALL(event_record)), ==, records);
}

static void having_freed_the_blocks_of_others_does_not_change_that(void)
{
    gpuctx *other = test_create(0);
    CHECK_OK(gpuctx_free(test_current(), test_malloc(other, 16 * PIECE)));
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    a_cache_keeps_its_own_blocks_after_a_flush();
    CHECK_OK(gpuctx_destroy(other));
}

static void a_rising_size_lengthens_the_tail(void)
{
    if (!on_pages())
        test_skip("a slab cannot be lengthened");
    gpuctx *ctx = test_current();
    for (size_t bytes = PIECE; bytes <= 4 * PIECE; bytes += PIECE)
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, bytes)));
    CHECK_THAT(test_stats(0).held_bytes, ==, 4 * PIECE);
}

static void many_refills_do_not_enlarge_the_slabs(void)
{
    enum { BLOCKS = 80 };
    for (int i = 0; i < BLOCKS; i++)
        pinned_block(test_current(), 2 * GX_MIB);
    size_t live = 2 * GX_MIB * BLOCKS;
    CHECK_THAT(test_stats(0).pinned_held_bytes, <=, live + live / 8);
}

static void a_shortage_makes_no_stream_if_there_is_nothing_to_wait_for(void)
{
    test_option("device_limit", "%zu", 2 * PIECE);
    gpuctx *other = test_create(0);
    void *blocks[] = {test_malloc(other, PIECE), test_malloc(other, PIECE)};
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        CHECK_OK(gpuctx_free(other, blocks[i]));
    test_malloc(other, 2 * PIECE);
    CHECK_THAT(test_stats(0).streams, ==, 0);
    CHECK_OK(gpuctx_destroy(other));
}

ON_BOTH_BACKINGS(TEST_CASE(a_cache_that_is_not_in_use_is_taken_before_the_pool_grows),
                 TEST_CASE(a_cache_that_is_taken_keeps_its_gaps),
                 TEST_CASE(a_cache_keeps_its_own_blocks_after_a_flush),
                 TEST_CASE(having_freed_the_blocks_of_others_does_not_change_that),
                 TEST_CASE(a_rising_size_lengthens_the_tail),
                 TEST_CASE(many_refills_do_not_enlarge_the_slabs),
                 TEST_CASE(a_shortage_makes_no_stream_if_there_is_nothing_to_wait_for))
