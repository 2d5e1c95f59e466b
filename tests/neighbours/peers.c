/* Several devices, with and without peer access. */
#include "memory/common.h"

#include <stdlib.h>

enum { BYTES = 3 << 20, ROW = 1 << 10, MANY_DEVICES = 12, MOST_PEERS = 8 };

static void set_bytes(gpuctx *owner, void *block, int byte)
{
    CHECK_OK(gpuctx_fill(owner, block, byte, BYTES));
    CHECK_OK(gpuctx_sync(owner));
}

static gpuctx_status copy_in_this_way(gpuctx *ctx, int way, char *to, const char *from)
{
    enum { ITEMS = 8, EACH = BYTES / ITEMS };
    gpuctx_copy_item items[ITEMS];
    for (size_t i = 0; i < ITEMS; i++)
        items[i] = (gpuctx_copy_item){to + i * EACH, from + (ITEMS - 1 - i) * EACH, EACH};
    if (way == 0)
        return gpuctx_copy(ctx, to, from, BYTES);
    if (way == 1)
        return gpuctx_copy_batch(ctx, GPUCTX_EXEC, ITEMS, items);
    for (size_t half = 0; half < 2; half++)
        CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, to + half * ROW, 2 * (size_t)ROW,
                                from + half * ROW, 2 * (size_t)ROW, ROW, BYTES / 2 / ROW));
    return GPUCTX_OK;
}

static void every_copy_reaches_another_device_without_access(void)
{
    test_needs_devices(2);
    gpuctx *near = test_create(0);
    gpuctx *far = test_create(1);
    char *there = test_malloc(far, BYTES);
    char *back = test_malloc(far, BYTES);
    char *stops[] = {test_malloc(near, BYTES), test_malloc(far, BYTES), pinned_block(near, BYTES),
                     malloc(BYTES)};
    int byte = 0;
    for (size_t stop = 0; stop < TEST_COUNT(stops); stop++)
        for (int way = 0; way < 3; way++) {
            set_bytes(far, there, ++byte);
            CHECK_OK(copy_in_this_way(near, way, stops[stop], there));
            CHECK_OK(copy_in_this_way(near, way, back, stops[stop]));
            CHECK_OK(gpuctx_sync(near));
            CHECK(test_all_bytes(test_exec(far), back, byte, BYTES));
        }
    free(stops[3]);
    CHECK_OK(gpuctx_destroy(near));
    CHECK_OK(gpuctx_destroy(far));
}

static void a_captured_copy_needs_access(void)
{
    test_needs_devices(2);
    gpuctx *near = test_create(0);
    gpuctx *far = test_create(1);
    void *here = test_malloc(near, BYTES);
    void *there = test_malloc(far, BYTES);
    gpuctx_graph *graph = NULL;
    set_bytes(far, there, 5);
    REQUIRE_OK(gpuctx_graph_begin(near));
    CHECK_STATUS(gpuctx_copy(near, here, there, BYTES), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("gpuctx_enable_peer_access");
    bool peers = gpuctx_enable_peer_access(1, 0) == GPUCTX_OK;
    CHECK_STATUS(gpuctx_copy(near, here, there, BYTES), peers ? GPUCTX_OK : GPUCTX_ERR_STATE);
    REQUIRE_OK(gpuctx_graph_end(near, &graph));
    CHECK_OK(gpuctx_graph_launch(near, graph));
    CHECK(!peers || test_all_bytes(test_exec(near), here, 5, BYTES));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_destroy(near));
    CHECK_OK(gpuctx_destroy(far));
}

static void *framework_block(int device)
{
    void *block = NULL;
    REQUIRE_OK(gpuctx_adapter_malloc_async(device, NULL, BYTES, &block));
    return block;
}

/* As the framework itself would, with the plain call on the destination's stream. */
static void check_plain_copy(int from, int to)
{
    void *source = framework_block(from);
    void *copy = framework_block(to);
    test_use_device(from);
    test_fill(NULL, source, 6, BYTES);
    test_stream_sync(NULL);
    test_use_device(to);
    test_copy(NULL, copy, source, BYTES);
    CHECK(test_all_bytes(NULL, copy, 6, BYTES));
}

static void a_framework_copies_between_any_two_devices(void)
{
    test_needs_devices(2);
    check_plain_copy(0, 1);
    check_plain_copy(1, 0);
}

