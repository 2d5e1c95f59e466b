/* gpuctx_malloc, its frees, and taking memory ahead of need. */
#include "context/blocks.h"
#include "context/retry.h"
#include "context/thread.h"
#include "pool/controls.h"

#include <gpuctx/context.h>
#include <gpuctx/memory.h>

GX_SLOW_PATH static gpuctx_status malloc_slowly(const char *name, gpuctx *ctx, size_t bytes,
                                                size_t alignment, void **ptr)
{
    GX_RETRY_AFTER_CALLBACK(malloc_slowly(name, ctx, bytes, alignment, ptr), NULL);
    GX_NAME_CALL(name);
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(ptr);
    if (alignment == 0 || alignment & (alignment - 1) || alignment > GX_GIB)
        return gx_fail(GPUCTX_ERR_INVALID, "the alignment %zu is not a power of two up to 1 GiB",
                       alignment);
    if (bytes)
        return gx_context_allocate(ctx, 0, bytes, alignment, ptr);
    *ptr = NULL;
    return GPUCTX_OK;
}

GX_WARM_ENTRY gpuctx_status gpuctx_malloc(gpuctx *ctx, size_t bytes, void **ptr)
{
    if (gx_likely(gx_context_is_plain(ctx) && ctx->stores.cache && ptr)) {
        void *block =
            gx_cache_alloc(ctx->stores.cache, false, bytes, ctx->serial, ctx->streams.home_id);
        if (gx_likely(block)) {
            *ptr = block;
            return GPUCTX_OK;
        }
    }
    return malloc_slowly(__func__, ctx, bytes, GX_GRANULE, ptr);
}

gpuctx_status gpuctx_malloc_aligned(gpuctx *ctx, size_t bytes, size_t alignment, void **ptr)
{
    return malloc_slowly(__func__, ctx, bytes, alignment, ptr);
}

gpuctx_status gpuctx_reserve(int device, size_t bytes)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_reserve(device, bytes), NULL);
    GX_LIBRARY_CALL();
    gx_device *found = NULL;
    GX_TRY(gx_device_find_open(device, &found));
    return bytes ? gx_reserve(found, bytes) : GPUCTX_OK;
}

GX_SLOW_PATH static gpuctx_status free_slowly(gpuctx *ctx, void *ptr)
{
    GX_NAME_CALL("gpuctx_free");
    GX_CONTEXT_CALL(ctx);
    return ptr ? gx_context_free(ctx, 0, ptr) : GPUCTX_OK;
}

GX_SLOW_PATH static bool free_stranger(gx_cache *cache, gx_block *block)
{
    gx_cache *full = NULL;
    bool taken = gx_cache_free_checked(cache, block, &full);
    if (gx_unlikely(full))
        gx_cache_relieve(full);
    return taken;
}

GX_WARM_PATH bool free_warm(gpuctx *ctx, void *ptr)
{
    /* The lookup comes first so that its cache misses overlap with the driver's checks. */
    gx_cache *cache = gx_context_is_warm(ctx) ? ctx->stores.cache : NULL;
    gx_block *block = gx_likely(cache) ? gx_map_owned(ptr, cache->store.live_owner) : NULL;
    if (gx_unlikely(!block))
        return false;
    if (gx_peek(block->size) > GX_SMALL_BLOCK)
        __builtin_prefetch(gx_map_at(gx_block_end(block)));
    if (gx_unlikely(!gx_warm_context_is_plain(ctx)))
        return false;
    if (gx_unlikely(block->home != cache->store.home))
        return free_stranger(cache, block);
    gx_cache_free(cache, false, block);
    return true;
}

GX_WARM_ENTRY gpuctx_status gpuctx_free(gpuctx *ctx, void *ptr)
{
    return gx_likely(free_warm(ctx, ptr)) ? GPUCTX_OK : free_slowly(ctx, ptr);
}

/* No work runs on a lost device, so its context counts as none. */
static gpuctx *usable_current(void)
{
    GX_KEEP_ERROR();
    gpuctx *ctx = NULL;
    return gpuctx_find_current(&ctx) == GPUCTX_OK && !ctx->device->lost ? ctx : NULL;
}

static gpuctx_status free_on(gpuctx *ctx, void *ptr)
{
    GX_CONTEXT_CALL(ctx);
    gpuctx_status status = gx_context_free(ctx, 0, ptr);
    if (status != GPUCTX_ERR_STATE)
        return status;
    /* Its capture has been invalidated, and a destructor cannot try again after the end. */
    gx_block_set_internal(ptr, true);
    gx_context_free_surely(ctx, ptr);
    return GPUCTX_OK;
}

GX_SLOW_PATH static gpuctx_status free_anywhere_slowly(void *ptr)
{
    GX_NAME_CALL("gpuctx_free_anywhere");
    GX_PASSIVE_CALL();
    if (!ptr)
        return GPUCTX_OK;
    GX_TRY(gx_block_to_free(ptr, false, false, &(gx_block *){NULL}));
    gpuctx *ctx = usable_current();
    return ctx ? free_on(ctx, ptr) : gx_deallocate_idle(ptr);
}

GX_WARM_ENTRY gpuctx_status gpuctx_free_anywhere(void *ptr)
{
    gpuctx *ctx = gx_warm_current();
    return gx_likely(ctx && free_warm(ctx, ptr)) ? GPUCTX_OK : free_anywhere_slowly(ptr);
}
