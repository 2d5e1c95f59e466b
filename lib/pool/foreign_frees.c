#include "pool/foreign_frees.h"

#include "heap/pending.h"

static gx_deferral *find(gx_foreign_frees *frees, gx_origin origin)
{
    gx_id_link *found = gx_id_table_first(&frees->by_origin, origin);
    return found ? GX_CONTAINER(found, gx_deferral, by_origin) : NULL;
}

static void index_group(gx_foreign_frees *frees, gx_deferral *group, gx_origin origin)
{
    gx_id_table_add(&frees->by_origin, &group->by_origin, origin);
    gx_poke(frees->group_count, frees->by_origin.count);
}

static void empty_index(gx_foreign_frees *frees)
{
    GX_LIST_FOR_EACH (link, &frees->groups)
        gx_id_table_remove(&frees->by_origin, &GX_DEFERRAL_OF(link)->by_origin);
    gx_poke(frees->bytes, 0);
    gx_poke(frees->group_count, 0);
}

static gx_deferral *create(gx_heap *heap, gx_origin_use use)
{
    GX_KEEP_ERROR();
    gx_deferral *group = NULL;
    if (gx_deferral_create((gx_deferral){.heap = heap}, &group) != GPUCTX_OK)
        return NULL;
    if (gx_dependencies_push(&group->after, (gx_dependency){.use = use}) == GPUCTX_OK)
        return group;
    (void)gx_deferral_cancel(group);
    return NULL;
}

gx_deferral *gx_foreign_frees_group(gx_foreign_frees *frees, gx_heap *heap, gx_origin origin)
{
    gx_origin_use use = {origin, .both_streams = heap->pinned};
    uint64_t captures_seen = gx_captures_seen;
    gx_deferral *group = find(frees, origin);
    /* The answer holds until the library next sees a capture. */
    if (captures_seen && (!group || group->captures_seen != captures_seen)) {
        gx_graph_memory *graph = gx_graph_memory_seen(gx_origin_capture(use));
        gx_graph_memory_drop(graph);
        if (graph)
            return NULL;
    }
    if (!group) {
        if (!(group = create(heap, use)))
            return NULL;
        index_group(frees, group, origin);
    }
    group->captures_seen = captures_seen;
    gx_list_remove(&group->link);
    gx_list_append(frees->groups.next, &group->link);
    return group;
}

/* Done here, it is not done under the heap's lock. */
static gx_block *merged(gx_block *list)
{
    _Alignas(64) gx_arena arena;
    gx_arena_init(&arena, GX_CACHED);
    gx_arena_put_list(&arena, list);
    gx_spares_shrink(&arena.spares, 0);
    return gx_arena_take_all(&arena);
}

void gx_foreign_frees_take(gx_foreign_frees *frees, gx_link *groups)
{
    empty_index(frees);
    GX_LIST_FOR_EACH (link, &frees->groups) {
        gx_deferral *group = GX_DEFERRAL_OF(link);
        gx_list_remove(link);
        if ((group->blocks = merged(group->blocks)))
            gx_list_append(groups, link);
        else
            (void)gx_deferral_cancel(group);
    }
}

void gx_foreign_frees_restore(gx_foreign_frees *frees, gx_link *groups)
{
    GX_LIST_FOR_EACH (link, groups)
        index_group(frees, GX_DEFERRAL_OF(link), GX_DEFERRAL_OF(link)->by_origin.id);
    gx_list_splice(&frees->groups, groups);
    gx_poke(frees->bytes, gx_foreign_frees_listed_bytes(frees));
}

void gx_foreign_frees_forget(gx_foreign_frees *frees)
{
    empty_index(frees);
    gx_deferrals_cancel(&frees->groups);
}

size_t gx_foreign_frees_listed_bytes(const gx_foreign_frees *frees)
{
    size_t bytes = 0;
    GX_LIST_FOR_EACH (link, &frees->groups)
        bytes += gx_blocks_bytes(GX_DEFERRAL_OF(link)->blocks);
    return bytes;
}
