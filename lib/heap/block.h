/* The record of one stretch of pool memory, free or live.
 *
 * Records are never freed while the library runs, so a stale pointer to one is safe to read, and
 * `owner` says whether it means anything. Only a block's owner changes it. */
#ifndef GX_HEAP_BLOCK_H
#define GX_HEAP_BLOCK_H

#include "base/atomic.h"
#include "base/list.h"
#include "heap/sizes.h"

typedef struct gx_heap gx_heap;
typedef struct gx_dependency gx_dependency;

/* One piece of address space from the driver. Blocks merge only within it. */
typedef struct gx_segment {
    gx_link link;
    uintptr_t start;
    size_t size;
    void *annotation;
} gx_segment;

/* `owner` is 0 (in a list, or unused), an arena, a batch plus GX_IN_BATCH, or a heap plus GX_LIVE
 * and the flags after it. So one comparison accepts a block for the warm free. */
enum { GX_LIVE = 1, GX_HAS_DEPENDENCIES = 2, GX_INTERNAL = 4, GX_OWNER_FLAGS = 7, GX_IN_BATCH = 2 };

typedef struct gx_block {
    _Alignas(64) _Atomic uintptr_t owner;
    _Atomic uintptr_t start;
    _Atomic size_t size;
    gx_segment *segment;
    struct gx_block *next;
    union {
        struct gx_block *prev; /* while free */
        gx_dependency *holds;  /* with GX_HAS_DEPENDENCIES */
    };
    _Atomic size_t bytes;     /* as asked for */
    _Atomic uint32_t context; /* the serial number of the one that asked */
    uint16_t bin;             /* in an arena; once handed out, its size class */
    bool guarded;
} gx_block;

static inline uintptr_t gx_block_end(const gx_block *block)
{
    return gx_peek(block->start) + gx_peek(block->size);
}

static inline void *gx_block_ptr(const gx_block *block)
{
    return (void *)gx_peek(block->start);
}

static inline gx_heap *gx_owner_heap(uintptr_t owner)
{
    return owner & GX_LIVE ? (gx_heap *)(owner & ~(uintptr_t)GX_OWNER_FLAGS) : NULL;
}

static inline void gx_block_make_live(gx_block *block, uintptr_t owner, size_t bytes,
                                      uint32_t context)
{
    gx_poke(block->bytes, bytes);
    gx_poke(block->context, context);
    atomic_store_explicit(&block->owner, owner, memory_order_release);
}

/* Unused records, kept near the code that splits blocks. Starts as all zero. */
typedef struct gx_spares {
    gx_block *first;
    unsigned count, next_refill;
} gx_spares;

enum { GX_SPARES_LEAST = 3, GX_SPARES_MOST = 512 };

bool gx_spares_refill(gx_spares *spares);
void gx_spares_shrink(gx_spares *spares, unsigned keep);

/* Makes sure of enough records for one new block and one split. */
static inline bool gx_spares_ready(gx_spares *spares)
{
    return gx_likely(spares->count >= GX_SPARES_LEAST) || gx_spares_refill(spares);
}

static inline gx_block *gx_spares_pop(gx_spares *spares)
{
    gx_block *block = spares->first;
    spares->first = block->next;
    spares->count--;
    return block;
}

static inline void gx_spares_push(gx_spares *spares, gx_block *block)
{
    gx_poke(block->owner, 0);
    block->next = spares->first;
    spares->first = block;
    spares->count++;
}

/* Shows `visit` every live block. Other threads may be changing them meanwhile. */
void gx_blocks_visit_live(void (*visit)(gx_block *block, uintptr_t owner, void *arg), void *arg);

void gx_blocks_stop(void);

#endif
