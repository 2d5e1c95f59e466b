/* Two parts of a graph with no order between them never get the same memory. */
#include "memory/common.h"

enum { BYTES = 4096 };

static void *use_a_block(gpuctx_stream stream)
{
    void *block = block_on(stream, BYTES);
    test_fill(stream, block, 1, BYTES);
    CHECK_OK(gpuctx_free_async(stream, block));
    return block;
}

static void two_captures_into_one_graph(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_exec(ctx);
    gx_native_graph graph = NULL;
    void *blocks[3];
    void *scratch[3];
    for (size_t i = 0; i < TEST_COUNT(blocks); i++) {
        if (graph)
            test_capture_into(stream, graph);
        else
            test_capture_begin(stream, GX_MODE_RELAXED);
        CHECK_OK(gpuctx_scratch(ctx, GPUCTX_SCALAR, 0, &scratch[i]));
        blocks[i] = use_a_block(stream);
        CHECK(use_a_block(stream) == blocks[i]);
        REQUIRE(CHECK_THAT(gx_driver.capture_end(stream, &graph), ==, GX_SUCCESS));
        for (size_t earlier = 0; earlier < i; earlier++)
            CHECK(blocks[earlier] != blocks[i] && scratch[earlier] != scratch[i]);
    }
    CHECK_THAT(test_live(TEST_STREAMS), <=, 3);
    CHECK_THAT(gx_driver.graph_destroy(graph), ==, GX_SUCCESS);
}

static void a_stream_that_is_moved_to_another_branch(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    void *other = test_malloc(ctx, 1);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    void *first = use_a_block(test_exec(ctx));
    for (int i = 0; i < 1000; i++)
        test_fill(test_exec(ctx), other, 0, 1);
    CHECK(use_a_block(test_exec(ctx)) == first);
    test_capture_branch(test_exec(ctx));
    test_fill(test_exec(ctx), other, 0, 1);
    void *second = use_a_block(test_exec(ctx));
    CHECK(second != first);
    CHECK(use_a_block(test_exec(ctx)) == second);
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    CHECK_OK(gpuctx_free(ctx, other));
    CHECK_OK(gpuctx_sync(ctx));
    check_pool_empties(0);
}

static void a_block_that_is_freed_on_another_branch(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    gpuctx *children[2];
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    REQUIRE_OK(gpuctx_fork(ctx, 2, children));
    void *block = test_malloc(children[0], BYTES);
    test_fill(test_exec(children[0]), block, 1, BYTES);
    CHECK_OK(gpuctx_free(children[1], block));
    CHECK(test_malloc(children[1], BYTES) != block);
    CHECK_OK(gpuctx_join(ctx, 2, children, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
}

typedef struct branch {
    gpuctx_event *forked, *joined;
    test_signal done, ended;
    void *block;
} branch;

/* It stays until the capture ends, because its stream would end with it. */
static void work_on_own_stream(void *arg)
{
    branch *self = arg;
    test_use_device(0);
    CHECK_OK(gpuctx_event_wait(self->forked, GX_STREAM_PER_THREAD));
    self->block = use_a_block(GX_STREAM_PER_THREAD);
    CHECK_OK(gpuctx_event_record(self->joined, GX_STREAM_PER_THREAD));
    test_raise(&self->done);
    test_await(&self->ended, 1);
}

/* The other thread starts after the free, so only its stream tells the two apart. */
static void two_threads_own_streams_keep_their_own_blocks(void)
{
    warm_up();
    branch other = {0};
    REQUIRE_OK(gpuctx_event_create(test_current(), GPUCTX_EVENT_PLAIN, &other.forked));
    REQUIRE_OK(gpuctx_event_create(test_current(), GPUCTX_EVENT_PLAIN, &other.joined));
    test_capture_begin(GX_STREAM_PER_THREAD, GX_MODE_RELAXED);
    CHECK_OK(gpuctx_event_record(other.forked, GX_STREAM_PER_THREAD));
    void *mine = use_a_block(GX_STREAM_PER_THREAD);
    pthread_t thread = test_thread_start(work_on_own_stream, &other);
    test_await(&other.done, 1);
    CHECK(other.block != mine);
    CHECK(use_a_block(GX_STREAM_PER_THREAD) == mine);
    CHECK_OK(gpuctx_event_wait(other.joined, GX_STREAM_PER_THREAD));
    CHECK_THAT(test_capture_end(GX_STREAM_PER_THREAD, NULL), ==, GX_SUCCESS);
    test_raise(&other.ended);
    test_thread_join(thread);
    CHECK_OK(gpuctx_event_destroy(NULL, other.forked));
    CHECK_OK(gpuctx_event_destroy(NULL, other.joined));
}

static void the_first_call_on_a_branch_may_be_a_free(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_exec(ctx);
    test_capture_begin(stream, GX_MODE_RELAXED);
    void *used = test_malloc(ctx, 4096);
    void *other = test_malloc(ctx, 8192);
    test_fill(stream, used, 1, 4096);
    CHECK_OK(gpuctx_free(ctx, used));
    test_capture_branch(stream);
    CHECK_OK(gpuctx_free(ctx, other));
    void *next = test_malloc(ctx, 4096);
    CHECK(next != used);
    CHECK_OK(gpuctx_free(ctx, next));
    (void)test_capture_end(stream, NULL);
}

TEST_MAIN(TEST_CASE(the_first_call_on_a_branch_may_be_a_free),
          TEST_CASE(two_captures_into_one_graph),
          TEST_CASE(a_stream_that_is_moved_to_another_branch),
          TEST_CASE(a_block_that_is_freed_on_another_branch),
          TEST_CASE(two_threads_own_streams_keep_their_own_blocks))
