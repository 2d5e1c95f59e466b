/* Bringing a table's changes to the device, all or none, and what kernels are given. */
#include "table/table.h"

#include "context/capture.h"
#include "context/retry.h"

#include <gpuctx/memory.h>

static gpuctx_status plan(gpuctx *ctx, gpuctx_table *table)
{
    gx_names_shrink(&table->names);
    for (size_t i = 0; i < table->count; i++)
        GX_TRY(gx_table_buffer_plan(ctx, &table->buffers[i], &table->names));
    return gx_directory_plan(ctx, &table->directory, &table->names);
}

static gpuctx_status send(gpuctx *ctx, const gpuctx_table *table)
{
    for (size_t i = 0; i < table->count; i++)
        GX_TRY(gx_table_buffer_send(ctx, &table->buffers[i]));
    return gx_directory_send(ctx, &table->directory, &table->names);
}

static gpuctx_status next_generation(gpuctx *ctx, gpuctx_table *table)
{
    gpuctx_status status = plan(ctx, table);
    if (status == GPUCTX_OK && (status = send(ctx, table)) != GPUCTX_OK)
        gx_queue_drain(ctx); /* the stages stay, and later changes write to them */
    if (status != GPUCTX_OK) {
        for (size_t i = 0; i < table->count; i++)
            gx_table_buffer_abandon(ctx, &table->buffers[i]);
        gx_directory_abandon(ctx, &table->directory);
        return status;
    }
    for (size_t i = 0; i < table->count; i++)
        gx_table_buffer_commit(ctx, &table->buffers[i]);
    gx_directory_commit(ctx, &table->directory, &table->names);
    table->generation++;
    return GPUCTX_OK;
}

/* Writing over an array cannot be undone, so it is safe only as an update's one step. */
static gpuctx_status apply(gpuctx *ctx, gpuctx_table *table)
{
    for (size_t i = 0; table->changed_arrays == 1 && !table->removed && i < table->count; i++) {
        gx_array *array = gx_table_buffer_rewritable(&table->buffers[i]);
        if (array)
            return gx_table_buffer_rewrite(ctx, &table->buffers[i], array);
    }
    return next_generation(ctx, table);
}

static gpuctx_status update(gpuctx *ctx, gpuctx_table *table)
{
    if (!gx_table_changed(table))
        return GPUCTX_OK;
    GX_TRY(gx_context_refuse_capture(ctx, "an update of a table"));
    GX_TRY(apply(ctx, table));
    table->changed_arrays = 0;
    table->removed = false;
    table->host_page = 0;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_table_update(gpuctx *ctx, gpuctx_table *table)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_table_update(ctx, table), table);
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_table_check(ctx, table));
    return update(ctx, table);
}

gpuctx_status gpuctx_table_find(gpuctx *ctx, gpuctx_table *table, const char *name,
                                gpuctx_descriptor *descriptor)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_table_find(ctx, table, name, descriptor), table);
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_table_check(ctx, table));
    GX_REQUIRE(descriptor);
    gx_array *array = NULL;
    GX_TRY(gx_table_array(table, name, &array));
    if (!array)
        return gx_fail(GPUCTX_ERR_NOT_FOUND, "the table has no array `%s`", name);
    GX_TRY(update(ctx, table));
    *descriptor = gx_array_descriptor(array);
    return GPUCTX_OK;
}

static gpuctx_status keep_block(const gx_queue *queue, const void *block)
{
    return block ? gpuctx_record_use(queue->stream, block, GPUCTX_USE_QUEUED) : GPUCTX_OK;
}

/* Buffers are only appended to, so the graph's view lasts if its descriptors are never patched. */
static gpuctx_status give_to_graph(const gx_queue *queue, gpuctx_table *table)
{
    for (size_t i = 0; i < table->count; i++)
        GX_TRY(keep_block(queue, table->buffers[i].now.base));
    GX_TRY(keep_block(queue, table->directory.now.block));
    table->names.all_stale = true;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_table_get_args(gpuctx *ctx, gpuctx_table *table, gpuctx_table_args *args)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_table_get_args(ctx, table, args), table);
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_table_check(ctx, table));
    GX_REQUIRE(args);
    gx_queue queue;
    GX_TRY(gx_queue_open(ctx, GPUCTX_EXEC, &queue));
    GX_TRY(update(ctx, table));
    if (queue.capturing)
        GX_TRY(give_to_graph(&queue, table));
    *args = (gpuctx_table_args){.descriptors = gx_directory_front(&table->directory.now),
                                .slots = table->directory.now.slots,
                                .generation = table->generation};
    for (size_t i = 0; i < table->count; i++)
        args->buffers[i] = table->buffers[i].now.base;
    return GPUCTX_OK;
}
