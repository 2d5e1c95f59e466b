/* Groups of graphs when memory is short, captures fail, and blocks are freed from elsewhere. */
#include "ordering/captures.h"

#include <sys/mman.h>
#include <sys/resource.h>

static void a_block_that_is_used_outside_the_capture_is_refused_and_waited_for(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
    void *block = test_malloc(ctx, WHOLE_BLOCK);
    test_hold *hold = test_hold_stream(stream);
    CHECK_OK(gpuctx_record_use(stream, block, GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_STATUS(gpuctx_graph_end(ctx, &(gpuctx_graph *){NULL}), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("used outside it");
    CHECK(pool_avoids(ctx, block, WHOLE_BLOCK));
    test_release(hold);
    test_stream_sync(stream);
    test_stream_destroy(stream);
}

static gpuctx_graph *first_of_group(gpuctx *ctx, size_t bytes)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
    void *block = test_malloc(ctx, bytes);
    CHECK_OK(gpuctx_fill(ctx, block, 1, 256));
    CHECK_OK(gpuctx_free(ctx, block));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    return graph;
}

static void abandon_captures(bool invalidate)
{
    gpuctx *ctx = test_current();
    gpuctx_graph *first = first_of_group(ctx, WHOLE_BLOCK);
    for (int i = 0; i < 10; i++) {
        REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, first));
        gpuctx_op op = begin_op(ctx, WHOLE_BLOCK, 0, 0);
        if (invalidate) {
            CHECK(gx_driver.stream_sync(op.stream) != GX_SUCCESS);
            (void)gpuctx_op_cancel(&op, GPUCTX_OK);
        }
        CHECK_OK(gpuctx_graph_end(ctx, NULL));
        if (!invalidate)
            end_op(&op);
        CHECK_OK(gpuctx_sync(ctx));
    }
    CHECK_THAT(test_stats(0).live_bytes, ==, WHOLE_BLOCK);
    CHECK_OK(gpuctx_graph_destroy(first));
}

static void abandoned_captures_do_not_grow_a_group(void)
{
    abandon_captures(false);
}

static void invalidated_captures_do_not_grow_a_group(void)
{
    abandon_captures(true);
}

static void a_destructor_frees_a_temporary_of_an_unbound_context(void)
{
    gpuctx *ctx = test_create(0);
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
    CHECK_OK(gpuctx_free_anywhere(test_malloc(ctx, 4096)));
    CHECK_OK(gpuctx_graph_end(ctx, &graph));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_destroy(ctx));
}

static void a_group_gives_another_device_its_own_memory(void)
{
    test_needs_devices(2);
    gpuctx *ctx = test_create(0);
    gpuctx *other = test_create(1);
    test_exec(other);
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
    void *here = test_malloc(ctx, 4096);
    REQUIRE_OK(gpuctx_wait(other, ctx));
    void *there = test_malloc(other, 4096);
    CHECK_THAT(test_stats(1).held_bytes, >, 0);
    CHECK_OK(gpuctx_free(other, there));
    CHECK_OK(gpuctx_wait(ctx, other));
    CHECK_OK(gpuctx_free(ctx, here));
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK_OK(gpuctx_destroy(other));
    CHECK_OK(gpuctx_destroy(ctx));
}

static void a_large_alignment_costs_a_group_no_memory(void)
{
    gpuctx *ctx = test_current();
    void *block = NULL;
    test_malloc(ctx, 256);
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
    CHECK_OK(gpuctx_malloc_aligned(ctx, 4096, 256 * GX_MIB, &block));
    CHECK_THAT(test_stats(0).live_bytes, <=, 8 * GX_MIB);
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
}

