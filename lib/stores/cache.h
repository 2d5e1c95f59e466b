/* A private allocator in front of a heap: lists of size classes for small blocks, and an arena that
 * splits and merges the rest. A block put here may be taken again at once, so a cache serves one
 * stream, or host memory that no queued work uses. */
#ifndef GX_STORES_CACHE_H
#define GX_STORES_CACHE_H

#include "stores/store.h"

/* The most that a cache keeps in its lists of size classes, where nothing merges: 48 blocks of the
 * largest class. */
static inline size_t gx_quick_limit(bool pinned)
{
    return 48 * gx_largest_class(pinned);
}

/* Blocks up to this size get pages of their own. */
#define GX_KEPT_APART (256 * GX_KIB)

/* A cache that is given this much more than it allocates passes it on. */
#define GX_SURPLUS GX_MIB

/* So that a thread that needs little takes little. */
#define GX_FIRST_REFILL (16 * GX_KIB)

typedef struct gx_cache {
    _Alignas(128) gx_store store;
    _Atomic long flush_below; /* of store.live: the cache then has too much */
    _Atomic long hard_floor;  /* where a flush can no longer be put off */
    size_t quick_bytes;
    size_t large_block; /* the free of one sends `arena` and the parcels to the heap */
    long lowest_baseline;

    /* stores/refill.c */
    size_t refill, refills; /* the bytes of the next one, and their number so far */
    size_t shed_at_refill, shed_at_handoff;
    bool gleans;

    /* stores/caches.h */
    _Atomic(struct gx_cache *) large; /* takes its blocks above the size classes, unless NULL */
    struct gx_cache *common;          /* a reference to that, even after it has gone alone */
    unsigned contention;
    _Atomic unsigned references;

    atomic_bool has_large;       /* which is to leave at once */
    _Atomic unsigned frees_over; /* since it went past flush_below */
    gx_block *quick[GX_CLASSES];
    gx_arena arena;
    /* Spans of `arena` that small blocks are cut from. Scattered among the large ones, they would
     * keep those from merging, and each could keep a page from moving. */
    gx_arena small;
} gx_cache;

/* For memory of its own. The stores' lock is held, and `store` is as gx_store_attach wants it. */
gpuctx_status gx_cache_attach(gx_cache *cache, gx_heap *heap, const gx_store *store);

/* As a visitor, moves the large blocks of a private cache to the common one of its lane. */
void gx_cache_hand_over(gx_cache *from, gx_cache *to);

/* Takes up a change in the limits on what it keeps. */
void gx_cache_review(gx_cache *cache);

/* The cache that serves `own`'s blocks of this size. */
static inline gx_cache *gx_cache_for(gx_cache *own, size_t size)
{
    gx_cache *large = size > gx_largest_class(false)
                          ? atomic_load_explicit(&own->large, memory_order_acquire)
                          : NULL;
    return large ? large : own;
}

static inline gx_arena *gx_cache_arena_for(gx_cache *cache, size_t size)
{
    return size <= GX_KEPT_APART ? &cache->small : &cache->arena;
}

/* Those down to gx_cache_put are called inside the lock. */
static inline gx_block *gx_cache_from_arena(gx_cache *cache, size_t size, size_t alignment)
{
    gx_arena *arena = gx_cache_arena_for(cache, size);
    return gx_spares_ready(&arena->spares) ? gx_arena_take(arena, size, alignment) : NULL;
}

/* After a change to the store's total, or to what it may keep. */
void gx_cache_set_threshold(gx_cache *cache);

/* Empties the lists of size classes into the arenas, from that size up. False if none had any. */
bool gx_cache_empty_classes(gx_cache *cache, size_t from_size);

/* Empties them all, and gives whole free pages to the large arena. */
void gx_cache_merge(gx_cache *cache, bool keep_gaps);

