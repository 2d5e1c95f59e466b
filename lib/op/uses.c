#include "op/uses.h"

#include "context/streams.h"
#include "device/caller_stream.h"

static gpuctx_status add_use(gx_block *block, gpuctx_use use, gx_device *device,
                             gpuctx_stream stream)
{
    gx_id capture = 0;
    GX_TRY(gx_stream_capture(device, stream, &capture));
    GX_LOCKED(gx_block_dependencies_lock(block));
    if (!gx_owner_heap(block->owner))
        return gx_fail(GPUCTX_ERR_INVALID, "another thread has just freed the block");
    gx_dependency **dependencies = gx_block_dependencies(block);
    if (use == GPUCTX_USE_QUEUED || capture)
        GX_TRY(gx_dependencies_add_work(dependencies, device, stream));
    if (use == GPUCTX_USE_QUEUED)
        return GPUCTX_OK;
    return gx_dependencies_add(
        dependencies,
        (gx_dependency){.kind = GX_ON_LOAN,
                        .on_loan = {stream, device, device->generation, pthread_self(), capture}});
}

gpuctx_status gx_stream_of_user(gx_block *block, gpuctx_use use, gpuctx_stream *stream,
                                gx_device **device)
{
    gx_heap *heap = gx_owner_heap(block->owner);
    if (!heap)
        return gx_fail(GPUCTX_ERR_INVALID, "another thread has just freed the block");
    gpuctx_stream handle = *stream ? *stream : GX_STREAM_LEGACY;
    *device = NULL;
    if (gx_is_default_stream(handle))
        GX_TRY(gx_device_current(device));
    bool ambiguous = *device && *device != heap->device;
    if (!*device)
        *device = heap->device;
    GX_TRY(gx_caller_stream(stream, device));
    return ambiguous ? add_use(block, use, heap->device, handle) : GPUCTX_OK;
}

gpuctx_status gx_record_use(gx_device *device, gpuctx_stream stream, const void *ptr)
{
    gx_block *block = NULL;
    GX_TRY(gx_block_find(ptr, &block));
    return add_use(block, GPUCTX_USE_QUEUED, device, stream);
}

gpuctx_status gpuctx_record_use(gpuctx_stream stream, const void *ptr, gpuctx_use use)
{
    GX_LIBRARY_CALL();
    if (use != GPUCTX_USE_QUEUED && use != GPUCTX_USE_UNTIL_FREE)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is not a gpuctx_use", (int)use);
    GX_REQUIRE(ptr);
    if (use == GPUCTX_USE_UNTIL_FREE && stream == GX_STREAM_PER_THREAD)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "cudaStreamPerThread means another stream on each thread, "
                       "so it cannot be kept; use GPUCTX_USE_QUEUED after queueing the work");
    gx_block *block = NULL;
    gx_device *device = NULL;
    GX_TRY(gx_block_find(ptr, &block));
    GX_TRY(gx_stream_of_user(block, use, &stream, &device));
    GX_LANE_VARIABLE(lane);
    GX_TRY(gx_lane_if_promised(device, stream, &lane));
    gx_cache_answer(NULL, lane);
    return add_use(block, use, device, stream);
}

gpuctx_status gx_context_uses(gpuctx *ctx, const void *ptr)
{
    uintptr_t owner = 0;
    gx_block *block = gx_map_find_live(ptr, &owner);
    if (!block)
        return GPUCTX_OK;
    gpuctx_stream stream = ctx->streams.handles[GPUCTX_EXEC];
    gx_id capture = 0;
    gx_id home = 0;
    GX_TRY(gx_stream_capture(ctx->device, stream, &capture));
    if (capture)
        return add_use(block, GPUCTX_USE_QUEUED, ctx->device, stream);
    GX_TRY(gx_context_home(ctx, &home));
    /* Every free waits for the block's own home, but for that of a pinned block on no context. */
    return block->home == home && !gx_owner_heap(owner)->pinned ? GPUCTX_OK
                                                                : gx_block_add_home(block, home, 1);
}
