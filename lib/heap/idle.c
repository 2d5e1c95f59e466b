#include "heap/idle.h"

#include "base/lock.h"
#include "base/options.h"
#include "device/guard.h"
#include "heap/pending.h"

enum { QUICK_POLL = 8 };

static gx_block *extend_tail(gx_arena *idle, const gx_request *request)
{
    gx_block *next = request->tail_end ? gx_arena_starting_at(idle, request->tail_end) : NULL;
    if (!next || next->segment->start == request->tail_end)
        return NULL;
    uintptr_t start = gx_round_up(request->tail_start, request->alignment);
    if (start + request->size > gx_block_end(next) || start + request->size <= request->tail_end)
        return NULL;
    uintptr_t end = gx_min(start + gx_max(request->size, request->chunk), gx_block_end(next));
    return gx_arena_cut(idle, next, request->tail_end, end - request->tail_end);
}

gpuctx_status gx_heap_cut_idle(gx_heap *heap, const gx_request *request, bool thorough,
                               gx_block **block)
{
    gx_arena *idle = &heap->idle;
    GX_LOCKED(&heap->lock);
    if (!gx_spares_ready(&idle->spares))
        return gx_fail_host_memory();
    *block = extend_tail(idle, request);
    if (*block)
        return GPUCTX_OK;
    size_t wanted = gx_max(request->size, request->chunk);
    gx_block *from = gx_arena_find(idle, wanted, request->alignment, thorough);
    /* A large chunk is asked for to save trips, and a half or a quarter still saves some. */
    while (!from && request->sheds && wanted / 2 > gx_max(request->size, GX_PAGE_BYTES)) {
        wanted = gx_round_up(wanted / 2, GX_LARGE_UNIT);
        from = gx_arena_find(idle, wanted, request->alignment, false);
    }
    if (!from && wanted > request->size)
        from = gx_arena_find(idle, request->size, request->alignment, thorough);
    if (from) {
        uintptr_t start = gx_round_up(gx_peek(from->start), request->alignment);
        *block = gx_arena_cut(idle, from, start, gx_min(wanted, gx_block_end(from) - start));
    }
    return GPUCTX_OK;
}

bool gx_heap_over_limit(const gx_heap *heap)
{
    return gx_peek(heap->budget->held) > gx_heap_limit(heap);
}

gpuctx_status gx_heap_take_idle(gx_heap *heap, const gx_request *request, gx_block **block)
{
    *block = NULL;
    if (gx_peek(heap->budget->starving) || gx_heap_over_limit(heap))
        return GPUCTX_OK;
    GX_TRY(gx_heap_cut_idle(heap, request, false, block));
    if (*block || !gx_peek(heap->pending_bytes))
        return GPUCTX_OK;
    GX_TRY(gx_batches_poll(heap, QUICK_POLL));
    return gx_heap_cut_idle(heap, request, false, block);
}

void gx_heap_settle(gx_heap *heap)
{
    if (!heap || heap->backing->release_waits)
        return;
    size_t limit = gx_max(gx_option_limit(GX_OPT_IDLE_LIMIT, heap->capacity), heap->reserved);
    if (gx_peek(heap->idle.bytes) + gx_peek(heap->pending_bytes) <= limit || heap->device->sealed ||
        pthread_mutex_trylock(&heap->budget->lock) != 0)
        return;
    GX_PROFILE("release idle pages");
    (void)gx_batches_poll(heap, SIZE_MAX);
    size_t idle = heap->idle.bytes;
    if (idle > limit)
        (void)heap->backing->release(heap, idle - limit);
    pthread_mutex_unlock(&heap->budget->lock);
}
