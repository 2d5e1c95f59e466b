/* A set of free blocks with one owner: near-best fit and merging, both in constant time.
 *
 * Neighbours are found through the address map and merged only if this arena owns them. So a block
 * may be put into any arena, whoever made it, and no two arenas write to the same record. */
#ifndef GX_HEAP_ARENA_H
#define GX_HEAP_ARENA_H

#include "heap/map.h"

enum { GX_BIN_WORDS = 5, GX_BINS = 64 * GX_BIN_WORDS };

typedef struct gx_arena {
    uintptr_t owner; /* of each of its blocks: the arena, and the state that it gives them */
    _Atomic size_t bytes;
    gx_spares spares;
    /* The free block that ends at `frontier`, the highest end of a cache's refills. The heap can
     * lengthen it in place, so it is used last, and is in no bin. */
    uintptr_t frontier;
    gx_block *tail;
    uint64_t filled_words, filled[GX_BIN_WORDS];
    gx_block *bins[GX_BINS]; /* meaningful only where `filled` says so */
} gx_arena;

void gx_arena_init(gx_arena *arena, gx_block_state state);

/* Merges the block with its free neighbours, and returns the result. */
gx_block *gx_arena_put(gx_arena *arena, gx_block *block);

/* The lowest block of the smallest size that fits, among its first few or, if `thorough`, all. */
gx_block *gx_arena_find(const gx_arena *arena, size_t size, size_t alignment, bool thorough);

/* Takes [start, start + size) out of a free block. The spares must be ready, unless that is all of
 * it. What leaves an arena, here and below, is in transit. */
gx_block *gx_arena_cut(gx_arena *arena, gx_block *from, uintptr_t start, size_t size);

/* Finds and cuts; NULL if nothing fits. The spares must be ready. */
gx_block *gx_arena_take(gx_arena *arena, size_t size, size_t alignment);

void gx_arena_remove(gx_arena *arena, gx_block *block);

void gx_arena_put_list(gx_arena *arena, gx_block *list);

/* Empties the arena into a list linked by `next`. */
gx_block *gx_arena_take_all(gx_arena *arena);

void gx_arena_move_frontier(gx_arena *arena, uintptr_t frontier);

/* The smallest block in a bin, else the tail, else NULL. */
gx_block *gx_arena_first(const gx_arena *arena);

/* The size of a block in the highest bin, or 0. */
size_t gx_arena_largest(const gx_arena *arena);

/* Steps through the blocks in bins, from about `size` up. NULL starts and ends it. */
gx_block *gx_arena_next(const gx_arena *arena, const gx_block *block, size_t size);

/* Whether its lists, its bitmaps and its count of bytes agree. */
bool gx_arena_is_sound(const gx_arena *arena);

static inline bool gx_block_fits(const gx_block *block, size_t size, size_t alignment)
{
    return gx_round_up(gx_peek(block->start), alignment) + size <= gx_block_end(block);
}

static inline bool gx_arena_owns(const gx_arena *arena, const gx_block *block)
{
    return block && gx_peek(block->owner) == arena->owner;
}

/* This arena's free block that starts at any address, or ends at a covered one; or NULL. */
static inline gx_block *gx_arena_starting_at(const gx_arena *arena, uintptr_t address)
{
    gx_block *block = gx_map_peek(address);
    return gx_arena_owns(arena, block) && gx_peek(block->start) == address ? block : NULL;
}

static inline gx_block *gx_arena_ending_at(const gx_arena *arena, uintptr_t address)
{
    gx_block *block = gx_map_load(&gx_map_at(address)->ends);
    return gx_arena_owns(arena, block) && gx_block_end(block) == address ? block : NULL;
}

#endif
