/* The backing that maps pieces into large address ranges, so that free neighbours always merge.
 * Under pressure, free pieces move: they are released where they are and made anew where needed. */
#include "device/guard.h"
#include "heap/backings.h"
#include "heap/pieces.h"

#include <sys/resource.h>

/* Moving pieces leaves holes, so a range has room to spare. Under `ulimit -v` it takes a share that
 * leaves the program its own. */
enum { RANGE_PER_CARD = 2, RANGES_PER_ADDRESS_LIMIT = 16 };

/* For a cache that keeps coming back, a pool grows by at least this share, or it would come in too
 * many small pieces. A larger share would add to the peak, unless the cache fills all that it gets.
 * Pinned memory is slower to get, and less scarce. */
enum { DEVICE_GROWTH_SHARE = 512, FILLING_GROWTH_SHARE = 16, PINNED_GROWTH_SHARE = 8 };

/* Pieces halve for each 32nd of the pool that is stranded, but not so far that moves become slow.
 */
enum { HALVINGS_PER_POOL = 32 };
#define LEAST_HALVED_PIECE (16 * GX_MIB)

/* Asking what is free adds a tenth to the cost of one piece. */
enum { GROWTHS_PER_QUESTION = 8 };

/* How many stretches one walk over the idle blocks collects. */
enum { RUNS_PER_WALK = 64 };

/* All groups of graphs together must leave the program its addresses. So the first gets a card's
 * worth, and the nth about twice its even share; one that outgrows that goes on in a new range. */
static size_t group_range_size(gx_heap *heap, size_t usual)
{
    GX_LOCKED(&heap->lock);
    return usual / (RANGE_PER_CARD + heap->group_ranges);
}

static gpuctx_status reserve_range(gx_heap *heap, gx_growth *growth, gx_range **range)
{
    const gx_request *request = growth->request;
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    (void)getrlimit(RLIMIT_AS, &limit);
    const gx_fresh *fresh = request->fresh;
    size_t padding = gx_round_down(request->alignment - 1, GX_PAGE_BYTES);
    size_t needed = gx_max(gx_round_up(request->size + padding, GX_PAGE_BYTES),
                           fresh ? fresh->size_elsewhere : 0);
    size_t wanted = gx_min(RANGE_PER_CARD * heap->device->properties.total_bytes,
                           limit.rlim_cur / RANGES_PER_ADDRESS_LIMIT);
    if (fresh)
        wanted = fresh->exported ? 0 : group_range_size(heap, wanted);
    size_t size = 0;
    void *base = NULL;
    gx_code code = GX_OUT_OF_MEMORY;
    for (; code == GX_OUT_OF_MEMORY && size != needed; wanted /= 4) {
        size = gx_max(gx_round_up(wanted, GX_PAGE_BYTES), needed);
        code = gx_memory_code(gx_driver.range_reserve(size, &base));
    }
    if (code == GX_OUT_OF_MEMORY)
        growth->shortfall = GX_SHORT_OF_ADDRESSES;
    GX_TRY(gx_check(heap->device, code, "reserving address space"));
    if (!(*range = gx_range_create((uintptr_t)base, size))) {
        GX_INSIST(gx_driver.range_free(base, size));
        return gx_fail_host_memory();
    }
    (*range)->segment.is_private = fresh != NULL;
    (*range)->segment.is_exported = fresh && fresh->exported;
    return GPUCTX_OK;
}

static void free_range(gx_range *range)
{
    GX_INSIST(gx_driver.range_free((void *)range->segment.start, range->segment.size));
    free(range);
}

/* The heap's lock is held. Gives the range, to be freed, if this was the last of it. */
static gx_range *vacate(gx_heap *heap, gx_range *range, uintptr_t start, size_t size)
{
    GX_ASSERT(size <= range->taken_bytes);
    gx_range_set(range, GX_TAKEN, start, size, false);
    gx_range_set(range, GX_MAPPED, start, size, false);
    if ((range->taken_bytes -= size))
        return NULL;
    gx_heap_remove_segment(heap, &range->segment);
    return range;
}

static size_t least_growth(const gx_heap *heap, const gx_request *request)
{
    if (heap->pinned || !request->fills || !request->refill)
        return gx_min(heap->held / (heap->pinned ? PINNED_GROWTH_SHARE : DEVICE_GROWTH_SHARE),
                      request->refill);
    return gx_min(heap->held / FILLING_GROWTH_SHARE,
                  gx_min(gx_piece_size(heap), 2 * request->refill));
}

