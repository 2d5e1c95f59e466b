#include "faults/scene.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { POISON = 0xA5 };

void for_each_operation(void (*visit)(const operation *op))
{
    static const operation *const lists[] = {context_operations,  memory_operations,
                                             ordering_operations, data_operations,
                                             op_operations,       burst_operations};
    const char *pattern = getenv("TEST_OPERATION");
    for (size_t i = 0; i < TEST_COUNT(lists); i++) {
        for (const operation *op = lists[i]; op->name; op++) {
            if ((op->needs & TWO_DEVICES && !test_has_devices(2)) ||
                (pattern && fnmatch(pattern, op->name, 0) != 0))
                continue;
            unsigned failures = test_failures();
            visit(op);
            if (test_failures() != failures)
                FAIL("that was in operation `%s`", op->name);
        }
    }
}

void scene_set_options(void)
{
    test_option("host_devices", "3");
    test_option("host_device_size", "256M");
    test_option("reduction_size", "128K");
    test_option("allocation_size", "128K");
}

bool scene_holds(const void *field)
{
    unsigned char poison[sizeof(void *)];
    memset(poison, POISON, sizeof poison);
    return memcmp(field, poison, sizeof poison) != 0;
}

gpuctx_status scene_ended(gpuctx_status status, void *field)
{
    if (status == GPUCTX_OK)
        memset(field, POISON, sizeof(void *));
    return status;
}

static void open_memory(scene *s)
{
    void *ptr;
    if (s->needs & SCRATCH) {
        REQUIRE_OK(gpuctx_scratch(s->ctx, GPUCTX_REDUCTION, 128 * 1024, &ptr));
        REQUIRE_OK(gpuctx_scratch(s->ctx, GPUCTX_ALLOCATION, SCENE_BYTES, &ptr));
        test_special(s->ctx);
    }
    if (s->needs & PUSHED) {
        REQUIRE_OK(gpuctx_scratch_mark(s->ctx, &s->mark));
        REQUIRE_OK(gpuctx_scratch_push(s->ctx, SCENE_BYTES, &ptr));
    }
    if (s->needs & BLOCK) {
        s->block = test_malloc(s->ctx, SCENE_BYTES);
        s->block_byte = BLOCK_BYTE;
        REQUIRE_OK(gpuctx_fill(s->ctx, s->block, BLOCK_BYTE, SCENE_BYTES));
        REQUIRE_OK(gpuctx_sync(s->ctx));
    }
    if (s->needs & PINNED) {
        REQUIRE_OK(gpuctx_host_alloc(s->ctx, SCENE_BYTES, &s->pinned));
        memset(s->pinned, PINNED_BYTE, SCENE_BYTES);
    }
    if (s->needs & IDLE_MEMORY) {
        REQUIRE_OK(gpuctx_free(s->ctx, test_malloc(s->ctx, 3 * GX_PAGE_BYTES)));
        REQUIRE_OK(gpuctx_host_alloc(s->ctx, SCENE_BYTES, &ptr));
        REQUIRE_OK(gpuctx_host_free(s->ctx, ptr));
        REQUIRE_OK(gpuctx_sync(s->ctx));
    }
    if (s->needs & EXPORTED) {
        REQUIRE_OK(gpuctx_malloc_exportable(s->ctx, SCENE_BYTES, &s->exported));
        REQUIRE_OK(gpuctx_export(s->exported, &s->descriptor.number));
    }
    if (s->needs & FOREIGN_BUFFER)
        s->foreign_buffer = test_buffer_create(GX_DEVICE, s->device, SCENE_BYTES);
}

static void open_events(scene *s)
{
    if (s->needs & (EVENT | RECORDED))
        REQUIRE_OK(gpuctx_event_create(s->ctx, GPUCTX_EVENT_TIMED, &s->event));
    if (s->needs & RECORDED) {
        REQUIRE_OK(gpuctx_event_create(s->ctx, GPUCTX_EVENT_TIMED, &s->later_event));
        REQUIRE_OK(gpuctx_event_record(s->event, test_exec(s->ctx)));
        REQUIRE_OK(gpuctx_event_record(s->later_event, test_exec(s->ctx)));
        REQUIRE_OK(gpuctx_sync(s->ctx));
    }
    if (s->needs & TIMER)
        REQUIRE_OK(gpuctx_timer_start(s->ctx, &s->timer));
}

