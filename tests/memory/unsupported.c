/* Devices that refuse a step of mapping which they claim to support, as under WSL2. */
#include "common.h"

enum { ALL = GX_PIECE_RDMA | GX_PIECE_DESCRIPTOR | GX_PIECE_FABRIC, BYTES = 8 << 20 };

static const gx_host_mapping_step steps[] = {GX_HOST_RESERVE, GX_HOST_CREATE, GX_HOST_MAP,
                                             GX_HOST_ALLOW};
static const int calls_of_steps[] = {CALL(range_reserve), CALL(piece_create), CALL(piece_map),
                                     CALL(pages_allow)};

static void model_card(void)
{
    test_needs_host("it changes what the device can do");
    test_option("host_device_size", "256M");
    test_option("backing", "auto");
    test_option("debug", "off");
}

static void start_again(void)
{
    REQUIRE_OK(gpuctx_shutdown());
    gx_host_restore();
    model_card();
}

static void model_wsl2(void)
{
    model_card();
    gx_host_refuse_step(GX_HOST_ALLOW, GX_PIECE_RDMA, GX_UNKNOWN);
    gx_host_set_access_room(32 * GX_MIB);
}

static void *usable_block(size_t bytes)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, bytes);
    CHECK_OK(gpuctx_fill(ctx, block, 3, BYTES));
    CHECK(test_all_bytes(test_exec(ctx), block, 3, BYTES));
    return block;
}

static bool is_in_a_slab(const void *block)
{
    return gx_host_piece_at(block).bytes == 0;
}

static unsigned abilities_of_a_new_block(void)
{
    return gx_host_piece_at(usable_block(BYTES)).abilities;
}

static void an_ability_that_any_step_refuses_is_done_without(void)
{
    for (size_t i = 1; i < TEST_COUNT(steps); i++) {
        start_again();
        gx_host_refuse_step(steps[i], GX_PIECE_RDMA, GX_UNKNOWN);
        CHECK_THAT(abilities_of_a_new_block(), ==, GX_PIECE_DESCRIPTOR);
        uint64_t before = test_calls(CALL(piece_create));
        test_malloc(test_current(), 2 * GX_MIB);
        CHECK_THAT(test_calls(CALL(piece_create)) - before, ==, 1);
    }
}

static void a_step_that_no_piece_passes_leads_to_slabs(void)
{
    for (size_t i = 0; i < TEST_COUNT(steps); i++) {
        start_again();
        gx_host_refuse_step(steps[i], 0, i % 2 ? GX_NOT_SUPPORTED : GX_UNKNOWN);
        CHECK(is_in_a_slab(usable_block(BYTES)));
        uint64_t before = test_calls(calls_of_steps[i]);
        CHECK(is_in_a_slab(usable_block(128 * GX_MIB)));
        CHECK_THAT(test_calls(calls_of_steps[i]), ==, before);
        CHECK_STATUS(gpuctx_malloc(test_current(), 128 * GX_MIB, &(void *){NULL}),
                     GPUCTX_ERR_NO_MEMORY);
    }
}

static void pinned_pieces_lead_to_slabs_too(void)
{
    for (size_t i = 0; i < TEST_COUNT(steps); i++) {
        start_again();
        test_option("pinned_backing", "pages");
        gx_host_refuse_step(steps[i], 0, GX_NOT_SUPPORTED);
        CHECK(is_in_a_slab(pinned_block(test_current(), BYTES)));
        CHECK_THAT(test_live(TEST_PINNED_BUFFERS), ==, 1);
    }
}

static void a_device_that_understates_its_room_gets_slabs_too(void)
{
    model_card();
    gx_host_set_integrated(true);
    gx_host_refuse_step(GX_HOST_CREATE, 0, GX_NOT_SUPPORTED);
    CHECK(is_in_a_slab(usable_block(128 * GX_MIB)));
}

