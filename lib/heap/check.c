#include "heap/check.h"

#include "heap/pending.h"

typedef struct tally {
    long bytes[GX_STATES];
    size_t of_arenas, listed; /* what names an arena as its owner, and what those arenas list */
} tally;

static bool is_found_from_inside(const gx_block *block)
{
    uintptr_t owner = 0;
    /* A call may be making it live, or claiming it, right now. */
    return gx_map_find_live((void *)(gx_block_end(block) - 1), &owner) == block ||
           gx_state_of(block) != GX_LIVE;
}

/* What is wrong with a block, or NULL. */
static const char *examine(const gx_heap *heap, const gx_block *before, const gx_block *block,
                           tally *sum)
{
    uintptr_t owner = block->owner;
    gx_block_state state = gx_owner_state(owner);
    if (state == GX_UNUSED || state >= GX_STATES)
        return "a block has no state";
    sum->bytes[state == GX_RETAINED ? GX_LIVE : state] += (long)gx_peek(block->size);
    if (state == GX_LIVE)
        return gx_owner_heap(owner) == heap && is_found_from_inside(block)
                   ? NULL
                   : "a live block is not filed as one of this heap";
    if (owner == state)
        return NULL;
    if (gx_map_load(&gx_map_at(gx_block_end(block))->ends) != block)
        return "the map does not lead to a free block from its end";
    if (state == GX_PENDING)
        return NULL;
    if (before && gx_peek(before->owner) == owner)
        return "two neighbours in one arena have not merged";
    const gx_arena *arena = (const gx_arena *)(owner - state);
    sum->of_arenas += gx_peek(block->size);
    if (gx_arena_first(arena) != block)
        return NULL;
    sum->listed += gx_peek(arena->bytes);
    return gx_arena_is_sound(arena) ? NULL : "an arena's lists disagree with its blocks";
}

static const char *walk(const gx_heap *heap, const gx_extent *extent, tally *sum)
{
    const gx_block *before = NULL;
    for (uintptr_t at = extent->start; at < extent->end; at = gx_block_end(before)) {
        const gx_block *block = gx_map_peek(at);
        if (!block || gx_peek(block->start) != at || block->segment != extent->segment ||
            gx_block_end(block) <= at || gx_block_end(block) > extent->end)
            return "the blocks in the map do not tile the memory";
        const char *fault = examine(heap, before, block, sum);
        if (fault)
            return fault;
        before = block;
    }
    return NULL;
}

static const char *find_fault(const gx_heap *heap, long live_in_stores, long cached)
{
    tally sum = {0};
    for (gx_extent extent = {0}; gx_heap_next_extent(heap, &extent);) {
        const char *fault = walk(heap, &extent, &sum);
        if (fault)
            return fault;
    }
    size_t deferred = 0;
    GX_LIST_FOR_EACH (link, &heap->waiting.deferrals)
        deferred += gx_blocks_bytes(GX_DEFERRAL_OF(link)->blocks.list);
    if (sum.of_arenas != sum.listed || deferred != heap->pending)
        return "a free block is in no list";
    const long counted[GX_STATES] = {[GX_LIVE] = heap->live + live_in_stores,
                                     [GX_CACHED] = cached,
                                     [GX_PENDING] = (long)heap->pending,
                                     [GX_IN_TRANSIT] = (long)heap->in_transit,
                                     [GX_IDLE] = (long)heap->idle.bytes};
    long total = 0;
    for (int state = 0; state < GX_STATES; total += counted[state++])
        if (counted[state] != sum.bytes[state])
            return "the bytes counted in a state are not those of its blocks";
    return total == (long)heap->held ? NULL
                                     : "held is not live + cached + pending + in transit + idle";
}

gpuctx_status gx_heap_check(gx_heap *heap, long live_in_stores, long cached, long listed_in_stores)
{
    GX_LOCKED(&heap->lock);
    const char *fault = cached == listed_in_stores ? find_fault(heap, live_in_stores, cached)
                                                   : "a cached block is in no list";
    if (fault)
        return gx_fail(GPUCTX_ERR_STATE, "the records of device %d's %s pool are damaged: %s",
                       heap->device->index, gx_heap_kind(heap), fault);
    return GPUCTX_OK;
}
