#include "pool/give_back.h"

#include "base/lock.h"
#include "base/wait.h"
#include "device/guard.h"
#include "heap/backings.h"
#include "heap/heaps.h"
#include "heap/idle.h"
#include "heap/pending.h"
#include "pool/reclaim.h"

gpuctx_status gx_pool_await_fences(gx_heap *heap)
{
    for (uint64_t waited = 0, start = gx_now_ns();; waited = gx_now_ns() - start) {
        GX_TRY(gx_pending_poll(heap, SIZE_MAX, SIZE_MAX));
        if (!heap->pending || waited > GX_FENCE_GRACE_NS)
            return GPUCTX_OK;
        gx_pause(waited);
    }
}

static gpuctx_status gather(gx_heap *heap)
{
    GX_TRY(gx_reclaim_all(heap, false));
    return gx_pool_await_fences(heap);
}

static gpuctx_status fences_of_freed(gx_heap *heap, gx_dependency **fences)
{
    GX_LOCKED(&heap->upkeep);
    if (heap->dead)
        return GPUCTX_OK;
    GX_TRY(gather(heap));
    return gx_pending_fences(heap, fences);
}

gpuctx_status gx_pool_await_freed(gx_heap *heap)
{
    gx_dependency *fences = NULL;
    gpuctx_status status = heap ? fences_of_freed(heap, &fences) : GPUCTX_OK;
    for (const gx_dependency *each = fences; each && status == GPUCTX_OK; each = each->next)
        for (uint64_t start = gx_now_ns();
             (status = gx_fence_poll(each->fence)) == GPUCTX_NOT_READY;)
            gx_device_pauser(heap->device)(gx_now_ns() - start);
    gx_dependencies_drop(fences);
    return status;
}

static gpuctx_status release_all_but(gx_heap *heap, size_t keep_bytes)
{
    GX_TRY(gx_pages_release(heap, gx_excess(heap->idle.bytes, keep_bytes), SIZE_MAX));
    return gx_slabs_release(heap, gx_excess(heap->idle.bytes, keep_bytes));
}

gpuctx_status gx_pool_trim(gx_heap *heap, size_t keep_bytes)
{
    if (!heap)
        return GPUCTX_OK;
    GX_LOCKED(&heap->upkeep);
    if (heap->dead)
        return GPUCTX_OK;
    GX_TRY(gather(heap));
    heap->reserved = gx_min(heap->reserved, keep_bytes);
    GX_TRY(release_all_but(heap, keep_bytes));
    pthread_mutex_lock(&heap->lock);
    gx_spares_shrink(&heap->idle.spares, 0);
    pthread_mutex_unlock(&heap->lock);
    return GPUCTX_OK;
}

static void add_cached(const gx_store *store, void *bytes)
{
    *(size_t *)bytes += gx_store_cached(store);
}

static size_t cached_bytes(gx_heap *heap)
{
    size_t bytes = 0;
    gx_stores_visit(heap, add_cached, &bytes);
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
    if (heap->dead || !gx_heap_device_works(heap))
        return;
    if (cached > limit) {
        (void)gather(heap);
        cached = cached_bytes(heap);
    }
    (void)gx_pending_poll(heap, SIZE_MAX, SIZE_MAX);
    (void)gx_heap_release_spare(heap, gx_excess(cached + heap->idle.bytes, limit), SIZE_MAX);
}

void gx_pool_obey_limit(gx_heap *heap)
{
    if (!heap || !gx_heap_over_limit(heap) || gx_device_notice_reset(heap->device) != GPUCTX_OK)
        return;
    GX_LOCKED(&heap->upkeep);
    if (!heap->dead && !heap->device->lost && gather(heap) == GPUCTX_OK && !heap->device->sealed)
        (void)gx_pages_release(heap, gx_excess(heap->budget->held, gx_heap_limit(heap)), SIZE_MAX);
}

bool gx_pool_make_room(gx_device *device)
{
    gx_heap *heap = gx_heap_if_made(device->index, false);
    if (!heap || device->sealed)
        return false;
    /* A thread that is fencing a store has locks that come after these. */
    bool may_wait = !gx_stores_fencing;
    if ((may_wait ? pthread_mutex_lock : pthread_mutex_trylock)(&heap->upkeep) != 0)
        return false;
    GX_KEEP_ERROR();
    if (!heap->dead && may_wait)
        (void)gather(heap);
    size_t held = heap->held;
    if (!heap->dead)
        (void)gx_heap_release_spare(heap, SIZE_MAX, SIZE_MAX);
    if (!heap->dead && may_wait && !heap->reserved)
        (void)gx_slabs_release(heap, SIZE_MAX);
    bool gave = heap->held < held;
    pthread_mutex_unlock(&heap->upkeep);
    return gave;
}
