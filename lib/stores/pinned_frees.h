/* Pinned blocks that a context has freed while its streams may still use them. They gather here, so
 * that one deferral serves many, and go on to the thread's cache with no trip through the heap. */
#ifndef GX_STORES_PINNED_FREES_H
#define GX_STORES_PINNED_FREES_H

#include "stores/cache.h"

/* How much shares one pair of fences. */
enum { GX_FREES_PER_DEFERRAL = 128 };
#define GX_BYTES_PER_DEFERRAL (8 * GX_MIB)
#define GX_LEAST_BYTES_PER_DEFERRAL (256 * GX_KIB)

typedef struct gx_pinned_frees {
    _Alignas(128) gx_store store;
    gx_block *blocks; /* not fenced yet */
    size_t count, bytes;
    gx_link queue; /* of fenced deferrals, oldest first */
} gx_pinned_frees;

gpuctx_status gx_pinned_frees_create(gx_heap *heap, gx_id home, gx_lane *const lanes[2],
                                     gx_pinned_frees **frees);

/* `idle` says that the streams have no work left. NULL does nothing. */
void gx_pinned_frees_destroy(gx_pinned_frees *frees, bool idle);

/* True if it is time for gx_pinned_frees_advance with GX_FENCE_AND_POLL. */
static inline bool gx_pinned_frees_put(gx_pinned_frees *frees, gx_block *block)
{
    size_t size = gx_peek(block->size);
    gx_biased_enter(&frees->store.lock);
    gx_poke(block->owner, GX_CACHED);
    block->next = frees->blocks;
    frees->blocks = block;
    gx_store_count(&frees->store, -(long)size);
    frees->bytes += size;
    bool full = ++frees->count >= GX_FREES_PER_DEFERRAL || frees->bytes >= GX_BYTES_PER_DEFERRAL;
    gx_biased_leave(&frees->store.lock);
    return full;
}

/* For a block that gx_store_welcomes has sent to a parcel. True if it is time for gx_store_flush.
 * It is called inside the lock. */
static inline bool gx_pinned_frees_put_in(gx_pinned_frees *frees, gx_parcel *parcel,
                                          gx_block *block)
{
    gx_store *store = &frees->store;
    gx_store_count(store, -(long)gx_peek(block->size));
    gx_parcel_put(&store->parcels, parcel, block);
    return gx_peek(store->parcels.bytes) >= GX_BYTES_PER_DEFERRAL;
}

typedef enum gx_advance { GX_POLL, GX_FENCE_AND_POLL, GX_STREAMS_IDLE } gx_advance;

/* Moves the blocks whose work is done to `cache`, or to the heap if that is NULL. */
void gx_pinned_frees_advance(gx_pinned_frees *frees, gx_advance how, gx_cache *cache);

#endif
