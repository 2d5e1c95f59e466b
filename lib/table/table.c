/* A table's life, and its changes on the host. */
#include "table/table.h"

#include "base/text.h"

#include "context/blocks.h"
#include "context/locate.h"
#include "context/retry.h"

#include <gpuctx/table.cuh>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_BUFFERS = 8, DEFAULT_ALIGNMENT = 16 };
#define MOST_BUFFER_BYTES ((size_t)1 << 47)

gpuctx_status gx_table_check(const gpuctx *ctx, const gpuctx_table *table)
{
    GX_REQUIRE(table);
    if (table->device_generation != table->device->generation)
        GX_TRY(gx_device_check_generation(table->device, table->device_generation, "table"));
    if (table->device != ctx->device)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "the table is on device %d, and the context on device %d",
                       table->device->index, ctx->device->index);
    return GPUCTX_OK;
}

static gpuctx_status check_name(const char *name)
{
    GX_REQUIRE(name);
    if (!*name)
        return gx_fail(GPUCTX_ERR_INVALID, "`name` is empty");
    for (size_t at = 0; name[at];) {
        size_t length = (unsigned char)name[at] < 0x80 ? 1 : gx_utf8_length(name + at);
        if (!length)
            return gx_fail(GPUCTX_ERR_INVALID, "`name` is not UTF-8 at byte %zu", at);
        at += length;
        if (at > GPUCTX_MAX_TABLE_NAME)
            return gx_fail(GPUCTX_ERR_INVALID, "`name` is longer than %d bytes",
                           GPUCTX_MAX_TABLE_NAME);
    }
    return GPUCTX_OK;
}

gpuctx_status gx_table_array(const gpuctx_table *table, const char *name, gx_array **array)
{
    GX_TRY(check_name(name));
    gx_array *found = gx_names_find(&table->names, gpuctx_table_key(name));
    *array = found && strcmp(found->name, name) == 0 ? found : NULL;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_table_create(gpuctx *ctx, size_t buffers, gpuctx_table **table)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(table);
    if (buffers > GPUCTX_MAX_TABLE_BUFFERS)
        return gx_fail(GPUCTX_ERR_INVALID, "`buffers` is %zu; a table has at most %d", buffers,
                       GPUCTX_MAX_TABLE_BUFFERS);
    size_t count = buffers ? buffers : DEFAULT_BUFFERS;
    gpuctx_table *made = calloc(1, sizeof *made + count * sizeof(gx_table_buffer));
    if (!made)
        return gx_fail_host_memory();
    made->device = ctx->device;
    made->device_generation = made->device->generation;
    made->count = count;
    gx_list_init(&made->by_age);
    for (size_t i = 0; i < count; i++)
        gx_table_buffer_clear(&made->buffers[i]);
    *table = made;
    return GPUCTX_OK;
}

static void clear(gpuctx_table *table)
{
    table->removed |= table->names.count != 0;
    table->changed_arrays = 0;
    gx_array_pool_clear(&table->arrays);
    gx_list_init(&table->by_age);
    gx_names_clear(&table->names);
    for (size_t i = 0; i < table->count; i++) {
        gx_table_buffer_clear(&table->buffers[i]);
        table->loads[i] = 0;
    }
}

gpuctx_status gpuctx_table_destroy(gpuctx *ctx, gpuctx_table *table)
{
    GX_PASSIVE_CALL();
    GX_TRY(gx_context_enter_if_any(&gx_this_call, &ctx));
    if (!table)
        return GPUCTX_OK;
    clear(table);
    bool blocks_alive = gx_device_unchanged(table->device, table->device_generation);
    for (size_t i = 0; i < table->count; i++) {
        gx_table_buffer *buffer = &table->buffers[i];
        if (blocks_alive || !buffer->stage.pinned)
            gx_stage_free(NULL, &buffer->stage);
        if (blocks_alive)
            gx_context_free_surely(ctx, buffer->now.base);
    }
    if (blocks_alive)
        gx_context_free_surely(ctx, table->directory.now.block);
    gx_oom_note_end(table);
    free(table);
    return GPUCTX_OK;
}

/* Asking the driver costs as much as the rest of a small set, and device memory never shares a
 * 2 MiB page with the host's. */
static gpuctx_status check_data(gpuctx *ctx, gpuctx_table *table, const void *data, size_t bytes)
{
    uintptr_t page = (uintptr_t)data / GX_PAGE_BYTES;
    if (!data || !bytes || (page && page == table->host_page))
        return GPUCTX_OK;
    GX_CONTEXT_CALL(ctx);
    gx_location location;
    GX_TRY(gx_context_locate(ctx, "data", data, bytes, &location));
    if (location.kind == GX_DEVICE)
        return gx_fail(GPUCTX_ERR_INVALID, "`data` is device memory; set a device-only array, "
                                           "and copy into it after the update");
    if (location.kind == GX_PAGEABLE)
        table->host_page = page;
    return GPUCTX_OK;
}

