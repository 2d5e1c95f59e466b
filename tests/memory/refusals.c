/* A request is refused only if the driver has no more, and then changes nothing. */
#include "common.h"

#define CARD (8 * GX_GIB)
#define RESERVE (CARD / 2)

static void model_card(void)
{
    test_needs_host("it fills the card");
    test_option("host_device_size", "%zu", CARD);
    test_start_library();
}

static gpuctx_status ask_for(size_t bytes)
{
    return gpuctx_malloc(test_current(), bytes, &(void *){NULL});
}

/* Every size from too large down to `largest`, which is the first to be served. */
static void check_reserve_outlasts_refusals(size_t largest)
{
    size_t held = test_stats(0).held_bytes;
    for (size_t excess = 2 * GX_GIB; excess >= GX_MIB / 2; excess /= 2) {
        CHECK_STATUS(ask_for(largest + excess), GPUCTX_ERR_NO_MEMORY);
        CHECK_STATUS(gpuctx_reserve(0, largest + excess), GPUCTX_ERR_NO_MEMORY);
        CHECK_STATUS(gpuctx_malloc_exportable(test_current(), largest + excess, &(void *){NULL}),
                     GPUCTX_ERR_NO_MEMORY);
        REQUIRE(CHECK_THAT(test_stats(0).held_bytes, ==, held));
    }
    CHECK_OK(ask_for(largest));
}

static void a_neighbour_does_not_get_the_reserve(void)
{
    model_card();
    REQUIRE_OK(gpuctx_reserve(0, RESERVE));
    void *neighbours = test_buffer_create(GX_DEVICE, 0, 3 * GX_GIB);
    check_reserve_outlasts_refusals(5 * GX_GIB);
    test_buffer_destroy(neighbours);
}

/* The live bytes alone leave room under the limit, but the piece that they lie in cannot go. */
static void nor_does_a_refusal_at_the_limit_give_it_back(void)
{
    model_card();
    if (!on_pages())
        test_skip("the reserve is one slab, which the block keeps");
    test_option("device_limit", "%zu", RESERVE);
    REQUIRE_OK(gpuctx_reserve(0, RESERVE));
    void *first = test_malloc(test_current(), GX_GIB + GX_MIB);
    test_malloc(test_current(), GX_MIB);
    CHECK_OK(gpuctx_free(test_current(), first));
    CHECK_STATUS(ask_for(RESERVE - GX_MIB), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(test_stats(0).held_bytes, ==, RESERVE);
    CHECK_OK(ask_for(RESERVE - 2 * GX_MIB));
}

/* The lowest hole is long enough, but only the idle memory at the top makes the request fit. */
static void the_last_idle_bytes_are_joined_wherever_they_lie(void)
{
    model_card();
    if (!on_pages())
        test_skip("a slab cannot be lengthened");
    gpuctx *ctx = test_current();
    void *first = test_malloc(ctx, GX_GIB);
    test_malloc(ctx, 123 * GX_MIB);
    CHECK_OK(gpuctx_free(ctx, first));
    CHECK_OK(gpuctx_trim(0, 0));
    test_option("device_limit", "800M");
    REQUIRE_OK(gpuctx_reserve(0, 500 * GX_MIB));
    CHECK_OK(ask_for(677 * GX_MIB));
}

static void a_slab_needs_no_whole_page(void)
{
    model_card();
    if (on_pages())
        test_skip("pieces do");
    void *idle = test_malloc(test_current(), GX_GIB);
    test_malloc(test_current(), CARD - GX_GIB - GX_MIB);
    CHECK_OK(gpuctx_free(test_current(), idle));
    CHECK_OK(ask_for(GX_GIB + GX_MIB / 2));
}

static void what_graphs_have_left_can_be_had(void)
{
    model_card();
    for (size_t bytes = GX_KIB; bytes < CARD; bytes *= 64) {
        gx_host_set_graph_leftovers(0, CARD - test_stats(0).held_bytes);
        CHECK_OK(ask_for(bytes));
    }
    gx_host_set_graph_leftovers(0, CARD - test_stats(0).held_bytes);
    CHECK_OK(ask_for(CARD / 2));
}

/* The driver shows a sixteenth of what it can give, as it shows none of CUDA's own pools. */
static void idle_pieces_are_traded_whatever_the_driver_calls_free(void)
{
    model_card();
    gx_host_set_integrated(true);
    void *first = test_malloc(test_current(), CARD / 4);
    test_malloc(test_current(), CARD / 4);
    CHECK_OK(gpuctx_free(test_current(), first));
    CHECK_OK(ask_for(CARD / 4 * 3));
    gx_host_set_integrated(false);
}

ON_BOTH_BACKINGS(TEST_CASE(a_neighbour_does_not_get_the_reserve),
                 TEST_CASE(nor_does_a_refusal_at_the_limit_give_it_back),
                 TEST_CASE(the_last_idle_bytes_are_joined_wherever_they_lie),
                 TEST_CASE(a_slab_needs_no_whole_page), TEST_CASE(what_graphs_have_left_can_be_had),
                 TEST_CASE(idle_pieces_are_traded_whatever_the_driver_calls_free))
