/* gpuctx_malloc and gpuctx_free. */
#include "context/blocks.h"

#include <gpuctx/memory.h>

GX_SLOW_PATH static gpuctx_status malloc_slowly(const char *name, gpuctx *ctx, size_t bytes,
                                                size_t alignment, void **ptr)
{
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
            gx_cache_alloc(ctx->stores.cache, false, bytes, ctx->serial, ctx->streams.origin);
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

GX_SLOW_PATH static gpuctx_status free_slowly(gpuctx *ctx, void *ptr)
{
    GX_NAME_CALL("gpuctx_free");
    GX_CONTEXT_CALL(ctx);
    return ptr ? gx_context_free(ctx, 0, ptr) : GPUCTX_OK;
}

GX_WARM_ENTRY gpuctx_status gpuctx_free(gpuctx *ctx, void *ptr)
{
    /* The lookup comes first so that its cache misses overlap with the driver's checks. */
    gx_cache *cache = gx_context_is_warm(ctx) ? ctx->stores.cache : NULL;
    gx_block *block = gx_likely(cache) ? gx_map_owned(ptr, cache->store.live_owner) : NULL;
    if (gx_unlikely(!block))
        return free_slowly(ctx, ptr);
    if (gx_peek(block->size) > GX_SMALL_BLOCK)
        __builtin_prefetch(gx_map_at(gx_block_end(block)));
    if (gx_unlikely(!gx_warm_context_is_plain(ctx)))
        return free_slowly(ctx, ptr);
    if (gx_unlikely(block->origin != cache->store.origin))
        return gx_cache_free_stranger(cache, block) ? GPUCTX_OK : free_slowly(ctx, ptr);
    gx_cache_free(cache, false, block);
    return GPUCTX_OK;
}
