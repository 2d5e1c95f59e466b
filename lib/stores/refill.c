/* How blocks are placed.
 *
 * A heap has large ranges of addresses, in which free neighbours always merge. A cache takes spans
 * from it, and cuts blocks out of those by near-best fit: the lowest block of the smallest size
 * that serves. Three habits keep the free memory in long runs:
 *
 * - Small blocks get spans of their own, a page where the pool can afford it. Scattered among the
 *   large ones they would keep those from merging, and each could keep a page from moving. The gaps
 *   between them are the last thing that a cache gives up, since large blocks would fill them.
 * - The free block at the top of a cache, its tail, is used last. So when nothing fits, the
 *   heap can often lengthen it in place, and need find only what it lacks.
 * - Blocks that others free go back to the heap, and there merge with nothing that their maker has
 *   left. So such a maker sheds its leftovers now and then; see is_time_to_shed.
 *
 * The lists of size classes stand in front of all that, for speed alone. Nothing merges there, so
 * they are bounded, and are emptied into the arenas before the cache asks for more.
 *
 * How much a cache keeps is in stores/share.h. When it has nothing that fits, pool/search.c goes
 * on.
 */
#include "stores/refill.h"

#include "base/wait.h"
#include "heap/idle.h"
#include "stores/share.h"

/* Shedding costs an event and a refill, so a cache does it seldom, and only with much in use. */
#define SHED_FROM (8 * GX_MIB)
enum { REFILLS_PER_SHED = 8 };

/* One span of small blocks for each cache takes this share of a pool. A small pool counts as
 * larger, so that a few caches still get a page each. */
enum { POOL_PER_SPANS = 16 };
#define LEAST_SHARED_POOL (128 * GX_MIB)

/* Refills double. A cache that frees its own blocks soon stops coming back; after MANY_REFILLS, one
 * is taken not to. */
enum { MANY_REFILLS = 64, BLOCKS_PER_REFILL = 16 };
#define USUAL_REFILL (2 * GX_MIB)
#define LARGEST_REFILL (64 * GX_MIB)

size_t gx_cache_span_bytes(const gx_heap *heap)
{
    size_t spans = gx_max(gx_peek(heap->held), LEAST_SHARED_POOL) / POOL_PER_SPANS;
    size_t each = spans / gx_max(gx_peek(heap->store_count), 1);
    return gx_min(gx_max(gx_round_down(each, GX_LARGE_UNIT), GX_FIRST_REFILL), GX_PAGE_BYTES);
}

static gx_block *carve(gx_cache *cache, const gx_request *request)
{
    gx_arena *arena = &cache->arena;
    gx_block *block = gx_cache_from_arena(cache, request->size, request->alignment);
    if (block || request->size > GX_KEPT_APART || !gx_spares_ready(&arena->spares))
        return block;
    size_t span = gx_max(gx_cache_span_bytes(cache->store.heap), request->size);
    size_t page_aligned = gx_max(GX_PAGE_BYTES, request->alignment);
    gx_block *from = span == GX_PAGE_BYTES ? gx_arena_find(arena, span, page_aligned, false) : NULL;
    /* A span in the tail would keep what lies below it from being lengthened. */
    from = from == arena->tail ? NULL : from;
    size_t alignment = from ? page_aligned : request->alignment;
    if (!from && !(from = gx_arena_find(arena, request->size, alignment, false)))
        return NULL;
    uintptr_t start = gx_round_up(gx_peek(from->start), alignment);
    gx_arena_put(&cache->small,
                 gx_arena_cut(arena, from, start, gx_min(span, gx_block_end(from) - start)));
    return gx_cache_from_arena(cache, request->size, request->alignment);
}

static gx_block *retain(gx_cache *cache, gx_block *block)
{
    if (block) {
        GX_ASSERT(gx_state_of(block) == GX_CACHED || gx_state_of(block) == GX_IN_TRANSIT);
        gx_store_count_alloc(&cache->store, gx_peek(block->size));
        gx_poke(block->owner, GX_RETAINED);
    }
    return block;
}

static gx_block *take(gx_cache *cache, const gx_request *request)
{
    bool pinned = cache->store.heap->pinned;
    bool has_class = request->size <= gx_largest_class(pinned);
    gx_block *block = has_class && request->alignment == gx_block_alignment(request->size)
                          ? gx_cache_pop(cache, gx_class_of(request->size).index)
                          : NULL;
    if (!block)
        block = carve(cache, request);
    /* Lists that are far from full are left to fill, or they would never serve anything. */
    if (block || cache->quick_bytes + gx_peek(cache->small.bytes) < gx_quick_limit(pinned) * 3 / 4)
        return block;
    /* Most of the bytes are in a few of the blocks, and each that merges must be cut again. */
    if (gx_cache_empty_classes(cache, GX_KEPT_APART + 1) && (block = carve(cache, request)))
        return block;
    gx_cache_merge(cache, true);
    return carve(cache, request);
}

