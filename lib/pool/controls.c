#include "pool/controls.h"

#include "base/lock.h"
#include "base/wait.h"
#include "device/guard.h"
#include "device/runtime.h"
#include "heap/graph_memory.h"
#include "heap/heaps.h"
#include "heap/pending.h"
#include "pool/debug.h"
#include "pool/replays.h"
#include "pool/search.h"

gpuctx_status gpuctx_reserve(int device, size_t bytes)
{
    GX_LIBRARY_CALL();
    gx_device *found = NULL;
    GX_TRY(gx_device_find_open(device, &found));
    if (bytes == 0)
        return GPUCTX_OK;
    GX_TRY(gx_unless_lost(found, gx_check_size(bytes)));
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(found, false, &heap));
    gx_request request = {.size = gx_round_up(bytes, GX_LARGE_UNIT), .alignment = GX_LARGE_UNIT};
    gx_block *block = NULL;
    GX_TRY(gx_search(heap, NULL, &request, &block));
    heap->reserved = gx_max(heap->reserved, request.size + GX_PAGE_BYTES);
    gx_heap_put_idle(heap, block);
    return GPUCTX_OK;
}

static gpuctx_status gather(gx_heap *heap)
{
    GX_TRY(gx_stores_reclaim(heap, NULL, GX_RECLAIM_ALL));
    for (uint64_t waited = 0, start = gx_now_ns();; waited = gx_now_ns() - start) {
        GX_TRY(gx_pending_poll(heap, SIZE_MAX));
        if (!heap->pending || waited > GX_FENCE_GRACE_NS)
            return GPUCTX_OK;
        gx_pause(waited);
    }
}

static void reap_graphs(const gx_device *device)
{
    gx_graphs_reap();
    for (uint64_t waited = 0, start = gx_now_ns();
         gx_graphs_ending(device) && waited <= GX_FENCE_GRACE_NS; waited = gx_now_ns() - start) {
        gx_pause(waited);
        gx_graphs_reap();
    }
}

static gpuctx_status trim_heap(gx_heap *heap, size_t keep_bytes)
{
    if (!heap)
        return GPUCTX_OK;
    GX_LOCKED(&heap->budget->lock);
    GX_TRY(gather(heap));
    heap->reserved = gx_min(heap->reserved, keep_bytes);
    size_t idle = heap->idle.bytes;
    return idle > keep_bytes ? heap->backing->release(heap, idle - keep_bytes) : GPUCTX_OK;
}

gpuctx_status gpuctx_trim(int device, size_t keep_bytes)
{
    GX_LIBRARY_CALL();
    gx_device *found = NULL;
    GX_TRY(gx_device_find(device, &found));
    if (found->context_id)
        GX_TRY(gx_device_open(found));
    GX_NO_CANCEL();
    GX_PROFILE("trim");
    reap_graphs(found);
    GX_TRY(trim_heap(gx_heap_if_made(device, false), keep_bytes));
    /* Pinned memory is the whole process's. */
    for (int i = 0; i < gx_device_count; i++) {
        GX_TRY(gx_device_notice_reset(&gx_devices[i]));
        gx_heap *heap = gx_devices[i].lost ? NULL : gx_heap_if_made(i, true);
        GX_TRY(trim_heap(heap, keep_bytes));
        keep_bytes -= heap ? gx_min(keep_bytes, heap->idle.bytes) : 0;
    }
    return gx_debug ? gx_pools_check() : GPUCTX_OK;
}

static gpuctx_status obey_limit(gx_heap *heap)
{
    size_t limit = gx_heap_limit(heap);
    if (heap->budget->held <= limit)
        return GPUCTX_OK;
    GX_TRY(gx_device_notice_reset(heap->device));
    GX_LOCKED(&heap->budget->lock);
    if (heap->dead || heap->device->lost)
        return GPUCTX_OK;
    GX_TRY(gather(heap));
    size_t held = heap->budget->held;
    bool keep = held <= limit || heap->backing->release_waits || heap->device->sealed;
    return keep ? GPUCTX_OK : heap->backing->release(heap, held - limit);
}

static gpuctx_status obey_limits(void)
{
    GX_PASSIVE_CALL();
    GX_NO_CANCEL();
    if (gx_this_call.counter)
        GX_FOR_EACH_HEAP (heap)
            (void)obey_limit(heap);
    return GPUCTX_OK;
}

void gx_pools_obey_limits(void)
{
    GX_KEEP_ERROR();
    (void)obey_limits();
}

gpuctx_status gpuctx_enable_peer_access(int device, int peer)
{
    GX_LIBRARY_CALL();
    gx_device *owner = NULL;
    gx_device *visitor = NULL;
    GX_TRY(gx_device_find(device, &owner));
    GX_TRY(gx_device_find(peer, &visitor));
    if (device == peer)
        return GPUCTX_OK;
    int possible = 0;
    GX_TRY(
        gx_check(owner, gx_driver.peer_possible(peer, device, &possible), "asking about a peer"));
    if (!possible)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "device %d has no peer access to device %d; copy instead", peer, device);
    GX_TRY(gx_device_open(owner));
    GX_TRY(gx_device_open(visitor));
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(owner, false, &heap));
    GX_LOCKED(&heap->budget->lock);
    GX_TRY(heap->backing->allow_peer(heap, visitor));
    heap->peers |= (uint64_t)1 << peer;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_set_sealed(int device, int sealed)
{
    GX_LIBRARY_CALL();
    gx_device *found = NULL;
    GX_TRY(gx_device_find(device, &found));
    found->sealed = sealed != 0;
    return GPUCTX_OK;
}

void gx_read_stats(const gx_device *device, gpuctx_stats *stats)
{
    *stats = (gpuctx_stats){.contexts = device->contexts,
                            .streams = device->streams,
                            .events = device->events,
                            .driver_allocations = device->driver_allocations};
    gx_heap *heap = gx_heap_if_made(device->index, false);
    if (heap) {
        stats->live_bytes = gx_stores_sample(heap, &stats->live_peak);
        stats->held_bytes = heap->held;
        stats->held_peak = gx_max(heap->held_peak, stats->held_bytes);
    }
    for (int i = 0; i < gx_device_count; i++) {
        heap = gx_heap_if_made(i, true);
        stats->pinned_live_bytes += heap ? gx_stores_sample(heap, NULL) : 0;
        stats->pinned_held_bytes += heap ? heap->held : 0;
    }
}

gpuctx_status gpuctx_get_stats(int device, gpuctx_stats *stats)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(stats);
    gx_device *found = NULL;
    GX_TRY(gx_device_find(device, &found));
    (void)gx_device_notice_reset(found);
    gx_graphs_reap();
    gpuctx_stats full;
    gx_read_stats(found, &full);
    return gx_struct_out(stats, &full, sizeof full,
                         GX_SIZE_THROUGH(gpuctx_stats, driver_allocations));
}