static void also_where_they_cannot_peer(void)
{
    test_needs_host("it switches peer access off");
    test_needs_devices(2);
    gx_host_set_feature(GX_HOST_PEERS, false);
    CHECK_OK(gpuctx_reserve(0, 64 * GX_MIB));
    a_framework_copies_between_any_two_devices();
    CHECK_THAT(test_stats(0).held_bytes, >=, 64 * GX_MIB);
}

static void every_device_in_use_reaches_a_frameworks_memory(void)
{
    test_needs_host("it asks which device reaches an address");
    test_needs_devices(4);
    test_use_device(1);
    void *block = framework_block(0);
    CHECK(gx_host_can_reach(1, block));
    gpuctx *later = test_create(2);
    CHECK(gx_host_can_reach(2, block));
    CHECK(!gx_host_was_initialized(3));
    CHECK_OK(gpuctx_destroy(later));
}

static void a_ninth_peer_is_refused_and_the_pool_goes_on(void)
{
    test_needs_host("it needs a machine without NVSwitch");
    test_needs_devices(MANY_DEVICES);
    for (int peer = 1; peer <= MOST_PEERS; peer++)
        CHECK_OK(gpuctx_enable_peer_access(0, peer));
    CHECK_STATUS(gpuctx_enable_peer_access(0, MOST_PEERS + 1), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("all the peers");
    CHECK(gx_host_can_reach(MOST_PEERS, test_malloc(test_current(), BYTES)));
}

static void frameworks_work_past_that_limit(void)
{
    test_needs_host("it needs a machine without NVSwitch");
    test_needs_devices(MANY_DEVICES);
    for (int device = 0; device < MANY_DEVICES; device++)
        check_plain_copy(device, (device + 1) % MANY_DEVICES);
}

static void *streamless_block(int device)
{
    void *block = NULL;
    REQUIRE_OK(gpuctx_adapter_malloc(device, BYTES, &block));
    return block;
}

/* The hold ends by itself. A late test thread can only make a missing wait go unseen. */
static void check_free_waits_for(int peer, void *block)
{
    gpuctx_stream stream = test_stream_create(peer);
    test_hold *hold = test_hold_for(stream, 200);
    CHECK_OK(gpuctx_adapter_free(0, block));
    CHECK(!test_is_held(hold));
    test_stream_destroy(stream);
}

static void a_streamless_free_waits_for_peers_and_no_others(void)
{
    test_needs_host("it needs three devices that can be peers");
    test_needs_devices(3);
    CHECK_OK(gpuctx_enable_peer_access(0, 1));
    gpuctx_stream bystander = test_stream_create(2);
    void *block = test_malloc(test_current(), BYTES);
    test_hold *unrelated = test_hold_stream(bystander);
    check_free_waits_for(1, block);
    test_release(unrelated);
    test_stream_destroy(bystander);
}

static void it_waits_for_a_peer_that_reaches_only_older_blocks(void)
{
    test_needs_host("it makes peer access fail");
    test_needs_devices(2);
    test_use_device(1);
    void *older = streamless_block(0);
    gx_host_refuse_peers(GX_UNKNOWN);
    CHECK_OK(gpuctx_reserve(0, 64 * GX_MIB));
    CHECK(gx_host_can_reach(1, older));
    check_free_waits_for(1, older);
}

static void it_starts_no_peer_that_was_reset(void)
{
    test_needs_host("it resets a device");
    test_needs_devices(2);
    CHECK_OK(gpuctx_enable_peer_access(0, 1));
    void *block = streamless_block(0);
    gx_host_reset_device(1);
    CHECK_OK(gpuctx_adapter_free(0, block));
    gx_context_state state = {.active = true};
    CHECK(gx_driver.context_state(1, &state) == GX_SUCCESS && !state.active);
}

static void frameworks_do_without_a_peer_that_is_refused(void)
{
    test_needs_host("it makes peer access fail");
    test_needs_devices(2);
    gx_host_refuse_peers(GX_NOT_SUPPORTED);
    test_use_device(0);
    test_use_device(1);
    a_framework_copies_between_any_two_devices();
    CHECK_STATUS(gpuctx_enable_peer_access(0, 1), GPUCTX_ERR_CUDA);
}

static void and_without_one_that_cannot_be_opened(void)
{
    test_needs_host("it makes a device fail to open");
    test_needs_devices(2);
    void *first = streamless_block(0);
    test_use_device(1);
    test_fail_call(CALL(context_retain), 1, GX_OUT_OF_MEMORY, TEST_FOR_GOOD);
    streamless_block(0);
    CHECK(test_stop_failing_calls());
    streamless_block(0);
    CHECK(gx_host_can_reach(1, first));
}

static void a_peer_that_was_short_of_memory_gets_access_later(void)
{
    test_needs_host("it makes peer access fail");
    test_needs_devices(2);
    void *first = streamless_block(0);
    test_use_device(1);
    gx_host_refuse_peers(GX_OUT_OF_MEMORY);
    streamless_block(0);
    CHECK(!gx_host_can_reach(1, first));
    gx_host_refuse_peers(GX_SUCCESS);
    void *later = NULL;
    CHECK_OK(gpuctx_adapter_malloc(0, 64 * GX_MIB, &later));
    CHECK(gx_host_can_reach(1, first) && gx_host_can_reach(1, later));
    CHECK_THAT(gx_host_piece_at(later).bytes, >, 0);
}

static void so_does_one_that_a_growth_went_on_without(void)
{
    test_needs_host("it makes peer access fail");
    test_needs_devices(2);
    test_use_device(1);
    streamless_block(0);
    gx_host_refuse_peers(GX_UNKNOWN);
    void *grown = NULL;
    CHECK_OK(gpuctx_adapter_malloc(0, 64 * GX_MIB, &grown));
    const char *new_part = (char *)grown + 64 * GX_MIB - 1;
    CHECK(!gx_host_can_reach(1, new_part));
    gx_host_refuse_peers(GX_SUCCESS);
    streamless_block(0);
    CHECK(gx_host_can_reach(1, new_part));
}

/* With no addresses for pieces, the pool grows by a slab, to which the peer has no access yet. */
static void start_with_a_peer(bool by_slab)
{
    test_needs_host("it makes peer access fail");
    REQUIRE_OK(gpuctx_shutdown());
    gx_host_restore();
    test_needs_devices(2);
    test_option("backing", "auto");
    test_option("debug", "off");
    CHECK_OK(gpuctx_enable_peer_access(0, 1));
    gx_host_set_address_limit(by_slab ? 0 : SIZE_MAX);
}

static void a_pool_grows_without_a_peer_that_is_refused_later(void)
{
    for (int by_slab = 0; by_slab < 2; by_slab++) {
        start_with_a_peer(by_slab);
        gx_host_refuse_peers(GX_UNKNOWN);
        CHECK(!gx_host_can_reach(1, test_malloc(test_current(), BYTES)));
    }
}

static void a_pool_grows_after_its_peer_was_reset(void)
{
    start_with_a_peer(true);
    gx_host_reset_device(1);
    CHECK(!gx_host_can_reach(1, test_malloc(test_current(), BYTES)));
}

static void a_peer_outlasts_a_shortage_and_an_error(void)
{
    for (int by_slab = 0; by_slab < 2; by_slab++) {
        start_with_a_peer(by_slab);
        gpuctx *ctx = test_current();
        gx_host_refuse_peers(GX_OUT_OF_MEMORY);
        CHECK_STATUS(gpuctx_malloc(ctx, BYTES, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
        gx_host_refuse_peers(GX_SUCCESS);
        test_fail_call(by_slab ? CALL(peer_enable) : CALL(pages_allow), by_slab ? 1 : 2, GX_UNKNOWN,
                       TEST_ONCE);
        CHECK(gx_host_can_reach(1, test_malloc(ctx, BYTES)));
        CHECK(test_stop_failing_calls());
    }
}

TEST_MAIN(TEST_CASE(every_copy_reaches_another_device_without_access),
          TEST_CASE(a_captured_copy_needs_access),
          TEST_CASE(a_framework_copies_between_any_two_devices),
          TEST_CASE(also_where_they_cannot_peer),
          TEST_CASE(every_device_in_use_reaches_a_frameworks_memory),
          TEST_CASE(a_ninth_peer_is_refused_and_the_pool_goes_on),
          TEST_CASE(frameworks_work_past_that_limit),
          TEST_CASE(a_streamless_free_waits_for_peers_and_no_others),
          TEST_CASE(it_waits_for_a_peer_that_reaches_only_older_blocks),
          TEST_CASE(it_starts_no_peer_that_was_reset),
          TEST_CASE(frameworks_do_without_a_peer_that_is_refused),
          TEST_CASE(and_without_one_that_cannot_be_opened),
          TEST_CASE(a_peer_that_was_short_of_memory_gets_access_later),
          TEST_CASE(so_does_one_that_a_growth_went_on_without),
          TEST_CASE(a_pool_grows_without_a_peer_that_is_refused_later),
          TEST_CASE(a_pool_grows_after_its_peer_was_reset),
          TEST_CASE(a_peer_outlasts_a_shortage_and_an_error))
