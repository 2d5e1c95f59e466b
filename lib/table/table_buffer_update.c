/* Bringing a buffer's changes to the device. */
#include "table/table_buffer.h"

#include "base/error.h"
#include "base/units.h"
#include "context/blocks.h"
#include "copy/copy_list.h"

#include <gpuctx/context.h>
#include <gpuctx/memory.h>

enum { SLACK = 4096 }; /* unused bytes that are never worth a move */

static bool is_untouched(const gx_table_buffer *buffer)
{
    return buffer->kept == buffer->now.live && gx_list_empty(&buffer->with_data) &&
           gx_list_empty(&buffer->with_zeros);
}

static bool is_moving(const gx_table_buffer *buffer)
{
    return buffer->plan.base != buffer->now.base;
}

static void plan_array(gx_table_buffer_layout *plan, gx_array *array, size_t offset)
{
    array->plan = (gx_array_place){.alignment = array->alignment};
    if (!array->bytes)
        return;
    array->plan.offset = offset;
    array->plan.bytes = array->bytes;
    array->plan.padding = (uint32_t)(offset - plan->end);
    plan->live += gx_array_footprint(&array->plan);
    plan->end = offset + array->bytes;
}

static void plan_changes(gx_table_buffer *buffer)
{
    gx_table_buffer_layout *plan = &buffer->plan;
    size_t strictest = 1;
    GX_LIST_FOR_EACH (link, &buffer->with_data)
        strictest = gx_max(strictest, GX_CONTAINER(link, gx_array, changed)->alignment);
    size_t stage_at = gx_round_up(plan->end, strictest);
    GX_LIST_FOR_EACH (link, &buffer->with_data) {
        gx_array *array = GX_CONTAINER(link, gx_array, changed);
        plan_array(plan, array, stage_at + array->staged_at);
    }
    buffer->zeros_at = plan->end;
    GX_LIST_FOR_EACH (link, &buffer->with_zeros) {
        gx_array *array = GX_CONTAINER(link, gx_array, changed);
        plan_array(plan, array, gx_round_up(plan->end, array->alignment));
    }
}

static bool fits_without_waste(const gx_table_buffer_layout *plan)
{
    if (plan->end > plan->capacity || (plan->capacity && !plan->live))
        return false;
    size_t waste = plan->capacity - plan->live;
    return waste <= SLACK || waste < plan->capacity / 4;
}

/* A sixth to spare lies about halfway to the bound on waste, so a move is paid for by changes in
 * proportion to the buffer, whether it then grows or shrinks. */
static gpuctx_status plan_move(gpuctx *ctx, gx_table_buffer *buffer, gx_names *names)
{
    gx_table_buffer_layout *plan = &buffer->plan;
    *plan = (gx_table_buffer_layout){0};
    GX_LIST_FOR_EACH (link, &buffer->placed) {
        gx_array *array = GX_CONTAINER(link, gx_array, placed);
        if (array->change != GX_UNCHANGED)
            continue;
        plan_array(plan, array, gx_round_up(plan->end, array->alignment));
        if (array->plan.offset != array->place.offset)
            gx_names_touch(names, array);
    }
    plan_changes(buffer);
    if (!plan->end)
        return GPUCTX_OK;
    plan->capacity = gx_round_up(plan->end + gx_max(plan->end / 6, SLACK / 2), 256);
    void *base = NULL;
    GX_TRY(gpuctx_malloc_aligned(ctx, plan->capacity, GPUCTX_MAX_TABLE_ALIGNMENT, &base));
    plan->base = base;
    return GPUCTX_OK;
}

gpuctx_status gx_table_buffer_plan(gpuctx *ctx, gx_table_buffer *buffer, gx_names *names)
{
    if (is_untouched(buffer))
        return GPUCTX_OK;
    gx_table_buffer_squeeze_stage(buffer);
    GX_LIST_FOR_EACH (link, &buffer->with_data)
        gx_names_touch(names, GX_CONTAINER(link, gx_array, changed));
    GX_LIST_FOR_EACH (link, &buffer->with_zeros)
        gx_names_touch(names, GX_CONTAINER(link, gx_array, changed));
    buffer->plan.live = buffer->kept;
    plan_changes(buffer);
    return fits_without_waste(&buffer->plan) ? GPUCTX_OK : plan_move(ctx, buffer, names);
}

