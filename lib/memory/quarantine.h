/* Pinned blocks that a context has freed while its streams may still use them. They wait here so
 * that one pair of fences serves many. */
#ifndef GX_QUARANTINE_H
#define GX_QUARANTINE_H

#include "memory/cache.h"

enum { GX_QUARANTINE_BLOCKS = 128 };
#define GX_QUARANTINE_BYTES (8 * GX_MIB)

typedef struct gx_quarantine {
    _Alignas(128) gx_holder holder;
    uintptr_t live_owner;
    gx_block *blocks; /* not fenced yet */
    size_t count, unfenced_bytes;
    _Atomic size_t bytes;
    gx_link batches; /* fenced, oldest first */
} gx_quarantine;

gpuctx_status gx_quarantine_create(gx_heap *heap, gpuctx_stream exec, gpuctx_stream special,
                                   gx_quarantine **quarantine);

/* The streams must be idle. NULL does nothing. */
void gx_quarantine_destroy(gx_quarantine *quarantine);

/* True if it is time for gx_quarantine_advance with GX_FENCE_AND_POLL. */
static inline bool gx_quarantine_put(gx_quarantine *quarantine, gx_block *block)
{
    size_t size = gx_peek(block->size);
    gx_gate_enter(&quarantine->holder.gate);
    gx_poke(block->owner, 0);
    block->next = quarantine->blocks;
    quarantine->blocks = block;
    gx_poke(quarantine->bytes, gx_peek(quarantine->bytes) + size);
    gx_holder_count(&quarantine->holder, -(long)size);
    quarantine->unfenced_bytes += size;
    bool full = ++quarantine->count >= GX_QUARANTINE_BLOCKS ||
                quarantine->unfenced_bytes >= GX_QUARANTINE_BYTES;
    gx_gate_leave(&quarantine->holder.gate);
    return full;
}

typedef enum gx_advance { GX_POLL, GX_FENCE_AND_POLL, GX_STREAMS_IDLE } gx_advance;

/* Moves the blocks whose work is done to `cache`, or to the heap if that is NULL. Blocks that
 * cannot be fenced now simply stay. */
void gx_quarantine_advance(gx_quarantine *quarantine, gx_advance how, gx_cache *cache);

#endif
