/* A scene's buffers and table. Each array of the table is full of the letter that names it. */
#include "faults/scene.h"

#include <stdlib.h>
#include <string.h>

static gpuctx_buffer *filled_buffer(scene *s, gpuctx_memory_kind kind, size_t bytes)
{
    gpuctx_buffer *buffer;
    REQUIRE_OK(gpuctx_buffer_create(s->ctx, kind, bytes, &buffer));
    if (kind == GPUCTX_MEMORY_HOST)
        memset(gpuctx_buffer_data(buffer), BUFFER_BYTE, bytes);
    else
        REQUIRE_OK(gpuctx_fill(s->ctx, gpuctx_buffer_data(buffer), BUFFER_BYTE, bytes));
    REQUIRE_OK(gpuctx_sync(s->ctx));
    return buffer;
}

static void open_table(scene *s)
{
    REQUIRE_OK(gpuctx_table_create(s->ctx, 2, &s->table));
    s->table_arrays = "abc";
    for (const char *letter = s->table_arrays; *letter; letter++)
        REQUIRE_OK(scene_set_array(s, *letter, 100));
    REQUIRE_OK(gpuctx_table_update(s->ctx, s->table));
    REQUIRE_OK(gpuctx_sync(s->ctx));
    if (!(s->needs & TABLE_CHANGED))
        return;
    REQUIRE_OK(scene_set_array(s, 'b', SCENE_BYTES));
    REQUIRE_OK(gpuctx_table_remove(s->table, "c", NULL));
    REQUIRE_OK(scene_set_array(s, 'd', SCENE_BYTES));
    s->table_arrays = "abd";
}

void scene_open_data(scene *s)
{
    if (s->needs & BUFFER)
        s->buffer = filled_buffer(s, GPUCTX_MEMORY_DEVICE, SCENE_BYTES);
    if (s->needs & MANAGED_BUFFER)
        s->buffer = filled_buffer(s, GPUCTX_MEMORY_MANAGED, (size_t)1 << 20);
    if (s->needs & HOST_BUFFER)
        s->host_buffer = filled_buffer(s, GPUCTX_MEMORY_HOST, SCENE_BYTES);
    if (s->needs & (TABLE | TABLE_CHANGED))
        open_table(s);
    if (s->needs & LARGE) {
        s->large_block = test_malloc(s->ctx, SCENE_LARGE_BYTES);
        s->large_host = calloc(1, SCENE_LARGE_BYTES);
        REQUIRE(s->large_host != NULL);
    }
}

static void verify_table(scene *s)
{
    size_t count;
    CHECK_OK(gpuctx_table_names(s->table, 0, NULL, &count));
    CHECK_THAT(count, ==, strlen(s->table_arrays));
    gpuctx_table_args args;
    REQUIRE_OK(gpuctx_table_get_args(s->ctx, s->table, &args));
    for (const char *letter = s->table_arrays; *letter; letter++) {
        const char name[] = {*letter, '\0'};
        gpuctx_descriptor at;
        REQUIRE_OK(gpuctx_table_find(s->ctx, s->table, name, &at));
        const char *array = (char *)args.buffers[at.buffer] + at.offset;
        CHECK(test_all_bytes(test_exec(s->ctx), array, *letter, at.bytes));
    }
}

static void verify_buffer(const scene *s, const gpuctx_buffer *buffer)
{
    gpuctx_buffer_info info = {.struct_size = sizeof info};
    REQUIRE_OK(gpuctx_buffer_get_info(buffer, &info));
    gpuctx *reader = info.device > s->device ? s->other : s->ctx;
    CHECK(test_all_bytes(test_exec(reader), gpuctx_buffer_data(buffer), BUFFER_BYTE, SCENE_BYTES));
}

void scene_verify_data(scene *s)
{
    gpuctx_buffer *const *buffers[] = {&s->buffer, &s->host_buffer, &s->new_buffer};
    size_t filled = s->needs & (BUFFER | HOST_BUFFER | MANAGED_BUFFER) ? TEST_COUNT(buffers) : 0;
    for (size_t i = 0; i < filled; i++)
        if (scene_holds(buffers[i]) && gpuctx_buffer_size(*buffers[i]) > 0)
            verify_buffer(s, *buffers[i]);
    if (scene_holds(&s->table))
        verify_table(s);
}

void scene_close_data(scene *s, bool broken)
{
    /* These must end even on a broken device, or their host memory would be lost. */
    gpuctx_buffer *const *buffers[] = {&s->buffer, &s->host_buffer, &s->new_buffer};
    for (size_t i = 0; i < TEST_COUNT(buffers); i++)
        if (scene_holds(buffers[i]))
            CHECK_OK(gpuctx_buffer_release(s->ctx, *buffers[i]));
    if (scene_holds(&s->table))
        CHECK_OK(gpuctx_table_destroy(s->ctx, s->table));
    SCENE_END(s->detached, gpuctx_buffer_free_detached(s->ctx, s->detached));
    SCENE_END(s->large_block, gpuctx_free(s->ctx, s->large_block));
    if (scene_holds(&s->large_host))
        free(s->large_host);
}
