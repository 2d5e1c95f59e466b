#include "pool/search.h"

#include "base/lock.h"
#include "base/wait.h"
#include "device/guard.h"
#include "heap/graph_memory.h"
#include "pool/oom.h"
#include "pool/store.h"

enum { SEALED_GRACE_NS = 2000000, PATIENCE_NS = 20000000, ASTRAY_GRACE_NS = 250000000 };

gpuctx_status gx_check_size(size_t bytes)
{
    if (bytes > SIZE_MAX / 2)
        return gx_fail(GPUCTX_ERR_INVALID, "a size of %zu bytes overflows; is it negative?", bytes);
    if (bytes > GX_MAX_BLOCK)
        return gx_fail(GPUCTX_ERR_NO_MEMORY, "%s (%zu bytes) is more than any device or host has",
                       gx_size(bytes).text, bytes);
    return GPUCTX_OK;
}

/* One try at a request, under the budget's lock. Each step does nothing once there is a block. */
typedef struct attempt {
    gx_heap *heap;
    gx_request request;
    gx_block *block;
    size_t shortfall;
    bool in_flight;       /* freed memory will still come back */
    bool astray, hopeful; /* some is unaccounted for, and not yet for too long */
    uint64_t turn_ns;     /* how long it may keep the lock while it waits for that */
} attempt;

static gpuctx_status poll_and_take(attempt *a)
{
    if (a->block)
        return GPUCTX_OK;
    GX_FOR_EACH_SHARING (each, a->heap)
        GX_TRY(gx_batches_poll(each, SIZE_MAX));
    return gx_heap_cut_idle(a->heap, &a->request, true, &a->block);
}

static gpuctx_status reclaim_and_take(attempt *a, gx_reclaim how)
{
    bool gently = how == GX_RECLAIM_SPARE;
    if (a->block)
        return GPUCTX_OK;
    GX_FOR_EACH_SHARING (each, a->heap)
        if (each == a->heap || !gently)
            GX_TRY(gx_stores_reclaim(each, a->request.asker, how));
    if (!gently)
        a->request.tail_start = a->request.tail_end = 0;
    return poll_and_take(a);
}

static gpuctx_status grow_and_take(attempt *a, size_t limit)
{
    gx_heap *heap = a->heap;
    /* Another thread may take what was added, and a slab may be less aligned than hoped. */
    for (gx_request asked = a->request; !a->block && !heap->device->sealed;) {
        GX_PROFILE("grow");
        size_t held = heap->budget->held;
        a->shortfall = 0;
        gpuctx_status status =
            heap->backing->grow(heap, &asked, limit > held ? limit - held : 0, &a->shortfall);
        if (status != GPUCTX_OK)
            return status == GPUCTX_ERR_NO_MEMORY && a->shortfall ? GPUCTX_OK : status;
        GX_TRY(gx_heap_cut_idle(heap, &a->request, true, &a->block));
        asked.size = a->request.size + a->request.alignment - GX_GRANULE;
    }
    return GPUCTX_OK;
}

static gpuctx_status release_and_grow(attempt *a)
{
    while (!a->block && !a->heap->device->sealed) {
        size_t before = a->heap->budget->held;
        GX_FOR_EACH_SHARING (each, a->heap) {
            size_t released = before - a->heap->budget->held;
            if (released < a->shortfall && gx_device_unchanged(each->device, each->generation))
                GX_TRY(each->backing->release(each, a->shortfall - released));
        }
        GX_TRY(grow_and_take(a, gx_heap_limit(a->heap)));
        if (a->heap->budget->held >= before)
            break;
    }
    return GPUCTX_OK;
}

/* Whether the request would be too much even if every free byte could be used. */
static bool hopeless(const attempt *a)
{
    size_t live = 0;
    GX_FOR_EACH_SHARING (each, a->heap)
        live += gx_stores_sample(each, NULL);
    return live + a->request.size > gx_min(gx_heap_limit(a->heap), a->heap->capacity);
}

static bool anything_in_flight(const gx_heap *heap)
{
    bool found = heap->budget->in_transit;
    GX_FOR_EACH_SHARING (each, heap)
        found |= each->pending_bytes != 0;
    return found;
}

/* Whether some free memory is neither idle nor pending, though every cache has been emptied: a span
 * on its way into one, say. What a capturing stream's cache keeps looks the same. */
static bool anything_astray(const gx_heap *heap)
{
    size_t found = 0;
    GX_FOR_EACH_SHARING (each, heap)
        found += gx_stores_sample(each, NULL) + each->idle.bytes + each->pending_bytes;
    return found < heap->budget->held;
}

