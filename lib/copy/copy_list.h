/* Any number of copies on the exec stream, sent in batches. */
#ifndef GX_COPY_COPY_LIST_H
#define GX_COPY_COPY_LIST_H

#include <gpuctx/copy.h>
#include <stdbool.h>

enum { GX_COPY_LIST_ITEMS = 128 };

typedef struct gx_copy_list {
    gpuctx *ctx;
    size_t count;
    gpuctx_copy_item items[GX_COPY_LIST_ITEMS];
} gx_copy_list;

static inline void gx_copy_list_start(gx_copy_list *list, gpuctx *ctx)
{
    list->ctx = ctx;
    list->count = 0;
}

static inline gpuctx_status gx_copy_list_flush(gx_copy_list *list)
{
    size_t count = list->count;
    list->count = 0;
    return gpuctx_copy_batch(list->ctx, GPUCTX_EXEC, count, list->items);
}

/* Lengthens `item` if the copy carries on where it ends, on both sides. */
static inline bool gx_copy_item_extend(gpuctx_copy_item *item, const void *dst, const void *src,
                                       size_t bytes)
{
    if ((char *)item->dst + item->bytes != dst || (const char *)item->src + item->bytes != src)
        return false;
    item->bytes += bytes;
    return true;
}

/* All destinations lie in one allocation, and all sources in another. */
static inline gpuctx_status gx_copy_list_add(gx_copy_list *list, void *dst, const void *src,
                                             size_t bytes)
{
    if (list->count && gx_copy_item_extend(&list->items[list->count - 1], dst, src, bytes))
        return GPUCTX_OK;
    gpuctx_status status = list->count == GX_COPY_LIST_ITEMS ? gx_copy_list_flush(list) : GPUCTX_OK;
    list->items[list->count++] = (gpuctx_copy_item){dst, src, bytes};
    return status;
}

#endif
