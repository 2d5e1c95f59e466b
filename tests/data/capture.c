/* Copies, buffers and tables in a graph. */
#include "tables.h"

enum { BYTES = 70000 };

static gpuctx_graph *end_capture(gpuctx *ctx)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    return graph;
}

static void replay_and_destroy(gpuctx *ctx, gpuctx_graph *graph)
{
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_graph_destroy(graph));
}

/* Writes over whatever the pools would hand out next. */
static void scribble(gpuctx *ctx, size_t bytes)
{
    CHECK_OK(gpuctx_sync(ctx));
    gpuctx_buffer *buffers[24];
    for (size_t i = 0; i < TEST_COUNT(buffers); i++)
        buffers[i] = patterned(ctx, 1 + (int)(i % 3), 99, bytes);
    for (size_t i = 0; i < TEST_COUNT(buffers); i++)
        CHECK_OK(gpuctx_buffer_release(ctx, buffers[i]));
    CHECK_OK(gpuctx_sync(ctx));
}

static void pageable_sources_are_snapshots(void)
{
    const size_t large = 20 * GX_MIB;
    gpuctx *ctx = test_current();
    char *device = test_malloc(ctx, large);
    char *rows = test_malloc(ctx, 8);
    unsigned char *data = pattern(1, large);
    char text[] = "ab-cd-ef-gh";
    const gpuctx_copy_item items[] = {{rows + 4, text + 6, 2}, {rows + 6, text + 9, 2}};

    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_copy(ctx, device, data, large));
    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, rows, 2, text, 3, 2, 2));
    CHECK_OK(gpuctx_copy_batch(ctx, GPUCTX_EXEC, 2, items));
    gpuctx_graph *graph = end_capture(ctx);
    memset(data, 0, large);
    memset(text, 0, sizeof text);
    CHECK_OK(gpuctx_copy(ctx, device, data, large));
    scribble(ctx, 4);

    replay_and_destroy(ctx, graph);
    CHECK(holds_pattern(ctx, device, 1, large));
    CHECK(holds(ctx, rows, "abcdefgh", 8));
    free(data);
}

static void plain_capture_of_the_special_stream(void)
{
    gpuctx *ctx = test_current();
    void *device = test_malloc(ctx, BYTES);
    unsigned char *data = pattern(1, BYTES);
    gpuctx_stream special = test_special(ctx);
    test_graph graph;
    test_capture_begin(special, GX_MODE_GLOBAL);
    CHECK_OK(gpuctx_copy_on(ctx, GPUCTX_SPECIAL, device, data, BYTES));
    REQUIRE(test_capture_end(special, &graph) == GX_SUCCESS);
    free(data);
    scribble(ctx, BYTES);
    test_graph_launch(&graph, test_exec(ctx));
    CHECK(holds_pattern(ctx, device, 1, BYTES));
    test_graph_destroy(&graph);
}

