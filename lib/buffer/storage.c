#include "buffer/storage.h"

#include "context/defer.h"
#include "context/locate.h"
#include "context/slots.h"
#include "context/streams.h"
#include "op/uses.h"

#include <gpuctx/memory.h>
#include <stdlib.h>

#define MOST_BYTES ((size_t)1 << 47)

static gpuctx_status find_device_address(gpuctx *ctx, gx_owned *storage)
{
    if (!storage->handle || storage->kind != GX_PINNED) {
        storage->device_address = storage->kind == GX_PAGEABLE ? NULL : storage->handle;
        return GPUCTX_OK;
    }
    if (storage->pooled)
        return gpuctx_host_device_address(ctx, storage->handle, &storage->device_address);
    GX_ON_DEVICE(storage->device);
    return gx_check(storage->device,
                    gx_driver.pinned_device_address(storage->handle, &storage->device_address),
                    "mapping pinned memory");
}

static gpuctx_status alloc_managed(gx_device *device, size_t bytes, void **ptr)
{
    if (device->sealed)
        return gx_unless_lost(
            device, gx_fail(GPUCTX_ERR_STATE,
                            "device %d is sealed, and managed memory always comes from the driver",
                            device->index));
    GX_ON_DEVICE(device);
    gx_code code = GX_MAKING_ROOM(device, gx_driver.managed_alloc(bytes, ptr));
    return gx_check(device, code, "allocating managed memory");
}

static gpuctx_status alloc_memory(gpuctx *ctx, gx_owned *storage)
{
    size_t bytes = storage->bytes;
    if (bytes > MOST_BYTES)
        return gx_unless_lost(ctx->device,
                              gx_fail(GPUCTX_ERR_NO_MEMORY, "no memory can hold %zu bytes", bytes));
    storage->pooled = storage->kind == GX_DEVICE || storage->kind == GX_PINNED;
    switch (storage->kind) {
    case GX_DEVICE:
        return gpuctx_malloc(ctx, bytes, &storage->handle);
    case GX_PINNED:
        return gpuctx_host_alloc(ctx, bytes, &storage->handle);
    case GX_MANAGED:
        return alloc_managed(storage->device, bytes, &storage->handle);
    default:
        storage->handle = aligned_alloc(GX_GRANULE, gx_round_up(bytes, GX_GRANULE));
        return storage->handle ? GPUCTX_OK : gx_fail_host_memory();
    }
}

gpuctx_status gx_storage_alloc(gpuctx *ctx, gx_memory_kind kind, size_t bytes, gx_owned **storage)
{
    gx_owned model = {
        .device = ctx->device, .ownership = GPUCTX_OWNED, .bytes = bytes, .kind = kind};
    GX_TRY(gx_owned_create(model, storage));
    gpuctx_status status = bytes ? alloc_memory(ctx, *storage) : GPUCTX_OK;
    if (status == GPUCTX_OK)
        status = find_device_address(ctx, *storage);
    if (status == GPUCTX_OK)
        gx_owned_enlist(*storage);
    else
        gx_context_drop(ctx, *storage);
    return status;
}

gpuctx_status gx_storage_wrap(gpuctx *ctx, void *ptr, size_t bytes, gpuctx_ownership ownership,
                              const gpuctx_deleter *deleter, gx_owned **storage)
{
    GX_TRY(gx_check_ownership(ownership, deleter));
    if (bytes)
        GX_REQUIRE(ptr);
    gx_location location = {.kind = GX_PAGEABLE};
    if (ptr)
        GX_TRY(gx_context_locate(ctx, "ptr", ptr, bytes, &location));
    if (ptr && ownership == GPUCTX_OWNED)
        GX_TRY(gx_context_refuse_scratch(ctx, ptr));
    gx_owned made = {.handle = ptr, .bytes = bytes, .kind = location.kind};
    made.pooled = location.pooled;
    made.ownership = ownership;
    made.deleter = deleter ? *deleter : (gpuctx_deleter){0};
    made.device = ctx->device;
    if (ownership == GPUCTX_OWNED && !made.deleter.release && location.start &&
        location.start != ptr)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%p is not the start of its allocation, so only a "
                       "deleter can free it",
                       ptr);
    if (location.kind == GX_DEVICE || location.kind == GX_MANAGED)
        GX_TRY(gx_device_find_open(location.device, &made.device));
    GX_TRY(find_device_address(ctx, &made));
    GX_TRY(gx_owned_create(made, storage));
    gx_owned_enlist(*storage);
    return GPUCTX_OK;
}

static gpuctx_status keep_for(gpuctx *ctx, gx_owned *storage)
{
    if (gx_owned_returns_to_pool(storage)) {
        gpuctx_stream stream = NULL;
        GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
        return gx_record_use(ctx->device, stream, storage->handle);
    }
    gx_context_advance_deferrals(ctx);
    if (!ctx->streams.handles[GPUCTX_EXEC] && !ctx->streams.handles[GPUCTX_SPECIAL])
        return GPUCTX_OK;
    gpuctx_status status = gx_context_defer(ctx, gx_owned_share(storage));
    if (status != GPUCTX_OK)
        storage->references--;
    return status;
}

gpuctx_status gx_storage_keep_for(gpuctx *ctx, gx_owned *storage)
{
    gpuctx_status status =
        ctx && gx_owned_needs_release(storage) ? keep_for(ctx, storage) : GPUCTX_OK;
    return status == GPUCTX_ERR_DEVICE_LOST ? GPUCTX_OK : status;
}

gpuctx_status gx_storage_let_go(gpuctx *ctx, gx_owned *storage)
{
    if (storage->references > 1 || !gx_owned_returns_to_pool(storage))
        GX_TRY(gx_storage_keep_for(ctx, storage));
    gx_context_drop(ctx, storage);
    return GPUCTX_OK;
}

gpuctx_status gx_buffer_around(gx_owned *storage, size_t size, gpuctx_buffer **buffer)
{
    gpuctx_buffer *made = malloc(sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = (gpuctx_buffer){1, storage, size};
    *buffer = made;
    return GPUCTX_OK;
}