/* Whether the hole serves the request, joined to the free memory before it. */
static bool try_hole(gx_heap *heap, gx_range *range, uintptr_t hole, uintptr_t end,
                     gx_growth *growth)
{
    const gx_request *request = growth->request;
    bool joins = hole > range->segment.start && gx_range_has(range, GX_MAPPED, hole - 1);
    gx_block *idle = joins ? gx_arena_ending_at(&heap->idle, hole) : NULL;
    uintptr_t from = idle ? gx_peek(idle->start) : hole;
    if (joins && from == request->tail_end && from > range->segment.start)
        from = request->tail_start;
    from = gx_round_up(from, request->alignment);
    uintptr_t until = from + request->size;
    if (until > end)
        return false;
    growth->segment = &range->segment;
    /* The pages that a large alignment skips stay unmapped. */
    growth->start = gx_max(hole, gx_round_down(from, GX_PAGE_BYTES));
    growth->size = until > growth->start ? gx_round_up(until - growth->start, GX_PAGE_BYTES) : 0;
    growth->neighbour = from < hole ? idle : NULL;
    size_t least = gx_min(least_growth(heap, request), gx_min(end - growth->start, growth->room));
    if (growth->size)
        growth->size = gx_max(growth->size, gx_round_down(least, GX_PAGE_BYTES));
    return true;
}

static bool try_private_hole(gx_range *range, uintptr_t hole, uintptr_t end, gx_growth *growth)
{
    const gx_request *request = growth->request;
    size_t size =
        range->taken_bytes ? request->size : gx_max(request->size, request->fresh->size_elsewhere);
    if (size > end - hole)
        return false;
    growth->segment = &range->segment;
    growth->start = hole;
    growth->size = size;
    return true;
}

/* The lowest hole that serves, but in a shortage the one that needs the least from the driver. */
static bool is_settled(const gx_heap *heap, const gx_growth *growth)
{
    return growth->segment && (!heap->budget->shortage || growth->request->fresh);
}

static void consider_holes(gx_heap *heap, gx_range *range, gx_growth *growth)
{
    uintptr_t top = range->segment.start + range->segment.size;
    for (uintptr_t hole, end = range->segment.start;
         !is_settled(heap, growth) && (hole = gx_range_next(range, GX_TAKEN, end, false)) < top;) {
        end = gx_range_next(range, GX_TAKEN, hole, true);
        gx_growth other = *growth;
        bool serves = growth->request->fresh ? try_private_hole(range, hole, end, &other)
                                             : try_hole(heap, range, hole, end, &other);
        if (serves && (!growth->segment || other.size < growth->size))
            *growth = other;
    }
}

static void take_hole(gx_heap *heap, gx_growth *growth)
{
    GX_ASSERT(gx_holds(&heap->lock) && gx_holds(&heap->budget->lock));
    if (growth->size > growth->room) {
        growth->shortfall = growth->size - growth->room;
        growth->size = 0;
    }
    gx_block *idle = growth->size ? growth->neighbour : NULL;
    /* Otherwise a small request could take a bite, and leave the growth too short. */
    growth->neighbour =
        idle ? gx_heap_cut(heap, idle, gx_peek(idle->start), gx_peek(idle->size)) : NULL;
    gx_range *range = gx_range_of(growth->segment);
    gx_range_set(range, GX_TAKEN, growth->start, growth->size, true);
    range->taken_bytes += growth->size;
}

static bool take_old_hole(gx_heap *heap, gx_growth *growth)
{
    const gx_fresh *fresh = growth->request->fresh;
    GX_LOCKED(&heap->lock);
    if (fresh && fresh->range)
        consider_holes(heap, gx_range_of(fresh->range), growth);
    for (gx_segment *each = NULL; !fresh && (each = gx_heap_next_shared(heap, each));)
        if (each->is_range)
            consider_holes(heap, gx_range_of(each), growth);
    if (growth->segment)
        take_hole(heap, growth);
    return growth->segment;
}

static gpuctx_status take_new_range(gx_heap *heap, gx_growth *growth)
{
    gx_range *range = NULL;
    GX_TRY(reserve_range(heap, growth, &range));
    {
        GX_LOCKED(&heap->lock);
        consider_holes(heap, range, growth);
        if (growth->segment)
            take_hole(heap, growth);
        if (range->taken_bytes) {
            gx_heap_add_segment(heap, &range->segment);
            return GPUCTX_OK;
        }
    }
    free_range(range);
    return GPUCTX_OK;
}

void gx_pages_cancel(gx_heap *heap, gx_growth *growth)
{
    gx_heap_put_idle(heap, growth->neighbour);
    growth->neighbour = NULL;
    gx_lock_take(&heap->lock);
    gx_range *empty = vacate(heap, gx_range_of(growth->segment), growth->start, growth->size);
    gx_lock_drop(&heap->lock);
    if (empty)
        free_range(empty);
}

