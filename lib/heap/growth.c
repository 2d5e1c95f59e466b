#include "heap/growth.h"

#include "base/housekeeper.h"
#include "base/wait.h"
#include "device/guard.h"
#include "heap/backings.h"
#include "heap/idle.h"
#include "heap/pieces.h"

static gpuctx_status take_record(gx_heap *heap, gx_block **record)
{
    GX_LOCKED(&heap->lock);
    if (!gx_spares_ready(&heap->idle.spares))
        return gx_fail_host_memory();
    *record = gx_spares_pop(&heap->idle.spares);
    return GPUCTX_OK;
}

/* Gives the idle block that it is now in. */
static gx_block *land(gx_heap *heap, gx_growth *growth, gx_block *record)
{
    GX_ASSERT(gx_holds(&heap->lock) && growth->size <= heap->arriving);
    if (growth->segment->is_range)
        gx_pages_land(growth);
    else
        gx_heap_add_segment(heap, growth->segment);
    if (growth->neighbour) {
        (void)gx_heap_uncount(heap, growth->neighbour);
        gx_arena_put(&heap->idle, growth->neighbour);
    }
    gx_poke(record->start, growth->start);
    gx_poke(record->size, growth->size);
    record->segment = growth->segment;
    heap->held += growth->size;
    heap->held_peak = gx_max(heap->held_peak, heap->held);
    heap->device->driver_allocations++;
    return gx_arena_put(&heap->idle, record);
}

/* The budget counts the memory from before it is asked for, so that two growths keep to one limit.
 * It lands and is cut under one lock, so that no other request takes a part. */
static gpuctx_status fetch(gx_heap *heap, gx_growth *growth, const gx_request *request,
                           bool let_others_in, gx_block **block)
{
    gx_block *record = NULL;
    gpuctx_status status = take_record(heap, &record);
    if (status != GPUCTX_OK) {
        if (growth->segment)
            gx_pages_cancel(heap, growth);
        return status;
    }
    size_t planned = growth->size;
    heap->budget->held += planned;
    heap->arriving += planned;
    if (let_others_in)
        gx_lock_drop(&heap->budget->lock);
    status = (growth->segment ? gx_pages_fetch : gx_slabs_fetch)(heap, growth);
    gx_lock_take(&heap->lock);
    heap->budget->held -= planned - (status == GPUCTX_OK ? growth->size : 0);
    if (status == GPUCTX_OK) {
        gx_block *landed = land(heap, growth, record);
        if (request->fresh)
            *block = gx_heap_cut(heap, landed, gx_peek(landed->start), gx_peek(landed->size));
        else
            status = gx_heap_cut_idle(heap, request, true, block);
    } else {
        gx_spares_push(&heap->idle.spares, record);
    }
    heap->arriving -= planned;
    gx_lock_drop(&heap->lock);
    if (let_others_in)
        gx_lock_take(&heap->budget->lock);
    return status;
}

/* Slabs need no range of addresses, and pinned ones may lie on any NUMA node. */
static bool slab_may_help(const gx_heap *heap, const gx_growth *failed, gpuctx_status status)
{
    return heap->may_use_slabs && !failed->request->fresh && status == GPUCTX_ERR_NO_MEMORY &&
           (heap->pinned ? failed->shortfall > 0 : failed->shortfall == GX_SHORT_OF_ADDRESSES);
}

static gpuctx_status grow_by(gx_heap *heap, bool as_slab, const gx_request *request, size_t limit,
                             bool let_others_in, gx_grown *grown)
{
    *grown = (gx_grown){0};
    gx_request asked = *request;
    bool no_addresses = false;
    while (!grown->block && !grown->shortfall) {
        gx_growth growth = {.request = &asked, .room = gx_excess(limit, heap->budget->held)};
        gpuctx_status status = GPUCTX_OK;
        if (as_slab)
            gx_slabs_plan(heap, &growth);
        else
            status = gx_pages_plan(heap, &growth);
        if (status == GPUCTX_OK && growth.size)
            status = fetch(heap, &growth, request, let_others_in, &grown->block);
        else if (status == GPUCTX_OK && !growth.shortfall)
            status = gx_heap_take_idle(heap, request, &grown->block);
        if (!as_slab && slab_may_help(heap, &growth, status)) {
            as_slab = true;
            no_addresses = growth.shortfall == GX_SHORT_OF_ADDRESSES;
            continue;
        }
        bool for_addresses = no_addresses && status != GPUCTX_OK && growth.shortfall;
        grown->shortfall = for_addresses ? GX_SHORT_OF_ADDRESSES : growth.shortfall;
        if (status != GPUCTX_OK && !growth.shortfall)
            return status;
        /* A slab may be less aligned than hoped, and a tail of no use. */
        asked.tail_start = asked.tail_end = 0;
        asked.size = request->size + request->alignment - GX_GRANULE;
    }
    if (heap->maps_pieces)
        gx_housekeeper_request();
    return GPUCTX_OK;
}

