/* A group's memory lies in a range of its own, where it grows in place. So a larger graph needs
 * only what it has more than the earlier ones, whatever the program allocates in between. */
#include "pool/graph_group.h"

#include "pool/search.h"

/* Without a block, it says in `fresh` where to grow, and in `spare` what is free there. */
static gpuctx_status take_unused(gx_graph_group *group, gx_heap *heap, const gx_request *request,
                                 gx_fresh *fresh, size_t *spare, gx_block **block)
{
    GX_LOCKED(&heap->lock);
    GX_TRY(gx_graph_arena_take(&group->memory.arena, request, block));
    const gx_block *top = group->top ? gx_arena_ending_at(&group->memory.arena, group->top) : NULL;
    *spare = top ? gx_peek(top->size) : 0;
    fresh->range = group->range;
    return GPUCTX_OK;
}

static void add(gx_graph_group *group, gx_heap *heap, gx_block *block, bool in_own_range)
{
    gx_heap_retain(heap, block);
    GX_LOCKED(&heap->lock);
    if (in_own_range) {
        group->range = block->segment;
        group->top = gx_block_end(block);
    }
    group->memory.heap = heap;
    gx_arena_put(&group->memory.arena, block);
}

/* What it has given back may still lie there, so a loop over long and short graphs maps nothing. */
static gx_block *take_idle_above(const gx_graph_group *group, gx_heap *heap, size_t missing)
{
    GX_LOCKED(&heap->lock);
    gx_block *idle = group->top ? gx_arena_starting_at(&heap->idle, group->top) : NULL;
    if (!idle || idle->segment != group->range || heap->budget->shortage ||
        !gx_spares_ready(&heap->idle.spares))
        return NULL;
    return gx_heap_cut(heap, idle, group->top, gx_min(gx_peek(idle->size), missing));
}

static bool may_grow_in_place(const gx_heap *heap, const gx_request *request)
{
    return heap->maps_pieces && !heap->prefers_slabs && !heap->device->sealed &&
           request->alignment <= GX_PAGE_BYTES;
}

/* Gives no block if the driver has no more, though idle memory might serve the request. */
static gpuctx_status grow_in_place(gx_heap *heap, size_t missing, const gx_fresh *fresh,
                                   gx_block **block)
{
    const gx_request more = {
        .size = missing, .alignment = GX_PAGE_BYTES, .fresh = fresh, .optional = true};
    return gx_search(heap, NULL, &more, block);
}

gpuctx_status gx_graph_group_take(gx_graph_group *group, gx_heap *heap, const gx_request *request,
                                  gx_block **block)
{
    for (;;) {
        gx_fresh fresh = {.size_elsewhere = gx_round_up(request->size, GX_PAGE_BYTES)};
        size_t spare = 0;
        GX_TRY(take_unused(group, heap, request, &fresh, &spare, block));
        if (*block)
            return GPUCTX_OK;
        size_t missing = gx_round_up(gx_max(gx_excess(request->size, spare), 1), GX_PAGE_BYTES);
        gx_block *added = take_idle_above(group, heap, missing);
        if (!added && may_grow_in_place(heap, request))
            GX_TRY(grow_in_place(heap, missing, &fresh, &added));
        bool in_own_range = added != NULL;
        if (!added)
            GX_TRY(gx_search(heap, NULL, request, &added));
        add(group, heap, added, in_own_range);
    }
}
