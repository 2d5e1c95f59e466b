/* Pinned blocks that a context has freed while its streams may still use them. They wait here so
 * that one pair of fences serves many. */
#ifndef GX_POOL_PINNED_FREES_H
#define GX_POOL_PINNED_FREES_H

#include "pool/cache.h"

enum { GX_QUARANTINE_BLOCKS = 128 };
#define GX_QUARANTINE_BYTES (8 * GX_MIB)

typedef struct gx_pinned_frees {
    _Alignas(128) gx_store store;
    uintptr_t live_owner;
    gx_block *blocks; /* not fenced yet */
    size_t count, unfenced_bytes;
    _Atomic size_t bytes;
    gx_link batches; /* fenced, oldest first */
} gx_pinned_frees;

gpuctx_status gx_pinned_frees_create(gx_heap *heap, gpuctx_stream exec, gpuctx_stream special,
                                     gx_pinned_frees **pinned_frees);

/* The streams must be idle. NULL does nothing. */
void gx_pinned_frees_destroy(gx_pinned_frees *pinned_frees);

/* True if it is time for gx_pinned_frees_advance with GX_FENCE_AND_POLL. */
static inline bool gx_pinned_frees_put(gx_pinned_frees *pinned_frees, gx_block *block)
{
    size_t size = gx_peek(block->size);
    gx_biased_enter(&pinned_frees->store.gate);
    gx_poke(block->owner, 0);
    block->next = pinned_frees->blocks;
    pinned_frees->blocks = block;
    gx_poke(pinned_frees->bytes, gx_peek(pinned_frees->bytes) + size);
    gx_store_count(&pinned_frees->store, -(long)size);
    pinned_frees->unfenced_bytes += size;
    bool full = ++pinned_frees->count >= GX_QUARANTINE_BLOCKS ||
                pinned_frees->unfenced_bytes >= GX_QUARANTINE_BYTES;
    gx_biased_leave(&pinned_frees->store.gate);
    return full;
}

typedef enum gx_advance { GX_POLL, GX_FENCE_AND_POLL, GX_STREAMS_IDLE } gx_advance;

/* Moves the blocks whose work is done to `cache`, or to the heap if that is NULL. Blocks that
 * cannot be fenced now simply stay. */
void gx_pinned_frees_advance(gx_pinned_frees *pinned_frees, gx_advance how, gx_cache *cache);

#endif
