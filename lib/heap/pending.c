/* A stream passes its fences in order. So the awaited fences are in one queue for each stream, and
 * a poll asks only about the front of each, however much has piled up behind. A queue is a ring of
 * `in_queue` links, and its front stands for it in the heap's list. */
#include "heap/pending.h"

#include "base/lock.h"

#define FRONT_OF(each) GX_CONTAINER(each, gx_dependency, as_front)

void gx_deferrals_cancel(gx_link *list)
{
    GX_LIST_FOR_EACH (link, list)
        (void)gx_deferral_cancel(GX_DEFERRAL_OF(link));
}

gx_dependency *gx_pending_front(gx_heap *heap, const gx_device *device, gpuctx_stream key)
{
    for (gx_link *link = heap->queues.prev; link != &heap->queues; link = link->prev) {
        gx_dependency *front = FRONT_OF(link);
        if (front->fence->stream == key && front->fence->device == device)
            return front;
    }
    return NULL;
}

gpuctx_status gx_pending_fences(gx_heap *heap, gx_dependency **list)
{
    GX_LOCKED(&heap->lock);
    GX_LIST_FOR_EACH (link, &heap->deferrals)
        for (const gx_dependency *each = GX_DEFERRAL_OF(link)->after; each; each = each->next)
            if (each->deferral)
                GX_TRY(gx_dependencies_push(list,
                                            (gx_dependency){.fence = gx_fence_share(each->fence)}));
    return GPUCTX_OK;
}

static void enqueue(gx_deferral *deferral, gx_dependency *awaited)
{
    gx_heap *heap = deferral->heap;
    gx_dependency *front = gx_pending_front(heap, awaited->fence->device, awaited->fence->stream);
    awaited->deferral = deferral;
    deferral->awaited++;
    gx_list_init(&awaited->in_queue);
    gx_list_init(&awaited->as_front);
    if (front) {
        gx_list_append(&front->in_queue, &awaited->in_queue);
    } else {
        gx_list_append(&heap->queues, &awaited->as_front);
        heap->queue_count++;
    }
}

/* NOLINTBEGIN(clang-analyzer-core.NullDereference): what is dequeued is in no queue any more */
static void dequeue(gx_deferral *deferral, gx_dependency *awaited)
{
    if (gx_list_empty(&awaited->in_queue))
        deferral->heap->queue_count--;
    else if (!gx_list_empty(&awaited->as_front))
        gx_list_append(&awaited->as_front, &GX_QUEUED(awaited->in_queue.next)->as_front);
    gx_list_remove(&awaited->as_front);
    gx_list_remove(&awaited->in_queue);
    deferral->awaited--;
    awaited->deferral = NULL;
}
/* NOLINTEND(clang-analyzer-core.NullDereference) */

static void retire(gx_deferral *deferral, gx_link *spent)
{
    for (gx_dependency *each = deferral->after; each; each = each->next)
        if (each->deferral)
            dequeue(deferral, each);
    gx_list_remove(&deferral->link);
    gx_list_append(spent, &deferral->link);
}

static bool make_pending(gx_deferral *deferral)
{
    gx_heap *heap = deferral->heap;
    GX_LOCKED(&heap->lock);
    for (gx_dependency *each = deferral->after; each; each = each->next)
        if (each->fence && !each->fence->passed)
            enqueue(deferral, each);
    if (!deferral->awaited) {
        (void)gx_heap_uncount(heap, deferral->blocks);
        gx_arena_put_list(&heap->idle, deferral->blocks);
        return false;
    }
    heap->pending += gx_heap_uncount(heap, deferral->blocks);
    for (gx_block *prev = NULL, *each = deferral->blocks; each; prev = each, each = each->next) {
        each->prev = prev;
        gx_poke(each->owner, (uintptr_t)deferral | GX_PENDING);
        gx_map_file_edges(each);
    }
    gx_list_append(&heap->deferrals, &deferral->link);
    return true;
}

void gx_pending_add(gx_deferral *deferral)
{
    if (deferral->heap->dead || !deferral->blocks || !make_pending(deferral))
        (void)gx_deferral_cancel(deferral);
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
    if (!deferral->blocks)
        retire(deferral, spent);
}

static void pass(gx_heap *heap, gx_dependency *awaited, gx_link *spent)
{
    gx_deferral *deferral = awaited->deferral;
    dequeue(deferral, awaited);
    if (deferral->awaited)
        return;
    heap->pending -= gx_blocks_bytes(deferral->blocks);
    gx_arena_put_list(&heap->idle, deferral->blocks);
    retire(deferral, spent);
}

/* Polls the first queue's front, without the heap's lock. The queue goes last meanwhile, so that
 * other threads poll other streams, and comes first again if there may be more to be had. */
static gpuctx_status poll_first(gx_heap *heap, bool quick)
{
    gx_dependency *front = FRONT_OF(heap->queues.next);
    gx_list_remove(&front->as_front);
    gx_list_append(&heap->queues, &front->as_front);
    if (quick && front->being_polled)
        return GPUCTX_NOT_READY;
    front->being_polled = true;
    gx_fence *fence = gx_fence_share(front->fence);
    const gx_device *device = fence->device;
    gpuctx_stream key = fence->stream;
    pthread_mutex_unlock(&heap->lock);
    gpuctx_status status = gx_fence_poll(fence);
    gx_fence_drop(fence);
    pthread_mutex_lock(&heap->lock);
    if (!(front = gx_pending_front(heap, device, key)))
        return status;
    front->being_polled = false;
    if (status == GPUCTX_OK) {
        gx_list_remove(&front->as_front);
        gx_list_append(heap->queues.next, &front->as_front);
    }
    return status;
}

gpuctx_status gx_pending_poll(gx_heap *heap, size_t most, size_t most_busy)
{
    if (!gx_peek(heap->pending))
        return GPUCTX_OK;
    bool quick = most != SIZE_MAX;
    gx_link spent = {&spent, &spent};
    gpuctx_status status = GPUCTX_OK;
    pthread_mutex_lock(&heap->lock);
    for (size_t busy = 0; status == GPUCTX_OK && busy < gx_min(most_busy, heap->queue_count);) {
        gx_dependency *front = FRONT_OF(heap->queues.next);
        if (front->fence->passed) {
            pass(heap, front, &spent);
        } else if (!most--) {
            break;
        } else if ((status = poll_first(heap, quick)) == GPUCTX_NOT_READY) {
            status = GPUCTX_OK;
            busy++;
        }
    }
    pthread_mutex_unlock(&heap->lock);
    gx_deferrals_cancel(&spent);
    return status;
}

void gx_pending_abandon(gx_heap *heap)
{
    gx_deferrals_cancel(&heap->deferrals);
    gx_list_init(&heap->queues);
    heap->pending = heap->queue_count = 0;
}
