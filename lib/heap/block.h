/* The record of one stretch of a heap's memory, and its state. docs/architecture.md draws the
 * states.
 *
 * Blocks tile all that a heap has from the driver, and each is in one state, so
 *
 *     held = live + cached + pending + in transit + idle
 *
 * Records are never freed while the library runs, so a stale pointer to one is safe to read, and
 * `owner` says whether it means anything. Only a block's owner changes it. */
#ifndef GX_HEAP_BLOCK_H
#define GX_HEAP_BLOCK_H

#include "base/atomic.h"
#include "base/invariant.h"
#include "base/list.h"
#include "heap/sizes.h"

typedef struct gx_heap gx_heap;
typedef struct gx_dependency gx_dependency;

/* Address space from the driver: a range that pieces are mapped into, or a slab. Blocks merge only
 * within it. */
typedef struct gx_segment {
    gx_link link;
    uintptr_t start;
    size_t size;
    bool is_range;
    bool is_private;  /* a range in which only its maker's gx_fresh requests map pieces */
    bool is_exported; /* a private range with one block, which another process may have too */
    void *annotation;
} gx_segment;

#define GX_SEGMENT_OF(each) GX_CONTAINER(each, gx_segment, link)

typedef enum gx_block_state {
    GX_UNUSED,     /* the record stands for no memory */
    GX_LIVE,       /* allocated, and not yet freed */
    GX_RETAINED,   /* counts as live, but a graph or a call in progress has it, not the user */
    GX_CACHED,     /* in a local store */
    GX_PENDING,    /* in the heap, where queued work may still use it */
    GX_IN_TRANSIT, /* with one thread, between two other states */
    GX_IDLE,       /* in the heap, for anyone */
    GX_STATES
} gx_block_state;

/* `owner` is the state, plus the address of what has the block: the heap of a live one, the
 * deferral of a pending one, or the arena that lists it, if any. A live block may have flags too,
 * so one comparison accepts a plain live block of the right heap for the warm free. */
enum { GX_STATE_MASK = 7, GX_HAS_DEPENDENCIES = 8, GX_INTERNAL = 16, GX_OWNER_MASK = 31 };

typedef struct gx_block {
    _Alignas(64) _Atomic uintptr_t owner;
    _Atomic uintptr_t start;
    _Atomic size_t size;
    gx_segment *segment;
    union {
        struct gx_block *next;
        uint64_t home; /* while live, or 0: see device/lane.h */
    };
    union {
        struct gx_block *prev;       /* while free */
        gx_dependency *dependencies; /* with GX_HAS_DEPENDENCIES */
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

static inline gx_block_state gx_owner_state(uintptr_t owner)
{
    return (gx_block_state)(owner & GX_STATE_MASK);
}

static inline gx_block_state gx_state_of(const gx_block *block)
{
    return gx_owner_state(gx_peek(block->owner));
}

/* NULL unless the block is live. */
static inline gx_heap *gx_owner_heap(uintptr_t owner)
{
    return gx_owner_state(owner) == GX_LIVE ? (gx_heap *)(owner & ~(uintptr_t)GX_OWNER_MASK) : NULL;
}

/* Of a list that is linked by `next`. */
static inline size_t gx_blocks_bytes(const gx_block *list)
{
    size_t bytes = 0;
    for (; list; list = list->next)
        bytes += gx_peek(list->size);
    return bytes;
}

static inline void gx_block_make_live(gx_block *block, uintptr_t owner, size_t bytes,
                                      uint32_t context, uint64_t home)
{
    GX_ASSERT(gx_owner_heap(owner) && bytes <= gx_peek(block->size));
    gx_poke(block->bytes, bytes);
    gx_poke(block->context, context);
    block->home = home;
    atomic_store_explicit(&block->owner, owner, memory_order_release);
}

/* For a free that has yet to claim the block. If another free of it has just won, this may read a
 * link, which is no home's id, and the claim then fails. */
__attribute__((no_sanitize_thread)) static inline uint64_t gx_block_home(const gx_block *block)
{
    return __atomic_load_n(&block->home, __ATOMIC_RELAXED);
}

/* Live to retained. Of two threads that free one block at once, only one gets past this. */
static inline bool gx_block_claim(gx_block *block, uintptr_t owner)
{
    return atomic_compare_exchange_strong(&block->owner, &owner, GX_RETAINED);
}

/* Unused records, kept near the code that splits blocks. Starts as all zero. */
typedef struct gx_spares {
    gx_block *first;
    unsigned count, next_count;
} gx_spares;

/* A cut makes up to two records, and a growth one. Past the most, half go back. */
enum { GX_SPARES_LEAST = 3, GX_SPARES_MOST = 512 };

bool gx_spares_add(gx_spares *spares);
void gx_spares_shrink(gx_spares *spares, unsigned keep);

/* Makes sure of enough records for one new block and one split. */
static inline bool gx_spares_ready(gx_spares *spares)
{
    return gx_likely(spares->count >= GX_SPARES_LEAST) || gx_spares_add(spares);
}

static inline gx_block *gx_spares_pop(gx_spares *spares)
{
    gx_block *block = spares->first;
    GX_ASSERT(spares->count && gx_state_of(block) == GX_UNUSED);
    spares->first = block->next;
    spares->count--;
    return block;
}

static inline void gx_spares_push(gx_spares *spares, gx_block *block)
{
    gx_poke(block->owner, GX_UNUSED);
    block->next = spares->first;
    spares->first = block;
    spares->count++;
}

typedef void (*gx_block_visitor)(gx_block *block, uintptr_t owner, void *arg);

/* Shows `visit` every live block. Other threads may be changing them meanwhile. */
void gx_blocks_visit(bool retained_too, gx_block_visitor visit, void *arg);

/* Gives all blocks of a home that has no work left, and makes no more, to another. A free that
 * meets this may read either id: nothing uses its block later. */
void gx_blocks_rehome(uint64_t from, uint64_t to);

/* Gives the system the memory of unused records. A stale pointer to one then reads as unused. */
void gx_blocks_trim(void);

void gx_blocks_stop(void);

#endif