void scene_begin_capture(scene *s)
{
    gpuctx_graph *other = scene_holds(&s->graph) ? s->graph : NULL;
    REQUIRE_OK(s->needs & SHARING ? gpuctx_graph_begin_sharing(s->ctx, other)
                                  : gpuctx_graph_begin(s->ctx));
    if (!(s->needs & (GRAPH | ENDS_CAPTURE)))
        return;
    void *temporary = test_malloc(s->ctx, SCENE_BYTES);
    REQUIRE_OK(gpuctx_fill(s->ctx, temporary, 1, SCENE_BYTES));
    REQUIRE_OK(gpuctx_free(s->ctx, temporary));
}

static void open_ordering(scene *s)
{
    const gpuctx_intent write = {s, GPUCTX_WRITE};
    if (s->needs & CHILDREN) {
        REQUIRE_OK(gpuctx_fork(s->ctx, SCENE_CHILDREN, s->children));
        void *ptr;
        REQUIRE_OK(gpuctx_scratch(s->children[0], GPUCTX_SCALAR, 0, &ptr));
        test_special(s->children[1]);
    }
    if (s->needs & ACCESSED) {
        REQUIRE_OK(gpuctx_access_begin(s->other, 1, &write));
        REQUIRE_OK(gpuctx_access_end(s->other));
    }
    if (s->needs & ACCESSING) {
        REQUIRE_OK(gpuctx_access_begin(s->ctx, 1, &write));
        s->accessing = true;
    }
    if (s->needs & RESULT) {
        const uint32_t value = SCENE_VALUE;
        REQUIRE_OK(gpuctx_result_create(s->ctx, &s->result));
        REQUIRE_OK(gpuctx_publish(s->result, &value, sizeof value));
    }
    if (s->needs & GRAPH) {
        scene_begin_capture(s);
        REQUIRE_OK(gpuctx_graph_end(s->ctx, &s->graph));
    }
    if (s->needs & CAPTURING)
        scene_begin_capture(s);
    if (s->needs & OP)
        REQUIRE_OK(
            gpuctx_op_begin(s->ctx, SCENE_BYTES, 4, GPUCTX_OP_RESULT | GPUCTX_OP_ERRORS, &s->op));
}

void scene_open(scene *s, int device, uint64_t needs)
{
    memset(s, POISON, sizeof *s);
    s->device = device;
    s->needs = needs;
    s->accessing = false;
    s->stats.struct_size = sizeof s->stats;
    s->device_info.struct_size = sizeof s->device_info;
    s->resource_info.struct_size = sizeof s->resource_info;
    s->option_info.struct_size = sizeof s->option_info;
    s->buffer_info.struct_size = sizeof s->buffer_info;
    s->table_info.struct_size = sizeof s->table_info;
    s->transfer_stats.struct_size = sizeof s->transfer_stats;
    memset(s->pageable, PAGEABLE_BYTE, sizeof s->pageable);
    if (!(needs & ~(uint64_t)(USES_CURRENT_DEVICE | PLACES_THREAD)))
        return;
    if (needs & KERNELS)
        test_kernels_prepare();
    s->ctx = test_create(device);
    if (needs & (OTHER | ACCESSED)) {
        void *ptr;
        s->other = test_create(needs & TWO_DEVICES ? device + 1 : device);
        test_exec(s->other);
        REQUIRE_OK(gpuctx_scratch(s->other, GPUCTX_SCALAR, 0, &ptr));
    }
    if (needs & FOREIGN_STREAM)
        s->foreign_stream = test_stream_create(device);
    open_memory(s);
    scene_open_data(s);
    open_events(s);
    open_ordering(s);
}

