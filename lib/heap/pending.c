#include "heap/pending.h"

#include "base/lock.h"

/* A quick poll must not walk all that has queued up behind a slow stream. */
enum { BUSY_STREAMS = 16, MOST_SKIPPED = 64 };

void gx_deferrals_cancel(gx_link *list)
{
    GX_LIST_FOR_EACH (link, list)
        (void)gx_deferral_cancel(GX_DEFERRAL_OF(link));
}

static bool may_be_busy(const gx_deferral *deferral)
{
    for (const gx_dependency *each = deferral->after; each; each = each->next)
        if (each->fence && !each->fence->passed)
            return true;
    return false;
}

void gx_pending_add(gx_deferral *deferral)
{
    gx_heap *heap = deferral->heap;
    if (heap->dead) {
        (void)gx_deferral_cancel(deferral);
        return;
    }
    if (!deferral->blocks || !may_be_busy(deferral)) {
        gx_heap_put_idle(heap, gx_deferral_cancel(deferral));
        return;
    }
    GX_LOCKED(&heap->lock);
    heap->pending += gx_heap_uncount(heap, deferral->blocks);
    for (gx_block *prev = NULL, *each = deferral->blocks; each; prev = each, each = each->next) {
        each->prev = prev;
        gx_poke(each->owner, (uintptr_t)deferral | GX_PENDING);
        gx_map_file_edges(each);
    }
    gx_list_append(&heap->deferrals, &deferral->link);
}

static void retire_if_spent(gx_deferral *deferral, gx_link *spent)
{
    if (deferral->blocks || deferral->pollers)
        return;
    gx_list_remove(&deferral->link);
    gx_list_append(spent, &deferral->link);
}

void gx_pending_remove(gx_block *block, gx_link *spent)
{
    gx_deferral *deferral = gx_owner_deferral(gx_peek(block->owner));
    if (block->next)
        block->next->prev = block->prev;
    if (block->prev)
        block->prev->next = block->next;
    else
        deferral->blocks = block->next;
    gx_poke(block->owner, GX_IN_TRANSIT);
    deferral->heap->pending -= gx_peek(block->size);
    deferral->heap->in_transit += gx_peek(block->size);
    retire_if_spent(deferral, spent);
}

static void make_idle(gx_heap *heap, gx_deferral *deferral)
{
    heap->pending -= gx_blocks_bytes(deferral->blocks);
    gx_arena_put_list(&heap->idle, deferral->blocks);
    deferral->blocks = NULL;
}

/* A stream that is not done with one deferral is not done with its later ones. */
typedef struct busy_streams {
    gpuctx_stream streams[BUSY_STREAMS];
    size_t count;
} busy_streams;

static bool known_busy(const busy_streams *busy, const gx_deferral *deferral)
{
    for (const gx_dependency *each = deferral->after; each; each = each->next)
        for (size_t i = 0; each->fence && i < busy->count; i++)
            if (busy->streams[i] == each->fence->stream && !each->fence->passed)
                return true;
    return false;
}

static gpuctx_status poll_fences(const gx_deferral *deferral, busy_streams *busy)
{
    for (const gx_dependency *each = deferral->after; each; each = each->next) {
        gpuctx_status status = each->fence ? gx_fence_poll(each->fence) : GPUCTX_OK;
        if (status == GPUCTX_NOT_READY && busy->count < BUSY_STREAMS &&
            !gx_is_default_stream(each->fence->stream))
            busy->streams[busy->count++] = each->fence->stream;
        GX_TRY(status);
    }
    return GPUCTX_OK;
}

gpuctx_status gx_pending_poll(gx_heap *heap, size_t most)
{
    if (!gx_peek(heap->pending))
        return GPUCTX_OK;
    bool quick = most != SIZE_MAX;
    size_t skips_left = quick ? MOST_SKIPPED : SIZE_MAX;
    busy_streams busy = {.count = 0};
    gx_link spent = {&spent, &spent};
    gpuctx_status status = GPUCTX_OK;
    pthread_mutex_lock(&heap->lock);
    for (gx_link *link = heap->deferrals.next;
         link != &heap->deferrals && most && skips_left && status == GPUCTX_OK;) {
        gx_deferral *deferral = GX_DEFERRAL_OF(link);
        if ((quick && deferral->pollers) || known_busy(&busy, deferral)) {
            link = link->next;
            skips_left--;
            continue;
        }
        most--;
        deferral->pollers++;
        pthread_mutex_unlock(&heap->lock);
        status = poll_fences(deferral, &busy);
        pthread_mutex_lock(&heap->lock);
        deferral->pollers--;
        if (status == GPUCTX_OK)
            make_idle(heap, deferral);
        else if (status == GPUCTX_NOT_READY)
            status = GPUCTX_OK;
        link = link->next;
        retire_if_spent(deferral, &spent);
    }
    pthread_mutex_unlock(&heap->lock);
    gx_deferrals_cancel(&spent);
    return status;
}

/* The map still leads to these records, and a new heap may get the same addresses. */
void gx_pending_abandon(gx_heap *heap)
{
    GX_LIST_FOR_EACH (link, &heap->deferrals)
        for (gx_block *each = gx_deferral_cancel(GX_DEFERRAL_OF(link)); each; each = each->next)
            each->owner = GX_UNUSED;
    heap->pending = 0;
}
