/* The backing that takes whole allocations from the driver. */
#include "device/guard.h"
#include "device/runtime.h"
#include "heap/backings.h"

#include <stdlib.h>

/* usual_size says how these are used, and why. */
#define SMALLEST_SLAB (2 * GX_MIB)
#define LARGEST_SHARED_SLAB (64 * GX_MIB)
#define LARGEST_PACKED_SLAB (128 * GX_MIB)
enum { SMALL_BLOCKS_PER_SLAB = 64 };

/* The driver aligns to at least this. */
#define SLAB_ALIGNMENT GX_GRANULE

static gx_code allocate(const gx_heap *heap, size_t size, void **base)
{
    return gx_memory_code(
        (heap->pinned ? gx_driver.pinned_alloc : gx_driver.device_alloc)(size, base));
}

static gx_code deallocate(const gx_heap *heap, const gx_segment *slab)
{
    return (heap->pinned ? gx_driver.pinned_free : gx_driver.device_free)((void *)slab->start);
}

static size_t needed_for(const gx_request *request)
{
    return request->size +
           (request->alignment > GX_LARGE_ALIGNMENT ? request->alignment - SLAB_ALIGNMENT : 0);
}

/* Slabs grow with the heap but stay a small part of it. Pinning takes a millisecond for 3 MiB, and
 * stalls other threads. So a small block waits for a slab in proportion to itself, yet one that
 * makes the next stall rare. Pinned slabs are never traded for others, so each must hold several
 * large blocks, or those of many sizes would not pack. */
static size_t usual_size(const gx_heap *heap, const gx_request *request)
{
    size_t usual = gx_min(gx_max(heap->held / 8, SMALLEST_SLAB), LARGEST_SHARED_SLAB);
    if (heap->pinned && gx_is_cacheable(true, request->size))
        return gx_min(usual, gx_max(SMALL_BLOCKS_PER_SLAB * request->size, SMALLEST_SLAB));
    if (!heap->pinned || request->no_wait)
        return usual;
    return gx_max(usual, gx_min(gx_min(heap->held, 4 * request->size), LARGEST_PACKED_SLAB));
}

/* A slab holds a whole number of the blocks asked for, so that many of one size waste nothing. But
 * if enough pinned memory is idle, the sizes differ, and a rising one must not leave a slab behind
 * at each step. */
static size_t slab_size(const gx_heap *heap, const gx_request *request, size_t room)
{
    size_t needed = needed_for(request);
    size_t size = gx_min(usual_size(heap, request), gx_heap_limit(heap) / 8);
    size_t unit = gx_max(needed, GX_LARGE_UNIT);
    if (!gx_is_cacheable(heap->pinned, request->size) && heap->idle.bytes >= needed) {
        size = gx_max(size, needed / 2 * 3);
        unit = GX_LARGE_UNIT;
    }
    size = gx_min(size, room);
    return gx_max(size - size % unit, needed);
}

void gx_slabs_plan(const gx_heap *heap, gx_growth *growth)
{
    const gx_request *request = growth->request;
    size_t needed = needed_for(request);
    if (needed > growth->room)
        growth->shortfall = needed - growth->room;
    else
        growth->size = slab_size(heap, request, growth->room);
}

static gx_code enable_peer(const gx_heap *heap, gx_device *peer)
{
    GX_ON_DEVICE_IF_POSSIBLE(peer);
    gx_code code = gx_memory_code(gx_driver.peer_enable(heap->device->context));
    return code == GX_PEER_ALREADY_ENABLED ? GX_SUCCESS : code;
}

gpuctx_status gx_slabs_allow_peer(gx_heap *heap, gx_device *peer)
{
    return gx_check(peer, enable_peer(heap, peer), "enabling peer access");
}

/* So far the peers may have needed access only to pieces. */
static gpuctx_status enable_all_peers(const gx_heap *heap, uint64_t *dropped)
{
    uint64_t peers = heap->maps_pieces && !heap->pinned ? heap->peers : 0;
    for (; peers; peers &= peers - 1) {
        gx_device *peer = &gx_devices[__builtin_ctzll(peers)];
        gx_code code = GX_TWICE(enable_peer(heap, peer));
        if (gx_heap_drops_peer(heap, code))
            *dropped |= (uint64_t)1 << peer->index;
        else
            GX_TRY(gx_check(peer, code, "enabling peer access"));
    }
    return GPUCTX_OK;
}

