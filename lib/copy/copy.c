#include "copy/copy.h"

#include "copy/pipeline.h"
#include "copy/transfers.h"
#include "heap/heaps.h"

#include "op/any_stream.h"
#include "op/unheard.h"
#include "op/uses.h"

#include <gpuctx/memory.h>

#define BOUNCE_BYTES (8 * GX_MIB)

/* The driver puts a small upload into its own queue, so staging only saves the wait. */
#define SMALL_UPLOAD (32 * GX_KIB)

/* Whether it may be mapped memory that the queue's device has no access to. Of memory that is not
 * ours we cannot tell, and a capture allows only the plain call. */
static bool is_out_of_reach(const gx_queue *queue, const gx_location *where)
{
    if (where->kind != GX_DEVICE || where->device == queue->device->index)
        return false;
    if (!where->pooled)
        return !queue->capturing && where->device < gx_device_count &&
               gx_devices[where->device].allowed;
    const gx_heap *heap = gx_heap_if_made(where->device, false);
    return where->mapped && heap && !(heap->peers >> queue->device->index & 1);
}

gpuctx_status gx_copy_check(const gx_queue *queue, gx_copy *copy)
{
    const char *dst = copy->dst.start;
    const char *src = copy->src.start;
    GX_REQUIRE(dst);
    GX_REQUIRE(src);
    GX_TRY(gx_context_locate(queue->ctx, "dst", dst, gx_rows_extent(&copy->dst), &copy->to));
    GX_TRY(gx_context_locate(queue->ctx, "src", src, gx_rows_extent(&copy->src), &copy->from));
    if (gx_rows_overlap(&copy->dst, &copy->src))
        return gx_fail(GPUCTX_ERR_INVALID, "`dst` %p and `src` %p overlap; go through a temporary",
                       (const void *)dst, (const void *)src);
    if (queue->capturing && copy->to.kind == GX_PAGEABLE)
        return gx_fail(GPUCTX_ERR_STATE, "a copy to pageable memory cannot be captured, because it "
                                         "waits; copy to a block from gpuctx_host_alloc");
    copy->needs_peer_call =
        is_out_of_reach(queue, &copy->to) || is_out_of_reach(queue, &copy->from);
    if (queue->capturing && copy->needs_peer_call)
        return gx_fail(GPUCTX_ERR_STATE,
                       "a copy of another device's block can be captured only with peer access; "
                       "call gpuctx_enable_peer_access first");
    return gx_is_host_memory(copy->to.kind) ? gx_unheard_report(src) : GPUCTX_OK;
}

gpuctx_direction gx_copy_direction(const gx_copy *copy)
{
    if (gx_is_host_memory(copy->from.kind))
        return gx_is_host_memory(copy->to.kind) ? GPUCTX_HOST_TO_HOST : GPUCTX_HOST_TO_DEVICE;
    return gx_is_host_memory(copy->to.kind) ? GPUCTX_DEVICE_TO_HOST : GPUCTX_DEVICE_TO_DEVICE;
}

static gpuctx_status keep_block(const gx_queue *queue, const gx_location *location)
{
    if (!location->pooled)
        return GPUCTX_OK;
    gpuctx_status status = gx_record_use(queue->device, queue->stream, location->start);
    return status == GPUCTX_OK || queue->capturing ? status : gx_queue_wait(queue);
}

gpuctx_status gx_copy_keep_blocks(const gx_queue *queue, const gx_copy *copy)
{
    if (!queue->capturing && queue->kind == GPUCTX_EXEC)
        return GPUCTX_OK;
    GX_TRY(keep_block(queue, &copy->to));
    return keep_block(queue, &copy->from);
}

/* The driver makes the host wait for a copy between two kinds of host memory. By way of the device
 * it is queued like any other. GPUCTX_NOT_READY if the device has no room for that. */
static gpuctx_status bounce(const gx_queue *queue, const gx_copy *copy)
{
    size_t bytes = gx_rows_bytes(&copy->dst);
    void *block = NULL;
    gpuctx_status status =
        gx_malloc_async(queue->device, queue->stream, gx_min(bytes, BOUNCE_BYTES), &block);
    if (status != GPUCTX_OK)
        return status == GPUCTX_ERR_NO_MEMORY ? GPUCTX_NOT_READY : status;
    for (size_t offset = 0; offset < bytes && status == GPUCTX_OK; offset += BOUNCE_BYTES) {
        size_t part = gx_min(bytes - offset, BOUNCE_BYTES);
        status = gx_queue_part(queue, &copy->src, offset, part, block, false);
        if (status == GPUCTX_OK)
            status = gx_queue_part(queue, &copy->dst, offset, part, block, true);
    }
    (void)gpuctx_free_async(queue->stream, block);
    return status;
}