size_t gx_pages_idle_bytes(gx_heap *heap)
{
    GX_LOCKED(&heap->lock);
    size_t bytes = 0;
    for (gx_block *each = NULL; (each = gx_arena_next(&heap->idle, each, GX_PAGE_BYTES));) {
        const gx_range *range = gx_range_of(each->segment);
        if (range)
            bytes += gx_range_whole_bytes(range, gx_peek(each->start), gx_block_end(each));
    }
    return bytes;
}

size_t gx_pages_needed(gx_heap *heap, size_t size)
{
    GX_LOCKED(&heap->lock);
    size_t joined = 0;
    for (gx_extent extent = {0};
         gx_heap_next_extent(heap, &extent) && !extent.segment->is_private;) {
        const gx_range *range = gx_range_of(extent.segment);
        const gx_block *top = range ? gx_arena_ending_at(&heap->idle, extent.end) : NULL;
        if (top && gx_range_next(range, GX_TAKEN, extent.end, true) >= gx_peek(top->start) + size)
            joined = gx_max(joined,
                            gx_range_edge_after(range, gx_peek(top->start)) - gx_peek(top->start));
    }
    return gx_round_up(gx_excess(size, joined), GX_PAGE_BYTES);
}

/* A few small survivors can keep many large pieces. So the more of a pool that is short is stranded
 * like that, the smaller its new pieces are. */
static size_t piece_size(gx_heap *heap)
{
    size_t size = gx_piece_size(heap);
    if (!heap->budget->shortage || size <= LEAST_HALVED_PIECE)
        return size;
    size_t stranded = gx_excess(heap->idle.bytes, gx_pages_idle_bytes(heap));
    size_t halvings = gx_min(stranded * HALVINGS_PER_POOL / gx_max(gx_heap_may_hold(heap), size),
                             HALVINGS_PER_POOL);
    return gx_max(size >> halvings, LEAST_HALVED_PIECE);
}

/* Whether the driver's last answer will do: it is recent, and allows this growth as one piece. */
static bool use_last_answer(gx_heap *heap, const gx_growth *growth)
{
    GX_ASSERT(gx_holds(&heap->budget->lock));
    bool will_do =
        heap->unasked_growths && !heap->budget->shortage && growth->size <= gx_piece_size(heap);
    heap->unasked_growths = will_do ? heap->unasked_growths - 1 : GROWTHS_PER_QUESTION - 1;
    return will_do;
}

gpuctx_status gx_pages_plan(gx_heap *heap, gx_growth *growth)
{
    if (!take_old_hole(heap, growth))
        GX_TRY(take_new_range(heap, growth));
    const gx_fresh *fresh = growth->request->fresh;
    growth->piece = gx_max(growth->size, GX_PAGE_BYTES);
    if (growth->size <= GX_PAGE_BYTES || (fresh && fresh->imported) ||
        use_last_answer(heap, growth))
        return GPUCTX_OK;
    /* Finding out piece by piece that a large request cannot be met would take long. */
    size_t room = 0;
    gpuctx_status status = gx_pieces_room(heap, growth->size, &room);
    if (status == GPUCTX_OK && growth->size <= room) {
        if (!growth->segment->is_exported)
            growth->piece = piece_size(heap);
        return GPUCTX_OK;
    }
    gx_pages_cancel(heap, growth);
    growth->shortfall = status == GPUCTX_OK ? growth->size - room : 0;
    growth->size = 0;
    return status;
}

gpuctx_status gx_pages_fetch(gx_heap *heap, gx_growth *growth)
{
    if (!gx_map_cover(growth->start, growth->size)) {
        gx_pages_cancel(heap, growth);
        return gx_fail_host_memory();
    }
    gx_code code =
        gx_pieces_map(heap, growth->start, growth->size, growth->piece, growth->request->fresh);
    if (code == GX_SUCCESS)
        return GPUCTX_OK;
    gx_map_uncover(growth->start, growth->size);
    gx_pages_cancel(heap, growth);
    growth->shortfall = code == GX_OUT_OF_MEMORY ? growth->size : 0;
    return gx_check(heap->device, code, "mapping memory");
}

void gx_pages_land(gx_growth *growth)
{
    gx_range *range = gx_range_of(growth->segment);
    gx_range_set(range, GX_MAPPED, growth->start, growth->size, true);
    /* The first edge is a neighbour's too, who may be reading it. */
    gx_range_set(range, GX_EDGE, growth->start + GX_PAGE_BYTES, growth->size - GX_PAGE_BYTES,
                 false);
    for (size_t offset = 0; offset < growth->size; offset += growth->piece)
        gx_range_set(range, GX_EDGE, growth->start + offset, GX_PAGE_BYTES, true);
    gx_range_set(range, GX_EDGE, growth->start + growth->size, GX_PAGE_BYTES, true);
}

