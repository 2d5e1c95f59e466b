#include "op/uses.h"

#include "context/streams.h"
#include "context/thread.h"
#include "device/caller_stream.h"

#include <string.h>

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

void gx_context_forget_uses(gpuctx *ctx)
{
    memset(ctx->known_uses, 0, sizeof ctx->known_uses);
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
    return block->home == home && !gx_owner_heap(owner)->pinned
               ? GPUCTX_OK
               : gx_block_add_home(block, home, 1, GX_HOME_USES_IT);
}

static gx_known_use *place_for(gpuctx *ctx, const gx_block *block)
{
    return &ctx->known_uses[(uintptr_t)block / sizeof *block % GX_KNOWN_USES];
}

/* In a capture, a child's release ends its uses, and the same child may be forked again. */
static bool uses_as_its_maker(const gpuctx *ctx, const gx_block *block)
{
    return gx_block_home(block) == ctx->streams.home_id &&
           !(ctx->parent && block->owner & GX_HAS_DEPENDENCIES);
}

/* Many threads may read one block in every op, so they do not take its lock each time. */
static bool knows(gpuctx *ctx, const gx_block *block)
{
    gx_id home = ctx->streams.home_id;
    const gx_known_use *known = place_for(ctx, block);
    return home && (uses_as_its_maker(ctx, block) ||
                    (known->block == block && known->home == home &&
                     known->version == gx_block_dependencies_version(block)));
}

static gpuctx_status add_user(gpuctx *ctx, gx_block *block)
{
    gx_id home = 0;
    GX_TRY(gx_context_home(ctx, &home));
    if (knows(ctx, block))
        return GPUCTX_OK;
    GX_TRY(gx_block_add_home(block, home, 1, GX_HOME_USES_IT));
    *place_for(ctx, block) = (gx_known_use){block, home, gx_block_dependencies_version(block)};
    return GPUCTX_OK;
}

/* Only the driver knows the current device. It is the block's, or the thread's most recent. */
static gpuctx_status add_this_thread(gx_block *block, const gx_device *device)
{
    const gx_thread *thread = gx_this_thread;
    if (thread && thread->bound)
        return add_user(thread->bound, block);
    gpuctx *own = thread ? thread->own[device->index] : NULL;
    if (thread && thread->recent && thread->recent != own)
        GX_TRY(add_user(thread->recent, block));
    if (own)
        return add_user(own, block);
    gx_id home = 0;
    GX_TRY(gx_thread_next_home(&home));
    return gx_block_add_home(block, home, 1, GX_HOME_USES_IT);
}

GX_SLOW_PATH static gpuctx_status record_user_slowly(gpuctx *ctx, const void *ptr)
{
    GX_NAME_CALL("gpuctx_record_user");
    GX_PLAIN_CALL();
    if (ctx)
        GX_TRY(gx_context_check(ctx, "ctx"));
    if (!ptr)
        return GPUCTX_OK;
    uintptr_t owner = 0;
    gx_block *block = gx_map_find_live(ptr, &owner);
    if (!block || gx_block_ptr(block) != ptr || gx_owner_heap(owner)->pinned)
        return gx_fail(GPUCTX_ERR_INVALID, "%p is not the start of a live device block", ptr);
    return ctx ? add_user(ctx, block) : add_this_thread(block, gx_owner_heap(owner)->device);
}

GX_WARM_ENTRY gpuctx_status gpuctx_record_user(gpuctx *ctx, const void *ptr)
{
    const gx_thread *thread = gx_this_thread;
    gpuctx *user = ctx || !thread ? ctx : thread->bound ? thread->bound : thread->recent;
    const gx_block *block = gx_context_is_warm(user) ? gx_map_peek((uintptr_t)ptr) : NULL;
    const gx_heap *heap = block ? gx_owner_heap(block->owner) : NULL;
    if (gx_likely(heap && !heap->pinned && heap->device == user->device &&
                  gx_block_ptr(block) == ptr && knows(user, block)))
        return GPUCTX_OK;
    return record_user_slowly(ctx, ptr);
}
