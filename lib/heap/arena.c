#include "heap/arena.h"

#include <string.h>

/* Each power of two is cut into 8 bins. A quick search reads this many blocks of a bin. */
enum { STEP_BITS = 3, LOOK_AT = 6 };

static inline unsigned bin_of(size_t size)
{
    size_t granules = size / GX_GRANULE;
    unsigned shift = (unsigned)(63 - __builtin_clzll(granules | 1U << STEP_BITS)) - STEP_BITS;
    return (shift << STEP_BITS) + (unsigned)(granules >> shift);
}

/* The first filled bin from `bin` on, or GX_BINS. */
static inline unsigned filled_from(const gx_arena *arena, unsigned bin)
{
    unsigned word = bin / 64;
    uint64_t bits = arena->filled[word] >> bin % 64;
    if (bits)
        return bin + (unsigned)__builtin_ctzll(bits);
    uint64_t words = arena->filled_words >> word >> 1;
    if (!words)
        return GX_BINS;
    word += 1 + (unsigned)__builtin_ctzll(words);
    return 64 * word + (unsigned)__builtin_ctzll(arena->filled[word]);
}

GX_WARM_PATH void link_block(gx_arena *arena, gx_block *block, uintptr_t start, size_t size)
{
    gx_poke(block->start, start);
    gx_poke(block->size, size);
    gx_poke(block->owner, arena->owner);
    if (start + size == arena->frontier) {
        arena->tail = block;
        return;
    }
    unsigned bin = bin_of(size);
    uint64_t bit = (uint64_t)1 << bin % 64;
    gx_block *next = arena->filled[bin / 64] & bit ? arena->bins[bin] : NULL;
    block->bin = (uint16_t)bin;
    block->prev = NULL;
    block->next = next;
    if (next)
        next->prev = block;
    arena->bins[bin] = block;
    arena->filled[bin / 64] |= bit;
    arena->filled_words |= (uint64_t)1 << bin / 64;
}

static inline void unlink_block(gx_arena *arena, const gx_block *block)
{
    GX_ASSERT(gx_arena_owns(arena, block));
    if (block == arena->tail) {
        arena->tail = NULL;
        return;
    }
    gx_block *next = block->next;
    gx_block *prev = block->prev;
    if (next)
        next->prev = prev;
    if (prev) {
        prev->next = next;
        return;
    }
    unsigned bin = block->bin;
    arena->bins[bin] = next;
    uint64_t left = arena->filled[bin / 64] & ~((uint64_t)!next << bin % 64);
    arena->filled[bin / 64] = left;
    arena->filled_words &= ~((uint64_t)!left << bin / 64);
}

void gx_arena_init(gx_arena *arena, gx_block_state state)
{
    memset(arena, 0, offsetof(gx_arena, bins));
    arena->owner = (uintptr_t)arena | state;
}

gx_block *gx_arena_put(gx_arena *arena, gx_block *block)
{
    uintptr_t start = gx_peek(block->start);
    uintptr_t end = gx_block_end(block);
    GX_ASSERT(!gx_arena_owns(arena, block) && start < end);
    gx_poke(arena->bytes, gx_peek(arena->bytes) + (end - start));
    gx_map_entry *first = gx_map_at(start);
    gx_map_entry *last = gx_map_at(end);
    gx_block *before = gx_map_load(&first->ends);
    gx_block *after = gx_map_load(&last->starts);
    if (gx_arena_owns(arena, before) && gx_block_end(before) == start &&
        before->segment == block->segment) {
        start = gx_peek(before->start);
        first = gx_map_at(start);
        unlink_block(arena, before);
        gx_spares_push(&arena->spares, before);
    }
    if (gx_arena_owns(arena, after) && gx_peek(after->start) == end &&
        after->segment == block->segment) {
        end = gx_block_end(after);
        last = gx_map_at(end);
        unlink_block(arena, after);
        gx_spares_push(&arena->spares, after);
    }
    link_block(arena, block, start, end - start);
    gx_map_store(&first->starts, block);
    gx_map_store(&last->ends, block);
    if (gx_unlikely(arena->spares.count > GX_SPARES_MOST))
        gx_spares_shrink(&arena->spares, GX_SPARES_MOST / 2);
    return block;
}

GX_WARM_PATH gx_block *find(const gx_arena *arena, size_t size, size_t alignment, size_t look_at)
{
    for (unsigned bin = filled_from(arena, bin_of(size)); bin < GX_BINS;
         bin = filled_from(arena, bin + 1)) {
        gx_block *best = NULL;
        size_t left = look_at;
        for (gx_block *each = arena->bins[bin]; each && left--; each = each->next) {
            if (!gx_block_fits(each, size, alignment))
                continue;
            if (!best || gx_peek(each->start) < gx_peek(best->start))
                best = each;
        }
        if (best)
            return best;
    }
    return arena->tail && gx_block_fits(arena->tail, size, alignment) ? arena->tail : NULL;
}

