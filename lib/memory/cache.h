/* A private allocator in front of a heap: lists of exact sizes for small blocks, and an arena that
 * splits and merges the rest. A block put here may be taken again at once, so a cache serves one
 * stream, or host memory that no queued work uses. */
#ifndef GX_CACHE_H
#define GX_CACHE_H

#include "memory/holder.h"

#define GX_QUICK_LARGEST (32 * GX_KIB)
#define GX_QUICK_BYTES GX_MIB

typedef struct gx_cache {
    _Alignas(128) gx_holder holder;
    uintptr_t live_owner;     /* what `owner` is in a plain live block of this heap */
    _Atomic long flush_below; /* of holder.live */
    _Atomic long baseline;    /* holder.live at the last flush */
    _Atomic size_t quick_bytes;
    size_t chunk;
    gx_block *quick[GX_QUICK_LARGEST / GX_GRANULE];
    gx_arena arena;
} gx_cache;

gpuctx_status gx_cache_create(gx_heap *heap, gpuctx_stream stream, pthread_mutex_t *shared,
                              uint32_t context, gx_cache **cache);

/* No queued work may use its blocks. NULL does nothing. */
void gx_cache_destroy(gx_cache *cache);

/* The next two are called inside the gate, and count the block. */
static inline gx_block *gx_cache_take(gx_cache *cache, size_t size, size_t alignment)
{
    gx_block *block = NULL;
    if (size <= GX_QUICK_LARGEST && alignment == GX_GRANULE &&
        gx_likely(block = cache->quick[size / GX_GRANULE - 1])) {
        cache->quick[size / GX_GRANULE - 1] = block->next;
        gx_poke(cache->quick_bytes, gx_peek(cache->quick_bytes) - size);
    } else if (!gx_spares_ready(&cache->arena.spares) ||
               !(block = gx_arena_take(&cache->arena, size, alignment))) {
        return NULL;
    }
    gx_holder_count_alloc(&cache->holder, size);
    return block;
}

/* True if the cache now holds too much: call gx_cache_relieve after leaving the gate. */
static inline bool gx_cache_put(gx_cache *cache, gx_block *block)
{
    size_t size = gx_peek(block->size);
    size_t quick_bytes = gx_peek(cache->quick_bytes) + size;
    if (size <= GX_QUICK_LARGEST && gx_likely(quick_bytes <= GX_QUICK_BYTES)) {
        gx_poke(block->owner, 0);
        block->next = cache->quick[size / GX_GRANULE - 1];
        cache->quick[size / GX_GRANULE - 1] = block;
        gx_poke(cache->quick_bytes, quick_bytes);
    } else {
        gx_arena_put(&cache->arena, block);
    }
    long live = gx_peek(cache->holder.live) - (long)size;
    gx_poke(cache->holder.live, live);
    return live < gx_peek(cache->flush_below);
}

void gx_cache_relieve(gx_cache *cache);

/* gx_cache_put for a list of blocks, entering the gate itself. */
bool gx_cache_put_list(gx_cache *cache, gx_block *list);

/* Takes a block from the cache alone, trying harder than gx_cache_take; NULL if there is none. */
gpuctx_status gx_cache_search(gx_cache *cache, gx_request *request, gx_block **block);

/* Adds what `source` gives for the request, which gx_cache_search has filled in, and takes a block.
 * That can be NULL even so, if the cache was reclaimed meanwhile. */
gpuctx_status gx_cache_refill(gx_cache *cache, const gx_request *request,
                              gpuctx_status (*source)(gx_heap *, const gx_request *, gx_block **),
                              gx_block **block);

/* The warm paths, for the cache's one owner. Neither makes a driver call unless the cache is full.
 */
static inline void *gx_cache_alloc(gx_cache *cache, size_t bytes, uint32_t context)
{
    size_t unit = gx_block_unit(bytes);
    gx_gate_enter(&cache->holder.gate);
    gx_block *block = gx_cache_take(cache, gx_round_up(bytes, unit), unit);
    gx_gate_leave(&cache->holder.gate);
    if (gx_unlikely(!block))
        return NULL;
    gx_block_make_live(block, cache->live_owner, bytes, context);
    return gx_block_ptr(block);
}

static inline void gx_cache_free(gx_cache *cache, gx_block *block)
{
    gx_gate_enter(&cache->holder.gate);
    bool full = gx_cache_put(cache, block);
    gx_gate_leave(&cache->holder.gate);
    if (gx_unlikely(full))
        gx_cache_relieve(cache);
}

#endif