void scene_verify(scene *s)
{
    int capturing = 0;
    if (!scene_holds(&s->ctx) || !CHECK_OK(gpuctx_is_capturing(s->ctx, &capturing)) || capturing)
        return;
    CHECK_OK(gpuctx_sync(s->ctx));
    if (scene_holds(&s->other))
        CHECK_OK(gpuctx_sync(s->other));
    if (scene_holds(&s->block))
        CHECK(test_all_bytes(test_exec(s->ctx), s->block, s->block_byte, SCENE_BYTES));
    scene_verify_data(s);
}

static void close_ordering(scene *s, bool broken)
{
    int capturing = 0;
    SCENE_END(s->ctx, gpuctx_is_capturing(s->ctx, &capturing));
    SCENE_END(s->children[0],
              gpuctx_join(s->ctx, SCENE_CHILDREN, s->children, GPUCTX_JOIN_RELEASE));
    if (s->accessing)
        SCENE_END(s->ctx, gpuctx_access_end(s->ctx));
    if (capturing || (broken && s->needs & CAPTURING))
        SCENE_END(s->ctx, gpuctx_graph_end(s->ctx, NULL));
    SCENE_END(s->graph, gpuctx_graph_destroy(s->graph));
    SCENE_END(s->timer, gpuctx_timer_stop(NULL, s->timer, NULL));
    SCENE_END(s->event, gpuctx_event_destroy(NULL, s->event));
    SCENE_END(s->later_event, gpuctx_event_destroy(NULL, s->later_event));
}

static void close_memory(scene *s, bool broken)
{
    SCENE_END(s->block, gpuctx_free(s->ctx, s->block));
    SCENE_END(s->new_block, gpuctx_free(s->ctx, s->new_block));
    SCENE_END(s->exported, gpuctx_free(s->ctx, s->exported));
    if (scene_holds(&s->descriptor))
        close(s->descriptor.number);
    if (scene_holds(&s->new_descriptor))
        close(s->new_descriptor.number);
    SCENE_END(s->pinned, gpuctx_host_free(s->ctx, s->pinned));
    SCENE_END(s->new_pinned, gpuctx_host_free(s->ctx, s->new_pinned));
}

void scene_close(scene *s, bool broken)
{
    close_ordering(s, broken);
    scene_close_data(s, broken);
    close_memory(s, broken);
    gpuctx *const *contexts[] = {&s->created, &s->other, &s->ctx};
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        if (scene_holds(contexts[i]))
            CHECK_OK(gpuctx_destroy(*contexts[i]));
    if (scene_holds(&s->text))
        free(s->text);
    if (broken)
        return; /* the caller resets the device, which ends the rest */
    if (scene_holds(&s->foreign_stream))
        test_stream_destroy(s->foreign_stream);
    if (scene_holds(&s->foreign_buffer))
        test_buffer_destroy(s->foreign_buffer);
}

gpuctx_status block_becomes(scene *s, int byte, gpuctx_status status)
{
    if (status == GPUCTX_OK)
        s->block_byte = byte;
    return status;
}

void check_no_handle_is_left(unsigned may_lose)
{
    CHECK_THAT(test_take_dead_uses(), ==, 0);
    for (test_handle_kind kind = 0; kind < TEST_ALL_HANDLES; kind++) {
        int64_t left = test_live(kind);
        if (left && !(may_lose >> kind & 1))
            FAIL("%d handles of test_handle_kind %d are left", (int)left, (int)kind);
        test_adjust_live(kind, -left);
    }
}

void check_no_block_is_live(int device)
{
    gpuctx_stats stats = test_stats(device);
    double deadline = test_now_ms() + TEST_PATIENCE_MS;
    while (stats.live_bytes + stats.pinned_live_bytes > 0 && test_now_ms() < deadline) {
        test_sleep_ms(0.05);
        stats = test_stats(device);
    }
    CHECK_THAT(stats.live_bytes, ==, 0);
    CHECK_THAT(stats.pinned_live_bytes, ==, 0);
}
