/* The host backend's fills and copies. Their addresses are checked when they are queued and again
 * when they run: memory that went in between is a fault of the device, as on a GPU. */
#include "backend/host/capture.h"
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

static gx_code signal_host(void *word, uint32_t value, gpuctx_stream stream)
{
    GX_HOST_LOCKED();
    gx_host_work work = {
        .kind = GX_HOST_SIGNAL, .dst = word, .value = value, .width = sizeof value, .height = 1};
    return enqueue(&work, stream);
}

static gx_code copy_rows(gx_peer_rows dst, gx_peer_rows src, size_t width, size_t height,
                         gpuctx_stream stream)
{
    if (height > 1 && (width > dst.pitch || width > src.pitch))
        return GX_INVALID_VALUE;
    gx_host_work work = {.kind = GX_HOST_COPY,
                         .dst = (char *)dst.start,
                         .src = src.start,
                         .dst_pitch = dst.pitch,
                         .src_pitch = src.pitch,
                         .width = width,
                         .height = height,
                         .dst_pageable = !gx_host_region_find(dst.start),
                         .src_pageable = !gx_host_region_find(src.start),
                         .dst_user = dst.context ? gx_host_context_of(dst.context)->device : NULL,
                         .src_user = src.context ? gx_host_context_of(src.context)->device : NULL};
    return enqueue(&work, stream);
}

static gx_code copy_2d(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t width,
                       size_t height, gpuctx_stream stream)
{
    GX_HOST_LOCKED();
    return copy_rows((gx_peer_rows){dst, dst_pitch, NULL}, (gx_peer_rows){src, src_pitch, NULL},
                     width, height, stream);
}

static gx_code copy_peer(gx_peer_rows dst, gx_peer_rows src, size_t width, size_t height,
                         gpuctx_stream handle)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    if (!gx_host_context_of(dst.context) || !gx_host_context_of(src.context))
        return GX_INVALID_CONTEXT;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    GX_HOST_TRY(gx_host_allow_uncaptured(stream));
    return copy_rows(dst, src, width, height, handle);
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
    table->signal = signal_host;
    table->copy = copy;
    table->copy_2d = copy_2d;
    table->copy_peer = copy_peer;
    table->copy_batch = copy_batch;
}
