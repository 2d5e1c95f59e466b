/* A stream passes its fences in order. So the awaited fences are in one queue for each stream, and
 * a poll asks only about the front of each, however much has piled up behind. An owed fence would
 * hold its stream's queue up, and has one apart. A queue is a ring of `in_queue` links, and its
 * front stands for it in the waitlist. */
#include "heap/pending.h"

typedef struct queue_key {
    const gx_device *device;
    gpuctx_stream stream;
    const gx_fence *apart; /* only compared */
} queue_key;

static queue_key key_of(const gx_fence *fence, bool apart)
{
    return (queue_key){fence->device, fence->stream, apart ? fence : NULL};
}

static gx_dependency *front_of(gx_waitlist *list, queue_key key)
{
    GX_ASSERT(gx_holds(list->lock));
    for (gx_link *link = list->queues.prev; link != &list->queues; link = link->prev) {
        gx_dependency *front = GX_QUEUED(link, as_front);
        queue_key other = key_of(front->on_fence.fence, front->on_fence.awaited.apart);
        if (other.stream == key.stream && other.device == key.device && other.apart == key.apart)
            return front;
    }
    return NULL;
}

static bool is_older(const gx_dependency *a, const gx_dependency *b)
{
    return a->on_fence.fence->serial < b->on_fence.fence->serial;
}

static void enqueue(gx_waitlist *list, gx_deferral *deferral, gx_dependency *dependency)
{
    gx_awaited *place = &dependency->on_fence.awaited;
    GX_ASSERT(dependency->kind == GX_ON_FENCE && !place->deferral);
    *place = (gx_awaited){deferral, .apart = gx_fence_is_owed(dependency->on_fence.fence)};
    gx_dependency *front = front_of(list, key_of(dependency->on_fence.fence, place->apart));
    deferral->awaited++;
    gx_list_init(&place->in_queue);
    gx_list_init(&place->as_front);
    if (!front) {
        gx_list_append(&list->queues, &place->as_front);
        list->queue_count++;
        return;
    }
    gx_link *later = &front->on_fence.awaited.in_queue;
    if (!place->apart && is_older(dependency, front)) {
        gx_list_append(&front->on_fence.awaited.as_front, &place->as_front);
        gx_list_remove(&front->on_fence.awaited.as_front);
    } else {
        while (!place->apart && is_older(dependency, GX_QUEUED(later->prev, in_queue)))
            later = later->prev;
    }
    gx_list_append(later, &place->in_queue);
}

/* NOLINTBEGIN(clang-analyzer-core.NullDereference): what is dequeued is in no queue any more */
static gx_deferral *dequeue(gx_waitlist *list, gx_dependency *dependency)
{
    gx_awaited *place = &dependency->on_fence.awaited;
    gx_deferral *deferral = place->deferral;
    GX_ASSERT(gx_holds(list->lock) && deferral->awaited && list->queue_count);
    if (gx_list_empty(&place->in_queue))
        list->queue_count--;
    else if (!gx_list_empty(&place->as_front))
        gx_list_append(&place->as_front,
                       &GX_QUEUED(place->in_queue.next, in_queue)->on_fence.awaited.as_front);
    gx_list_remove(&place->as_front);
    gx_list_remove(&place->in_queue);
    deferral->awaited--;
    place->deferral = NULL;
    return deferral;
}
/* NOLINTEND(clang-analyzer-core.NullDereference) */

bool gx_waitlist_add(gx_waitlist *list, gx_deferral *deferral)
{
    GX_ASSERT(gx_holds(list->lock) && !deferral->awaited && gx_list_empty(&deferral->link));
    for (gx_dependency *each = deferral->after; each; each = each->next)
        if (gx_fence_of(each))
            enqueue(list, deferral, each);
    if (deferral->awaited)
        gx_list_append(&list->deferrals, &deferral->link);
    return deferral->awaited;
}

static void retire(gx_waitlist *list, gx_deferral *deferral, gx_link *spent)
{
    for (gx_dependency *each = deferral->after; each; each = each->next)
        if (each->kind == GX_ON_FENCE && each->on_fence.awaited.deferral)
            (void)dequeue(list, each);
    GX_ASSERT(!deferral->awaited);
    gx_list_remove(&deferral->link);
    gx_list_append(spent, &deferral->link);
}

void gx_waitlist_empty(gx_waitlist *list, gx_link *spent)
{
    GX_LIST_FOR_EACH (link, &list->deferrals)
        retire(list, GX_DEFERRAL_OF(link), spent);
    GX_ASSERT(!list->queue_count);
}

static void pass(gx_waitlist *list, gx_dependency *front, gx_link *spent)
{
    gx_deferral *deferral = dequeue(list, front);
    if (deferral->awaited)
        return;
    if (deferral->kind == GX_OF_BLOCKS) {
        deferral->blocks.heap->pending -= gx_blocks_bytes(deferral->blocks.list);
        gx_arena_put_list(&deferral->blocks.heap->idle, deferral->blocks.list);
    }
    retire(list, deferral, spent);
}

/* The lock is let go meanwhile. */
static gpuctx_status poll_fence(gx_waitlist *list, gx_fence *fence)
{
    gx_fence_share(fence);
    gx_lock_drop(list->lock);
    gpuctx_status status = gx_fence_poll(fence);
    gx_fence_drop(fence);
    gx_lock_take(list->lock);
    return status;
}

static void move_queue(gx_dependency *front, gx_link *before)
{
    gx_list_remove(&front->on_fence.awaited.as_front);
    gx_list_append(before, &front->on_fence.awaited.as_front);
}

