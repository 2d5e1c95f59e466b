/* A private allocator in front of a heap: lists of size classes for small blocks, and an arena that
 * splits and merges the rest. A block put here may be taken again at once, so a cache serves one
 * stream, or host memory that no queued work uses. */
#ifndef GX_CACHE_H
#define GX_CACHE_H

#include "memory/holder.h"

/* The most that a cache keeps in its lists of size classes. */
static inline size_t gx_quick_limit(bool pinned)
{
    return pinned ? 48 * GX_MIB : 4 * GX_MIB;
}

typedef struct gx_cache {
    _Alignas(128) gx_holder holder;
    uintptr_t live_owner;     /* what `owner` is in a plain live block of this heap */
    _Atomic long flush_below; /* of holder.live */
    _Atomic long hard_floor;  /* where a flush can no longer be put off */
    _Atomic long baseline;    /* holder.live at the last flush */
    _Atomic size_t quick_bytes;
    size_t chunk, refills;
    _Atomic unsigned frees_over; /* since it went past flush_below */
    gx_block *quick[GX_CLASSES];
    gx_arena arena;
    /* Spans of `arena` that small blocks are cut from. Scattered among the large ones, they would
     * keep those from merging. */
    gx_arena small;
} gx_cache;

gpuctx_status gx_cache_create(gx_heap *heap, gpuctx_stream stream, pthread_mutex_t *shared,
                              uint32_t context, gx_cache **cache);

/* No queued work may use its blocks. NULL does nothing. */
void gx_cache_destroy(gx_cache *cache);

/* The next four are called inside the gate. `pinned` is the heap's, passed so that the warm paths
 * are compiled for each kind. */
static inline gx_block *gx_cache_pop(gx_cache *cache, gx_class kind)
{
    gx_block *block = cache->quick[kind.index];
    if (gx_likely(block)) {
        cache->quick[kind.index] = block->next;
        gx_poke(cache->quick_bytes, gx_peek(cache->quick_bytes) - kind.size);
    }
    return block;
}

static inline gx_arena *gx_cache_arena(gx_cache *cache, size_t size)
{
    return size <= GX_SMALL_BLOCK ? &cache->small : &cache->arena;
}

static inline gx_block *gx_cache_carve(gx_cache *cache, size_t size, size_t alignment)
{
    gx_arena *arena = gx_cache_arena(cache, size);
    return gx_spares_ready(&arena->spares) ? gx_arena_take(arena, size, alignment) : NULL;
}

/* True if the cache now holds too much: call gx_cache_relieve after leaving the gate. */
static inline bool gx_cache_put(gx_cache *cache, bool pinned, gx_block *block)
{
    size_t size = gx_peek(block->size);
    size_t quick_bytes = gx_peek(cache->quick_bytes) + size;
    if (size <= gx_largest_class(pinned) && gx_likely(quick_bytes <= gx_quick_limit(pinned))) {
        gx_block **list = &cache->quick[gx_class_of(size).index];
        gx_poke(block->owner, 0);
        block->next = *list;
        *list = block;
        gx_poke(cache->quick_bytes, quick_bytes);
    } else {
        gx_arena_put(gx_cache_arena(cache, size), block);
    }
    long live = gx_peek(cache->holder.live) - (long)size;
    gx_poke(cache->holder.live, live);
    return live < gx_peek(cache->flush_below);
}

void gx_cache_relieve(gx_cache *cache);

/* gx_cache_put for a list of blocks, entering the gate itself. */
bool gx_cache_put_list(gx_cache *cache, gx_block *list);

/* Takes a block from the cache alone, trying harder than gx_cache_alloc; NULL if there is none. */
gpuctx_status gx_cache_search(gx_cache *cache, gx_request *request, gx_block **block);

/* Adds what `source` gives for the request, which gx_cache_search has filled in, and takes a block.
 * That can be NULL even so, if the cache was reclaimed meanwhile. */
gpuctx_status gx_cache_refill(gx_cache *cache, const gx_request *request,
                              gpuctx_status (*source)(gx_heap *, const gx_request *, gx_block **),
                              gx_block **block);

/* The warm paths, for the cache's one owner. Neither makes a driver call unless the cache is full.
 */
static inline void *gx_cache_alloc(gx_cache *cache, bool pinned, size_t bytes, uint32_t context)
{
    gx_block *block = NULL;
    size_t size = gx_round_up(bytes, GX_LARGE_UNIT);
    gx_gate_enter(&cache->holder.gate);
    if (bytes <= gx_largest_class(pinned)) {
        gx_class kind = gx_class_of(bytes);
        block = gx_cache_pop(cache, kind);
        size = kind.size;
    }
    if (!block)
        block = gx_cache_carve(cache, size, gx_block_alignment(size));
    if (gx_unlikely(!block)) {
        gx_gate_leave(&cache->holder.gate);
        return NULL;
    }
    gx_holder_count_alloc(&cache->holder, size);
    gx_gate_leave(&cache->holder.gate);
    gx_block_make_live(block, cache->live_owner, bytes, context);
    return gx_block_ptr(block);
}

static inline void gx_cache_free(gx_cache *cache, bool pinned, gx_block *block)
{
    gx_gate_enter(&cache->holder.gate);
    bool full = gx_cache_put(cache, pinned, block);
    gx_gate_leave(&cache->holder.gate);
    if (gx_unlikely(full))
        gx_cache_relieve(cache);
}

#endif