typedef struct run {
    gx_block *block;
    uintptr_t start, end;
} run;

/* The whole pieces at the top of an idle block, within the bounds of gx_pages_release. */
static run pieces_in(gx_block *block, size_t least, size_t most)
{
    const gx_range *range = gx_range_of(block->segment);
    if (!range)
        return (run){block, 0, 0};
    uintptr_t end = gx_range_edge_before(range, gx_block_end(block));
    uintptr_t start = end;
    while (start > gx_peek(block->start) && end - start < least) {
        uintptr_t lower = gx_range_edge_before(range, start - 1);
        if (lower < gx_peek(block->start) || end - lower > most)
            break;
        start = lower;
    }
    return (run){block, start, end};
}

/* Small blocks go first: they are the least use where they are. */
static gx_block *cut_runs(gx_heap *heap, size_t *least, size_t *most)
{
    GX_LOCKED(&heap->lock);
    run runs[RUNS_PER_WALK];
    size_t count = 0;
    for (gx_block *each = NULL; *least && count < RUNS_PER_WALK &&
                                (each = gx_arena_next(&heap->idle, each, GX_PAGE_BYTES));) {
        runs[count] = pieces_in(each, *least, *most);
        size_t size = runs[count].end - runs[count].start;
        *least -= gx_min(*least, size);
        *most -= size;
        count += size > 0;
    }
    gx_block *list = NULL;
    while (count-- && gx_spares_ready(&heap->idle.spares)) {
        const run *each = &runs[count];
        gx_block *cut = gx_heap_cut(heap, each->block, each->start, each->end - each->start);
        cut->next = list;
        list = cut;
    }
    return list;
}

/* The block's memory from `end` up has been unmapped. */
static void forget_top(gx_heap *heap, gx_block *block, uintptr_t end)
{
    gx_range *range = gx_range_of(block->segment);
    uintptr_t top = gx_block_end(block);
    gx_map_wipe(end, top - end);
    gx_lock_take(&heap->lock);
    gx_heap_subtract(heap, block, top - end);
    gx_range *empty = vacate(heap, range, end, top - end);
    gx_lock_drop(&heap->lock);
    gx_map_uncover(end, top - end);
    if (empty)
        free_range(empty);
}

static gx_code unmap_run(gx_heap *heap, gx_block *block)
{
    uintptr_t end = gx_block_end(block);
    gx_code code = gx_pieces_unmap(heap, gx_range_of(block->segment), gx_peek(block->start), &end);
    forget_top(heap, block, end);
    return code;
}

gpuctx_status gx_pages_release(gx_heap *heap, size_t least, size_t most)
{
    GX_ASSERT(gx_holds(&heap->upkeep) || gx_holds(&heap->budget->lock));
    for (gx_block *list; (list = cut_runs(heap, &least, &most));) {
        GX_ON_DEVICE_IF_POSSIBLE(heap->device);
        gx_code code = gx_heap_release_each(heap, list, unmap_run);
        GX_TRY(gx_check(heap->device, code, "unmapping memory"));
    }
    return GPUCTX_OK;
}

void gx_pages_release_exported(gx_heap *heap, gx_block *block)
{
    GX_LOCKED(&heap->upkeep);
    if (heap->dead)
        return;
    GX_ASSERT(gx_state_of(block) == GX_RETAINED && block->segment->is_exported);
    GX_ON_DEVICE_IF_POSSIBLE(heap->device);
    uintptr_t start = gx_peek(block->start);
    /* If this fails the block stays retained, since it must never be handed out again. */
    if (gx_is_worth_retrying(GX_TWICE(gx_driver.pages_unmap((void *)start, gx_peek(block->size)))))
        return;
    forget_top(heap, block, start);
}

/* Pieces belong to no CUDA context, so they outlive a reset and must be given back. */
void gx_pages_close(gx_heap *heap, bool handles_alive)
{
    gx_guard guard __attribute__((cleanup(gx_guard_leave))) = {0};
    (void)gx_guard_enter_context(&guard, heap->device,
                                 handles_alive ? heap->device->context : NULL);
    for (gx_extent extent = {0}; gx_heap_next_extent(heap, &extent);)
        if (extent.segment->is_range)
            GX_INSIST(gx_driver.pages_unmap((void *)extent.start, extent.end - extent.start));
    GX_LIST_FOR_EACH (link, &heap->segments) {
        const gx_segment *segment = GX_SEGMENT_OF(link);
        if (segment->is_range)
            GX_INSIST(gx_driver.range_free((void *)segment->start, segment->size));
    }
}
