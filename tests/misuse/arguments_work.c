/* NULL and out-of-range arguments to memory, events, ordering and graphs. */
#include "misuse/refused.h"

static void device_memory(void)
{
    scene_open(&s, 0, BLOCK | PINNED | FOREIGN_STREAM);
    REFUSED(gpuctx_malloc(NULL, 1, &s.new_block));
    REFUSED(gpuctx_malloc(s.ctx, SCENE_BYTES, NULL));
    REFUSED(gpuctx_malloc_aligned(NULL, 1, 512, &s.new_block));
    REFUSED(gpuctx_malloc_aligned(s.ctx, 1, 512, NULL));
    REFUSED(gpuctx_malloc_aligned(s.ctx, 1, 0, &s.new_block));
    REFUSED(gpuctx_malloc_aligned(s.ctx, 1, 768, &s.new_block));
    REFUSED(gpuctx_malloc_aligned(s.ctx, 1, (size_t)1 << 31, &s.new_block));
    REFUSED(gpuctx_free(NULL, s.block));
    REFUSED(gpuctx_malloc_async(s.foreign_stream, 1, NULL));
    void *const not_blocks[] = {s.pageable, s.pinned, (char *)s.block + 256, (void *)UINTPTR_MAX};
    for (size_t i = 0; i < TEST_COUNT(not_blocks); i++) {
        REFUSED(gpuctx_free(s.ctx, not_blocks[i]));
        REFUSED(gpuctx_free_async(s.foreign_stream, not_blocks[i]));
        REFUSED(gpuctx_free_anywhere(not_blocks[i]));
    }
    REFUSED(gpuctx_record_use(s.foreign_stream, NULL, GPUCTX_USE_QUEUED));
    REFUSED(gpuctx_record_use(s.foreign_stream, s.pageable, GPUCTX_USE_QUEUED));
    REFUSED(gpuctx_record_use(s.foreign_stream, s.block, TOO_HIGH));
    REFUSED(gpuctx_record_user(NULL, s.pageable));
    REFUSED(gpuctx_record_user(s.ctx, (char *)s.block + 1));
    CHECK_OK(gpuctx_record_user(NULL, NULL));
    CHECK_OK(gpuctx_stream_declare(NULL));
    CHECK_STATUS(gpuctx_stream_retract(s.foreign_stream), GPUCTX_ERR_NOT_FOUND);
    REFUSED(gpuctx_get_pointer_info(s.block, NULL));
    REFUSED(gpuctx_get_pointer_info(s.block, &(gpuctx_pointer_info){0}));
    REFUSED(gpuctx_get_stats(0, NULL));
    s.stats.struct_size = 0;
    REFUSED(gpuctx_get_stats(0, &s.stats));
    REFUSED(gpuctx_report(GPUCTX_TEXT, NULL));
    REFUSED(gpuctx_report(TOO_HIGH, &s.text));
    CHECK_OK(gpuctx_set_oom_callback(NULL, &s));
    finish_scene();
}

static gpuctx_status queue_nothing(gpuctx *ctx, gpuctx_stream stream, const void *key)
{
    (void)ctx, (void)stream, (void)key;
    return GPUCTX_OK;
}

/* tests/bursts/launches.c has the members of a launch. */
static void bursts(void)
{
    scene_open(&s, 0, OP);
    const gpuctx_launch launch = test_kernel(0);
    gpuctx_op made_up = s.op;
    made_up.id++;
    const gpuctx_op *const bad[] = {NULL, &(gpuctx_op){0}, &made_up};
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        REFUSED(gpuctx_op_launch(bad[i], &launch));
        REFUSED(gpuctx_op_run(bad[i], &(gpuctx_body){.id = &(uint64_t){0}}, 1, "", 1));
        REFUSED(gpuctx_op_call(bad[i], queue_nothing, NULL, 0));
    }
    REFUSED(gpuctx_op_launch(&s.op, NULL));
    REFUSED(gpuctx_op_call(&s.op, NULL, NULL, 0));
    REFUSED(gpuctx_op_call(&s.op, queue_nothing, NULL, 1));
    REFUSED(gpuctx_op_stream(NULL));
    REFUSED(gpuctx_op_stream(&(gpuctx_op){0}));
    REFUSED(gpuctx_burst_begin(NULL));
    REFUSED(gpuctx_burst_flush(NULL));
    REFUSED(gpuctx_burst_end(NULL, GPUCTX_OK));
    finish_scene();
}

