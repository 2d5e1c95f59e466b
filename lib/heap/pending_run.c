/* Finding memory that other streams still use, for a request whose stream can wait for them. */
#include "heap/pending.h"

typedef struct search {
    gx_heap *heap;
    const gx_request *request;
    gx_run_choice choice;
    size_t visits_left; /* of blocks */
    gx_block *best;     /* starts the shortest run so far that serves */
    size_t best_bytes;
} search;

/* Where the alternative to a stream's own memory is growth, the search is worth what that costs. */
enum { LEAST_VISITS = 256, BYTES_PER_VISIT = 4096 };

static bool is_own(const search *s, const gx_fence *fence)
{
    return fence->stream == gx_stream_key(s->request->stream) && fence->device == s->heap->device;
}

/* No stream can wait for a fence that is owed. */
static bool acceptable(const search *s, const gx_deferral *deferral)
{
    for (const gx_dependency *each = deferral->after; each; each = each->next) {
        const gx_fence *fence = gx_fence_of(each);
        if (fence && (gx_fence_is_owed(fence) || (s->choice != GX_ANY_RUN && !is_own(s, fence))))
            return false;
    }
    return true;
}

/* The idle or pending block next to `block`. Only a thread with the heap's lock changes the records
 * of a segment's idle and pending blocks, so one whose range lies in the segment is safe to follow.
 */
static gx_block *neighbour(const search *s, const gx_block *block, bool after)
{
    GX_ASSERT(gx_holds(&s->heap->lock));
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
    const gx_deferral *deferral = gx_owner_deferral(owner);
    return owner == s->heap->idle.owner || (deferral && acceptable(s, deferral)) ? other : NULL;
}

static bool serves(const search *s, const gx_block *first, const gx_block *last)
{
    return gx_round_up(gx_peek(first->start), s->request->alignment) + s->request->size <=
           gx_block_end(last);
}

static bool visit(search *s)
{
    return s->best_bytes > s->request->size && s->visits_left && s->visits_left--;
}

static void consider_run(search *s, gx_block *first)
{
    gx_block *last = first;
    for (gx_block *next; visit(s) && (next = neighbour(s, last, true));)
        last = next;
    size_t bytes = gx_block_end(last) - gx_peek(first->start);
    if (serves(s, first, last) && bytes < s->best_bytes) {
        s->best = first;
        s->best_bytes = bytes;
    }
}

static void consider_runs_in(search *s, const gx_deferral *deferral)
{
    for (gx_block *each = acceptable(s, deferral) ? deferral->blocks.list : NULL; each && visit(s);
         each = each->next) {
        /* Start only from the leftmost pending block of a run, so each is walked once. */
        gx_block *before = neighbour(s, each, false);
        if (!before || (gx_state_of(before) != GX_PENDING && !neighbour(s, before, false)))
            consider_run(s, before ? before : each);
    }
}

static void consider_all_runs(search *s)
{
    gx_heap *heap = s->heap;
    if (s->choice == GX_ANY_RUN) {
        GX_LIST_FOR_EACH (link, &heap->waiting.deferrals)
            consider_runs_in(s, GX_DEFERRAL_OF(link));
        return;
    }
    GX_LIST_FOR_EACH (link, &heap->waiting.queues) {
        gx_dependency *front = GX_QUEUED(link, as_front);
        /* The newest first: a loop frees what it is about to ask for again. */
        for (gx_dependency *each = is_own(s, front->on_fence.fence) ? front : NULL;
             each && visit(s);) {
            each = GX_QUEUED(each->on_fence.awaited.in_queue.prev, in_queue);
            consider_runs_in(s, each->on_fence.awaited.deferral);
            each = each == front ? NULL : each;
        }
    }
}

/* The blocks of the best run that the request needs. */
static bool find_run(search *s, gx_block **first, gx_block **last)
{
    if (s->choice == GX_OWN_RUN_IF_BEST) {
        if (s->heap->budget->shortage)
            return false;
        const gx_request *request = s->request;
        const gx_block *idle =
            gx_arena_find(&s->heap->idle, request->size, request->alignment, false);
        s->best_bytes = idle ? gx_peek(idle->size) + 1 : SIZE_MAX;
    }
    consider_all_runs(s);
    *first = *last = s->best;
    while (*last && !serves(s, *first, *last))
        *last = neighbour(s, *last, true);
    return *last;
}

