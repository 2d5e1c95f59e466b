/* From an address to the blocks that start and end there, with no lock and no search.
 *
 * Entries go stale, so a reader checks the block that it finds. A block is also filed under its
 * best-aligned inner address, which is how a pointer into its middle finds it. A leaf that covers
 * nothing any more is emptied and used again, but stays readable.
 *
 * On the host, the map takes up to a 32nd of the memory in which blocks of the size classes have
 * lain, and usually a 1,024th of the rest. That goes back with the memory, as does each block's
 * record of 64 bytes. */
#ifndef GX_HEAP_MAP_H
#define GX_HEAP_MAP_H

#include "heap/block.h"

enum { GX_ADDRESS_BITS = 48, GX_LEAF_BITS = 31 };

/* A leaf has a plane for each granule of a large unit, so large blocks touch only the first. The
 * planes are staggered to spread them over the CPU's cache sets. */
#define GX_PLANE_ENTRIES ((((size_t)1 << GX_LEAF_BITS) / GX_LARGE_UNIT) + 20)

typedef struct gx_map_entry {
    _Atomic(gx_block *) starts, ends;
} gx_map_entry;

extern _Atomic(gx_map_entry *) gx_map_leaves[(size_t)1 << (GX_ADDRESS_BITS - GX_LEAF_BITS)];

static inline size_t gx_map_index(uintptr_t address)
{
    size_t offset = address & (((size_t)1 << GX_LEAF_BITS) - 1);
    return offset % GX_LARGE_UNIT / GX_GRANULE * GX_PLANE_ENTRIES + offset / GX_LARGE_UNIT;
}

/* For an address that gx_map_cover has covered. */
static inline gx_map_entry *gx_map_at(uintptr_t address)
{
    return gx_peek(gx_map_leaves[address >> GX_LEAF_BITS]) + gx_map_index(address);
}

static inline gx_block *gx_map_load(_Atomic(gx_block *) *field)
{
    return atomic_load_explicit(field, memory_order_acquire);
}

static inline void gx_map_store(_Atomic(gx_block *) *field, gx_block *block)
{
    atomic_store_explicit(field, block, memory_order_release);
}

/* Whatever is filed under any address at all; maybe NULL, maybe stale. */
static inline gx_block *gx_map_peek(uintptr_t address)
{
    if (gx_unlikely(address >> GX_ADDRESS_BITS))
        return NULL;
    gx_map_entry *leaf =
        atomic_load_explicit(&gx_map_leaves[address >> GX_LEAF_BITS], memory_order_acquire);
    return gx_likely(leaf) ? gx_map_load(&leaf[gx_map_index(address)].starts) : NULL;
}

/* The block that starts at `ptr`, if it has exactly this owner. */
static inline gx_block *gx_map_owned(const void *ptr, uintptr_t owner)
{
    gx_block *block = gx_map_peek((uintptr_t)ptr);
    if (gx_likely(block && atomic_load_explicit(&block->owner, memory_order_acquire) == owner &&
                  gx_peek(block->start) == (uintptr_t)ptr))
        return block;
    return NULL;
}

static inline void gx_map_file_edges(gx_block *block)
{
    gx_map_store(&gx_map_at(gx_peek(block->start))->starts, block);
    gx_map_store(&gx_map_at(gx_block_end(block))->ends, block);
}

static inline void gx_map_file_inside(gx_block *block, uintptr_t start, size_t size)
{
    uintptr_t last = start + size - 1;
    int bit = 63 - __builtin_clzll((start - 1) ^ last);
    gx_map_store(&gx_map_at(last >> bit << bit)->starts, block);
}

/* Makes entries for a stretch, its end included. Any part of it may be uncovered again, once. */
bool gx_map_cover(uintptr_t start, size_t size);
void gx_map_uncover(uintptr_t start, size_t size);

/* Gives the system the entries inside a stretch in which no block starts or ends. */
void gx_map_wipe(uintptr_t start, size_t size);

/* The live block that contains `ptr`, with its owner, or NULL. */
gx_block *gx_map_find_live(const void *ptr, uintptr_t *owner);

void gx_map_stop(void);

#endif
