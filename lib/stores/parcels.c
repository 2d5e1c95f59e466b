#include "stores/parcels.h"

static gx_parcel *create(gx_parcels *parcels, gx_heap *heap, gx_id home)
{
    GX_KEEP_ERROR();
    size_t lanes = gx_lanes_using(heap);
    gx_deferral *made = NULL;
    if (gx_deferral_create_in(sizeof(gx_parcel), gx_of_blocks(heap, NULL), lanes, &made) !=
        GPUCTX_OK)
        return NULL;
    gx_dependency **rest = lanes == 1 ? &made->after->next : &made->after->next->next;
    for (size_t lane = 0; lane < lanes; lane++)
        if (gx_dependencies_push(rest, gx_on_home(home, lane, GX_HOME_MADE_IT)) != GPUCTX_OK) {
            gx_deferral_cancel(made);
            return NULL;
        }
    gx_parcel *parcel = GX_CONTAINER(made, gx_parcel, deferral);
    gx_list_append(&parcels->list, &made->link);
    gx_id_table_add(&parcels->by_home, &parcel->by_home, home);
    gx_poke(parcels->count, parcels->by_home.count);
    return parcel;
}

gx_parcel *gx_parcel_for(gx_parcels *parcels, gx_heap *heap, gx_id home)
{
    uint64_t captures_seen = gx_captures_seen;
    for (size_t lane = 0; lane < gx_lanes_using(heap); lane++) {
        gx_graph_memory *graph = gx_graph_of_home(home, lane);
        gx_graph_memory_drop(graph);
        if (graph)
            return NULL;
    }
    gx_id_link *found = gx_id_table_first(&parcels->by_home, home);
    gx_parcel *parcel =
        found ? GX_CONTAINER(found, gx_parcel, by_home) : create(parcels, heap, home);
    if (parcel)
        parcel->captures_seen = captures_seen;
    return parcel;
}

void gx_parcels_take(gx_parcels *parcels, gx_link *taken)
{
    GX_LIST_FOR_EACH (link, &parcels->list)
        gx_id_table_remove(&parcels->by_home,
                           &GX_CONTAINER(link, gx_parcel, deferral.link)->by_home);
    GX_ASSERT(!parcels->by_home.count);
    gx_poke(parcels->bytes, 0);
    gx_poke(parcels->count, 0);
    gx_list_splice(taken, &parcels->list);
}

gx_block *gx_parcel_merge(gx_block *list)
{
    _Alignas(64) gx_arena arena;
    gx_arena_init(&arena, GX_CACHED);
    gx_arena_put_list(&arena, list);
    gx_spares_shrink(&arena.spares, 0);
    return gx_arena_take_all(&arena);
}

size_t gx_parcels_listed_bytes(const gx_parcels *parcels)
{
    size_t bytes = 0;
    GX_LIST_FOR_EACH (link, &parcels->list)
        bytes += gx_blocks_bytes(GX_DEFERRAL_OF(link)->blocks.list);
    return bytes;
}
