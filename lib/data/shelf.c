/* Collecting a shelf's changes on the host. */
#include "data/shelf.h"

#include "base/error.h"
#include "base/units.h"

#include <string.h>

enum { FIRST_STAGE = 4 << 10, SECOND_STAGE = 256 << 10, MOST_PREFETCH = 2 << 10 };

void gx_shelf_clear(gx_shelf *shelf)
{
    shelf->kept = shelf->staged = shelf->superseded = 0;
    gx_list_init(&shelf->placed);
    gx_list_init(&shelf->with_data);
    gx_list_init(&shelf->with_zeros);
}

void gx_shelf_drop_stage(gpuctx *ctx, gx_shelf *shelf)
{
    gx_stage_free(ctx, &shelf->stage);
    shelf->staged = shelf->superseded = 0;
}

void gx_shelf_squeeze_stage(gx_shelf *shelf)
{
    if (!shelf->superseded)
        return;
    shelf->staged = shelf->superseded = 0;
    GX_LIST_FOR_EACH (link, &shelf->with_data) {
        gx_array *array = GX_CONTAINER(link, gx_array, changed);
        size_t at = gx_round_up(shelf->staged, array->alignment);
        if (at != array->staged_at)
            memmove(shelf->stage.data + at, shelf->stage.data + array->staged_at, array->bytes);
        array->staged_at = at;
        shelf->staged = at + array->bytes;
    }
}

/* A stage that outgrows a few small arrays takes a long stride, because growing copies it. */
static gpuctx_status make_stage_room(gpuctx *ctx, gx_shelf *shelf, size_t bytes, size_t alignment)
{
    if (gx_round_up(shelf->staged, alignment) + bytes <= shelf->stage.bytes)
        return GPUCTX_OK;
    gx_shelf_squeeze_stage(shelf);
    size_t needed = gx_round_up(shelf->staged, alignment) + bytes;
    if (needed <= shelf->stage.bytes - shelf->stage.bytes / 4)
        return GPUCTX_OK;
    size_t grown = shelf->stage.bytes ? gx_max(2 * shelf->stage.bytes, SECOND_STAGE) : FIRST_STAGE;
    gx_stage stage;
    GX_TRY(gx_stage_alloc(ctx, gx_max(needed, grown), &stage));
    if (shelf->staged)
        memcpy(stage.data, shelf->stage.data, shelf->staged);
    gx_stage_free(NULL, &shelf->stage);
    shelf->stage = stage;
    return GPUCTX_OK;
}

static void retract(gx_shelf *shelf, gx_array *array)
{
    if (array->change == GX_UNCHANGED)
        shelf->kept -= gx_place_footprint(&array->place);
    else if (array->change == GX_NEW_DATA)
        shelf->superseded += array->bytes;
    gx_list_remove(&array->changed);
}

gpuctx_status gx_shelf_set(gpuctx *ctx, gx_shelf *shelf, gx_array *array, const void *data,
                           size_t bytes, size_t alignment)
{
    gx_array_change change = data && bytes ? GX_NEW_DATA : GX_NEW_ZEROS;
    if (change != array->change || bytes != array->bytes || alignment != array->alignment) {
        if (change == GX_NEW_DATA)
            GX_TRY(make_stage_room(ctx, shelf, bytes, alignment));
        retract(shelf, array);
        array->change = (uint8_t)change;
        array->bytes = bytes;
        array->alignment = (uint16_t)alignment;
        gx_list_append(change == GX_NEW_DATA ? &shelf->with_data : &shelf->with_zeros,
                       &array->changed);
        if (change == GX_NEW_DATA) {
            array->staged_at = gx_round_up(shelf->staged, alignment);
            shelf->staged = array->staged_at + bytes;
        }
    }
    if (change == GX_NEW_DATA) {
        memcpy(shelf->stage.data + array->staged_at, data, bytes);
        /* The other shelves have their turns first, which gives this time to arrive. */
        gx_prefetch_for_write(
            shelf->stage.data + shelf->staged,
            gx_min(gx_min(bytes, MOST_PREFETCH), shelf->stage.bytes - shelf->staged));
    }
    return GPUCTX_OK;
}

void gx_shelf_remove(gx_shelf *shelf, gx_array *array)
{
    retract(shelf, array);
    gx_list_remove(&array->placed);
}
