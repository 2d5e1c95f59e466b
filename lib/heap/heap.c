#include "heap/heap.h"

#include "base/lock.h"
#include "base/options.h"

#include <unistd.h>

size_t gx_host_memory(void)
{
    static _Atomic size_t bytes;
    if (!bytes)
        bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return bytes;
}

size_t gx_pinned_limit(void)
{
    return gx_option_limit(GX_OPT_PINNED_LIMIT, gx_host_memory());
}

size_t gx_heap_limit(const gx_heap *heap)
{
    return heap->pinned ? gx_pinned_limit() : gx_option_limit(GX_OPT_DEVICE_LIMIT, heap->capacity);
}

gx_block *gx_heap_cut(gx_heap *heap, gx_block *from, uintptr_t start, size_t size)
{
    heap->in_transit += size;
    gx_block *block = gx_arena_cut(&heap->idle, from, start, size);
    block->next = NULL;
    return block;
}

size_t gx_heap_uncount(gx_heap *heap, const gx_block *list)
{
    size_t bytes = gx_blocks_bytes(list);
    if (gx_state_of(list) == GX_RETAINED) {
        heap->live -= (long)bytes;
    } else {
        GX_ASSERT(gx_state_of(list) == GX_IN_TRANSIT && bytes <= heap->in_transit);
        heap->in_transit -= bytes;
    }
    return bytes;
}

void gx_heap_put_idle(gx_heap *heap, gx_block *list)
{
    if (!list)
        return;
    GX_LOCKED(&heap->lock);
    (void)gx_heap_uncount(heap, list);
    gx_arena_put_list(&heap->idle, list);
}

void gx_heap_retain(gx_heap *heap, gx_block *block)
{
    GX_LOCKED(&heap->lock);
    heap->live += (long)gx_heap_uncount(heap, block);
    gx_poke(block->owner, GX_RETAINED);
}

gpuctx_status gx_heap_prepare(gx_heap *heap, uintptr_t start, size_t size, gx_block **record)
{
    if (!gx_map_cover(start, size))
        return gx_fail_host_memory();
    GX_LOCKED(&heap->lock);
    if (!gx_spares_ready(&heap->idle.spares))
        return gx_fail_host_memory();
    *record = gx_spares_pop(&heap->idle.spares);
    return GPUCTX_OK;
}

void gx_heap_add(gx_heap *heap, gx_block *record, gx_segment *segment, uintptr_t start, size_t size)
{
    gx_poke(record->start, start);
    gx_poke(record->size, size);
    record->segment = segment;
    heap->budget->held += size;
    heap->held += size;
    heap->held_peak = gx_max(heap->held_peak, heap->held);
    heap->device->driver_allocations++;
    GX_LOCKED(&heap->lock);
    gx_arena_put(&heap->idle, record);
}

void gx_heap_subtract(gx_heap *heap, gx_block *block, size_t size)
{
    GX_ASSERT(size <= heap->in_transit);
    heap->budget->held -= size;
    heap->held -= size;
    GX_LOCKED(&heap->lock);
    heap->in_transit -= size;
    gx_spares_push(&heap->idle.spares, block);
}
