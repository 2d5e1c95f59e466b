/* Moving a buffer's contents, or sharing them if they are managed. */
#include "base/options.h"
#include "buffer/storage.h"
#include "context/retry.h"
#include "copy/copy.h"

enum { THE_HOST = -1 };

static gpuctx_status open_exec(gpuctx *ctx, bool will_wait, gx_queue *queue)
{
    GX_TRY(gx_queue_open(ctx, GPUCTX_EXEC, queue));
    if (will_wait && queue->capturing)
        return gx_fail(GPUCTX_ERR_STATE, "a transfer to a host buffer cannot be captured, because "
                                         "it waits; use gpuctx_copy with pinned memory");
    return GPUCTX_OK;
}

static gpuctx_status wait_for(const gx_queue *queue)
{
    GX_ON_DEVICE(queue->device);
    return gx_queue_wait(queue);
}

gpuctx_status gx_storage_copy(gpuctx *ctx, gx_owned *dst, gx_owned *src, size_t bytes)
{
    bool to_host = gx_is_host_memory(dst->kind);
    gx_queue queue;
    GX_TRY(open_exec(ctx, to_host, &queue));
    if (!bytes || dst->handle == src->handle)
        return to_host ? wait_for(&queue) : GPUCTX_OK;
    if (queue.capturing) {
        GX_TRY(gx_storage_keep_for(ctx, dst));
        GX_TRY(gx_storage_keep_for(ctx, src));
    }
    GX_TRY(gpuctx_copy(ctx, dst->handle, src->handle, bytes));
    return dst->kind == GX_PINNED ? wait_for(&queue) : GPUCTX_OK;
}

/* A graph has no node for a prefetch. */
static gpuctx_status steer(const gx_queue *queue, const gpuctx_buffer *buffer, int side)
{
    if (!buffer->size || buffer->size < gx_option_value(GX_OPT_PREFETCH_THRESHOLD) ||
        !queue->device->properties.concurrent_managed || queue->capturing)
        return GPUCTX_OK;
    void *ptr = buffer->storage->handle;
    GX_ON_DEVICE(queue->device);
    GX_TRY(gx_check(queue->device, gx_driver.managed_prefer(ptr, buffer->size, side),
                    "advising managed memory"));
    return gx_check(queue->device,
                    gx_driver.managed_prefetch(ptr, buffer->size, side, queue->stream),
                    "prefetching managed memory");
}

static gpuctx_status share(gpuctx *ctx, const gpuctx_buffer *src, bool to_host,
                           gpuctx_buffer **buffer)
{
    gx_queue queue;
    GX_TRY(open_exec(ctx, to_host, &queue));
    GX_TRY(steer(&queue, src, to_host ? THE_HOST : queue.device->index));
    if (to_host)
        GX_TRY(wait_for(&queue));
    GX_TRY(gx_buffer_around(src->storage, src->size, buffer));
    src->storage->references++;
    return GPUCTX_OK;
}

static gpuctx_status transfer(gpuctx *ctx, const gpuctx_buffer *src, gx_memory_kind kind,
                              gpuctx_buffer **buffer)
{
    GX_REQUIRE(src);
    GX_REQUIRE(buffer);
    GX_TRY(gx_storage_check(src->storage));
    if (src->storage->kind == GX_MANAGED)
        return share(ctx, src, kind == GX_PAGEABLE, buffer);
    gx_owned *storage = NULL;
    GX_TRY(gx_storage_alloc(ctx, kind, src->size, &storage));
    gpuctx_status status = gx_storage_copy(ctx, storage, src->storage, src->size);
    if (status == GPUCTX_OK)
        status = gx_buffer_around(storage, src->size, buffer);
    if (status != GPUCTX_OK)
        gx_context_drop(ctx, storage);
    return status;
}

gpuctx_status gpuctx_buffer_to_device(gpuctx *ctx, const gpuctx_buffer *src, gpuctx_buffer **buffer)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_buffer_to_device(ctx, src, buffer), src);
    GX_CONTEXT_CALL(ctx);
    return transfer(ctx, src, GX_DEVICE, buffer);
}

gpuctx_status gpuctx_buffer_to_host(gpuctx *ctx, const gpuctx_buffer *src, gpuctx_buffer **buffer)
{
    GX_CONTEXT_CALL(ctx);
    return transfer(ctx, src, GX_PAGEABLE, buffer);
}

gpuctx_status gpuctx_buffer_copy(gpuctx *ctx, gpuctx_buffer *dst, const gpuctx_buffer *src,
                                 size_t *copied)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(dst);
    GX_REQUIRE(src);
    GX_TRY(gx_storage_check(dst->storage));
    GX_TRY(gx_storage_check(src->storage));
    size_t bytes = gx_min(dst->size, src->size);
    GX_TRY(gx_storage_copy(ctx, dst->storage, src->storage, bytes));
    if (copied)
        *copied = bytes;
    return GPUCTX_OK;
}
