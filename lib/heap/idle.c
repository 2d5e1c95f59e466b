#include "heap/idle.h"

#include "base/lock.h"
#include "base/options.h"
#include "device/guard.h"
#include "heap/pending.h"

/* Deferrals that a quick look polls; each costs a driver call. */
enum { QUICK_POLL = 8 };

/* Without this, peak held rises by up to a tenth on the traces of the benchmarks. */
static gx_block *lengthen_tail(gx_heap *heap, const gx_request *request)
{
    gx_block *next =
        request->tail_end ? gx_arena_starting_at(&heap->idle, request->tail_end) : NULL;
    if (!next || next->segment->start == request->tail_end)
        return NULL;
    uintptr_t start = gx_round_up(request->tail_start, request->alignment);
    if (start + request->size > gx_block_end(next) || start + request->size <= request->tail_end)
        return NULL;
    uintptr_t end = gx_min(start + gx_max(request->size, request->refill), gx_block_end(next));
    return gx_heap_cut(heap, next, request->tail_end, end - request->tail_end);
}

static gpuctx_status cut(gx_heap *heap, const gx_request *request, bool has_budget_lock,
                         gx_block **block)
{
    gx_arena *idle = &heap->idle;
    GX_LOCKED(&heap->lock);
    /* Read under the lock: whoever is short of memory then finds all that we took in transit. */
    if (!has_budget_lock && heap->budget->shortage)
        return GPUCTX_OK;
    if (!gx_spares_ready(&idle->spares))
        return gx_fail_host_memory();
    if ((*block = lengthen_tail(heap, request)))
        return GPUCTX_OK;
    size_t wanted = gx_max(request->size, request->refill);
    gx_block *from = gx_arena_find(idle, wanted, request->alignment, has_budget_lock);
    /* A large refill is asked for to save trips, and a half or a quarter still saves some. */
    while (!from && request->takes_part && wanted / 2 > gx_max(request->size, GX_PAGE_BYTES)) {
        wanted = gx_round_up(wanted / 2, GX_LARGE_UNIT);
        from = gx_arena_find(idle, wanted, request->alignment, false);
    }
    if (!from && wanted > request->size)
        from = gx_arena_find(idle, request->size, request->alignment, has_budget_lock);
    if (from) {
        uintptr_t start = gx_round_up(gx_peek(from->start), request->alignment);
        *block = gx_heap_cut(heap, from, start, gx_min(wanted, gx_block_end(from) - start));
    }
    return GPUCTX_OK;
}

gpuctx_status gx_heap_take_idle(gx_heap *heap, const gx_request *request, gx_block **block)
{
    return cut(heap, request, true, block);
}

gpuctx_status gx_heap_try_idle(gx_heap *heap, const gx_request *request, gx_block **block)
{
    if (gx_heap_over_limit(heap))
        return GPUCTX_OK;
    GX_TRY(cut(heap, request, false, block));
    if (*block || !gx_peek(heap->pending))
        return GPUCTX_OK;
    GX_TRY(gx_pending_poll(heap, QUICK_POLL));
    return cut(heap, request, false, block);
}

void gx_heap_settle(gx_heap *heap)
{
    if (!heap || heap->backing->release_waits)
        return;
    size_t limit = gx_max(gx_option_limit(GX_OPT_IDLE_LIMIT, heap->capacity), heap->reserved);
    if (gx_peek(heap->idle.bytes) + gx_peek(heap->pending) <= limit || heap->device->sealed ||
        pthread_mutex_trylock(&heap->budget->lock) != 0)
        return;
    GX_PROFILE("release idle pages");
    (void)gx_pending_poll(heap, SIZE_MAX);
    size_t idle = heap->idle.bytes;
    if (idle > limit)
        (void)heap->backing->release(heap, idle - limit);
    pthread_mutex_unlock(&heap->budget->lock);
}