static void refusals_leave_the_capture_valid(void)
{
    gpuctx *ctx = test_current();
    gpuctx_buffer *buffers[KINDS];
    for (int kind = 0; kind < KINDS; kind++)
        buffers[kind] = patterned(ctx, kind, 1, 64);
    void *device = gpuctx_buffer_data(buffers[GPUCTX_MEMORY_DEVICE]);
    gpuctx_table *table = new_table(ctx, 0);
    char host[8];
    const gpuctx_copy_item item = {host, device, 8};
    gpuctx_buffer *made = NULL;

    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_STATUS(gpuctx_copy(ctx, host, device, 8), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("pageable");
    CHECK_STATUS(gpuctx_copy_2d(ctx, GPUCTX_EXEC, host, 4, device, 8, 4, 2), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_copy_batch(ctx, GPUCTX_EXEC, 1, &item), GPUCTX_ERR_STATE);
    for (int kind = 0; kind < KINDS; kind++)
        CHECK_STATUS(gpuctx_buffer_to_host(ctx, buffers[kind], &made), GPUCTX_ERR_STATE);
    gpuctx_buffer *pinned = buffers[GPUCTX_MEMORY_PINNED];
    CHECK_STATUS(gpuctx_buffer_copy(ctx, pinned, buffers[3], NULL), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_buffer_resize(ctx, pinned, 128), GPUCTX_ERR_STATE);
    set_pattern(ctx, table, "late", 5, 100);
    CHECK_STATUS(gpuctx_table_update(ctx, table), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("capture");
    CHECK_OK(gpuctx_fill(ctx, device, 3, 64));
    replay_and_destroy(ctx, end_capture(ctx));

    CHECK(test_all_bytes(test_exec(ctx), device, 3, 64));
    scribble(ctx, 4096);
    CHECK(kernel_sees(ctx, table_args(ctx, table), "late", 5, 100));
    CHECK_OK(gpuctx_table_destroy(ctx, table));
    for (int kind = 0; kind < KINDS; kind++)
        CHECK_OK(gpuctx_buffer_release(ctx, buffers[kind]));
}

static void graph_keeps_the_buffers_that_it_copies(void)
{
    gpuctx *ctx = test_current();
    for (int kind = 0; kind < KINDS; kind++) {
        gpuctx_buffer *src = patterned(ctx, kind, (uint64_t)kind, BYTES);
        gpuctx_buffer *dst = new_buffer(ctx, GPUCTX_MEMORY_DEVICE, BYTES);
        REQUIRE_OK(gpuctx_graph_begin(ctx));
        CHECK_OK(gpuctx_buffer_copy(ctx, dst, src, NULL));
        gpuctx_graph *graph = end_capture(ctx);
        CHECK_OK(gpuctx_buffer_release(ctx, src));
        scribble(ctx, BYTES);
        replay_and_destroy(ctx, graph);
        CHECK(holds_pattern(ctx, gpuctx_buffer_data(dst), (uint64_t)kind, BYTES));
        CHECK_OK(gpuctx_buffer_release(ctx, dst));
    }
}

static void graph_keeps_the_blocks_that_it_copies(void)
{
    gpuctx *ctx = test_current();
    char *dst = test_malloc(ctx, 2 * BYTES);
    void *src[2] = {test_malloc(ctx, BYTES)};
    REQUIRE_OK(gpuctx_host_alloc(ctx, BYTES, &src[1]));
    write_pattern(ctx, src[0], 1, BYTES);
    write_pattern(ctx, src[1], 2, BYTES);
    const gpuctx_copy_item item = {dst + BYTES, src[1], BYTES};
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_copy(ctx, dst, src[0], BYTES));
    CHECK_OK(gpuctx_copy_batch(ctx, GPUCTX_EXEC, 1, &item));
    gpuctx_graph *graph = end_capture(ctx);
    CHECK_OK(gpuctx_free(ctx, src[0]));
    CHECK_OK(gpuctx_host_free(ctx, src[1]));
    scribble(ctx, BYTES);
    replay_and_destroy(ctx, graph);
    CHECK(holds_pattern(ctx, dst, 1, BYTES) && holds_pattern(ctx, dst + BYTES, 2, BYTES));
}

static void graph_keeps_its_generation_of_a_table(void)
{
    gpuctx *ctx = test_current();
    gpuctx_table *table = filled_table(ctx, 2, 600, 64);
    void *mark = test_malloc(ctx, 1);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    gpuctx_table_args args = table_args(ctx, table);
    CHECK_OK(gpuctx_fill(ctx, mark, 1, 1));
    gpuctx_graph *graph = end_capture(ctx);

    for (size_t i = 0; i < 4; i++) {
        set_pattern(ctx, table, name_of(i).text, 50, 80);
        CHECK_OK(gpuctx_table_update(ctx, table));
    }
    gpuctx_table_info info = table_info(table);
    CHECK_OK(gpuctx_table_destroy(ctx, table));
    scribble(ctx, info.held_bytes / 2);
    scribble(ctx, info.descriptor_bytes);
    for (size_t i = 0; i < 4; i++)
        CHECK(kernel_sees(ctx, args, name_of(i).text, i, 64));
    replay_and_destroy(ctx, graph);
}

static void use_cold_paths(size_t index, void *unused)
{
    (void)index;
    (void)unused;
    gpuctx *ctx = test_current();
    gpuctx_buffer *buffers[4] = {new_buffer(ctx, GPUCTX_MEMORY_HOST, 9 * GX_MIB),
                                 new_buffer(ctx, GPUCTX_MEMORY_MANAGED, GX_MIB)};
    memset(gpuctx_buffer_data(buffers[0]), 1, 9 * GX_MIB);
    REQUIRE_OK(gpuctx_buffer_to_device(ctx, buffers[0], &buffers[2]));
    CHECK_OK(gpuctx_buffer_copy(ctx, buffers[0], buffers[2], NULL));
    CHECK_OK(gpuctx_buffer_copy(ctx, buffers[1], buffers[0], NULL));
    REQUIRE_OK(gpuctx_buffer_to_host(ctx, buffers[1], &buffers[3]));
    for (size_t i = 0; i < TEST_COUNT(buffers); i++)
        CHECK_OK(gpuctx_buffer_release(ctx, buffers[i]));
    CHECK_OK(gpuctx_table_destroy(ctx, filled_table(ctx, 0, 20, 100)));
}

static void leaves_another_threads_global_capture_valid(void)
{
    gpuctx_stream stream = test_stream_create(0);
    test_capture_begin(stream, GX_MODE_GLOBAL);
    test_run_threads(1, use_cold_paths, NULL);
    CHECK_THAT(test_capture_end(stream, NULL), ==, GX_SUCCESS);
    test_stream_destroy(stream);
}

TEST_MAIN(TEST_CASE(pageable_sources_are_snapshots), TEST_CASE(plain_capture_of_the_special_stream),
          TEST_CASE(refusals_leave_the_capture_valid),
          TEST_CASE(graph_keeps_the_buffers_that_it_copies),
          TEST_CASE(graph_keeps_the_blocks_that_it_copies),
          TEST_CASE(graph_keeps_its_generation_of_a_table),
          TEST_CASE(leaves_another_threads_global_capture_valid))
