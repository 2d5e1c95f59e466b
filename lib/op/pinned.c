#include "op/pinned.h"

#include "context/blocks.h"
#include "context/thread.h"

#include <gpuctx/memory.h>

GX_SLOW_PATH static gpuctx_status alloc_slowly(gpuctx *ctx, size_t bytes, void **ptr)
{
    GX_NAME_CALL("gpuctx_host_alloc");
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(ptr);
    if (bytes)
        return gx_context_allocate(ctx, GX_BLOCK_PINNED, bytes, 0, ptr);
    *ptr = NULL;
    return GPUCTX_OK;
}

GX_WARM_PATH void *alloc_warm(gpuctx *ctx, size_t bytes)
{
    gx_thread *thread = gx_warm_thread();
    if (gx_unlikely(!thread || !gx_context_is_plain(ctx)))
        return NULL;
    gx_cache *cache = thread->pinned[ctx->device->index];
    gx_id home = ctx->streams.home_id;
    return gx_likely(cache && home && gx_is_cacheable(true, bytes))
               ? gx_cache_alloc(cache, true, bytes, ctx->serial, home)
               : NULL;
}

GX_WARM_ENTRY gpuctx_status gpuctx_host_alloc(gpuctx *ctx, size_t bytes, void **ptr)
{
    void *block = gx_likely(ptr) ? alloc_warm(ctx, bytes) : NULL;
    if (gx_unlikely(!block))
        return alloc_slowly(ctx, bytes, ptr);
    *ptr = block;
    return GPUCTX_OK;
}

void *gx_pinned_try_alloc(gpuctx *ctx, size_t bytes)
{
    void *block = alloc_warm(ctx, bytes);
    if (block)
        return block;
    GX_KEEP_ERROR();
    (void)gx_context_allocate(ctx, GX_BLOCK_PINNED | GX_BLOCK_NO_WAIT, bytes, 0, &block);
    return block;
}

static gpuctx_status free_unused(void *ptr)
{
    GX_PASSIVE_CALL();
    if (!ptr)
        return GPUCTX_OK;
    gx_block *block = NULL;
    GX_TRY(gx_block_to_free(ptr, true, false, &block));
    gx_heap *heap = gx_owner_heap(block->owner);
    gx_site site = {.device = heap ? heap->device : NULL, .vouches = true};
    /* A cache only makes this faster, so the free goes on without one. */
    if (heap)
        (void)gx_thread_pinned_cache(heap->device, &site.cache);
    return gx_deallocate(&site, block);
}

GX_SLOW_PATH static gpuctx_status free_slowly(gpuctx *ctx, void *ptr)
{
    GX_NAME_CALL("gpuctx_host_free");
    if (!ctx)
        return free_unused(ptr);
    GX_CONTEXT_CALL(ctx);
    return ptr ? gx_context_free(ctx, GX_BLOCK_PINNED, ptr) : GPUCTX_OK;
}

GX_WARM_PATH gx_block *cacheable_block(const void *ptr, const gx_store *store)
{
    gx_block *block = gx_map_owned(ptr, store->live_owner);
    return gx_likely(block && gx_is_cacheable(true, gx_peek(block->size))) ? block : NULL;
}

GX_WARM_ENTRY gpuctx_status gpuctx_host_free(gpuctx *ctx, void *ptr)
{
    gx_thread *thread = gx_warm_thread();
    if (gx_unlikely(!thread))
        return free_slowly(ctx, ptr);
    if (!ctx) {
        gx_cache *cache = thread->recent_pinned;
        gx_block *block = gx_likely(cache) ? cacheable_block(ptr, &cache->store) : NULL;
        if (gx_unlikely(!block))
            return free_slowly(ctx, ptr);
        gx_cache_free(cache, true, block);
        return GPUCTX_OK;
    }
    gx_pinned_frees *pinned_frees = gx_context_is_warm(ctx) ? ctx->stores.pinned_frees : NULL;
    gx_block *block = gx_likely(pinned_frees) ? cacheable_block(ptr, &pinned_frees->store) : NULL;
    if (gx_unlikely(!block || block->home != pinned_frees->store.home ||
                    !gx_warm_context_is_plain(ctx)))
        return free_slowly(ctx, ptr);
    if (gx_unlikely(gx_pinned_frees_put(pinned_frees, block)))
        gx_pinned_frees_advance(pinned_frees, GX_FENCE_AND_POLL,
                                thread->pinned[ctx->device->index]);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_host_device_address(gpuctx *ctx, void *ptr, void **address)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(ptr);
    GX_REQUIRE(address);
    uintptr_t owner = 0;
    if (!gx_map_find_live(ptr, &owner) || !gx_owner_heap(owner)->pinned)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%p is not in a live pinned block from gpuctx_host_alloc", ptr);
    GX_ON_DEVICE(ctx->device);
    void *found = NULL;
    GX_TRY(gx_check(ctx->device, gx_driver.pinned_device_address(ptr, &found),
                    "finding a device address"));
    *address = found;
    return GPUCTX_OK;
}