static gpuctx_status share_fences(const search *s, gx_block *first, const gx_block *last,
                                  gx_dependency **fences)
{
    for (gx_block *block = first; block; block = block == last ? NULL : neighbour(s, block, true)) {
        const gx_deferral *deferral = gx_owner_deferral(gx_peek(block->owner));
        for (const gx_dependency *each = deferral ? deferral->after : NULL; each; each = each->next)
            if (gx_fence_of(each) &&
                !(*fences && (*fences)->on_fence.fence == each->on_fence.fence))
                GX_TRY(gx_dependencies_push(fences,
                                            gx_on_fence(gx_fence_share(each->on_fence.fence))));
    }
    return GPUCTX_OK;
}

/* Leaves what lies beyond `end` as it is, for others or for the driver. Gives the part before. */
static gx_block *split_pending(gx_heap *heap, gx_block *block, uintptr_t end)
{
    GX_ASSERT(gx_state_of(block) == GX_PENDING && gx_peek(block->start) < end);
    gx_block *rest = gx_spares_pop(&heap->idle.spares);
    gx_poke(rest->start, end);
    gx_poke(rest->size, gx_block_end(block) - end);
    rest->segment = block->segment;
    rest->prev = block;
    if ((rest->next = block->next))
        rest->next->prev = rest;
    block->next = rest;
    gx_poke(block->size, end - gx_peek(block->start));
    gx_poke(rest->owner, gx_peek(block->owner));
    gx_map_file_edges(rest);
    return block;
}

static gx_block *take_up_to(gx_heap *heap, gx_block *block, uintptr_t end, gx_link *spent)
{
    uintptr_t start = gx_peek(block->start);
    end = gx_min(end, gx_block_end(block));
    if (gx_state_of(block) != GX_PENDING)
        return gx_heap_cut(heap, block, start, end - start);
    gx_pending_remove(end < gx_block_end(block) ? split_pending(heap, block, end) : block, spent);
    return block;
}

static gpuctx_status take_run(search *s, gx_deferral *taken, gx_link *spent)
{
    gx_heap *heap = s->heap;
    const gx_request *request = s->request;
    GX_LOCKED(&heap->lock);
    gx_block *first = NULL;
    gx_block *last = NULL;
    if (!find_run(s, &first, &last))
        return GPUCTX_OK;
    if (!gx_spares_ready(&heap->idle.spares))
        return gx_fail_host_memory();
    GX_TRY(share_fences(s, first, last, &taken->after));
    uintptr_t start = gx_peek(first->start);
    uintptr_t end = gx_min(gx_block_end(last), gx_round_up(start, request->alignment) +
                                                   gx_max(request->size, request->refill));
    for (gx_block *next, *each = first; each; each = next) {
        next = each == last ? NULL : neighbour(s, each, true);
        each = take_up_to(heap, each, end, spent);
        if (taken->blocks.list)
            gx_spares_push(&heap->idle.spares, each);
        else
            taken->blocks.list = each;
    }
    GX_ASSERT(gx_state_of(taken->blocks.list) == GX_IN_TRANSIT &&
              gx_peek(taken->blocks.list->start) == start);
    gx_poke(taken->blocks.list->size, end - start);
    taken->blocks.list->next = NULL;
    heap->least_free = gx_min(heap->least_free, gx_heap_free(heap));
    return GPUCTX_OK;
}

gpuctx_status gx_pending_take_run(gx_heap *heap, const gx_request *request, gx_run_choice choice,
                                  gx_deferral *taken)
{
    gx_link spent = {&spent, &spent};
    size_t worth = choice == GX_OWN_RUN ? request->size / BYTES_PER_VISIT : 0;
    size_t visits = choice == GX_ANY_RUN ? SIZE_MAX : LEAST_VISITS + worth;
    gpuctx_status status =
        take_run(&(search){heap, request, choice, visits, NULL, SIZE_MAX}, taken, &spent);
    gx_deferrals_cancel(&spent);
    return status;
}