/* A queue goes last while it is polled, so that other threads poll other streams. It comes first
 * again if there may be more to be had. One that was apart and is busy joins its stream's. */
static gpuctx_status poll_front(gx_waitlist *list, gx_dependency *front)
{
    queue_key key = key_of(front->on_fence.fence, front->on_fence.awaited.apart);
    front->on_fence.awaited.being_polled = true;
    gpuctx_status status = poll_fence(list, front->on_fence.fence);
    for (bool joined = true; joined && (front = front_of(list, key));) {
        front->on_fence.awaited.being_polled = false;
        joined = status != GPUCTX_OK && key.apart && !gx_fence_is_owed(front->on_fence.fence);
        if (joined)
            enqueue(list, dequeue(list, front), front);
        else if (status == GPUCTX_OK && list->queues.next != &front->on_fence.awaited.as_front)
            move_queue(front, list->queues.next);
    }
    return status;
}

gpuctx_status gx_waitlist_poll(gx_waitlist *list, size_t most, size_t most_busy, gx_link *spent)
{
    GX_ASSERT(gx_holds(list->lock));
    bool quick = most != SIZE_MAX;
    for (size_t busy = 0, left = list->queue_count;
         left && list->queue_count && busy < most_busy;) {
        gx_dependency *front = GX_QUEUED(list->queues.next, as_front);
        if (!gx_fence_of(front)) {
            pass(list, front, spent);
            continue;
        }
        bool skipped = gx_fence_is_owed(front->on_fence.fence) ||
                       (quick && front->on_fence.awaited.being_polled);
        if (!skipped && !most--)
            break;
        move_queue(front, &list->queues);
        gpuctx_status status = skipped ? GPUCTX_NOT_READY : poll_front(list, front);
        if (status != GPUCTX_NOT_READY)
            GX_TRY(status);
        left -= status == GPUCTX_NOT_READY;
        busy += status == GPUCTX_NOT_READY && (quick || !skipped);
    }
    return GPUCTX_OK;
}

void gx_waitlist_collect(gx_waitlist *list, gx_link *spent)
{
    GX_ASSERT(gx_holds(list->lock));
    uint64_t answers = gx_answers;
    for (gx_link *busy = &list->queues;
         list->answers_seen != answers && busy->next != &list->queues;)
        if (gx_fence_of(GX_QUEUED(busy->next, as_front)))
            busy = busy->next;
        else
            pass(list, GX_QUEUED(busy->next, as_front), spent);
    list->answers_seen = answers;
}

void gx_deferrals_cancel(gx_link *list)
{
    GX_ASSERT(gx_holds_none_from(GX_RANK_HEAP));
    GX_LIST_FOR_EACH (link, list)
        gx_deferral_cancel(GX_DEFERRAL_OF(link));
}

static bool make_pending(gx_heap *heap, gx_deferral *deferral)
{
    gx_block *list = deferral->blocks.list;
    GX_LOCKED(&heap->lock);
    size_t bytes = gx_heap_uncount(heap, list);
    if (!gx_waitlist_add(&heap->waiting, deferral)) {
        gx_arena_put_list(&heap->idle, list);
        return false;
    }
    heap->pending += bytes;
    deferral->blocks.serial = ++heap->last_serial;
    for (gx_block *prev = NULL, *each = list; each; prev = each, each = each->next) {
        GX_ASSERT(gx_state_of(each) == GX_IN_TRANSIT || gx_state_of(each) == GX_RETAINED);
        each->prev = prev;
        gx_poke(each->owner, (uintptr_t)deferral | GX_PENDING);
        gx_map_file_edges(each);
    }
    return true;
}

void gx_pending_add(gx_deferral *deferral)
{
    GX_ASSERT(deferral->kind == GX_OF_BLOCKS);
    gx_heap *heap = deferral->blocks.heap;
    if (heap->dead || !deferral->blocks.list || !make_pending(heap, deferral))
        gx_deferral_cancel(deferral);
}

gpuctx_status gx_pending_poll(gx_heap *heap, size_t most, size_t most_busy)
{
    if (!gx_peek(heap->pending))
        return GPUCTX_OK;
    gx_link spent __attribute__((cleanup(gx_deferrals_cancel))) = {&spent, &spent};
    GX_LOCKED(&heap->lock);
    return gx_waitlist_poll(&heap->waiting, most, most_busy, &spent);
}

bool gx_pending_is_coming(const gx_heap *heap, uint64_t serial)
{
    GX_ASSERT(gx_holds(&heap->lock));
    GX_LIST_FOR_EACH (link, &heap->waiting.deferrals)
        if (!gx_dependencies_are_stuck(GX_DEFERRAL_OF(link)->after))
            return GX_DEFERRAL_OF(link)->blocks.serial <= serial;
    return false;
}

void gx_pending_remove(gx_block *block, gx_link *spent)
{
    gx_deferral *deferral = gx_owner_deferral(gx_peek(block->owner));
    gx_heap *heap = deferral->blocks.heap;
    GX_ASSERT(gx_holds(&heap->lock) && gx_peek(block->size) <= heap->pending);
    if (block->next)
        block->next->prev = block->prev;
    if (block->prev)
        block->prev->next = block->next;
    else
        deferral->blocks.list = block->next;
    gx_poke(block->owner, GX_IN_TRANSIT);
    heap->pending -= gx_peek(block->size);
    heap->in_transit += gx_peek(block->size);
    if (!deferral->blocks.list)
        retire(&heap->waiting, deferral, spent);
}