/* `pinned` is the heap's, passed so that the warm paths are compiled for each kind. */
static inline gx_block *gx_cache_pop(gx_cache *cache, size_t index)
{
    GX_ASSERT(gx_biased_is_held(&cache->store.lock));
    gx_block *block = cache->quick[index];
    if (gx_likely(block)) {
        cache->quick[index] = block->next;
        GX_ASSERT(gx_peek(block->owner) == GX_CACHED);
        cache->quick_bytes -= gx_peek(block->size);
    }
    return block;
}

static inline bool gx_cache_push(gx_cache *cache, bool pinned, gx_block *block, size_t size)
{
    size_t quick_bytes = cache->quick_bytes + size;
    if (gx_unlikely(quick_bytes > gx_quick_limit(pinned)))
        return false;
    gx_block **list = &cache->quick[block->bin];
    GX_ASSERT(gx_class_of(size).index == block->bin && gx_class_of(size).size == size);
    gx_poke(block->owner, GX_CACHED);
    block->next = *list;
    *list = block;
    cache->quick_bytes = quick_bytes;
    return true;
}

/* Takes a block in, or puts it in the parcel unless that is NULL. True if the cache now has too
 * much: call gx_cache_relieve after leaving the lock. */
bool gx_cache_put(gx_cache *cache, gx_parcel *parcel, gx_block *block);

/* The same for blocks that another store has counted as freed, and from now on does not. It is
 * called inside that store's lock, and takes the cache's. */
bool gx_cache_take_over_pinned(gx_cache *cache, gx_store *from, gx_block *list);

void gx_cache_relieve(gx_cache *cache);

/* The warm paths. Each has an inlined half for a hit in a size class of a private cache, and calls
 * the other half otherwise. Neither makes a driver call unless the cache is full. */
void *gx_cache_alloc_any(gx_cache *own, bool pinned, size_t bytes, uint32_t context, gx_id home);
void gx_cache_free_any(gx_cache *own, bool pinned, gx_block *block);

/* For a plain device block of any home. False leaves it to the general path, as when another free
 * has just claimed it. `full` gets the cache to relieve, if any. */
bool gx_cache_free_checked(gx_cache *own, gx_block *block, gx_cache **full);

static inline void *gx_cache_hand_out(gx_cache *cache, gx_block *block, size_t size, size_t bytes,
                                      uint32_t context, gx_id home)
{
    gx_store_count_alloc(&cache->store, size);
    gx_block_make_live(block, cache->store.live_owner, bytes, context, home);
    return gx_block_ptr(block);
}

/* NULL if the cache has nothing that fits, or `bytes` is 0 or absurd. */
static inline void *gx_cache_alloc(gx_cache *cache, bool pinned, size_t bytes, uint32_t context,
                                   gx_id home)
{
    if (gx_likely(bytes - 1 < gx_largest_class(pinned) &&
                  gx_biased_try_enter(&cache->store.lock))) {
        gx_block *block = gx_cache_pop(cache, gx_class_of(bytes).index);
        if (gx_likely(block)) {
            void *ptr = gx_cache_hand_out(cache, block, gx_peek(block->size), bytes, context, home);
            gx_biased_leave(&cache->store.lock);
            return ptr;
        }
    }
    return gx_cache_alloc_any(cache, pinned, bytes, context, home);
}

/* Inside the lock. False unless the block's size class takes it, and the cache is not too full. */
static inline bool gx_cache_put_quickly(gx_cache *cache, bool pinned, gx_block *block)
{
    size_t size = gx_peek(block->size);
    long live = gx_peek(cache->store.live) - (long)size;
    if (gx_unlikely(size > gx_largest_class(pinned) || live < gx_peek(cache->flush_below) ||
                    !gx_cache_push(cache, pinned, block, size)))
        return false;
    gx_poke(cache->store.live, live);
    gx_store_note_turn(&cache->store);
    return true;
}

static inline void gx_cache_free(gx_cache *cache, bool pinned, gx_block *block)
{
    if (gx_likely(gx_peek(block->size) <= gx_largest_class(pinned) &&
                  gx_biased_try_enter(&cache->store.lock) &&
                  gx_cache_put_quickly(cache, pinned, block)))
        gx_biased_leave(&cache->store.lock);
    else
        gx_cache_free_any(cache, pinned, block);
}

#endif
