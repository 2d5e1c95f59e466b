/* A buffer's life: making, sharing, resizing and ending it. */
#include "buffer/storage.h"

#include "context/retry.h"
#include "copy/copy.h"

#include <stdlib.h>

gpuctx_status gpuctx_buffer_create(gpuctx *ctx, gpuctx_memory_kind kind, size_t bytes,
                                   gpuctx_buffer **buffer)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_buffer_create(ctx, kind, bytes, buffer), NULL);
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(buffer);
    if ((unsigned)kind > GPUCTX_MEMORY_MANAGED)
        return gx_fail(GPUCTX_ERR_INVALID, "`kind` is %d, not a gpuctx_memory_kind", (int)kind);
    gx_owned *storage = NULL;
    GX_TRY(gx_storage_alloc(ctx, (gx_memory_kind)kind, bytes, &storage));
    gpuctx_status status = gx_buffer_around(storage, bytes, buffer);
    if (status != GPUCTX_OK)
        gx_context_drop(ctx, storage);
    return status;
}

static void unwrap(gx_owned *storage)
{
    gx_owned_disown(storage);
    gx_context_drop(NULL, storage);
}

gpuctx_status gpuctx_buffer_wrap(gpuctx *ctx, void *ptr, size_t bytes, gpuctx_ownership ownership,
                                 const gpuctx_deleter *deleter, gpuctx_buffer **buffer)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(buffer);
    gx_owned *storage = NULL;
    GX_TRY(gx_storage_wrap(ctx, ptr, bytes, ownership, deleter, &storage));
    gpuctx_status status = gx_buffer_around(storage, bytes, buffer);
    if (status != GPUCTX_OK)
        unwrap(storage);
    return status;
}

gpuctx_status gpuctx_buffer_retain(gpuctx_buffer *buffer)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(buffer);
    buffer->references++;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_buffer_release(gpuctx *ctx, gpuctx_buffer *buffer)
{
    GX_PASSIVE_CALL();
    GX_TRY(gx_context_enter_if_any(&gx_this_call, &ctx));
    if (!buffer)
        return GPUCTX_OK;
    if (buffer->references == 1) {
        GX_TRY(gx_storage_let_go(ctx, buffer->storage));
    } else {
        GX_TRY(gx_storage_keep_for(ctx, buffer->storage));
        if (--buffer->references)
            return GPUCTX_OK;
        gx_context_drop(ctx, buffer->storage);
    }
    gx_oom_note_end(buffer);
    free(buffer);
    return GPUCTX_OK;
}

void *gpuctx_buffer_data(const gpuctx_buffer *buffer)
{
    return buffer ? buffer->storage->handle : NULL;
}

size_t gpuctx_buffer_size(const gpuctx_buffer *buffer)
{
    return buffer ? buffer->size : 0;
}

gpuctx_status gpuctx_buffer_get_info(const gpuctx_buffer *buffer, gpuctx_buffer_info *info)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(buffer);
    GX_REQUIRE(info);
    const gx_owned *storage = buffer->storage;
    gpuctx_buffer_info full = {.host_address = storage->kind == GX_DEVICE ? NULL : storage->handle,
                               .device_address = storage->device_address,
                               .size = buffer->size,
                               .capacity = storage->bytes,
                               .kind = (gpuctx_memory_kind)storage->kind,
                               .device =
                                   gx_is_host_memory(storage->kind) ? -1 : storage->device->index,
                               .ownership = storage->ownership};
    return gx_struct_out(info, &full, sizeof full, GX_SIZE_THROUGH(gpuctx_buffer_info, ownership));
}

static gpuctx_status grow(gpuctx *ctx, gpuctx_buffer *buffer, size_t bytes)
{
    gx_owned *old = buffer->storage;
    if (!gx_is_host_memory(old->kind) && old->device != ctx->device)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "the buffer is on device %d; grow it with a context of "
                       "that device",
                       old->device->index);
    gx_owned *larger = NULL;
    GX_TRY(gx_storage_alloc(ctx, old->kind, bytes, &larger));
    gpuctx_status status = gx_storage_copy(ctx, larger, old, buffer->size);
    if (status == GPUCTX_OK)
        status = gx_storage_let_go(ctx, old);
    if (status == GPUCTX_OK) {
        buffer->storage = larger;
        return GPUCTX_OK;
    }
    if (larger->kind ==
        GX_MANAGED) /* the copy into it may be queued, and its free is not ordered */
        gx_queue_drain(ctx);
    gx_context_drop(ctx, larger);
    return status;
}

gpuctx_status gpuctx_buffer_resize(gpuctx *ctx, gpuctx_buffer *buffer, size_t bytes)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_buffer_resize(ctx, buffer, bytes), buffer);
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(buffer);
    GX_TRY(gx_storage_check(buffer->storage));
    if (bytes > buffer->storage->bytes)
        GX_TRY(grow(ctx, buffer, bytes));
    buffer->size = bytes;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_buffer_detach(gpuctx_buffer *buffer, void **ptr)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(buffer);
    GX_REQUIRE(ptr);
    gx_owned *storage = buffer->storage;
    GX_TRY(gx_storage_check(storage));
    if (buffer->references > 1 || storage->references > 1)
        return gx_fail(GPUCTX_ERR_STATE, "the memory has other users; release them, and sync the "
                                         "contexts that did");
    *ptr = storage->handle;
    gx_owned_disown(storage);
    buffer->size = 0;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_buffer_free_detached(gpuctx *ctx, void *ptr)
{
    GX_CONTEXT_CALL(ctx);
    if (!ptr)
        return GPUCTX_OK;
    gx_owned *storage = NULL;
    GX_TRY(gx_storage_wrap(ctx, ptr, 0, GPUCTX_OWNED, NULL, &storage));
    gpuctx_status status = gx_storage_let_go(ctx, storage);
    if (status != GPUCTX_OK)
        unwrap(storage);
    return status;
}
