/* What gpuctx_get_available promises, a request gets. And the peaks can start again. */
#include "common.h"

#define LIMIT (256 * GX_MIB)

/* Sizes are rounded to pages on both sides, and the driver keeps a little. */
#define SLACK (8 * GX_MIB)

static size_t available(void)
{
    size_t bytes = 0;
    REQUIRE_OK(gpuctx_get_available(0, &bytes));
    return bytes;
}

/* A block of that size can be had, and one that is `slack` larger cannot. */
static size_t check_available(gpuctx *ctx, size_t slack)
{
    const size_t bytes = available();
    void *block = NULL;
    CHECK_OK(gpuctx_malloc(ctx, bytes, &block));
    CHECK_OK(gpuctx_free(ctx, block));
    block = NULL;
    CHECK_STATUS(gpuctx_malloc(ctx, available() + slack, &block), GPUCTX_ERR_NO_MEMORY);
    CHECK_OK(gpuctx_free(ctx, block));
    return bytes;
}

static void the_limit_and_live_blocks_count(void)
{
    test_option("device_limit", "%zu", LIMIT);
    CHECK_THAT(check_available(test_current(), 1), ==, LIMIT);
    CHECK_OK(gpuctx_trim(0, 0));
    test_malloc(test_current(), 101 * GX_MIB);
    CHECK_THAT(check_available(test_current(), 1), ==, LIMIT - 101 * GX_MIB);
    test_option("device_limit", "64M");
    CHECK_THAT(available(), ==, 0);
}

static void so_does_a_limit_that_ends_inside_a_page(void)
{
    test_option("device_limit", "101M");
    CHECK_THAT(check_available(test_current(), 1), ==, (on_pages() ? 100 : 101) * GX_MIB);
}

static void freed_memory_counts_wherever_it_is(void)
{
    test_option("device_limit", "%zu", LIMIT);
    warm_up();
    gpuctx *other = test_create(0);
    void *block = test_malloc(other, LIMIT);
    CHECK_THAT(available(), ==, 0);
    test_hold *hold = test_hold_stream(test_exec(other));
    CHECK_OK(gpuctx_free(other, block));
    const uint64_t recorded = test_calls(CALL(event_record));
    CHECK_THAT(available(), ==, LIMIT);
    CHECK(test_is_held(hold));
    CHECK_THAT(test_calls(CALL(event_record)), ==, recorded);
    test_release(hold);
    check_available(test_current(), 1);
    CHECK_OK(gpuctx_destroy(other));
}

static void a_graphs_memory_does_not(void)
{
    test_option("device_limit", "%zu", LIMIT);
    gpuctx *ctx = test_current();
    for (int in_group = 0; in_group < 2; in_group++) {
        gpuctx_graph *graph = NULL;
        CHECK_OK(gpuctx_trim(0, 0));
        REQUIRE_OK(in_group ? gpuctx_graph_begin_sharing(ctx, NULL) : gpuctx_graph_begin(ctx));
        void *block = test_malloc(ctx, LIMIT / 4);
        CHECK_OK(gpuctx_free(ctx, block));
        REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
        CHECK_THAT(check_available(ctx, 1), ==, LIMIT / 4 * 3);
        CHECK_OK(gpuctx_graph_destroy(graph));
        CHECK_THAT(check_available(ctx, 1), ==, LIMIT);
    }
}

static void nor_does_it_join_the_gaps_on_either_side(void)
{
    confine_pool(96 * GX_MIB);
    gpuctx *ctx = test_current();
    gpuctx_graph *graph = NULL;
    test_exec(ctx);
    REQUIRE_OK(gpuctx_set_sealed(0, 1));
    void *before = test_malloc(ctx, 32 * GX_MIB);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 32 * GX_MIB)));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    CHECK_OK(gpuctx_free(ctx, before));
    CHECK_THAT(available(), ==, 32 * GX_MIB);
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void a_sealed_pool_has_only_what_it_holds(void)
{
    test_exec(test_current());
    REQUIRE_OK(gpuctx_reserve(0, 32 * GX_MIB));
    REQUIRE_OK(gpuctx_set_sealed(0, 1));
    CHECK_THAT(available(), ==, 32 * GX_MIB);
    test_malloc(test_current(), available());
}