static uint8_t least_full(const gpuctx_table *table)
{
    size_t best = 0;
    for (size_t i = 1; i < table->count; i++)
        if (table->loads[i] < table->loads[best])
            best = i;
    return (uint8_t)best;
}

static gpuctx_status change(gpuctx *ctx, gpuctx_table *table, gx_array *array, const void *data,
                            size_t bytes, size_t alignment)
{
    size_t others = table->loads[array->buffer] - array->bytes;
    bool first_change = array->change == GX_UNCHANGED;
    if (bytes > MOST_BUFFER_BYTES - others)
        return gx_unless_lost(table->device, gx_fail(GPUCTX_ERR_NO_MEMORY,
                                                     "no device can hold %zu more bytes", bytes));
    GX_TRY(check_data(ctx, table, data, bytes));
    GX_TRY(gx_table_buffer_set(ctx, &table->buffers[array->buffer], array, data, bytes, alignment));
    table->loads[array->buffer] = others + bytes;
    table->changed_arrays += first_change;
    return GPUCTX_OK;
}

static gpuctx_status add(gpuctx *ctx, gpuctx_table *table, const char *name, uint64_t key,
                         const void *data, size_t bytes, size_t alignment)
{
    gx_array *array =
        gx_names_reserve(&table->names) ? gx_array_take(&table->arrays, name, strlen(name)) : NULL;
    if (!array)
        return gx_fail_host_memory();
    array->key = key;
    array->buffer = least_full(table);
    gpuctx_status status = change(ctx, table, array, data, bytes, alignment);
    if (status != GPUCTX_OK) {
        gx_array_give(&table->arrays, array);
        return status;
    }
    gx_names_add(&table->names, array);
    gx_list_append(&table->by_age, &array->by_age);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_table_set(gpuctx *ctx, gpuctx_table *table, const char *name, const void *data,
                               size_t bytes, size_t alignment)
{
    /* Counting the call takes a locked instruction, which would wait for the last set's memcpy. */
    GX_NAME_CALL(__func__);
    gx_call call __attribute__((cleanup(gx_call_leave))) = {0};
    if (!gx_context_is_alive(ctx)) {
        GX_TRY(gx_call_enter_if_running(&call));
        GX_TRY(gx_context_enter(&call, ctx));
    }
    GX_TRY(gx_table_check(ctx, table));
    if (alignment > GPUCTX_MAX_TABLE_ALIGNMENT || (alignment & (alignment - 1)))
        return gx_fail(GPUCTX_ERR_INVALID, "`alignment` is %zu, not 0 or a power of two up to %d",
                       alignment, GPUCTX_MAX_TABLE_ALIGNMENT);
    if (!alignment)
        alignment = DEFAULT_ALIGNMENT;
    GX_TRY(check_name(name));
    uint64_t key = gpuctx_table_key(name);
    gx_array *array = gx_names_find(&table->names, key);
    if (!array)
        return add(ctx, table, name, key, data, bytes, alignment);
    if (strcmp(array->name, name) != 0)
        return gx_fail(GPUCTX_ERR_INVALID, "`%s` has the same key as `%s`; rename one of them",
                       name, array->name);
    return change(ctx, table, array, data, bytes, alignment);
}

gpuctx_status gpuctx_table_remove(gpuctx_table *table, const char *name, int *found)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(table);
    gx_array *array = NULL;
    GX_TRY(gx_table_array(table, name, &array));
    if (found)
        *found = array != NULL;
    if (!array)
        return GPUCTX_OK;
    table->removed = true;
    table->changed_arrays -= array->change != GX_UNCHANGED;
    table->loads[array->buffer] -= array->bytes;
    gx_table_buffer_remove(&table->buffers[array->buffer], array);
    gx_names_remove(&table->names, array);
    gx_list_remove(&array->by_age);
    gx_array_give(&table->arrays, array);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_table_clear(gpuctx_table *table)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(table);
    clear(table);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_table_names(const gpuctx_table *table, size_t capacity, const char **names,
                                 size_t *count)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(table);
    GX_REQUIRE(count);
    if (capacity)
        GX_REQUIRE(names);
    const gx_link *link = table->by_age.next;
    for (size_t i = 0; i < gx_min(capacity, table->names.count); i++, link = link->next)
        names[i] = GX_CONTAINER(link, gx_array, by_age)->name;
    *count = table->names.count;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_table_get_info(const gpuctx_table *table, gpuctx_table_info *info)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(table);
    GX_REQUIRE(info);
    gpuctx_table_info full = {.generation = table->generation,
                              .arrays = table->names.count,
                              .buffers = table->count,
                              .device = table->device->index,
                              .changed = gx_table_changed(table)};
    full.descriptor_bytes = 2 * table->directory.now.slots * sizeof(gpuctx_descriptor);
    for (size_t i = 0; i < table->count; i++) {
        full.live_bytes += table->buffers[i].now.live;
        full.held_bytes += table->buffers[i].now.capacity;
    }
    return gx_struct_out(info, &full, sizeof full, GX_SIZE_THROUGH(gpuctx_table_info, changed));
}
