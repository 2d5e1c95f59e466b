/* No call frees a context's scratch or takes it over, and no record outlives a reset. */
#include "memory/common.h"

#include "heap/map.h"

static void never(void *resource, void *user)
{
    (void)resource, (void)user;
    FAIL("a deleter ran on scratch");
}

#define CHECK_REFUSED(call)                                                                        \
    do {                                                                                           \
        CHECK_STATUS(call, GPUCTX_ERR_INVALID);                                                    \
        CHECK_MESSAGE("scratch");                                                                  \
    } while (0)

static void check_buffers_refuse(gpuctx *ctx, char *ptr)
{
    gpuctx_buffer *buffer = NULL;
    CHECK_REFUSED(gpuctx_buffer_free_detached(ctx, ptr));
    CHECK_REFUSED(gpuctx_buffer_wrap(ctx, ptr, 16, GPUCTX_OWNED, NULL, &buffer));
    CHECK_REFUSED(
        gpuctx_buffer_wrap(ctx, ptr + 1, 1, GPUCTX_OWNED, &(gpuctx_deleter){never, NULL}, &buffer));
    CHECK_OK(gpuctx_buffer_wrap(ctx, ptr, 16, GPUCTX_BORROWED, NULL, &buffer));
    CHECK_OK(gpuctx_buffer_release(ctx, buffer));
}

static void every_way_of_freeing_refuses_it(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    void *all[5];
    for (gpuctx_slot slot = 0; slot <= GPUCTX_ALLOCATION; slot++)
        REQUIRE_OK(gpuctx_scratch(ctx, slot, 0, &all[slot]));
    REQUIRE_OK(gpuctx_scratch_push(ctx, 4096, &all[3]));
    REQUIRE_OK(gpuctx_tickets(ctx, 64, (unsigned **)&all[4]));
    size_t live = test_stats(0).live_bytes;
    for (size_t i = 0; i < TEST_COUNT(all); i++) {
        CHECK_REFUSED(gpuctx_free(other, all[i]));
        CHECK_REFUSED(gpuctx_free_async(NULL, all[i]));
        CHECK_REFUSED(gpuctx_adapter_free(0, all[i]));
        CHECK_REFUSED(gpuctx_adapter_free_async(0, NULL, all[i]));
        CHECK_REFUSED(gpuctx_adopt_scratch(other, GPUCTX_SCALAR, all[i], 16, GPUCTX_OWNED, NULL));
        gpuctx_torch_pool_free(all[i], 16, 0, NULL);
        check_buffers_refuse(other, all[i]);
    }
    CHECK_THAT(test_stats(0).live_bytes, ==, live);
    CHECK_OK(gpuctx_destroy(other));
}

static void also_if_it_was_adopted(void)
{
    gpuctx *ctx = test_current();
    void *foreign = test_buffer_create(GX_DEVICE, 0, 4096);
    REQUIRE_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, foreign, 4096, GPUCTX_OWNED, NULL));
    check_buffers_refuse(ctx, foreign);
}

static void a_reset_leaves_no_record_in_use(void)
{
    test_needs_host("it resets the device");
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    gpuctx_stream user = test_stream_create(0);
    enum { LIVE, CACHED, FOREIGN, PENDING, IN_GRAPH, STATES };
    void *blocks[STATES];
    const gx_block *records[STATES];
    test_exec(ctx);
    for (size_t i = 0; i < STATES; i++) {
        if (i == IN_GRAPH)
            REQUIRE_OK(gpuctx_graph_begin(other));
        blocks[i] = test_malloc(i == IN_GRAPH ? other : ctx, 64 * GX_KIB);
        records[i] = gx_map_peek((uintptr_t)blocks[i]);
    }
    gpuctx_graph *graph = NULL;
    CHECK_OK(gpuctx_free(other, blocks[IN_GRAPH]));
    REQUIRE_OK(gpuctx_graph_end(other, &graph));
    test_hold *hold = test_hold_stream(user);
    CHECK_OK(gpuctx_record_use(user, blocks[PENDING], GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_free(ctx, blocks[PENDING]));
    CHECK_OK(gpuctx_free(ctx, blocks[CACHED]));
    CHECK_OK(gpuctx_free(other, blocks[FOREIGN]));
    test_release(hold);

    test_reset_device(0);
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
    for (size_t i = 0; i < STATES; i++)
        CHECK_THAT(gx_state_of(records[i]), ==, GX_UNUSED);
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_destroy(other));
}

TEST_MAIN(TEST_CASE(every_way_of_freeing_refuses_it), TEST_CASE(also_if_it_was_adopted),
          TEST_CASE(a_reset_leaves_no_record_in_use))