gx_block *gx_arena_find(const gx_arena *arena, size_t size, size_t alignment, bool thorough)
{
    return find(arena, size, alignment, thorough ? SIZE_MAX : LOOK_AT);
}

static inline gx_block *new_block(gx_arena *arena, const gx_block *beside)
{
    gx_block *block = gx_spares_pop(&arena->spares);
    block->segment = beside->segment;
    return block;
}

GX_WARM_PATH gx_block *cut(gx_arena *arena, gx_block *from, uintptr_t start, size_t size)
{
    uintptr_t first = gx_peek(from->start);
    uintptr_t end = gx_block_end(from);
    gx_block *taken = from;
    GX_ASSERT(size && first <= start && start + size <= end);
    unlink_block(arena, from);
    if (start > first) {
        gx_block *head = new_block(arena, from);
        link_block(arena, head, first, start - first);
        gx_map_file_edges(head);
    }
    /* The old record keeps the rest, under whose end it is already filed. */
    if (start + size < end) {
        taken = new_block(arena, from);
        link_block(arena, from, start + size, end - start - size);
        gx_map_store(&gx_map_at(start + size)->starts, from);
    }
    gx_poke(taken->owner, GX_IN_TRANSIT);
    gx_poke(taken->start, start);
    gx_poke(taken->size, size);
    gx_map_store(&gx_map_at(start)->starts, taken);
    gx_map_file_inside(taken, start, size);
    gx_poke(arena->bytes, gx_peek(arena->bytes) - size);
    return taken;
}

gx_block *gx_arena_cut(gx_arena *arena, gx_block *from, uintptr_t start, size_t size)
{
    return cut(arena, from, start, size);
}

gx_block *gx_arena_take(gx_arena *arena, size_t size, size_t alignment)
{
    gx_block *from = find(arena, size, alignment, LOOK_AT);
    return from ? cut(arena, from, gx_round_up(gx_peek(from->start), alignment), size) : NULL;
}

void gx_arena_remove(gx_arena *arena, gx_block *block)
{
    unlink_block(arena, block);
    gx_poke(block->owner, GX_IN_TRANSIT);
    gx_poke(arena->bytes, gx_peek(arena->bytes) - gx_peek(block->size));
}

void gx_arena_put_list(gx_arena *arena, gx_block *list)
{
    for (gx_block *next; list; list = next) {
        next = list->next;
        gx_arena_put(arena, list);
    }
}

gx_block *gx_arena_first(const gx_arena *arena)
{
    unsigned bin = filled_from(arena, 0);
    return bin < GX_BINS ? arena->bins[bin] : arena->tail;
}

size_t gx_arena_largest(const gx_arena *arena)
{
    if (!arena->filled_words)
        return 0;
    unsigned word = 63 - (unsigned)__builtin_clzll(arena->filled_words);
    return gx_peek(
        arena->bins[64 * word + 63 - (unsigned)__builtin_clzll(arena->filled[word])]->size);
}

gx_block *gx_arena_next(const gx_arena *arena, const gx_block *block, size_t size)
{
    if (block && block->next)
        return block->next;
    unsigned bin = filled_from(arena, block ? block->bin + 1U : bin_of(size));
    return bin < GX_BINS ? arena->bins[bin] : NULL;
}

void gx_arena_move_frontier(gx_arena *arena, uintptr_t frontier)
{
    gx_block *tail = arena->tail;
    arena->tail = NULL;
    arena->frontier = frontier;
    if (tail)
        link_block(arena, tail, gx_peek(tail->start), gx_peek(tail->size));
}

gx_block *gx_arena_take_all(gx_arena *arena)
{
    gx_block *list = NULL;
    gx_arena_move_frontier(arena, 0);
    for (gx_block *block; (block = gx_arena_first(arena));) {
        gx_arena_remove(arena, block);
        block->next = list;
        list = block;
    }
    return list;
}

bool gx_arena_is_sound(const gx_arena *arena)
{
    size_t bytes = arena->tail ? gx_peek(arena->tail->size) : 0;
    for (unsigned bin = filled_from(arena, 0); bin < GX_BINS; bin = filled_from(arena, bin + 1)) {
        const gx_block *prev = NULL;
        for (const gx_block *each = arena->bins[bin]; each; prev = each, each = each->next) {
            if (!gx_arena_owns(arena, each) || each->prev != prev || each->bin != bin ||
                bin_of(gx_peek(each->size)) != bin)
                return false;
            bytes += gx_peek(each->size);
        }
        if (!prev)
            return false;
    }
    return bytes == gx_peek(arena->bytes);
}