static gpuctx_status move_unchanged(gpuctx *ctx, const gx_table_buffer *buffer)
{
    gx_copy_list list;
    gx_copy_list_start(&list, ctx);
    GX_LIST_FOR_EACH (link, &buffer->placed) {
        const gx_array *array = GX_CONTAINER(link, gx_array, placed);
        if (array->change != GX_UNCHANGED)
            continue;
        /* With the padding before it, an array joins the copy of its neighbour. */
        size_t padding = gx_min(array->place.padding, array->plan.padding);
        GX_TRY(gx_copy_list_add(&list, buffer->plan.base + array->plan.offset - padding,
                                buffer->now.base + array->place.offset - padding,
                                padding + array->bytes));
    }
    return gx_copy_list_flush(&list);
}

gpuctx_status gx_table_buffer_send(gpuctx *ctx, const gx_table_buffer *buffer)
{
    if (is_untouched(buffer) || !buffer->plan.base)
        return GPUCTX_OK;
    if (is_moving(buffer))
        GX_TRY(move_unchanged(ctx, buffer));
    char *zeros = buffer->plan.base + buffer->zeros_at;
    if (buffer->staged)
        GX_TRY(gpuctx_copy(ctx, zeros - buffer->staged, buffer->stage.data, buffer->staged));
    if (buffer->plan.end > buffer->zeros_at)
        GX_TRY(gpuctx_fill(ctx, zeros, 0, buffer->plan.end - buffer->zeros_at));
    return GPUCTX_OK;
}

static void settle(gx_array *array)
{
    array->change = GX_UNCHANGED;
    gx_list_remove(&array->changed);
}

static void commit_changes(gx_table_buffer *buffer, gx_link *changes)
{
    GX_LIST_FOR_EACH (link, changes) {
        gx_array *array = GX_CONTAINER(link, gx_array, changed);
        settle(array);
        array->place = array->plan;
        gx_list_remove(&array->placed);
        if (array->bytes)
            gx_list_append(&buffer->placed, &array->placed);
    }
}

void gx_table_buffer_commit(gpuctx *ctx, gx_table_buffer *buffer)
{
    if (is_moving(buffer)) {
        GX_LIST_FOR_EACH (link, &buffer->placed) {
            gx_array *array = GX_CONTAINER(link, gx_array, placed);
            array->place = array->plan;
        }
        gx_context_free_surely(ctx, buffer->now.base);
    }
    commit_changes(buffer, &buffer->with_data);
    commit_changes(buffer, &buffer->with_zeros);
    gx_table_buffer_drop_stage(ctx, buffer);
    buffer->now = buffer->plan;
    buffer->kept = buffer->now.live;
}

void gx_table_buffer_abandon(gpuctx *ctx, gx_table_buffer *buffer)
{
    if (is_moving(buffer)) {
        GX_LIST_FOR_EACH (link, &buffer->placed) {
            gx_array *array = GX_CONTAINER(link, gx_array, placed);
            array->plan = array->place;
        }
        gx_context_free_surely(ctx, buffer->plan.base);
    }
    buffer->plan = buffer->now;
}

gx_array *gx_table_buffer_rewritable(const gx_table_buffer *buffer)
{
    const gx_link *changes =
        gx_list_empty(&buffer->with_data) ? &buffer->with_zeros : &buffer->with_data;
    if (gx_list_empty(changes))
        return NULL;
    gx_array *array = GX_CONTAINER(changes->next, gx_array, changed);
    bool fits = array->bytes == array->place.bytes && array->alignment == array->place.alignment;
    return fits ? array : NULL;
}

/* A pageable stage goes up in several steps, of which any may fail; this makes them one. */
static gpuctx_status write_through_device(gpuctx *ctx, void *dst, const void *src, size_t bytes)
{
    void *whole = NULL;
    GX_TRY(gpuctx_malloc(ctx, bytes, &whole));
    gpuctx_status status = gpuctx_copy(ctx, whole, src, bytes);
    if (status == GPUCTX_OK)
        status = gpuctx_copy(ctx, dst, whole, bytes);
    gx_context_free_surely(ctx, whole);
    return status;
}

static gpuctx_status write_in_place(gpuctx *ctx, const gx_table_buffer *buffer,
                                    const gx_array *array)
{
    char *dst = buffer->now.base + array->place.offset;
    if (array->change == GX_NEW_ZEROS)
        return gpuctx_fill(ctx, dst, 0, array->bytes);
    const char *src = buffer->stage.data + array->staged_at;
    return buffer->stage.pinned ? gpuctx_copy(ctx, dst, src, array->bytes)
                                : write_through_device(ctx, dst, src, array->bytes);
}

gpuctx_status gx_table_buffer_rewrite(gpuctx *ctx, gx_table_buffer *buffer, gx_array *array)
{
    if (array->bytes)
        GX_TRY(write_in_place(ctx, buffer, array));
    settle(array);
    array->plan = array->place;
    buffer->kept += gx_array_footprint(&array->place);
    gx_table_buffer_drop_stage(ctx, buffer);
    return GPUCTX_OK;
}
