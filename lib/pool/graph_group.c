/* A group's memory lies in a range of its own, where it grows in place. So a larger graph needs
 * only what it has more than the earlier ones, whatever the program allocates in between. */
#include "pool/graph_group.h"

#include "base/lock.h"
#include "pool/search.h"

/* Without a block, it says in `fresh` where to grow, and in `spare` what is free there. */
static gpuctx_status take_unused(gx_graph_group *group, gx_heap *heap, const gx_request *request,
                                 gx_fresh *fresh, size_t *spare, gx_block **block)
{
    GX_LOCKED(&heap->lock);
    GX_TRY(gx_graph_memory_cut(&group->memory, request, block));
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

gpuctx_status gx_graph_group_take(gx_graph_group *group, gx_heap *heap, const gx_request *request,
                                  gx_block **block)
{
    size_t padded = request->size + gx_excess(request->alignment, GX_PAGE_BYTES);
    for (;;) {
        gx_fresh fresh = {.size_elsewhere = gx_round_up(padded, GX_PAGE_BYTES)};
        size_t spare = 0;
        GX_TRY(take_unused(group, heap, request, &fresh, &spare, block));
        if (*block)
            return GPUCTX_OK;
        gx_request more = *request;
        if (heap->maps_pieces && !heap->prefers_slabs && !heap->device->sealed) {
            more.size = gx_round_up(gx_max(gx_excess(request->size, spare), 1), GX_PAGE_BYTES);
            more.alignment = GX_PAGE_BYTES;
            more.fresh = &fresh;
        }
        gx_block *added = NULL;
        GX_TRY(gx_search(heap, NULL, &more, &added));
        add(group, heap, added, more.fresh);
    }
}
