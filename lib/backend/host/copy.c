/* The host backend's fills and copies. Their addresses are checked when they are queued and again
 * when they run: memory that went in between is a fault of the device, as on a GPU. */
#include "backend/host/entries.h"
#include "backend/host/region.h"
#include "backend/host/stream.h"
#include "backend/host/work.h"

static gx_code enqueue(const gx_host_work *work, gpuctx_stream stream)
{
    if (work->width == 0 || work->height == 0)
        return gx_host_enqueue(stream, &gx_host_nothing);
    GX_HOST_TRY(gx_host_need_device());
    return gx_host_has_usable_memory(work, gx_host_self.current) ? gx_host_enqueue(stream, work)
                                                                 : GX_INVALID_VALUE;
}

static gx_code fill(void *dst, int byte, size_t bytes, gpuctx_stream stream)
{
    GX_HOST_LOCKED();
    gx_host_work work = {
        .kind = GX_HOST_FILL, .dst = dst, .byte = byte, .width = bytes, .height = 1};
    return enqueue(&work, stream);
}

static gx_code copy_2d(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t width,
                       size_t height, gpuctx_stream stream)
{
    if (height > 1 && (width > dst_pitch || width > src_pitch))
        return GX_INVALID_VALUE;
    GX_HOST_LOCKED();
    gx_host_work work = {.kind = GX_HOST_COPY,
                         .dst = dst,
                         .src = src,
                         .dst_pitch = dst_pitch,
                         .src_pitch = src_pitch,
                         .width = width,
                         .height = height,
                         .dst_pageable = !gx_host_region_find(dst),
                         .src_pageable = !gx_host_region_find(src)};
    return enqueue(&work, stream);
}

static gx_code copy(void *dst, const void *src, size_t bytes, gpuctx_stream stream)
{
    return copy_2d(dst, bytes, src, bytes, bytes, 1, stream);
}

/* Backwards, because no order is promised. */
static gx_code copy_batch(void **dsts, void **srcs, size_t *sizes, size_t count,
                          gpuctx_stream stream)
{
    gx_code code = GX_SUCCESS;
    for (size_t i = count; i-- && code == GX_SUCCESS;)
        code = copy(dsts[i], srcs[i], sizes[i], stream);
    return code;
}

void gx_host_add_copies(gx_backend *table)
{
    table->fill = fill;
    table->copy = copy;
    table->copy_2d = copy_2d;
    table->copy_batch = copy_batch;
}