static void exported_memory(void)
{
    scene_open(&s, 0, BLOCK | EXPORTED);
    REFUSED(gpuctx_malloc_exportable(NULL, 1, &s.new_block));
    REFUSED(gpuctx_malloc_exportable(s.ctx, 0, &s.new_block));
    REFUSED(gpuctx_malloc_exportable(s.ctx, SIZE_MAX, &s.new_block));
    REFUSED(gpuctx_malloc_exportable(s.ctx, 1, NULL));
    const void *const not_exportable[] = {NULL, s.pageable, s.block, (char *)s.exported + 256};
    for (size_t i = 0; i < TEST_COUNT(not_exportable); i++)
        REFUSED(gpuctx_export(not_exportable[i], &s.out.number));
    REFUSED(gpuctx_export(s.exported, NULL));
    REFUSED(gpuctx_import(NULL, s.descriptor.number, SCENE_BYTES, &s.new_block));
    REFUSED(gpuctx_import(s.ctx, NEGATIVE, SCENE_BYTES, &s.new_block));
    REFUSED(gpuctx_import(s.ctx, s.descriptor.number, 0, &s.new_block));
    REFUSED(gpuctx_import(s.ctx, s.descriptor.number, SCENE_BYTES, NULL));
    finish_scene();
}

static void pinned_memory(void)
{
    scene_open(&s, 0, BLOCK | PINNED);
    REFUSED(gpuctx_host_alloc(NULL, 1, &s.new_pinned));
    REFUSED(gpuctx_host_alloc(s.ctx, 1, NULL));
    REFUSED(gpuctx_host_free(s.ctx, s.block));
    REFUSED(gpuctx_host_free(NULL, s.pageable));
    REFUSED(gpuctx_host_free(s.ctx, (char *)s.pinned + 256));
    REFUSED(gpuctx_host_device_address(NULL, s.pinned, &s.out.ptr));
    REFUSED(gpuctx_host_device_address(s.ctx, NULL, &s.out.ptr));
    REFUSED(gpuctx_host_device_address(s.ctx, s.block, &s.out.ptr));
    REFUSED(gpuctx_host_device_address(s.ctx, s.pinned, NULL));
    finish_scene();
}

/* Which of the two a size gets depends on whether rounding it overflows. */
#define TOO_LARGE(call) CHECK(is_too_large(call))

static bool is_too_large(gpuctx_status status)
{
    return status == GPUCTX_ERR_INVALID || status == GPUCTX_ERR_NO_MEMORY;
}

static void sizes_that_overflow(void)
{
    scene_open(&s, 0, SCRATCH | BLOCK | FOREIGN_STREAM | BUFFER | HOST_BUFFER | TABLE);
    const size_t live_bytes = test_stats(0).live_bytes;
    const size_t sizes[] = {SIZE_MAX,         SIZE_MAX - 3,
                            SIZE_MAX - 300,   SIZE_MAX - GX_PAGE_BYTES,
                            SIZE_MAX / 2 + 2, SIZE_MAX / 4 + 2};
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        size_t bytes = sizes[i];
        TOO_LARGE(gpuctx_malloc(s.ctx, bytes, &s.new_block));
        TOO_LARGE(gpuctx_malloc_aligned(s.ctx, bytes, 1 << 30, &s.new_block));
        TOO_LARGE(gpuctx_malloc_async(s.foreign_stream, bytes, &s.new_block));
        TOO_LARGE(gpuctx_host_alloc(s.ctx, bytes, &s.new_pinned));
        TOO_LARGE(gpuctx_reserve(0, bytes));
        TOO_LARGE(gpuctx_scratch(s.ctx, GPUCTX_REDUCTION, bytes, &s.out.ptr));
        TOO_LARGE(gpuctx_scratch_push(s.ctx, bytes, &s.out.ptr));
        TOO_LARGE(gpuctx_tickets(s.ctx, bytes, &s.out.tickets));
        TOO_LARGE(gpuctx_buffer_resize(s.ctx, s.buffer, bytes));
        TOO_LARGE(gpuctx_buffer_resize(s.ctx, s.host_buffer, bytes));
        TOO_LARGE(gpuctx_table_set(s.ctx, s.table, "a", NULL, bytes, 0));
        for (gpuctx_memory_kind kind = 0; kind <= GPUCTX_MEMORY_MANAGED; kind++)
            TOO_LARGE(gpuctx_buffer_create(s.ctx, kind, bytes, &s.new_buffer));
    }
    CHECK_THAT(test_stats(0).live_bytes, ==, live_bytes);
    finish_scene();
}

static void events(void)
{
    scene_open(&s, 0, RECORDED | TIMER);
    gpuctx_stream stream = test_exec(s.ctx);
    gpuctx_event *untimed;
    REQUIRE_OK(gpuctx_event_create(s.ctx, GPUCTX_EVENT_PLAIN, &untimed));
    REFUSED(gpuctx_event_create(NULL, GPUCTX_EVENT_PLAIN, &s.event));
    REFUSED(gpuctx_event_create(s.ctx, GPUCTX_EVENT_TIMED + 1, &s.event));
    REFUSED(gpuctx_event_create(s.ctx, GPUCTX_EVENT_PLAIN, NULL));
    CHECK_OK(gpuctx_event_destroy(NULL, NULL));
    REFUSED(gpuctx_event_record(NULL, stream));
    REFUSED(gpuctx_event_wait(NULL, stream));
    REFUSED(gpuctx_event_query(NULL));
    REFUSED(gpuctx_event_sync(NULL));
    REFUSED(gpuctx_event_elapsed(NULL, s.event, &s.out.milliseconds));
    REFUSED(gpuctx_event_elapsed(s.event, NULL, &s.out.milliseconds));
    REFUSED(gpuctx_event_elapsed(s.event, untimed, &s.out.milliseconds));
    REFUSED(gpuctx_event_elapsed(s.event, s.later_event, NULL));
    REFUSED(gpuctx_event_native(NULL, &s.out.native));
    REFUSED(gpuctx_event_native(s.event, NULL));
    REFUSED(gpuctx_timer_start(NULL, &s.timer));
    REFUSED(gpuctx_timer_start(s.ctx, NULL));
    REFUSED(gpuctx_timer_stop(NULL, s.timer, &s.out.milliseconds));
    REFUSED(gpuctx_timer_stop(s.ctx, NULL, &s.out.milliseconds));
    CHECK_OK(gpuctx_event_destroy(s.ctx, untimed));
    REFUSED(gpuctx_event_destroy(s.ctx, untimed));
    finish_scene();
}

