/* Graphs that share their temporaries. */
#include "ordering/captures.h"

enum { SHAPES = 11 };

static size_t bytes_of(size_t shape)
{
    return (22 + 2 * shape) * GX_MIB + 1000 * shape;
}

/* Passes `io` through the end of a temporary of each kind, which are alive together. */
static void queue_work(gpuctx *ctx, ports *io, size_t bytes)
{
    const size_t end = bytes - PORT_BYTES;
    gpuctx_op op = begin_op(ctx, bytes, 0, 0);
    char *block = test_malloc(ctx, bytes);
    char *pushed = push_scratch(ctx, bytes);
    CHECK_OK(gpuctx_copy(ctx, block + end, io->in, PORT_BYTES));
    CHECK_OK(gpuctx_fill(ctx, op.workspace, 0, bytes));
    CHECK_OK(gpuctx_copy(ctx, pushed + end, block + end, PORT_BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_copy(ctx, io->out, pushed + end, PORT_BYTES));
    CHECK_OK(gpuctx_scratch_pop(ctx, 0));
    end_op(&op);
}

static gpuctx_graph *capture_sharing(gpuctx *ctx, gpuctx_graph *other, ports *io, size_t bytes)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, other));
    queue_work(ctx, io, bytes);
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    return graph;
}

static bool relays(gpuctx *ctx, gpuctx_graph *graph, ports *io)
{
    return replay_relays(&(capture){.ours = graph}, ctx, io);
}

/* `stride` and `first` give the order of the shapes. */
static void check_eleven_shapes(size_t first, size_t stride)
{
    const size_t largest = 3 * bytes_of(SHAPES - 1);
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_graph *graphs[SHAPES];
    for (size_t i = 0; i < SHAPES; i++) {
        graphs[i] = capture_sharing(ctx, i ? graphs[i - 1] : NULL, io,
                                    bytes_of((first + i * stride) % SHAPES));
        test_malloc(ctx, 304 * GX_KIB); /* which would stand in the way of growing in place */
    }
    CHECK_THAT(test_stats(0).held_bytes, <=, largest + largest / 10);
    for (size_t i = 0; i < SHAPES; i++) {
        CHECK(relays(ctx, graphs[i], io));
        CHECK_OK(gpuctx_graph_destroy(graphs[i]));
        CHECK_OK(gpuctx_sync(ctx));
        CHECK_OK(gpuctx_trim(0, 0));
    }
    CHECK(live_bytes_return_to(0, SHAPES * 304 * GX_KIB));
}

static void rising_shapes_hold_what_the_largest_does(void)
{
    check_eleven_shapes(0, 1);
}

static void mixed_shapes_hold_what_the_largest_does(void)
{
    check_eleven_shapes(3, 4);
}

static void on_slabs_that_needs_the_largest_first(void)
{
    test_option("backing", "slabs");
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_graph *large = capture_sharing(ctx, NULL, io, bytes_of(SHAPES - 1));
    const size_t live = test_stats(0).live_bytes;
    gpuctx_graph *small = capture_sharing(ctx, large, io, bytes_of(0));
    CHECK_THAT(test_stats(0).live_bytes, ==, live);
    CHECK(relays(ctx, large, io) && relays(ctx, small, io));
    CHECK_OK(gpuctx_graph_destroy(large));
    CHECK_OK(gpuctx_graph_destroy(small));
    CHECK(live_bytes_return_to(0, 0));
}

static void a_group_takes_the_place_of_idle_memory_and_keeps_to_the_limit(void)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    queue_work(ctx, io, 32 * GX_MIB);
    CHECK_OK(gpuctx_sync(ctx));
    gpuctx_graph *first = capture_sharing(ctx, NULL, io, 30 * GX_MIB);
    CHECK_THAT(test_stats(0).held_bytes, <=, 100 * GX_MIB);
    test_option("device_limit", "100M");
    gpuctx_graph *second = capture_sharing(ctx, first, io, 33 * GX_MIB);
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, first));
    CHECK_STATUS(gpuctx_malloc(ctx, 101 * GX_MIB, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK(relays(ctx, first, io) && relays(ctx, second, io));
    CHECK_OK(gpuctx_graph_destroy(first));
    CHECK_OK(gpuctx_graph_destroy(second));
    test_malloc(ctx, 100 * GX_MIB);
}

static void replays_on_two_contexts_take_turns(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    ports *io = ports_create(ctx);
    gpuctx_graph *first = capture_sharing(ctx, NULL, io, GX_MIB);
    gpuctx_graph *second = capture_sharing(other, first, io, GX_MIB);
    CHECK(relays(ctx, first, io) && relays(other, second, io));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_graph_launch(ctx, first));
    CHECK_OK(gpuctx_graph_launch(other, second));
    CHECK(waits_for(test_exec(other), hold));
    CHECK_OK(gpuctx_graph_destroy(first));
    CHECK_OK(gpuctx_graph_destroy(second));
    CHECK_OK(gpuctx_destroy(other));
}