static void guard_bytes_are_left_out(void)
{
    test_option("device_limit", "8M");
    test_option("debug", "1");
    CHECK_THAT(check_available(test_current(), 1), >, 8 * GX_MIB - GX_KIB);
}

static void the_whole_card_can_be_had(void)
{
    gpuctx *ctx = test_current();
    gpuctx_device_info card = {.struct_size = sizeof card};
    REQUIRE_OK(gpuctx_get_device_info(0, &card));
    test_exec(ctx);
    CHECK_THAT(check_available(ctx, SLACK), >, card.total_bytes / 10 * 9);
    CHECK_OK(gpuctx_trim(0, 0));
    void *blocks[16];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        blocks[i] = test_malloc(ctx, card.total_bytes / 20);
    for (size_t i = 0; i < TEST_COUNT(blocks); i += 2)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    CHECK_THAT(check_available(ctx, SLACK), >, card.total_bytes / 2);
}

static void it_holds_however_blocks_are_scattered(void)
{
    test_option("device_limit", "%zu", LIMIT);
    gpuctx *contexts[] = {test_current(), test_create(0)};
    test_random random = test_random_start(0);
    void *blocks[200] = {0};
    for (size_t step = 1; step <= 6000; step++) {
        gpuctx *ctx = contexts[test_random_below(&random, 2)];
        void **block = &blocks[test_random_below(&random, TEST_COUNT(blocks))];
        CHECK_OK(gpuctx_free(ctx, *block));
        *block = NULL;
        if (test_random_below(&random, 2))
            (void)gpuctx_malloc(ctx, test_random_size(&random, 1, 32 * GX_MIB), block);
        if (step % 100 == 0)
            check_available(ctx, SLACK);
    }
    CHECK_OK(gpuctx_destroy(contexts[1]));
}

static void ask_or_churn(size_t index, void *unused)
{
    (void)unused;
    for (size_t i = 0; i < 300; i++) {
        if (index % 4 == 0) {
            CHECK_THAT(available(), <=, LIMIT);
            CHECK_OK(gpuctx_reset_peaks(0));
        }
        CHECK_OK(gpuctx_free(test_current(), test_malloc(test_current(), (i + 1) * 4 * GX_KIB)));
    }
}

static void both_calls_go_beside_other_threads(void)
{
    test_option("device_limit", "%zu", LIMIT);
    test_run_threads(16, ask_or_churn, NULL);
    CHECK_THAT(check_available(test_current(), 1), ==, LIMIT);
}

static void the_peaks_start_again(void)
{
    gpuctx *ctx = test_current();
    test_malloc(ctx, 2 * GX_MIB);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 64 * GX_MIB)));
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 8 * GX_MIB)));
    CHECK_OK(gpuctx_reset_peaks(0));
    CHECK_THAT(test_stats(0).live_peak, ==, 2 * GX_MIB);
    CHECK_THAT(test_stats(0).held_peak, >=, 66 * GX_MIB);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 4 * GX_MIB)));
    CHECK_THAT(test_stats(0).live_peak, ==, 6 * GX_MIB);

    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_OK(gpuctx_reset_peaks(0));
    CHECK_THAT(test_stats(0).held_peak, ==, test_stats(0).held_bytes);
    CHECK_THAT(test_stats(0).held_peak, <, 64 * GX_MIB);
}

static void resetting_them_starts_no_device(void)
{
    gpuctx_device_info card = {.struct_size = sizeof card};
    CHECK_OK(gpuctx_reset_peaks(0));
    REQUIRE_OK(gpuctx_get_device_info(0, &card));
    CHECK(!card.initialized);
}

ON_BOTH_BACKINGS(TEST_CASE(the_limit_and_live_blocks_count),
                 TEST_CASE(so_does_a_limit_that_ends_inside_a_page),
                 TEST_CASE(freed_memory_counts_wherever_it_is), TEST_CASE(a_graphs_memory_does_not),
                 TEST_CASE(nor_does_it_join_the_gaps_on_either_side),
                 TEST_CASE(a_sealed_pool_has_only_what_it_holds),
                 TEST_CASE(guard_bytes_are_left_out), TEST_CASE(the_whole_card_can_be_had),
                 TEST_CASE(it_holds_however_blocks_are_scattered),
                 TEST_CASE(both_calls_go_beside_other_threads), TEST_CASE(the_peaks_start_again),
                 TEST_CASE(resetting_them_starts_no_device))
