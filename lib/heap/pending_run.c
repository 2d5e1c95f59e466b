/* Finding memory that other streams still use, for a request whose stream can wait for them. */
#include "base/lock.h"
#include "heap/pending.h"

typedef struct search {
    gx_heap *heap;
    const gx_request *request;
    bool own_only; /* accept no block that another stream still uses */
} search;

static bool acceptable(const search *s, const gx_deferral *deferral)
{
    for (const gx_dependency *each = deferral->after; s->own_only && each; each = each->next)
        if (each->fence && each->fence->stream != s->request->stream && !each->fence->passed)
            return false;
    return true;
}

/* The idle or pending block next to `block`. Only a thread with the heap's lock changes the records
 * of a segment's idle and pending blocks, so one whose range lies in the segment is safe to follow.
 */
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
    const gx_deferral *deferral = gx_owner_deferral(owner);
    return owner == s->heap->idle.owner || (deferral && acceptable(s, deferral)) ? other : NULL;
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
    GX_LIST_FOR_EACH (link, &s->heap->deferrals) {
        const gx_deferral *deferral = GX_DEFERRAL_OF(link);
        for (gx_block *each = acceptable(s, deferral) ? deferral->blocks : NULL; each;
             each = each->next) {
            /* Start only from the leftmost pending block of a run, so each is walked once. */
            gx_block *before = neighbour(s, each, false);
            if (before && (gx_state_of(before) == GX_PENDING || neighbour(s, before, false)))
                continue;
            *first = before ? before : each;
            if (run_from(s, first, last))
                return true;
        }
    }
    return false;
}

static gpuctx_status share_fences(const search *s, gx_block *first, const gx_block *last,
                                  gx_dependency **fences)
{
    for (gx_block *block = first; block; block = block == last ? NULL : neighbour(s, block, true)) {
        const gx_deferral *deferral = gx_owner_deferral(gx_peek(block->owner));
        for (const gx_dependency *each = deferral ? deferral->after : NULL; each; each = each->next)
            if (each->fence && !each->fence->passed &&
                !(*fences && (*fences)->fence == each->fence))
                GX_TRY(gx_dependencies_push(fences,
                                            (gx_dependency){.fence = gx_fence_share(each->fence)}));
    }
    return GPUCTX_OK;
}

static gpuctx_status take_run(search *s, gx_deferral *taken, gx_link *spent)
{
    GX_LOCKED(&s->heap->lock);
    gx_block *first = NULL;
    gx_block *last = NULL;
    if (!find_run(s, &first, &last)) {
        s->own_only = false;
        if (!find_run(s, &first, &last))
            return GPUCTX_OK;
    }
    GX_TRY(share_fences(s, first, last, &taken->after));
    taken->blocks = first;
    size_t size = gx_block_end(last) - gx_peek(first->start);
    gx_block *next = first;
    do {
        gx_block *each = next;
        next = each == last ? NULL : neighbour(s, each, true);
        if (gx_state_of(each) == GX_PENDING)
            gx_pending_remove(each, spent);
        else
            (void)gx_heap_cut(s->heap, each, gx_peek(each->start), gx_peek(each->size));
        if (each != first)
            gx_spares_push(&s->heap->idle.spares, each);
    } while (next);
    gx_poke(first->size, size);
    first->next = NULL;
    return GPUCTX_OK;
}

gpuctx_status gx_pending_take_run(gx_heap *heap, const gx_request *request, gx_deferral *taken)
{
    gx_link spent = {&spent, &spent};
    gpuctx_status status = take_run(&(search){heap, request, true}, taken, &spent);
    gx_deferrals_cancel(&spent);
    return status;
}
