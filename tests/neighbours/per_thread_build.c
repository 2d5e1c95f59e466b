/* Code as `nvcc --default-stream per-thread` builds it. Each call on stream 0 is made while this
 * thread's stream captures, so one that took it for the legacy stream would fail. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM

#include "memory/common.h"

static void stream_zero_is_this_threads(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    gpuctx_event *event = NULL;
    void *older[] = {test_malloc(ctx, 4096), test_malloc(ctx, 4096)};
    REQUIRE_OK(gpuctx_event_create(ctx, GPUCTX_EVENT_PLAIN, &event));
    test_capture_begin(GX_STREAM_PER_THREAD, GX_MODE_GLOBAL);
    void *blocks[2];
    REQUIRE_OK(gpuctx_malloc_async(NULL, 4096, &blocks[0]));
    CHECK_OK(gpuctx_adapter_free_async(0, NULL, blocks[0]));
    REQUIRE_OK(gpuctx_adapter_malloc_async(0, NULL, 4096, &blocks[1]));
    CHECK_OK(gpuctx_free_async(NULL, blocks[1]));
    CHECK(blocks[0] == blocks[1]);
    CHECK_OK(gpuctx_record_use(NULL, older[0], GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_record_use(NULL, older[1], GPUCTX_USE_UNTIL_FREE));
    CHECK_OK(gpuctx_event_record(event, NULL));
    CHECK_OK(gpuctx_event_wait(event, NULL));

    test_graph graph;
    REQUIRE(CHECK_THAT(test_capture_end(GX_STREAM_PER_THREAD, &graph), ==, GX_SUCCESS));
    CHECK_OK(gpuctx_free(ctx, older[0]));
    CHECK_OK(gpuctx_free(ctx, older[1]));
    CHECK_THAT(test_stats(0).live_bytes, ==, 3 * 4096);
    test_graph_destroy(&graph);
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, NULL, GPUCTX_BORROWED, NULL));
}

static void a_block_is_reused_on_this_threads_stream(void)
{
    test_option("idle_age", "none");
    test_use_device(0);
    void *block;
    REQUIRE_OK(gpuctx_adapter_malloc_async(0, NULL, 4096, &block));
    CHECK(gpuctx_adapter_reuse(0, NULL, block, 4096));
    CHECK_OK(gpuctx_adapter_free_async(0, NULL, block));
}

TEST_MAIN(TEST_CASE(stream_zero_is_this_threads),
          TEST_CASE(a_block_is_reused_on_this_threads_stream))