/* Blocks that are freed elsewhere come back to the heap, where they merge with nothing in the
 * cache. Both would fill up with fragments, so the cache sheds its own now and then. Where
 * long-lived blocks keep the heap in fragments all the same, each small request would break up one
 * of the few long runs. The cache then gleans: it fetches fragments of every size, and little more
 * of a run than a request needs. True if it is to shed now. */
static bool is_time_to_shed(gx_cache *cache)
{
    if (cache->refills < cache->shed_at_refill + REFILLS_PER_SHED)
        return false;
    size_t in_use = gx_store_in_use(&cache->store);
    gx_heap *heap = cache->store.heap;
    size_t handoffs = gx_peek(heap->handoffs);
    bool freed_elsewhere = handoffs != cache->shed_at_handoff ||
                           gx_peek(cache->store.live) > (long)gx_peek(heap->held);
    bool mostly_in_use = in_use > 2 * gx_store_cached(&cache->store) && in_use >= SHED_FROM;
    cache->gleans = freed_elsewhere && gx_heap_is_in_fragments(heap);
    if (!cache->gleans && !(freed_elsewhere && mostly_in_use))
        return false;
    cache->shed_at_handoff = handoffs;
    cache->shed_at_refill = cache->refills;
    return true;
}

static void glean(gx_cache *cache)
{
    gx_block *list = gx_heap_take_fragments(cache->store.heap);
    gx_store_receive(&cache->store, list);
    for (gx_block *next; list; list = next) {
        next = list->next;
        gx_arena_put(gx_cache_arena_for(cache, gx_peek(list->size)), list);
    }
    gx_cache_set_threshold(cache);
}

/* What the heap may add to a block that is not large. */
static void ask_for_refill(const gx_cache *cache, bool keeps_tail, gx_request *request)
{
    const gx_block *tail = keeps_tail ? cache->arena.tail : NULL;
    request->tail_start = tail ? gx_peek(tail->start) : 0;
    request->tail_end = tail ? gx_block_end(tail) : 0;
    request->refill =
        gx_min(cache->refill, cache->gleans ? GX_KEPT_APART : gx_share_bytes(&cache->store) / 4);
    request->fills = gx_peek(cache->arena.bytes) < request->size;
    request->takes_part =
        cache->shed_at_refill && cache->refills <= cache->shed_at_refill + REFILLS_PER_SHED;
}

gx_block *gx_cache_take(gx_cache *cache, gx_request *request)
{
    gx_store_enter(&cache->store);
    gx_block *block = retain(cache, take(cache, request));
    if (!block && request->size > GX_KEPT_APART) {
        gx_share_note_request(&cache->store);
        gx_cache_set_threshold(cache);
    }
    bool refills = !block && request->size < cache->large_block;
    bool sheds = refills && is_time_to_shed(cache);
    if (refills && !sheds && cache->gleans) {
        glean(cache);
        block = retain(cache, take(cache, request));
        cache->refills += block != NULL;
    }
    /* What it has freed for others can serve it only by way of the heap, and a while later. */
    bool flushes = sheds || (!block && gx_peek(cache->store.parcels.bytes) > GX_SURPLUS);
    request->refill = request->tail_start = request->tail_end = request->takes_part = 0;
    if (refills)
        ask_for_refill(cache, !flushes, request);
    gx_store_leave(&cache->store);
    if (flushes) {
        GX_NO_CANCEL();
        (void)gx_store_flush(&cache->store, sheds ? GX_ALL_BLOCKS : GX_ALL_BUT_GAPS, GX_BY_OWNER);
    }
    return block;
}

static size_t next_refill(gx_cache *cache, size_t size)
{
    size_t most = USUAL_REFILL;
    if (++cache->refills >= MANY_REFILLS)
        most =
            gx_min(gx_max(most, gx_max(cache->refill, BLOCKS_PER_REFILL * size)), LARGEST_REFILL);
    return gx_min(2 * cache->refill, most);
}

gpuctx_status gx_cache_refill(gx_cache *cache, const gx_request *request, gx_block *span,
                              gx_block **block)
{
    gx_arena *arena = &cache->arena;
    gx_store_enter(&cache->store);
    cache->refill = next_refill(cache, request->size);
    gx_store_receive(&cache->store, span);
    if (gx_block_end(span) > arena->frontier)
        gx_arena_move_frontier(arena, gx_block_end(span));
    span = gx_arena_put(arena, span);
    uintptr_t start = gx_round_up(gx_peek(span->start), request->alignment);
    bool ready = gx_spares_ready(&arena->spares);
    if (request->size <= GX_KEPT_APART && request->alignment <= GX_LARGE_ALIGNMENT) {
        ready &= gx_spares_ready(&cache->small.spares);
        *block = retain(cache, carve(cache, request));
    } else if (ready && gx_block_fits(span, request->size, request->alignment)) {
        *block = retain(cache, gx_arena_cut(arena, span, start, request->size));
    }
    gx_cache_set_threshold(cache);
    gx_store_leave(&cache->store);
    return *block || ready ? GPUCTX_OK : gx_fail_host_memory();
}
