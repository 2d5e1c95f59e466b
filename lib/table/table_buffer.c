/* Collecting a buffer's changes on the host. */
#include "table/table_buffer.h"

#include "base/error.h"
#include "base/units.h"

#include <string.h>

enum { FIRST_STAGE = 4 << 10, SECOND_STAGE = 256 << 10, MOST_PREFETCH = 2 << 10 };

void gx_table_buffer_clear(gx_table_buffer *buffer)
{
    buffer->kept = buffer->staged = buffer->superseded = 0;
    gx_list_init(&buffer->placed);
    gx_list_init(&buffer->with_data);
    gx_list_init(&buffer->with_zeros);
}

void gx_table_buffer_drop_stage(gpuctx *ctx, gx_table_buffer *buffer)
{
    gx_stage_free(ctx, &buffer->stage);
    buffer->staged = buffer->superseded = 0;
}

void gx_table_buffer_squeeze_stage(gx_table_buffer *buffer)
{
    if (!buffer->superseded)
        return;
    buffer->staged = buffer->superseded = 0;
    GX_LIST_FOR_EACH (link, &buffer->with_data) {
        gx_array *array = GX_CONTAINER(link, gx_array, changed);
        size_t at = gx_round_up(buffer->staged, array->alignment);
        if (at != array->staged_at)
            memmove(buffer->stage.data + at, buffer->stage.data + array->staged_at, array->bytes);
        array->staged_at = at;
        buffer->staged = at + array->bytes;
    }
}

/* A stage that outgrows a few small arrays takes a long stride, because growing copies it. */
static gpuctx_status make_stage_room(gpuctx *ctx, gx_table_buffer *buffer, size_t bytes,
                                     size_t alignment)
{
    if (gx_round_up(buffer->staged, alignment) + bytes <= buffer->stage.bytes)
        return GPUCTX_OK;
    gx_table_buffer_squeeze_stage(buffer);
    size_t needed = gx_round_up(buffer->staged, alignment) + bytes;
    if (needed <= buffer->stage.bytes - buffer->stage.bytes / 4)
        return GPUCTX_OK;
    size_t grown =
        buffer->stage.bytes ? gx_max(2 * buffer->stage.bytes, SECOND_STAGE) : FIRST_STAGE;
    gx_stage stage;
    GX_TRY(gx_stage_alloc(ctx, gx_max(needed, grown), &stage));
    if (buffer->staged)
        memcpy(stage.data, buffer->stage.data, buffer->staged);
    gx_stage_free(NULL, &buffer->stage);
    buffer->stage = stage;
    return GPUCTX_OK;
}

static void retract(gx_table_buffer *buffer, gx_array *array)
{
    if (array->change == GX_UNCHANGED)
        buffer->kept -= gx_array_footprint(&array->place);
    else if (array->change == GX_NEW_DATA)
        buffer->superseded += array->bytes;
    gx_list_remove(&array->changed);
}

gpuctx_status gx_table_buffer_set(gpuctx *ctx, gx_table_buffer *buffer, gx_array *array,
                                  const void *data, size_t bytes, size_t alignment)
{
    gx_array_change change = data && bytes ? GX_NEW_DATA : GX_NEW_ZEROS;
    if (change != array->change || bytes != array->bytes || alignment != array->alignment) {
        if (change == GX_NEW_DATA)
            GX_TRY(make_stage_room(ctx, buffer, bytes, alignment));
        retract(buffer, array);
        array->change = (uint8_t)change;
        array->bytes = bytes;
        array->alignment = (uint16_t)alignment;
        gx_list_append(change == GX_NEW_DATA ? &buffer->with_data : &buffer->with_zeros,
                       &array->changed);
        if (change == GX_NEW_DATA) {
            array->staged_at = gx_round_up(buffer->staged, alignment);
            buffer->staged = array->staged_at + bytes;
        }
    }
    if (change == GX_NEW_DATA) {
        memcpy(buffer->stage.data + array->staged_at, data, bytes);
        /* The other buffers have their turns first, which gives this time to arrive. */
        gx_prefetch_for_write(
            buffer->stage.data + buffer->staged,
            gx_min(gx_min(bytes, MOST_PREFETCH), buffer->stage.bytes - buffer->staged));
    }
    return GPUCTX_OK;
}

void gx_table_buffer_remove(gx_table_buffer *buffer, gx_array *array)
{
    retract(buffer, array);
    gx_list_remove(&array->placed);
}
