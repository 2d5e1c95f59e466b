/* How large a block a pool could give now. To a request in a shortage, cached and pending memory is
 * as good as idle. So this looks at the gaps between the blocks in use, and disturbs no cache. */
#include "base/cover.h"
#include "device/guard.h"
#include "device/runtime.h"
#include "heap/heaps.h"
#include "heap/pieces.h"
#include "pool/debug.h"
#include "pool/oom.h"

#include <gpuctx/pool.h>
#include <stdlib.h>

typedef struct in_use {
    gx_stretch *stretches; /* by address, once sorted; they overlap if blocks changed meanwhile */
    size_t count, capacity;
    bool incomplete;
} in_use;

static void note_block(gx_block *block, uintptr_t owner, void *arg)
{
    (void)owner;
    in_use *used = arg;
    if (used->count == used->capacity) {
        size_t capacity = gx_max(2 * used->capacity, 256);
        gx_stretch *more = realloc(used->stretches, capacity * sizeof *more);
        if (!more) {
            used->incomplete = true;
            return;
        }
        used->stretches = more;
        used->capacity = capacity;
    }
    used->stretches[used->count++] = (gx_stretch){gx_peek(block->start), gx_block_end(block)};
}

static int by_start(const void *left, const void *right)
{
    const gx_stretch *a = left;
    const gx_stretch *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static size_t first_from(const in_use *used, uintptr_t address)
{
    size_t low = 0;
    for (size_t high = used->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (used->stretches[middle].start < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

typedef struct gaps {
    size_t longest;
    size_t spare;  /* whole pieces and slabs, which could be traded for new memory */
    size_t at_top; /* the most that new pieces could join, once the spare ones had gone */
} gaps;

static void add_gap(gaps *found, const gx_heap *heap, const gx_extent *extent, gx_stretch gap)
{
    gap.start = gx_round_up(gap.start, GX_LARGE_ALIGNMENT);
    if (gap.start >= gap.end)
        return;
    found->longest = gx_max(found->longest, gap.end - gap.start);
    const gx_range *range = gx_range_of(extent->segment);
    if (!range) {
        found->spare +=
            gap.start == extent->start && gap.end == extent->end ? gap.end - gap.start : 0;
        return;
    }
    found->spare += gx_range_whole_bytes(range, gap.start, gap.end);
    bool can_grow = gap.end == extent->end && !extent->segment->is_private &&
                    !gx_heap_grows_by_slabs(heap) &&
                    gx_range_next(range, GX_TAKEN, gap.end, true) >=
                        gap.start + gx_min(gx_heap_limit(heap), heap->capacity);
    if (can_grow)
        found->at_top = gx_max(found->at_top, gx_range_edge_after(range, gap.start) - gap.start);
}

static gaps find_gaps(gx_heap *heap, const in_use *used)
{
    GX_ASSERT(gx_holds(&heap->lock));
    gaps found = {0};
    for (gx_extent extent = {0}; gx_heap_next_extent(heap, &extent);) {
        uintptr_t start = extent.start;
        for (size_t i = first_from(used, start);
             i < used->count && used->stretches[i].start < extent.end; i++) {
            add_gap(&found, heap, &extent, (gx_stretch){start, used->stretches[i].start});
            start = gx_max(start, used->stretches[i].end);
        }
        add_gap(&found, heap, &extent, (gx_stretch){start, extent.end});
    }
    return found;
}

static size_t largest_block(gx_heap *heap, const in_use *used, size_t driver_free)
{
    GX_LOCKED(&heap->lock);
    gaps found = find_gaps(heap, used);
    if (heap->device->sealed)
        return found.longest;
    size_t of_driver = gx_excess(driver_free + found.spare, GX_DOUBTFUL_BYTES);
    size_t of_limit = gx_excess(gx_heap_limit(heap), gx_excess(heap->budget->held, found.spare));
    if (!gx_heap_grows_by_slabs(heap))
        of_limit = gx_round_down(of_limit, GX_PAGE_BYTES);
    size_t growth = gx_min(of_limit, gx_round_down(of_driver, GX_PAGE_BYTES));
    return gx_max(found.longest, growth + found.at_top);
}

static gpuctx_status find_available(gx_heap *heap, size_t *bytes)
{
    size_t driver_free = 0;
    GX_TRY(gx_check(heap->device, gx_device_free_bytes(heap->device, &driver_free),
                    "asking what is free"));
    in_use used = {0};
    gx_blocks_visit(true, note_block, &used);
    if (used.count)
        qsort(used.stretches, used.count, sizeof *used.stretches, by_start);
    size_t largest = largest_block(heap, &used, driver_free);
    free(used.stretches);
    if (used.incomplete)
        return gx_fail_host_memory();
    /* The limit may have been lowered below what the pool holds. */
    largest = gx_min(largest, gx_excess(gx_heap_limit(heap), gx_live_in_budget(heap)));
    *bytes = gx_excess(gx_round_down(largest, GX_LARGE_UNIT), gx_debug ? GX_GUARD_BYTES : 0);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_get_available(int device, size_t *bytes)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(bytes);
    gx_device *found = NULL;
    gx_heap *heap = NULL;
    GX_TRY(gx_device_find(device, &found));
    GX_TRY(gx_device_open(found));
    GX_TRY(gx_heap_of(found, false, &heap));
    gx_deferrals_reap(GX_REAP_ALL);
    return find_available(heap, bytes);
}
