/* Serving a request from memory that other streams still use, by ordering its stream after them. */
#include "pool/store.h"

typedef struct search {
    gx_heap *heap;
    const gx_request *request;
    uint64_t id;
    bool own_only; /* accept no batch that another stream holds up */
} search;

static gx_batch *batch_of(const gx_block *block)
{
    uintptr_t owner = gx_peek(block->owner);
    return (owner & GX_OWNER_FLAGS) == GX_IN_BATCH ? (gx_batch *)(owner - GX_IN_BATCH) : NULL;
}

static bool acceptable(const search *s, const gx_batch *batch)
{
    for (const gx_dependency *hold = batch->holds; s->own_only && hold; hold = hold->next)
        if (hold->fence && hold->fence->stream != s->request->stream && !hold->fence->passed)
            return false;
    return true;
}

/* The idle or pending block next to `block`. Only this heap's lock store changes the records of a
 * segment's idle and pending blocks, so one whose range lies in the segment is safe to follow. */
static gx_block *neighbour(const search *s, const gx_block *block, bool after)
{
    uintptr_t edge = after ? gx_block_end(block) : gx_peek(block->start);
    const gx_segment *segment = block->segment;
    if (edge == (after ? segment->start + segment->size : segment->start))
        return NULL;
    gx_block *other = gx_map_load(after ? &gx_map_at(edge)->starts : &gx_map_at(edge)->ends);
    if (!other)
        return NULL;
    uintptr_t owner = other->owner;
    if (edge != (after ? other->start : other->start + other->size) || other->owner != owner)
        return NULL;
    if (owner == (uintptr_t)&s->heap->idle)
        return other;
    bool pending = (owner & GX_OWNER_FLAGS) == GX_IN_BATCH;
    return pending && acceptable(s, (const gx_batch *)(owner - GX_IN_BATCH)) ? other : NULL;
}

static bool serves(const search *s, const gx_block *first, const gx_block *last)
{
    return gx_round_up(gx_peek(first->start), s->request->alignment) + s->request->size <=
           gx_block_end(last);
}

/* The shortest run that ends where one from `first` would first be long enough. */
static bool run_from(const search *s, gx_block **first, gx_block **last)
{
    for (*last = *first; *last && !serves(s, *first, *last);)
        *last = neighbour(s, *last, true);
    if (!*last)
        return false;
    while (*first != *last) {
        gx_block *next = neighbour(s, *first, true);
        if (!next || !serves(s, next, *last))
            break;
        *first = next;
    }
    return true;
}

static bool find_run(const search *s, gx_block **first, gx_block **last)
{
    GX_LIST_FOR_EACH (link, &s->heap->pending) {
        const gx_batch *batch = GX_CONTAINER(link, gx_batch, link);
        for (gx_block *each = acceptable(s, batch) ? batch->blocks : NULL; each;
             each = each->next) {
            /* Start only from the leftmost pending block of a run, so each is walked once. */
            gx_block *before = neighbour(s, each, false);
            if (before && (batch_of(before) || neighbour(s, before, false)))
                continue;
            *first = before ? before : each;
            if (run_from(s, first, last))
                return true;
        }
    }
    return false;
}

static gx_batch *pin_unordered(const search *s, gx_block *first, const gx_block *last)
{
    gx_batch *list = NULL;
    for (gx_block *each = first; each; each = each == last ? NULL : neighbour(s, each, true)) {
        gx_batch *batch = batch_of(each);
        if (batch && batch->ordered_for != s->id) {
            batch->ordered_for = s->id;
            batch->pins++;
            batch->next_to_order = list;
            list = batch;
        }
    }
    return list;
}

static gpuctx_status order_after(const search *s, const gx_batch *list)
{
    for (; list; list = list->next_to_order)
        for (const gx_dependency *hold = list->holds; hold; hold = hold->next)
            if (hold->fence)
                GX_TRY(gx_fence_order(hold->fence, s->heap->device, s->request->stream));
    /* What the request does not need of the run stays in the asker's cache. */
    gx_store *asker = s->request->asker;
    if (!asker || !asker->shared)
        return GPUCTX_OK;
    gx_store_enter(asker);
    gpuctx_status status = gx_store_renew_fence(asker, s->request->stream);
    gx_store_leave(asker);
    return status;
}

static gx_block *take_run(const search *s, gx_block *first, const gx_block *last, gx_link *finished)
{
    size_t size = gx_block_end(last) - gx_peek(first->start);
    for (gx_block *next, *each = first; each; each = next) {
        next = each == last ? NULL : neighbour(s, each, true);
        gx_batch *batch = batch_of(each);
        if (batch) {
            batch->pins++;
            gx_batch_remove_block(batch, each);
            gx_batch_unpin(batch, finished);
        } else {
            gx_arena_remove(&s->heap->idle, each);
        }
        if (each != first)
            gx_spares_push(&s->heap->idle.spares, each);
    }
    gx_poke(first->size, size);
    return first;
}

gpuctx_status gx_batches_take_busy(gx_heap *heap, const gx_request *request, gx_block **block)
{
    static _Atomic uint64_t searches;
    search s = {heap, request, ++searches, true};
    gx_link finished;
    gx_list_init(&finished);
    gpuctx_status status = GPUCTX_OK;
    pthread_mutex_lock(&heap->lock);
    while (status == GPUCTX_OK && !*block) {
        gx_block *first = NULL;
        gx_block *last = NULL;
        if (!find_run(&s, &first, &last)) {
            if (!s.own_only)
                break;
            s.own_only = false;
            continue;
        }
        gx_batch *unordered = pin_unordered(&s, first, last);
        if (!unordered) {
            *block = take_run(&s, first, last, &finished);
            continue;
        }
        /* The run may change while the lock is dropped, so it is looked for again. */
        pthread_mutex_unlock(&heap->lock);
        status = order_after(&s, unordered);
        pthread_mutex_lock(&heap->lock);
        for (; unordered; unordered = unordered->next_to_order)
            gx_batch_unpin(unordered, &finished);
    }
    pthread_mutex_unlock(&heap->lock);
    gx_batches_end(&finished);
    return status;
}
