/* The backing that takes whole allocations from the driver: device slabs, and all pinned memory. */
#include "base/lock.h"
#include "device/guard.h"
#include "device/runtime.h"
#include "heap/heap.h"

#include <stdlib.h>

#define SMALLEST_SLAB (2 * GX_MIB)
#define LARGEST_SHARED_SLAB (64 * GX_MIB)

/* The driver aligns to at least this. */
#define SLAB_ALIGNMENT GX_GRANULE

/* Slabs grow with the heap but stay a small part of it, and of its limit. They hold a whole number
 * of the blocks asked for, so that many of one size waste nothing. */
static size_t slab_size(const gx_heap *heap, size_t needed, size_t room)
{
    size_t usual = gx_min(gx_max(heap->held / 8, SMALLEST_SLAB), LARGEST_SHARED_SLAB);
    usual = gx_min(gx_min(usual, gx_heap_limit(heap) / 8), room);
    size_t unit = gx_max(needed, GX_LARGE_UNIT);
    return usual > unit ? usual - usual % unit : needed;
}

static gx_code allocate(const gx_heap *heap, size_t size, void **base)
{
    return (heap->pinned ? gx_driver.pinned_alloc : gx_driver.device_alloc)(size, base);
}

static gx_code deallocate(const gx_heap *heap, const gx_segment *slab)
{
    return (heap->pinned ? gx_driver.pinned_free : gx_driver.device_free)((void *)slab->start);
}

static gpuctx_status add_slab(gx_heap *heap, void *base, size_t size)
{
    gx_segment *slab = malloc(sizeof *slab);
    gx_block *record = NULL;
    gpuctx_status status =
        slab ? gx_heap_prepare(heap, (uintptr_t)base, size, &record) : gx_fail_host_memory();
    if (status != GPUCTX_OK) {
        GX_INSIST(deallocate(heap, &(gx_segment){.start = (uintptr_t)base}));
        free(slab);
        return status;
    }
    *slab = (gx_segment){.start = (uintptr_t)base, .size = size};
    if (gx_debug && !heap->pinned)
        slab->annotation = gx_driver.annotate_heap(base, size);
    {
        GX_LOCKED(&heap->lock);
        gx_list_append(&heap->segments, &slab->link);
    }
    gx_heap_add(heap, record, slab, slab->start, size);
    return GPUCTX_OK;
}

static gpuctx_status grow(gx_heap *heap, const gx_request *request, size_t room, size_t *shortfall)
{
    size_t padding = request->alignment > GX_LARGE_UNIT ? request->alignment - SLAB_ALIGNMENT : 0;
    size_t needed = request->size + padding;
    if (needed > room) {
        *shortfall = needed - room;
        return GPUCTX_ERR_NO_MEMORY;
    }
    GX_ON_DEVICE(heap->device);
    size_t size = slab_size(heap, needed, room);
    if (request->roomy)
        size = gx_max(size, gx_min(request->refill, room));
    void *base = NULL;
    gx_code code = allocate(heap, size, &base);
    if (code == GX_OUT_OF_MEMORY && size > needed)
        code = allocate(heap, size = needed, &base);
    if (code == GX_OUT_OF_MEMORY)
        *shortfall = needed;
    GX_TRY(gx_check(heap->device, code, "allocating a slab"));
    return add_slab(heap, base, size);
}

/* Walks from `cursor` to the next slab that is wholly idle, and takes its block. */
static gx_block *take_idle_slab(gx_heap *heap, gx_link **cursor)
{
    GX_LOCKED(&heap->lock);
    while (*cursor != &heap->segments) {
        gx_segment *slab = GX_CONTAINER(*cursor, gx_segment, link);
        *cursor = (*cursor)->prev;
        gx_block *block = gx_arena_starting_at(&heap->idle, slab->start);
        if (block && gx_peek(block->size) == slab->size) {
            /* Before the driver can give the address to someone else. */
            gx_list_remove(&slab->link);
            return gx_heap_cut(heap, block, slab->start, slab->size);
        }
    }
    return NULL;
}

static gpuctx_status release_slab(gx_heap *heap, gx_block *block)
{
    gx_segment *slab = block->segment;
    if (slab->annotation)
        gx_driver.forget_heap(slab->annotation);
    slab->annotation = NULL;
    gx_code code = deallocate(heap, slab);
    if (code == GX_SUCCESS) {
        gx_heap_subtract(heap, block, slab->size);
        free(slab);
    } else {
        GX_LOCKED(&heap->lock);
        gx_list_append(&heap->segments, &slab->link);
        (void)gx_heap_uncount(heap, block);
        gx_arena_put(&heap->idle, block);
    }
    return gx_check(heap->device, code, "freeing a slab");
}

static gpuctx_status release(gx_heap *heap, size_t bytes)
{
    GX_ON_DEVICE(heap->device);
    size_t before = heap->held;
    gx_link *cursor = heap->segments.prev;
    for (gx_block *block; before - heap->held < bytes && (block = take_idle_slab(heap, &cursor));)
        GX_TRY(release_slab(heap, block));
    return GPUCTX_OK;
}

static bool next_extent(const gx_heap *heap, gx_extent *extent)
{
    const gx_link *link = extent->segment ? extent->segment->link.next : heap->segments.next;
    if (link == &heap->segments)
        return false;
    const gx_segment *slab = GX_CONTAINER(link, gx_segment, link);
    *extent = (gx_extent){slab, slab->start, slab->start + slab->size};
    return true;
}

static gpuctx_status allow_peer(gx_heap *heap, gx_device *peer)
{
    GX_ON_DEVICE(peer);
    gx_code code = gx_driver.peer_enable(heap->device->context);
    return gx_check(peer, code == GX_PEER_ALREADY_ENABLED ? GX_SUCCESS : code,
                    "enabling peer access");
}

static void close_slabs(gx_heap *heap, bool handles_alive)
{
    if (!handles_alive)
        return;
    GX_ON_DEVICE_IF_POSSIBLE(heap->device);
    GX_LIST_FOR_EACH (link, &heap->segments) {
        const gx_segment *slab = GX_CONTAINER(link, gx_segment, link);
        if (slab->annotation)
            gx_driver.forget_heap(slab->annotation);
        GX_INSIST(deallocate(heap, slab));
    }
}

const gx_backing_ops gx_slab_backing = {true, grow, release, next_extent, allow_peer, close_slabs};
