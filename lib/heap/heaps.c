#include "heap/heaps.h"

#include "base/options.h"
#include "heap/backings.h"
#include "heap/pending.h"

#include <stdlib.h>

static gx_lock table_lock = GX_LOCK(GX_RANK_LEAF);
static _Atomic(gx_heap *) heaps[GX_MAX_DEVICES][2];
#define BUDGET                                                                                     \
    {                                                                                              \
        .lock = GX_LOCK(GX_RANK_BUDGET), .shortage_over = PTHREAD_COND_INITIALIZER                 \
    }
static gx_budget device_budgets[] = {[0 ... GX_MAX_DEVICES - 1] = BUDGET};
static gx_budget pinned_budget = BUDGET;

/* Heaps of a device that was reset. Stale caches still point to them, so they stay until shutdown.
 */
static gx_heap *dead_heaps;

gx_heap *gx_heap_if_made(int device, bool pinned)
{
    return heaps[device][pinned];
}

gx_heap *gx_heap_next_sharing(const gx_heap *heap, const gx_heap *previous)
{
    if (!heap->pinned)
        return previous ? NULL : heaps[heap->device->index][false];
    for (int i = previous ? previous->device->index + 1 : 0; i < gx_device_count; i++) {
        gx_heap *each = heaps[i][true];
        if (each)
            return each;
    }
    return NULL;
}

/* The map goes on leading to these records. A new heap may get the same addresses, and a new arena
 * or deferral the address of the one that a record names. */
static void disown_blocks(const gx_extent *extent)
{
    for (uintptr_t at = extent->start; at < extent->end;) {
        gx_block *block = gx_map_peek(at);
        if (!block || gx_peek(block->start) != at || gx_block_end(block) <= at)
            return; /* the records are damaged, which option `debug` reports */
        uintptr_t owner = atomic_exchange(&block->owner, GX_UNUSED);
        if (gx_owner_heap(owner) && owner & GX_HAS_DEPENDENCIES)
            gx_dependencies_drop(block->dependencies);
        at = gx_block_end(block);
    }
}

static void abandon_pending(gx_heap *heap)
{
    gx_link spent __attribute__((cleanup(gx_deferrals_cancel))) = {&spent, &spent};
    GX_LOCKED(&heap->lock);
    gx_waitlist_empty(&heap->waiting, &spent);
    heap->pending = 0;
}

void gx_heap_close(gx_heap *heap, bool handles_alive)
{
    GX_ASSERT(gx_holds(&heap->budget->lock) && gx_holds(&heap->upkeep));
    GX_ASSERT(gx_list_empty(&heap->stores) && !heap->dead);
    heaps[heap->device->index][heap->pinned] = NULL;
    heap->dead = true;
    abandon_pending(heap);
    for (gx_extent extent = {0}; gx_heap_next_extent(heap, &extent);)
        disown_blocks(&extent);
    gx_pages_close(heap, handles_alive);
    gx_slabs_close(heap, handles_alive);
    for (gx_extent extent = {0}; gx_heap_next_extent(heap, &extent);)
        gx_map_uncover(extent.start, extent.end - extent.start);
    heap->budget->held -= heap->held;
    GX_LOCKED(&table_lock);
    heap->next_dead = dead_heaps;
    dead_heaps = heap;
}

/* Pinned memory is portable, so every device must be able to reach its pieces. */
static bool can_map(const gx_device *device, bool pinned)
{
    for (int i = 0; pinned && i < gx_device_count; i++)
        if (!gx_devices[i].properties.maps_host_pages)
            return false;
    return device->properties.maps_pages;
}

/* Pinned pieces are only for those who ask: cudaHostGetDevicePointer gives the start of a piece for
 * any address in it. */
static bool prefers_pieces(bool pinned)
{
    if (pinned)
        return gx_option_value(GX_OPT_PINNED_BACKING);
    /* compute-sanitizer accepts heap annotations on slabs only. */
    return gx_option_value(GX_OPT_BACKING) != GX_BACKING_SLABS && !gx_option_value(GX_OPT_DEBUG);
}

/* A limit below one page could be met only with slabs. */
static gpuctx_status choose_backing(gx_heap *heap)
{
    bool possible = can_map(heap->device, heap->pinned);
    bool insists = gx_option_value(GX_OPT_BACKING) == GX_BACKING_PAGES && !heap->pinned;
    if (insists && !possible)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "device %d cannot map pages; set option `backing` to slabs or auto",
                       heap->device->index);
    size_t limit = gx_heap_limit(heap);
    possible &= limit == 0 || limit >= GX_PAGE_BYTES;
    heap->maps_pieces = insists || (possible && prefers_pieces(heap->pinned));
    heap->may_use_slabs = !insists;
    heap->abilities = heap->pinned ? 0 : heap->device->properties.piece_abilities;
    heap->peers = heap->pinned ? UINT64_MAX >> (GX_MAX_DEVICES - gx_device_count) : 0;
    return GPUCTX_OK;
}

static gpuctx_status make_heap(gx_device *device, bool pinned)
{
    GX_LOCKED(&table_lock);
    if (heaps[device->index][pinned])
        return GPUCTX_OK;
    gx_heap *heap = aligned_alloc(_Alignof(gx_heap), sizeof *heap);
    if (!heap)
        return gx_fail_host_memory();
    *heap = (gx_heap){.device = device,
                      .generation = device->generation,
                      .pinned = pinned,
                      .capacity =
                          pinned ? device->properties.host_bytes : device->properties.total_bytes,
                      .budget = pinned ? &pinned_budget : &device_budgets[device->index],
                      .upkeep = GX_LOCK(GX_RANK_UPKEEP),
                      .lock = GX_BRIEF_LOCK(GX_RANK_HEAP)};
    gpuctx_status status = choose_backing(heap);
    if (status != GPUCTX_OK) {
        free(heap);
        return status;
    }
    heap->may_hold = heap->capacity;
    gx_list_init(&heap->stores);
    gx_list_init(&heap->segments);
    heap->waiting = (gx_waitlist)GX_WAITLIST(heap->waiting, &heap->lock);
    gx_arena_init(&heap->idle, GX_IDLE);
    heaps[device->index][pinned] = heap;
    return GPUCTX_OK;
}

gpuctx_status gx_heap_of(gx_device *device, bool pinned, gx_heap **heap)
{
    while (!(*heap = heaps[device->index][pinned]))
        GX_TRY(make_heap(device, pinned));
    return GPUCTX_OK;
}

static bool heap_contains(gx_heap *heap, uintptr_t address)
{
    GX_LOCKED(&heap->lock);
    return gx_heap_has_address(heap, address);
}

bool gx_heaps_contain(const void *ptr)
{
    GX_FOR_EACH_HEAP (heap)
        if (heap_contains(heap, (uintptr_t)ptr))
            return true;
    return false;
}

void gx_heaps_stop(void)
{
    while (dead_heaps) {
        gx_heap *heap = dead_heaps;
        dead_heaps = heap->next_dead;
        gx_heap_forget_segments(heap);
        free(heap);
    }
    gx_map_stop();
    gx_blocks_stop();
}