/* GPUCTX_NOT_READY leaves it to the driver and a wait. */
static gpuctx_status run_best_path(const gx_queue *queue, const gx_copy *copy)
{
    if (gx_copy_direction(copy) == GPUCTX_HOST_TO_HOST && !queue->capturing) {
        bool pinned = copy->to.kind == GX_PINNED && copy->from.kind == GX_PINNED;
        return pinned ? bounce(queue, copy) : GPUCTX_NOT_READY;
    }
    if (copy->from.kind == GX_PAGEABLE && queue->is_foreign &&
        gx_rows_extent(&copy->src) <= SMALL_UPLOAD)
        return GPUCTX_NOT_READY;
    if (copy->from.kind == GX_PAGEABLE)
        return gx_pipeline_run(queue, &copy->src, &copy->dst, true);
    if (copy->to.kind == GX_PAGEABLE)
        return gx_pipeline_run(queue, &copy->dst, &copy->src, false);
    return gx_queue_rows(queue, &copy->dst, &copy->src);
}

static gpuctx_status context_of(const gx_queue *queue, const gx_location *where,
                                gx_driver_context *context)
{
    gx_device *device = queue->device;
    if (where->kind == GX_DEVICE)
        GX_TRY(gx_device_find_open(where->device, &device));
    *context = device->context;
    return GPUCTX_OK;
}

gpuctx_status gx_copy_run(const gx_queue *queue, const gx_copy *copy)
{
    gx_queue routed = *queue;
    if (copy->needs_peer_call) {
        GX_TRY(context_of(queue, &copy->to, &routed.peer_dst));
        GX_TRY(context_of(queue, &copy->from, &routed.peer_src));
    }
    gpuctx_status status = run_best_path(&routed, copy);
    /* The driver promises nothing about pageable memory until the stream is idle. */
    if (status == GPUCTX_NOT_READY)
        return gx_queue_finish(&routed, gx_queue_rows(&routed, &copy->dst, &copy->src));
    if (queue->is_foreign) {
        bool was_staged = copy->to.kind == GX_PAGEABLE || copy->from.kind == GX_PAGEABLE;
        return was_staged ? status : gx_queue_finish(&routed, status);
    }
    GX_TRY(status);
    return copy->to.kind == GX_PAGEABLE ? GPUCTX_OK : gx_copy_keep_blocks(&routed, copy);
}

static gpuctx_status check_pitch(const char *name, const gx_rows *rows)
{
    if (rows->pitch < rows->width)
        return gx_fail(GPUCTX_ERR_INVALID, "`%s` is %zu, less than the width of %zu", name,
                       rows->pitch, rows->width);
    if (rows->height > 1 && rows->height - 1 > (SIZE_MAX - rows->width) / rows->pitch)
        return gx_fail(GPUCTX_ERR_INVALID, "%zu rows with `%s` %zu overflow the address space",
                       rows->height, name, rows->pitch);
    return GPUCTX_OK;
}

gpuctx_status gx_copy_rows(const gx_queue *queue, gx_rows dst, gx_rows src)
{
    if (!dst.width || !dst.height)
        return GPUCTX_OK;
    GX_TRY(check_pitch("dst_pitch", &dst));
    GX_TRY(check_pitch("src_pitch", &src));
    gx_copy copy = {.dst = dst, .src = src};
    GX_TRY(gx_copy_check(queue, &copy));
    GX_ON_DEVICE(queue->device);
    GX_TRY(gx_copy_run(queue, &copy));
    gx_transfer_count(queue, gx_copy_direction(&copy), gx_rows_bytes(&dst));
    return GPUCTX_OK;
}

static gpuctx_status copy_rows(gpuctx *ctx, gpuctx_stream_kind stream, gx_rows dst, gx_rows src)
{
    gx_queue queue;
    GX_TRY(gx_queue_open(ctx, stream, &queue));
    return gx_copy_rows(&queue, dst, src);
}

gpuctx_status gpuctx_copy(gpuctx *ctx, void *dst, const void *src, size_t bytes)
{
    GX_CONTEXT_CALL(ctx);
    return copy_rows(ctx, GPUCTX_EXEC, gx_row(dst, bytes), gx_row(src, bytes));
}

gpuctx_status gpuctx_copy_on(gpuctx *ctx, gpuctx_stream_kind stream, void *dst, const void *src,
                             size_t bytes)
{
    GX_CONTEXT_CALL(ctx);
    return copy_rows(ctx, stream, gx_row(dst, bytes), gx_row(src, bytes));
}

gpuctx_status gpuctx_copy_2d(gpuctx *ctx, gpuctx_stream_kind stream, void *dst, size_t dst_pitch,
                             const void *src, size_t src_pitch, size_t width, size_t height)
{
    GX_CONTEXT_CALL(ctx);
    gx_rows to = {dst, width, height, dst_pitch};
    gx_rows from = {(char *)src, width, height, src_pitch};
    return copy_rows(ctx, stream, to, from);
}