static void a_group_of_graphs_may_be_the_first_to_find_out(void)
{
    model_card();
    gx_host_refuse_step(GX_HOST_MAP, 0, GX_NOT_SUPPORTED);
    gpuctx *ctx = test_current();
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
    void *block = NULL;
    CHECK_OK(gpuctx_malloc(ctx, BYTES, &block));
    CHECK_OK(gpuctx_free(ctx, block));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void so_may_a_peer(void)
{
    for (int plainer_will_do = 0; plainer_will_do < 2; plainer_will_do++) {
        start_again();
        test_needs_devices(2);
        gx_host_refuse_step(GX_HOST_ALLOW, plainer_will_do ? GX_PIECE_RDMA : 0, GX_UNKNOWN);
        CHECK_OK(gpuctx_enable_peer_access(0, 1));
        void *block = usable_block(BYTES);
        CHECK(gx_host_can_reach(1, block));
        CHECK_THAT(is_in_a_slab(block), ==, !plainer_will_do);
    }
}

static void a_pool_that_insists_on_pages_reports_the_refusal(void)
{
    model_card();
    test_option("backing", "pages");
    gx_host_refuse_step(GX_HOST_MAP, 0, GX_NOT_SUPPORTED);
    CHECK_STATUS(gpuctx_malloc(test_current(), BYTES, &(void *){NULL}), GPUCTX_ERR_CUDA);
    CHECK_THAT(gpuctx_last_code(), ==, GX_NOT_SUPPORTED);
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
}

/* A request that took the code for "wait" would never return. */
static void not_ready_on_a_nearly_full_card_is_out_of_memory(void)
{
    model_wsl2();
    gpuctx *ctx = test_current();
    for (int round = 0; round < 2; round++) {
        CHECK_STATUS(gpuctx_malloc(ctx, 240 * GX_MIB, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
        void *block = usable_block(200 * GX_MIB);
        CHECK_THAT(gx_host_piece_at(block).abilities, ==, GX_PIECE_DESCRIPTOR);
        CHECK_OK(gpuctx_free(ctx, block));
    }
}

static void so_it_is_from_every_call_that_gets_memory(void)
{
    for (size_t i = 0; i <= TEST_COUNT(steps); i++) {
        start_again();
        bool slabs = i == TEST_COUNT(steps);
        test_option("backing", slabs ? "slabs" : "pages");
        gpuctx *ctx = test_current();
        test_fail_call(slabs ? CALL(device_alloc) : calls_of_steps[i], 1, GX_NOT_READY,
                       TEST_FOR_GOOD);
        CHECK_STATUS(gpuctx_malloc(ctx, BYTES, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
        CHECK(test_stop_failing_calls());
    }
}

static void a_shortage_turns_nothing_off(void)
{
    model_wsl2();
    gpuctx *ctx = test_current();
    void *theirs = test_buffer_create(GX_DEVICE, 0, 230 * GX_MIB);
    CHECK_STATUS(gpuctx_malloc(ctx, BYTES, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
    test_buffer_destroy(theirs);
    CHECK_THAT(abilities_of_a_new_block(), ==, GX_PIECE_DESCRIPTOR);
}

static void one_error_turns_nothing_off(void)
{
    for (size_t i = 0; i < TEST_COUNT(steps); i++) {
        start_again();
        test_current();
        test_fail_call(calls_of_steps[i], 1, GX_UNKNOWN, TEST_ONCE);
        CHECK_THAT(abilities_of_a_new_block(), ==, ALL);
        CHECK(test_stop_failing_calls());
    }
}

static void nor_does_one_while_plainer_pieces_are_tried(void)
{
    for (uint64_t nth = 1;; nth++) {
        start_again();
        model_wsl2();
        gpuctx *ctx = test_current();
        test_fail_call(CALL(piece_map), nth, GX_UNKNOWN, TEST_ONCE);
        (void)gpuctx_malloc(ctx, 1, &(void *){NULL});
        if (!test_stop_failing_calls())
            return;
        CHECK_THAT(abilities_of_a_new_block(), ==, GX_PIECE_DESCRIPTOR);
    }
}

static void errors_that_stop_slabs_too_turn_nothing_off(void)
{
    model_card();
    gpuctx *ctx = test_current();
    test_fail_call(ANY_ALLOCATION, 1, GX_UNKNOWN, TEST_FOR_GOOD);
    CHECK_STATUS(gpuctx_malloc(ctx, BYTES, &(void *){NULL}), GPUCTX_ERR_CUDA);
    CHECK(test_stop_failing_calls());
    CHECK_THAT(abilities_of_a_new_block(), ==, ALL);
}

static void errors_after_the_first_piece_are_reported(void)
{
    model_card();
    usable_block(BYTES);
    gx_host_refuse_step(GX_HOST_ALLOW, GX_PIECE_RDMA, GX_UNKNOWN);
    CHECK_STATUS(gpuctx_malloc(test_current(), BYTES, &(void *){NULL}), GPUCTX_ERR_CUDA);
    gx_host_refuse_step(GX_HOST_ALLOW, 0, GX_SUCCESS);
    CHECK_THAT(abilities_of_a_new_block(), ==, ALL);
}

static void a_fault_is_no_refusal(void)
{
    model_card();
    gx_host_refuse_step(GX_HOST_ALLOW, GX_PIECE_RDMA, GX_ILLEGAL_ADDRESS);
    CHECK_STATUS(gpuctx_malloc(test_current(), BYTES, &(void *){NULL}), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
}

TEST_MAIN(TEST_CASE(an_ability_that_any_step_refuses_is_done_without),
          TEST_CASE(a_step_that_no_piece_passes_leads_to_slabs),
          TEST_CASE(pinned_pieces_lead_to_slabs_too),
          TEST_CASE(a_device_that_understates_its_room_gets_slabs_too),
          TEST_CASE(a_group_of_graphs_may_be_the_first_to_find_out), TEST_CASE(so_may_a_peer),
          TEST_CASE(a_pool_that_insists_on_pages_reports_the_refusal),
          TEST_CASE(not_ready_on_a_nearly_full_card_is_out_of_memory),
          TEST_CASE(so_it_is_from_every_call_that_gets_memory),
          TEST_CASE(a_shortage_turns_nothing_off), TEST_CASE(one_error_turns_nothing_off),
          TEST_CASE(nor_does_one_while_plainer_pieces_are_tried),
          TEST_CASE(errors_that_stop_slabs_too_turn_nothing_off),
          TEST_CASE(errors_after_the_first_piece_are_reported),
          TEST_ISOLATED(a_fault_is_no_refusal))