gpuctx_status gx_slabs_fetch(gx_heap *heap, gx_growth *growth)
{
    uint64_t dropped = 0;
    GX_TRY(enable_all_peers(heap, &dropped));
    size_t needed = needed_for(growth->request);
    void *base = NULL;
    gx_code code = allocate(heap, growth->size, &base);
    if (code == GX_OUT_OF_MEMORY && growth->size > needed)
        code = allocate(heap, growth->size = needed, &base);
    if (code == GX_OUT_OF_MEMORY)
        growth->shortfall = needed;
    GX_TRY(gx_check(heap->device, code, "allocating a slab"));
    gx_segment made = {.start = (uintptr_t)base, .size = growth->size};
    gx_segment *slab = malloc(sizeof *slab);
    if (!slab || !gx_map_cover(made.start, made.size)) {
        GX_INSIST(deallocate(heap, &made));
        free(slab);
        return gx_fail_host_memory();
    }
    *slab = made;
    heap->peers &= ~dropped;
    if (gx_debug && !heap->pinned)
        slab->annotation = gx_driver.annotate_heap(base, made.size);
    growth->segment = slab;
    growth->start = made.start;
    return GPUCTX_OK;
}

/* The block that is all of the segment, if that is an idle slab. */
static gx_block *idle_slab(const gx_heap *heap, const gx_segment *slab)
{
    GX_ASSERT(gx_holds(&heap->lock));
    gx_block *block = slab->is_range ? NULL : gx_arena_starting_at(&heap->idle, slab->start);
    return block && gx_peek(block->size) == slab->size ? block : NULL;
}

size_t gx_slabs_idle_bytes(gx_heap *heap)
{
    GX_LOCKED(&heap->lock);
    size_t bytes = 0;
    for (const gx_segment *each = NULL; (each = gx_heap_next_shared(heap, each));)
        bytes += idle_slab(heap, each) ? each->size : 0;
    return bytes;
}

static gx_block *take_idle_slabs(gx_heap *heap, size_t least)
{
    GX_LOCKED(&heap->lock);
    gx_block *list = NULL;
    for (gx_link *link = heap->segments.prev; least && link != &heap->segments; link = link->prev) {
        const gx_segment *slab = GX_SEGMENT_OF(link);
        gx_block *block = idle_slab(heap, slab);
        if (!block)
            continue;
        block = gx_heap_cut(heap, block, slab->start, slab->size);
        block->next = list;
        list = block;
        least -= gx_min(least, slab->size);
    }
    return list;
}

static void set_listed(gx_heap *heap, gx_segment *slab, bool listed)
{
    GX_LOCKED(&heap->lock);
    if (listed)
        gx_heap_add_segment(heap, slab);
    else
        gx_heap_remove_segment(heap, slab);
}

static gx_code release_slab(gx_heap *heap, gx_block *block)
{
    gx_segment *slab = block->segment;
    if (slab->annotation)
        gx_driver.forget_heap(slab->annotation);
    slab->annotation = NULL;
    /* Before the driver can give the addresses to someone else. */
    gx_map_wipe(slab->start, slab->size);
    set_listed(heap, slab, false);
    gx_code code = deallocate(heap, slab);
    /* A free that reports a fault has ended the slab all the same. */
    if (gx_is_worth_retrying(code)) {
        set_listed(heap, slab, true);
        block->next = NULL;
        gx_heap_put_idle(heap, block);
        return code;
    }
    gx_lock_take(&heap->lock);
    gx_heap_subtract(heap, block, slab->size);
    gx_lock_drop(&heap->lock);
    gx_map_uncover(slab->start, slab->size);
    free(slab);
    return code;
}

gpuctx_status gx_slabs_release(gx_heap *heap, size_t least)
{
    GX_ASSERT(gx_holds(&heap->upkeep) || gx_holds(&heap->budget->lock));
    GX_ON_DEVICE(heap->device);
    gx_code code = gx_heap_release_each(heap, take_idle_slabs(heap, least), release_slab);
    return gx_check(heap->device, code, "freeing a slab");
}

void gx_slabs_close(gx_heap *heap, bool handles_alive)
{
    if (!handles_alive)
        return;
    GX_ON_DEVICE_IF_POSSIBLE(heap->device);
    GX_LIST_FOR_EACH (link, &heap->segments) {
        const gx_segment *slab = GX_SEGMENT_OF(link);
        if (slab->annotation)
            gx_driver.forget_heap(slab->annotation);
        if (!slab->is_range)
            GX_INSIST(deallocate(heap, slab));
    }
}
