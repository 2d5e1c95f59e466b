#include "pool/give_back.h"

#include "base/wait.h"
#include "device/guard.h"
#include "device/last_resort.h"
#include "heap/backings.h"
#include "heap/heaps.h"
#include "heap/idle.h"
#include "heap/pending.h"
#include "stores/reclaim.h"

/* GPUCTX_NOT_READY while a block that was pending at that serial number is still to become idle. */
static gpuctx_status poll_up_to(gx_heap *heap, uint64_t serial)
{
    GX_TRY(gx_pending_poll(heap, SIZE_MAX, SIZE_MAX));
    GX_LOCKED(&heap->lock);
    return gx_pending_is_coming(heap, serial) ? GPUCTX_NOT_READY : GPUCTX_OK;
}

gpuctx_status gx_pool_await_fences(gx_heap *heap, gx_patience patience)
{
    uint64_t serial = heap->last_serial;
    if (heap->pending)
        (void)gx_lanes_insist(patience == GX_FOR_IDLE_STREAMS ? 0 : 1ULL << heap->device->index);
    gpuctx_status status;
    for (uint64_t waited, start = gx_now_ns();
         (status = poll_up_to(heap, serial)) == GPUCTX_NOT_READY;) {
        if ((waited = gx_now_ns() - start) > GX_FENCE_GRACE_NS && patience != GX_FOR_ALL_WORK)
            return GPUCTX_OK;
        (patience == GX_FOR_ALL_WORK ? gx_device_pauser(heap->device) : gx_pause)(waited);
    }
    return status;
}

gpuctx_status gx_pool_gather(gx_heap *heap, gx_patience patience)
{
    gx_reclaim(heap, NULL, false);
    return gx_pool_await_fences(heap, patience);
}

gpuctx_status gx_pool_trim(gx_heap *heap, size_t keep_bytes)
{
    if (!heap)
        return GPUCTX_OK;
    GX_LOCKED(&heap->upkeep);
    if (heap->dead)
        return GPUCTX_OK;
    GX_TRY(gx_pool_gather(heap, GX_FOR_THE_DEVICE));
    heap->reserved = gx_min(heap->reserved, keep_bytes);
    GX_TRY(gx_pages_release(heap, gx_excess(heap->idle.bytes, keep_bytes), SIZE_MAX));
    GX_TRY(gx_slabs_release(heap, gx_excess(heap->idle.bytes, keep_bytes)));
    GX_LOCKED(&heap->lock);
    gx_spares_shrink(&heap->idle.spares, 0);
    return GPUCTX_OK;
}

static size_t cached_bytes(gx_heap *heap)
{
    size_t bytes = 0;
    GX_LOCKED(&gx_stores_lock);
    GX_LIST_FOR_EACH (link, &heap->stores)
        bytes += gx_store_cached(GX_STORE_OF(link));
    return bytes;
}

void gx_pool_settle(gx_heap *heap)
{
    size_t limit = heap ? gx_heap_idle_limit(heap) : SIZE_MAX;
    if (!heap || gx_peek(heap->held) <= limit)
        return;
    size_t cached = cached_bytes(heap);
    if (cached + gx_heap_free(heap) <= limit)
        return;
    GX_KEEP_ERROR();
    GX_NO_CANCEL();
    GX_PROFILE("release idle pages");
    GX_LOCKED(&heap->upkeep);
    if (heap->dead || !gx_device_works(heap->device, heap->generation))
        return;
    if (cached > limit) {
        (void)gx_pool_gather(heap, GX_FOR_IDLE_STREAMS);
        cached = cached_bytes(heap);
    } else if (heap->pending > limit - cached) {
        (void)gx_lanes_insist(0);
    }
    (void)gx_pending_poll(heap, SIZE_MAX, SIZE_MAX);
    (void)gx_heap_release_spare(heap, gx_excess(cached + heap->idle.bytes, limit), SIZE_MAX);
}

void gx_pool_obey_limit(gx_heap *heap)
{
    if (!heap || !gx_heap_over_limit(heap) || gx_device_notice_reset(heap->device) != GPUCTX_OK)
        return;
    GX_LOCKED(&heap->upkeep);
    if (!heap->dead && !heap->device->lost &&
        gx_pool_gather(heap, GX_FOR_IDLE_STREAMS) == GPUCTX_OK && !heap->device->sealed)
        (void)gx_pages_release(heap, gx_excess(heap->budget->held, gx_heap_limit(heap)), SIZE_MAX);
}

bool gx_pool_make_room(gx_device *device)
{
    gx_heap *heap = gx_heap_if_made(device->index, false);
    if (!heap || device->sealed)
        return false;
    GX_KEEP_ERROR();
    GX_LOCKED(&heap->upkeep);
    if (heap->dead)
        return false;
    (void)gx_pool_gather(heap, GX_FOR_IDLE_STREAMS);
    size_t held = heap->held;
    (void)gx_heap_release_spare(heap, SIZE_MAX, SIZE_MAX);
    if (!heap->reserved)
        (void)gx_slabs_release(heap, SIZE_MAX);
    return heap->held < held;
}
