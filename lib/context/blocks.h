/* Blocks that a context allocates and frees, for the user or for the library. */
#ifndef GX_CONTEXT_BLOCKS_H
#define GX_CONTEXT_BLOCKS_H

#include "context/context.h"

enum {
    GX_BLOCK_PINNED = 1,
    GX_BLOCK_INTERNAL = 2,     /* the user may not free it */
    GX_BLOCK_BOTH_STREAMS = 4, /* a device block whose free also waits for the special stream */
    GX_BLOCK_NO_WAIT = 8       /* GPUCTX_NOT_READY instead of waiting for memory */
};

gpuctx_status gx_context_allocate(gpuctx *ctx, unsigned flags, size_t bytes, size_t alignment,
                                  void **ptr);
gpuctx_status gx_context_free(gpuctx *ctx, unsigned flags, void *ptr);

/* The warm paths of an internal device block. Both are for a plain context, and NULL or false
 * leaves it to the general path. */
GX_WARM_PATH gx_block *gx_warm_allocate_internal(gpuctx *ctx, size_t bytes)
{
    gx_cache *cache = ctx->stores.cache;
    void *ptr = gx_likely(cache)
                    ? gx_cache_alloc(cache, false, bytes, ctx->serial, ctx->streams.home_id)
                    : NULL;
    if (gx_unlikely(!ptr))
        return NULL;
    gx_block *block = gx_map_peek((uintptr_t)ptr);
    gx_poke(block->owner, cache->store.live_owner | GX_INTERNAL);
    return block;
}

GX_WARM_PATH bool gx_warm_free_internal(gpuctx *ctx, gx_block *block)
{
    gx_cache *cache = ctx->stores.cache;
    if (gx_unlikely(!cache || gx_peek(block->owner) != (cache->store.live_owner | GX_INTERNAL) ||
                    block->home != cache->store.home))
        return false;
    gx_cache_free(cache, false, block);
    return true;
}

/* Frees a block of either kind for a caller who could do nothing about a failure: if need be, it
 * waits for the streams. With no context the block is idle. A NULL block does nothing. */
void gx_context_free_surely(gpuctx *ctx, void *ptr);

/* gx_owned_drop, but a block that this frees goes in the order of `ctx`, which may be NULL. */
void gx_context_drop(gpuctx *ctx, gx_owned *owned);

/* An internal block that is idle, is in no cache's order and belongs to no graph. */
gpuctx_status gx_context_allocate_apart(gpuctx *ctx, unsigned flags, size_t bytes, void **ptr);

/* The same, freed by the last to drop it, or when the graph ends. */
gpuctx_status gx_context_allocate_owned(gpuctx *ctx, bool pinned, size_t bytes, gx_owned **owned);
gpuctx_status gx_context_allocate_for_graph(gpuctx *ctx, gx_graph_memory *graph, bool pinned,
                                            size_t bytes, void **ptr);

/* The last, but gives the record, which only the graph has a share of. */
gpuctx_status gx_graph_allocate(gpuctx *ctx, gx_graph_memory *graph, bool pinned, size_t bytes,
                                gx_owned **kept);

/* `idle` says that the streams have no work left. */
void gx_context_stores_release(gx_context_stores *stores, bool idle);

#endif
