#include "pool/controls.h"

#include "base/wait.h"
#include "device/guard.h"
#include "device/last_resort.h"
#include "device/runtime.h"
#include "heap/growth.h"
#include "heap/heaps.h"
#include "heap/pending.h"
#include "pool/debug.h"
#include "pool/give_back.h"
#include "pool/oom.h"
#include "pool/search.h"

gpuctx_status gx_reserve(gx_device *device, size_t bytes)
{
    GX_TRY(gx_unless_lost(device, gx_check_size(bytes)));
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(device, false, &heap));
    gx_request request = {.size = gx_round_up(bytes, GX_LARGE_UNIT),
                          .alignment = GX_LARGE_ALIGNMENT};
    gx_block *block = NULL;
    GX_TRY(gx_search(heap, NULL, &request, &block));
    heap->reserved = gx_max(heap->reserved, request.size + GX_PAGE_BYTES);
    gx_heap_put_idle(heap, block);
    return GPUCTX_OK;
}

/* Destroyed graphs and freed exported blocks, which count as live until their fences pass. */
static void finish_chores(const gx_device *device)
{
    (void)gx_lanes_insist(1ULL << device->index);
    for (uint64_t waited = 0, start = gx_now_ns();; waited = gx_now_ns() - start) {
        gx_deferrals_reap(GX_REAP_ALL);
        if (!gx_chores_of(device, UINT64_MAX).any_is_coming || waited > GX_FENCE_GRACE_NS)
            return;
        gx_pause(waited);
    }
}

gpuctx_status gx_trim(int device, size_t keep_bytes, bool await_work)
{
    gx_device *found = NULL;
    GX_TRY(gx_device_find(device, &found));
    if (found->context_id)
        GX_TRY(gx_device_open(found));
    GX_NO_CANCEL();
    GX_PROFILE("trim");
    (void)gx_reclaimer_run(found);
    gx_heap *of_device = gx_heap_if_made(device, false);
    if (await_work && of_device)
        GX_TRY(gx_pool_gather(of_device, GX_FOR_ALL_WORK));
    finish_chores(found);
    (void)gx_lifecycle.drop_unused(found);
    GX_TRY(gx_pool_trim(of_device, keep_bytes));
    /* Pinned memory is the whole process's. */
    for (int i = 0; i < gx_device_count; i++) {
        GX_TRY(gx_device_notice_reset(&gx_devices[i]));
        gx_heap *heap = gx_devices[i].lost ? NULL : gx_heap_if_made(i, true);
        GX_TRY(gx_pool_trim(heap, keep_bytes));
        keep_bytes -= heap ? gx_min(keep_bytes, heap->idle.bytes) : 0;
    }
    gx_blocks_trim();
    return gx_debug ? gx_pools_check() : GPUCTX_OK;
}

gpuctx_status gpuctx_trim(int device, size_t keep_bytes)
{
    GX_LIBRARY_CALL();
    return gx_trim(device, keep_bytes, false);
}

static gpuctx_status obey_limits(void)
{
    GX_PASSIVE_CALL();
    GX_NO_CANCEL();
    if (!gx_this_call.counter)
        return GPUCTX_OK;
    GX_FOR_EACH_HEAP (heap) {
        gx_pool_obey_limit(heap);
        gx_pool_settle(heap);
    }
    gx_housekeeper_hurry();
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
    return gx_heap_allow_peer(heap, visitor);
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
    gx_deferrals_reap(GX_REAP_ALL);
    gpuctx_stats full;
    gx_read_stats(found, &full);
    return gx_struct_out(stats, &full, sizeof full,
                         GX_SIZE_THROUGH(gpuctx_stats, driver_allocations));
}

gpuctx_status gpuctx_reset_peaks(int device)
{
    GX_LIBRARY_CALL();
    gx_device *found = NULL;
    GX_TRY(gx_device_find(device, &found));
    (void)gx_device_notice_reset(found);
    gx_deferrals_reap(GX_REAP_ALL);
    gx_heap *heap = gx_heap_if_made(device, false);
    if (heap)
        gx_stores_reset_peaks(heap);
    return GPUCTX_OK;
}