/* Until a heap has mapped a piece, an error may mean that the device cannot do what it claims. Only
 * a plainer way that works shows that, so nothing is given up before one has. */
gpuctx_status gx_heap_grow(gx_heap *heap, const gx_request *request, size_t limit,
                           bool let_others_in, gx_grown *grown)
{
    GX_ASSERT(gx_holds(&heap->budget->lock) && !heap->dead);
    GX_PROFILE("grow");
    GX_ON_DEVICE(heap->device);
    const bool as_slab = !request->fresh && gx_heap_grows_by_slabs(heap);
    const bool proven = as_slab || heap->abilities_known;
    gpuctx_status status = grow_by(heap, as_slab, request, limit, let_others_in, grown);
    if (proven || status != GPUCTX_ERR_CUDA)
        return status;
    gx_code code = gx_pieces_find_abilities(heap);
    if (code == GX_SUCCESS)
        return grow_by(heap, false, request, limit, let_others_in, grown);
    if (code == GX_OUT_OF_MEMORY) {
        grown->shortfall = request->size;
        return GPUCTX_OK;
    }
    if (!gx_may_be_refusal(code))
        return gx_check(heap->device, code, "mapping memory");
    if (request->fresh || !heap->may_use_slabs)
        return request->optional ? GPUCTX_OK : status;
    GX_TRY(grow_by(heap, true, request, limit, let_others_in, grown));
    if (grown->block)
        heap->prefers_slabs = true;
    return GPUCTX_OK;
}

gpuctx_status gx_heap_could_trade(gx_heap *heap, const gx_request *request, size_t shortfall,
                                  bool slabs_too, bool *could)
{
    GX_ASSERT(gx_holds(&heap->budget->lock) && !heap->pinned);
    /* Nobody can tell whether addresses will come free, so that is not tried with a reserve. */
    *could = !heap->reserved || shortfall != GX_SHORT_OF_ADDRESSES;
    if (!*could)
        return GPUCTX_OK;
    size_t spare = gx_pages_idle_bytes(heap) + (slabs_too ? gx_slabs_idle_bytes(heap) : 0);
    size_t needed = gx_heap_grows_by_slabs(heap) || request->fresh
                        ? request->size
                        : gx_pages_needed(heap, request->size);
    size_t room = 0;
    *could = gx_excess(heap->budget->held + needed, spare) <= gx_heap_limit(heap);
    /* Only cudaMalloc can tell what it would give. The driver's word counts for a reserve. */
    if (!*could || spare >= needed || (gx_heap_grows_by_slabs(heap) && !heap->reserved))
        return GPUCTX_OK;
    GX_ON_DEVICE(heap->device);
    GX_TRY(gx_pieces_room(heap, needed - spare, &room));
    *could = room >= needed - spare;
    return GPUCTX_OK;
}

/* An empty heap has no piece to show a refusal on. With no memory for a trial, access is taken to
 * be possible. */
static gpuctx_status try_peer(gx_heap *heap, const gx_device *peer, bool *needs_slabs)
{
    gx_code code = gx_pieces_find_abilities(heap);
    *needs_slabs = heap->may_use_slabs && gx_may_be_refusal(code);
    if (code == GX_SUCCESS)
        code = gx_pieces_try_peer(heap, peer);
    return *needs_slabs || code == GX_OUT_OF_MEMORY
               ? GPUCTX_OK
               : gx_check(heap->device, code, "giving a peer access");
}

gpuctx_status gx_heap_allow_peer(gx_heap *heap, gx_device *peer)
{
    GX_ASSERT(gx_holds(&heap->budget->lock));
    /* Nothing may be mapped or unmapped meanwhile. */
    for (uint64_t start = gx_now_ns(); heap->arriving;)
        gx_pause(gx_now_ns() - start);
    GX_LOCKED(&heap->upkeep);
    GX_ON_DEVICE(heap->device);
    bool has_slabs = gx_heap_grows_by_slabs(heap);
    if (!has_slabs && !heap->held)
        GX_TRY(try_peer(heap, peer, &has_slabs));
    const uint64_t bit = (uint64_t)1 << peer->index;
    for (gx_extent extent = {0}; gx_heap_next_extent(heap, &extent);) {
        has_slabs |= !extent.segment->is_range;
        if (!extent.segment->is_range)
            continue;
        gx_code code = gx_pieces_allow(extent.start, extent.end - extent.start,
                                       (gx_place){peer->index, false});
        GX_TRY(gx_check(heap->device, code, "giving a peer access"));
        heap->reached_by |= bit;
    }
    if (has_slabs)
        GX_TRY(gx_slabs_allow_peer(heap, peer));
    heap->reached_by |= bit;
    heap->peers |= bit;
    return GPUCTX_OK;
}