static gpuctx_status recover(attempt *a, gx_reclaim how)
{
    GX_PROFILE("recover memory");
    gx_heap *heap = a->heap;
    a->request.chunk = 0;
    GX_TRY(reclaim_and_take(a, how));
    /* Read before the last look, so that what lands in between is not missed. */
    a->in_flight = anything_in_flight(heap);
    a->astray = !a->in_flight && !a->block && anything_astray(heap);
    a->in_flight |= a->astray && a->hopeful;
    /* A move that cannot succeed would only break up the runs of idle and busy memory. */
    bool can_move = !heap->backing->release_waits;
    if (can_move && heap->idle.bytes >= a->request.size)
        GX_TRY(release_and_grow(a));
    if (!a->block && a->in_flight && a->request.stream_on_demand)
        return GPUCTX_NOT_READY;
    if (!a->block && a->request.stream)
        GX_TRY(gx_batches_take_busy(heap, &a->request, &a->block));
    if (!a->block)
        GX_TRY(gx_heap_cut_idle(heap, &a->request, true, &a->block));
    bool last_chance = !a->in_flight && !a->request.no_wait;
    if (can_move || last_chance || a->turn_ns)
        GX_TRY(release_and_grow(a));
    if (!last_chance)
        return GPUCTX_OK;
    /* Slabs that small live blocks keep from being freed must not make a pinned request fail. */
    return heap->pinned ? grow_and_take(a, heap->budget->held + a->request.size + GX_LARGE_UNIT)
                        : GPUCTX_OK;
}

static gpuctx_status try_once(attempt *a)
{
    GX_LOCKED(&a->heap->budget->lock);
    if (gx_heap_over_limit(a->heap)) {
        a->request.chunk = 0;
        if (hopeless(a))
            return GPUCTX_OK;
    }
    GX_TRY(poll_and_take(a));
    GX_TRY(reclaim_and_take(a, GX_RECLAIM_SPARE));
    if (!a->block && !a->heap->pinned)
        (void)gx_stores_sample(a->heap, NULL);
    if (a->request.size <= a->heap->capacity)
        GX_TRY(grow_and_take(a, gx_heap_limit(a->heap)));
    if (a->block || hopeless(a))
        return GPUCTX_OK;
    a->heap->budget->starving++;
    gx_reclaim how = a->heap->pinned ? GX_RECLAIM_ALL : GX_RECLAIM_MOST;
    gpuctx_status status = recover(a, how);
    for (uint64_t waited = 0, start = gx_now_ns();
         status == GPUCTX_OK && !a->block && a->in_flight && waited < a->turn_ns;
         waited = gx_now_ns() - start) {
        gx_pause(waited);
        status = recover(a, how);
    }
    if (status == GPUCTX_OK && !a->block && !a->in_flight && how != GX_RECLAIM_ALL)
        status = recover(a, GX_RECLAIM_ALL);
    a->heap->budget->starving--;
    return status;
}

gpuctx_status gx_heap_supply(gx_heap *heap, const gx_request *request, gx_block **block)
{
    GX_TRY(gx_heap_take_idle(heap, request, block));
    if (*block)
        return GPUCTX_OK;
    GX_NO_CANCEL();
    bool callback_exhausted = false;
    uint64_t astray_since = 0;
    for (uint64_t waited = 0, next_turn = PATIENCE_NS, start = gx_now_ns();;) {
        attempt a = {.heap = heap, .request = *request};
        a.hopeful = waited - astray_since < ASTRAY_GRACE_NS;
        /* Under steady traffic something is always in flight. So now and then a request that has
         * waited long keeps the others out, for a bounded time, while their blocks come back. */
        if (waited > next_turn) {
            a.turn_ns = waited / 2;
            next_turn = 4 * waited;
        }
        /* Read first, so that a graph which ends during this try earns another. */
        bool graph_ending = gx_graphs_ending[heap->device->index];
        gx_graphs_reap();
        gpuctx_status status = try_once(&a);
        *block = a.block;
        if (a.block || status != GPUCTX_OK)
            return status;
        if (request->no_wait)
            return GPUCTX_NOT_READY;
        waited = gx_now_ns() - start;
        a.in_flight |= graph_ending && request->size <= gx_min(gx_heap_limit(heap), heap->capacity);
        astray_since = a.astray ? astray_since : waited;
        GX_TRY(gx_process_check());
        GX_TRY(gx_check(heap->device, heap->device->lost, "earlier work"));
        if (heap->device->sealed && (!a.in_flight || waited > SEALED_GRACE_NS))
            return gx_fail_sealed(heap, request->size);
        if (a.in_flight)
            gx_pause(waited);
        else if (!gx_oom_callback_run(heap, request->size, &callback_exhausted))
            return gx_fail_out_of_memory(heap, request->size);
    }
}