static void a_group_uses_idle_memory_that_cannot_go_back(void)
{
    test_option("device_limit", "64M");
    gpuctx *ctx = test_current();
    void *blocks[64];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++)
        blocks[i] = test_malloc(ctx, GX_MIB);
    for (size_t i = 0; i < TEST_COUNT(blocks); i += 2)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    CHECK_OK(gpuctx_sync(ctx));
    for (int shares = 0; shares < 2; shares++) {
        void *block = NULL;
        REQUIRE_OK(shares ? gpuctx_graph_begin_sharing(ctx, NULL) : gpuctx_graph_begin(ctx));
        if (!CHECK_OK(gpuctx_malloc(ctx, 4096, &block)))
            FAIL("shares is %d", shares);
        CHECK_OK(gpuctx_free(ctx, block));
        CHECK_OK(gpuctx_graph_end(ctx, NULL));
    }
}

static void a_group_uses_reserved_memory(void)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_reserve(0, 64 * GX_MIB));
    const gpuctx_stats before = test_stats(0);
    gpuctx_graph *graph = first_of_group(ctx, 32 * GX_MIB);
    CHECK_THAT(test_stats(0).held_bytes, <=, before.held_bytes);
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void thousands_of_groups_leave_the_program_addresses(void)
{
    static gpuctx_graph *graphs[3000];
    test_needs_host("it takes 6 GiB in thousands of graphs");
    test_option("host_device_size", "80G");
    gpuctx *ctx = test_current();
    const size_t bytes = (size_t)8 << 30;
    for (size_t i = 0; i < TEST_COUNT(graphs) && !test_failures(); i++) {
        graphs[i] = first_of_group(ctx, 4096);
        void *room = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (room == MAP_FAILED)
            FAIL("%zu groups leave no 8 GiB of addresses", i + 1);
        else
            munmap(room, bytes);
    }
    for (size_t i = 0; i < TEST_COUNT(graphs); i++)
        CHECK_OK(gpuctx_graph_destroy(graphs[i]));
}

static void so_do_groups_under_ulimit(void)
{
    const struct rlimit limit = {256 * GX_GIB, 256 * GX_GIB};
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    test_skip("a sanitizer needs terabytes of addresses");
#endif
    REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
    for (int i = 0; i < 100; i++)
        first_of_group(test_current(), 4096);
    CHECK(mmap(NULL, 64 * GX_GIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

static void a_group_can_be_captured_after_a_plain_end(void)
{
    gpuctx *ctx = test_current();
    gpuctx_graph *first = first_of_group(ctx, 4096);
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, first));
    test_capture_end(test_exec(ctx), NULL);
    CHECK_OK(gpuctx_release(ctx));
    if (CHECK_OK(gpuctx_graph_begin_sharing(ctx, first)))
        CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK_OK(gpuctx_graph_destroy(first));
}

static void a_block_that_a_branch_uses_is_not_reused_in_the_capture(void)
{
    gpuctx *ctx = test_current();
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, NULL));
    void *used = test_malloc(ctx, 4096);
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    CHECK_OK(gpuctx_fill(child, used, 1, 4096));
    CHECK_OK(gpuctx_free(ctx, used));
    void *next = test_malloc(ctx, 4096);
    CHECK(next != used);
    CHECK_OK(gpuctx_free(ctx, next));
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
}

TEST_MAIN(TEST_CASE(a_block_that_a_branch_uses_is_not_reused_in_the_capture),
          TEST_CASE(a_block_that_is_used_outside_the_capture_is_refused_and_waited_for),
          TEST_CASE(abandoned_captures_do_not_grow_a_group),
          TEST_CASE(invalidated_captures_do_not_grow_a_group),
          TEST_CASE(a_destructor_frees_a_temporary_of_an_unbound_context),
          TEST_CASE(a_group_gives_another_device_its_own_memory),
          TEST_CASE(a_group_uses_idle_memory_that_cannot_go_back),
          TEST_CASE(a_large_alignment_costs_a_group_no_memory),
          TEST_CASE(a_group_uses_reserved_memory),
          TEST_CASE(thousands_of_groups_leave_the_program_addresses),
          TEST_ISOLATED(so_do_groups_under_ulimit),
          TEST_CASE(a_group_can_be_captured_after_a_plain_end))