static void ordering(void)
{
    scene_open(&s, 0, CHILDREN | OTHER);
    gpuctx *const with_null[] = {s.children[0], NULL};
    gpuctx *const with_stranger[] = {s.children[0], s.other};
    gpuctx *const twice[] = {s.children[0], s.children[0]};
    REFUSED(gpuctx_order_streams(NULL, GPUCTX_EXEC));
    REFUSED(gpuctx_order_streams(s.ctx, GPUCTX_SPECIAL + 1));
    REFUSED(gpuctx_wait(NULL, s.ctx));
    REFUSED(gpuctx_wait(s.ctx, NULL));
    REFUSED(gpuctx_fork(NULL, 1, &s.created));
    REFUSED(gpuctx_fork(s.ctx, 1, NULL));
    REFUSED(gpuctx_fork(s.ctx, SIZE_MAX, &s.created));
    REFUSED(gpuctx_destroy(s.children[0]));
    REFUSED(gpuctx_join(NULL, 2, s.children, GPUCTX_JOIN_RELEASE));
    REFUSED(gpuctx_join(s.ctx, 2, NULL, GPUCTX_JOIN_RELEASE));
    REFUSED(gpuctx_join(s.ctx, 2, s.children, GPUCTX_JOIN_KEEP + 1));
    REFUSED(gpuctx_join(s.ctx, 2, with_null, GPUCTX_JOIN_RELEASE));
    REFUSED(gpuctx_join(s.ctx, 2, with_stranger, GPUCTX_JOIN_RELEASE));
    REFUSED(gpuctx_join(s.ctx, 2, twice, GPUCTX_JOIN_RELEASE));
    finish_scene();
}

static void access_intents(void)
{
    scene_open(&s, 0, CONTEXT);
    const gpuctx_intent good = {&s, GPUCTX_READ};
    const gpuctx_intent bad[] = {{NULL, GPUCTX_READ}, {&s, 0}, {&s, GPUCTX_READ_WRITE + 1}};
    for (size_t i = 0; i < TEST_COUNT(bad); i++) {
        const gpuctx_intent both[] = {good, bad[i]};
        REFUSED(gpuctx_access_begin(s.ctx, 2, both));
    }
    REFUSED(gpuctx_access_begin(NULL, 1, &good));
    REFUSED(gpuctx_access_begin(s.ctx, 1, NULL));
    REFUSED(gpuctx_access_end(NULL));
    CHECK_STATUS(gpuctx_access_end(s.ctx), GPUCTX_ERR_STATE);
    REFUSED(gpuctx_access_forget(NULL));
    finish_scene();
}

static void graphs(void)
{
    scene_open(&s, 0, GRAPH);
    REFUSED(gpuctx_graph_begin(NULL));
    REFUSED(gpuctx_graph_end(NULL, &s.graph));
    CHECK_STATUS(gpuctx_graph_end(s.ctx, &s.graph), GPUCTX_ERR_STATE);
    REFUSED(gpuctx_graph_begin_sharing(NULL, NULL));
    REFUSED(gpuctx_graph_begin_sharing(s.ctx, s.graph));
    REFUSED(gpuctx_graph_update(NULL, s.graph));
    REFUSED(gpuctx_graph_update(s.ctx, NULL));
    REFUSED(gpuctx_graph_launch(NULL, s.graph));
    REFUSED(gpuctx_graph_launch(s.ctx, NULL));
    CHECK_OK(gpuctx_graph_destroy(NULL));
    REFUSED(gpuctx_is_capturing(NULL, &s.out.number));
    REFUSED(gpuctx_is_capturing(s.ctx, NULL));
    finish_scene();
}

static const char *const settings[] = {"debug=off", "debug=on", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(device_memory), TEST_CASE(exported_memory),
                   TEST_CASE(bursts), TEST_CASE(pinned_memory), TEST_CASE(sizes_that_overflow),
                   TEST_CASE(events), TEST_CASE(ordering), TEST_CASE(access_intents),
                   TEST_CASE(graphs))
