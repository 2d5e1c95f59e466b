/* The host backend's fills and copies. Their addresses are checked when they are queued and again
 * when they run: memory that went in between is a fault of the device, as on a GPU. */
#include "backend/host/memory.h"
#include "backend/host/work.h"

#include "base/units.h"

#include <string.h>

/* From this size on, zeroing drops pages and does not write them. */
#define LAZY_ZERO_BYTES GX_MIB

/* From the first byte of the rows to their last; SIZE_MAX if that overflows. */
static size_t extent(const gx_host_work *work, size_t pitch)
{
    size_t bytes;
    if (__builtin_mul_overflow(work->height - 1, pitch, &bytes) ||
        __builtin_add_overflow(bytes, work->width, &bytes))
        return SIZE_MAX;
    return bytes;
}

static bool is_usable(const void *ptr, size_t bytes, bool pageable)
{
    if (pageable)
        return ptr && bytes < SIZE_MAX / 2;
    return gx_host_region_covers(gx_host_region_find(ptr), ptr, bytes);
}

static bool has_usable_memory(const gx_host_work *work)
{
    return is_usable(work->dst, extent(work, work->dst_pitch), work->dst_pageable) &&
           (work->kind == GX_HOST_FILL ||
            is_usable(work->src, extent(work, work->src_pitch), work->src_pageable));
}

/* Sets all but a middle part that it could map afresh. */
static void run_fill(const gx_host_work *work)
{
    size_t head = work->width;
    size_t middle = 0;
    if (work->byte == 0 && work->width >= LAZY_ZERO_BYTES &&
        gx_host_region_find(work->dst)->kind == GX_DEVICE) {
        size_t page = gx_host_system_page();
        head = gx_round_up((uintptr_t)work->dst, page) - (uintptr_t)work->dst;
        middle = gx_round_down(work->width - head, page);
        if (!gx_host_map_zeros(work->dst + head, middle))
            middle = 0;
    }
    pthread_mutex_unlock(&gx_host_lock);
    memset(work->dst, work->byte, head);
    memset(work->dst + head + middle, work->byte, work->width - head - middle);
    pthread_mutex_lock(&gx_host_lock);
}

static void run_copy(const gx_host_work *work)
{
    pthread_mutex_unlock(&gx_host_lock);
    for (size_t row = 0; row < work->height; row++)
        memmove(work->dst + row * work->dst_pitch, work->src + row * work->src_pitch, work->width);
    pthread_mutex_lock(&gx_host_lock);
}

gx_code gx_host_transfer(const gx_host_work *work)
{
    if (!has_usable_memory(work)) {
        gx_host_count_dead_use();
        return GX_ILLEGAL_ADDRESS;
    }
    if (work->kind == GX_HOST_FILL)
        run_fill(work);
    else
        run_copy(work);
    return GX_SUCCESS;
}

static gx_code enqueue(const gx_host_work *work, gpuctx_stream stream)
{
    if (work->width == 0 || work->height == 0)
        return gx_host_enqueue(stream, &gx_host_nothing);
    GX_HOST_TRY(gx_host_need_device());
    return has_usable_memory(work) ? gx_host_enqueue(stream, work) : GX_INVALID_VALUE;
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