static void branches_share_with_other_graphs_and_not_with_each_other(void)
{
    gpuctx *ctx = test_current();
    gpuctx_graph *graphs[3] = {NULL};
    for (size_t i = 0; i < TEST_COUNT(graphs); i++) {
        gpuctx *children[2];
        REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, graphs[0]));
        void *parents = test_malloc(ctx, WHOLE_BLOCK);
        REQUIRE_OK(gpuctx_fork(ctx, 2, children));
        CHECK_OK(gpuctx_free(children[0], parents));
        void *blocks[2];
        for (size_t child = 0; child < 2; child++) {
            blocks[child] = test_malloc(children[child], WHOLE_BLOCK);
            CHECK_OK(gpuctx_fill(children[child], blocks[child], 1, WHOLE_BLOCK));
            CHECK_OK(gpuctx_free(children[child], blocks[child]));
        }
        CHECK(blocks[0] != blocks[1] && blocks[0] != parents && blocks[1] != parents);
        CHECK_OK(gpuctx_join(ctx, 2, children, GPUCTX_JOIN_RELEASE));
        REQUIRE_OK(gpuctx_graph_end(ctx, &graphs[i]));
        CHECK_THAT(test_stats(0).live_bytes, ==, 3 * WHOLE_BLOCK);
    }
    for (size_t i = 0; i < TEST_COUNT(graphs); i++)
        CHECK_OK(gpuctx_graph_destroy(graphs[i]));
    CHECK(live_bytes_return_to(0, 0));
}

static void an_unfreed_block_is_refused_and_harms_no_other_graph(void)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_graph *first = capture_sharing(ctx, NULL, io, WHOLE_BLOCK);
    gpuctx_graph *second = NULL;
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, first));
    void *output = test_malloc(ctx, WHOLE_BLOCK);
    CHECK_STATUS(gpuctx_graph_end(ctx, &second), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("allocate outputs before");
    CHECK_OK(gpuctx_free(ctx, output));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(pool_avoids(ctx, output, WHOLE_BLOCK));
    second = capture_sharing(ctx, first, io, WHOLE_BLOCK);
    CHECK(relays(ctx, first, io) && relays(ctx, second, io));
    CHECK_OK(gpuctx_graph_destroy(first));
    CHECK_OK(gpuctx_graph_destroy(second));
    CHECK(live_bytes_return_to(0, 0));
}

typedef struct member {
    gpuctx_graph *graph;
    ports *io;
} member;

static void exit_in_a_capture(void *arg)
{
    const member *first = arg;
    REQUIRE_OK(gpuctx_graph_begin_sharing(test_current(), first->graph));
    queue_work(test_current(), first->io, WHOLE_BLOCK);
}

static void a_group_has_one_capture_at_a_time(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    member first = {.io = ports_create(ctx)};
    first.graph = capture_sharing(ctx, NULL, first.io, WHOLE_BLOCK);
    on_new_thread(exit_in_a_capture, &first);
    CHECK_THAT(test_stats(0).live_bytes, ==, 3 * WHOLE_BLOCK);
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, first.graph));
    CHECK_STATUS(gpuctx_graph_begin_sharing(other, first.graph), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("being captured");
    CHECK_THAT(test_capture_status(test_exec(other)), ==, GX_CAPTURE_NONE);
    CHECK_OK(gpuctx_graph_destroy(first.graph));
    queue_work(ctx, first.io, WHOLE_BLOCK);
    REQUIRE_OK(gpuctx_graph_end(ctx, &first.graph));
    CHECK(relays(other, first.graph, first.io));
    CHECK_THAT(test_stats(0).live_bytes, ==, 3 * WHOLE_BLOCK);
    CHECK_OK(gpuctx_graph_destroy(first.graph));
    CHECK_OK(gpuctx_destroy(other));
}

static void hundreds_of_groups_come_and_go(void)
{
    static gpuctx_graph *graphs[300];
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    for (size_t i = 0; i < TEST_COUNT(graphs); i++)
        graphs[i] = capture_sharing(ctx, NULL, io, 8192);
    CHECK(relays(ctx, graphs[TEST_COUNT(graphs) - 1], io));
    for (size_t i = 0; i < TEST_COUNT(graphs); i++)
        CHECK_OK(gpuctx_graph_destroy(graphs[i]));
    CHECK(live_bytes_return_to(0, 0));
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
}

TEST_MAIN(TEST_CASE(rising_shapes_hold_what_the_largest_does),
          TEST_CASE(mixed_shapes_hold_what_the_largest_does),
          TEST_CASE(on_slabs_that_needs_the_largest_first),
          TEST_CASE(a_group_takes_the_place_of_idle_memory_and_keeps_to_the_limit),
          TEST_CASE(replays_on_two_contexts_take_turns),
          TEST_CASE(branches_share_with_other_graphs_and_not_with_each_other),
          TEST_CASE(an_unfreed_block_is_refused_and_harms_no_other_graph),
          TEST_CASE(a_group_has_one_capture_at_a_time), TEST_CASE(hundreds_of_groups_come_and_go))
