#include "heap/idle.h"

#include "base/options.h"
#include "device/guard.h"
#include "heap/backings.h"
#include "heap/pending.h"

/* A heap is in fragments when enough is idle to matter, and that is this many times its longest
 * run. Blocks that are only handed from thread to thread come to half as many. */
enum { FRAGMENTS = 32, WASTED_SHARE = 16 };
#define LEAST_WASTE (64 * GX_MIB)

/* What a cache may glean is well below the longest run, and fits any request to an eighth. */
enum { FRAGMENTS_PER_RUN = 4, SIZES_PER_DOUBLING = 8 };

/* Without this, peak held rises by up to a tenth on the traces of the benchmarks. */
static gx_block *lengthen_tail(gx_heap *heap, const gx_request *request)
{
    gx_block *next =
        request->tail_end ? gx_arena_starting_at(&heap->idle, request->tail_end) : NULL;
    if (!next || next->segment->start == request->tail_end)
        return NULL;
    uintptr_t start = gx_round_up(request->tail_start, request->alignment);
    if (start + request->size > gx_block_end(next) || start + request->size <= request->tail_end)
        return NULL;
    uintptr_t end = gx_min(start + gx_max(request->size, request->refill), gx_block_end(next));
    return gx_heap_cut(heap, next, request->tail_end, end - request->tail_end);
}

gpuctx_status gx_heap_cut_idle(gx_heap *heap, const gx_request *request, bool thorough,
                               gx_block **block)
{
    GX_ASSERT(gx_holds(&heap->lock) && request->size && !*block);
    gx_arena *idle = &heap->idle;
    if (request->fresh)
        return GPUCTX_OK;
    if (!gx_spares_ready(&idle->spares))
        return gx_fail_host_memory();
    if ((*block = lengthen_tail(heap, request)))
        return GPUCTX_OK;
    size_t wanted = gx_max(request->size, request->refill);
    gx_block *from = gx_arena_find(idle, wanted, request->alignment, thorough);
    /* It saves trips: without it, the row `handoff` of mixed sizes costs a third more. */
    if (!from && request->takes_part)
        from = gx_arena_find(idle, gx_max(gx_arena_largest(idle), request->size),
                             request->alignment, false);
    if (!from && wanted > request->size)
        from = gx_arena_find(idle, request->size, request->alignment, thorough);
    if (from) {
        uintptr_t start = gx_round_up(gx_peek(from->start), request->alignment);
        *block = gx_heap_cut(heap, from, start, gx_min(wanted, gx_block_end(from) - start));
    }
    return GPUCTX_OK;
}

gpuctx_status gx_heap_take_idle(gx_heap *heap, const gx_request *request, gx_block **block)
{
    GX_ASSERT(gx_holds(&heap->budget->lock));
    GX_LOCKED(&heap->lock);
    return gx_heap_cut_idle(heap, request, true, block);
}

/* Blocks whose answers have come always go first: left pending until nothing fits,
 * they would keep the idle runs short, and hand-offs between threads would cost twice as much. */
static gpuctx_status cut_unless_short(gx_heap *heap, const gx_request *request, gx_block **block)
{
    gx_link spent __attribute__((cleanup(gx_deferrals_cancel))) = {&spent, &spent};
    GX_LOCKED(&heap->lock);
    gx_waitlist_collect(&heap->waiting, &spent);
    /* Read under the lock: whoever is short of memory then finds all that we took in transit. */
    return heap->budget->shortage ? GPUCTX_OK : gx_heap_cut_idle(heap, request, false, block);
}

gpuctx_status gx_heap_try_idle(gx_heap *heap, const gx_request *request, gx_block **block)
{
    if (gx_heap_over_limit(heap))
        return GPUCTX_OK;
    GX_TRY(cut_unless_short(heap, request, block));
    if (*block || !gx_peek(heap->pending))
        return GPUCTX_OK;
    GX_TRY(gx_pending_poll(heap, GX_QUICK_POLL, GX_QUICK_POLL));
    return cut_unless_short(heap, request, block);
}

bool gx_heap_is_in_fragments(gx_heap *heap)
{
    GX_LOCKED(&heap->lock);
    size_t idle = heap->idle.bytes;
    return idle > gx_max(heap->held / WASTED_SHARE, LEAST_WASTE) &&
           idle > FRAGMENTS * gx_arena_largest(&heap->idle);
}

gx_block *gx_heap_take_fragments(gx_heap *heap)
{
    GX_LOCKED(&heap->lock);
    if (heap->budget->shortage || gx_heap_over_limit(heap))
        return NULL;
    size_t largest = gx_arena_largest(&heap->idle) / FRAGMENTS_PER_RUN;
    gx_block *list = NULL;
    for (size_t size = GX_GRANULE; size <= largest; size += size / SIZES_PER_DOUBLING + 1) {
        gx_block *each =
            gx_arena_find(&heap->idle, gx_round_up(size, GX_GRANULE), GX_GRANULE, false);
        if ((size = gx_peek(each->size)) > largest)
            break;
        each = gx_heap_cut(heap, each, gx_peek(each->start), size);
        each->next = list;
        list = each;
    }
    return list;
}

size_t gx_heap_idle_limit(const gx_heap *heap)
{
    if (heap->pinned || !heap->maps_pieces || heap->device->sealed)
        return SIZE_MAX;
    return gx_max(gx_option_limit(GX_OPT_IDLE_LIMIT, heap->capacity), heap->reserved);
}

gpuctx_status gx_heap_release_spare(gx_heap *heap, size_t least, size_t most)
{
    return gx_pages_release(heap, least, gx_min(most, gx_excess(heap->idle.bytes, heap->reserved)));
}

void gx_heap_settle(gx_heap *heap)
{
    size_t limit = gx_heap_idle_limit(heap);
    if (gx_heap_free(heap) <= limit || !gx_lock_try(&heap->upkeep))
        return;
    GX_PROFILE("release idle pages");
    (void)gx_pending_poll(heap, SIZE_MAX, GX_QUICK_POLL);
    size_t idle = heap->idle.bytes;
    if (idle > limit)
        (void)gx_heap_release_spare(heap, idle - limit, SIZE_MAX);
    gx_lock_drop(&heap->upkeep);
}
