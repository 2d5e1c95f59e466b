#include "pool/pinned_frees.h"

#include "base/wait.h"
#include "heap/pending.h"

static gx_pinned_frees *frees_of(const gx_store *store)
{
    return GX_CONTAINER(store, gx_pinned_frees, store);
}

static gx_block *take_unfenced(gx_pinned_frees *frees)
{
    gx_block *list = frees->blocks;
    frees->blocks = NULL;
    frees->count = frees->bytes = 0;
    return list;
}

static gx_block *give_up(gx_store *store, gx_giving how)
{
    (void)how;
    gx_pinned_frees *frees = frees_of(store);
    GX_LIST_FOR_EACH (link, &frees->queue) {
        (void)gx_store_send(store, GX_DEFERRAL_OF(link)->blocks);
        gx_deferral_submit(GX_DEFERRAL_OF(link));
    }
    return gx_store_send(store, take_unfenced(frees));
}

static void restore(gx_store *store, gx_block *list)
{
    gx_pinned_frees *frees = frees_of(store);
    gx_store_receive(store, list);
    frees->bytes += gx_blocks_bytes(list);
    for (gx_block *next; list; list = next) {
        next = list->next;
        list->next = frees->blocks;
        frees->blocks = list;
    }
}

static size_t listed_bytes(const gx_store *store)
{
    const gx_pinned_frees *frees = frees_of(store);
    size_t bytes = gx_blocks_bytes(frees->blocks);
    GX_LIST_FOR_EACH (link, &frees->queue)
        bytes += gx_blocks_bytes(GX_DEFERRAL_OF(link)->blocks);
    return bytes;
}

gpuctx_status gx_pinned_frees_create(gx_heap *heap, gx_origin origin, gpuctx_stream exec,
                                     gpuctx_stream special, gx_pinned_frees **frees)
{
    static const gx_store_ops ops = {give_up, restore, listed_bytes, .locks_first = true};
    gx_pinned_frees *made = aligned_alloc(_Alignof(gx_pinned_frees), sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = (gx_pinned_frees){.store.origin = origin, .store.streams = {exec, special}};
    gx_list_init(&made->queue);
    gx_store_attach(&made->store, heap, &ops);
    *frees = made;
    return GPUCTX_OK;
}

void gx_pinned_frees_destroy(gx_pinned_frees *frees)
{
    if (!frees)
        return;
    if (frees->store.attached)
        gx_pinned_frees_advance(frees, GX_STREAMS_IDLE, NULL);
    (void)gx_store_detach(&frees->store);
    gx_deferrals_cancel(&frees->queue);
    free(frees);
}

static void fence_unfenced(gx_pinned_frees *frees)
{
    gx_heap *heap = frees->store.heap;
    gx_deferral *deferral = NULL;
    if (!frees->blocks || gx_deferral_create((gx_deferral){.heap = heap}, &deferral) != GPUCTX_OK)
        return;
    gx_stores_fencing++;
    gpuctx_status status = gx_deferral_fence(deferral, heap->device, frees->store.streams);
    gx_stores_fencing--;
    if (status == GPUCTX_OK) {
        deferral->blocks = take_unfenced(frees);
        gx_list_append(&frees->queue, &deferral->link);
    } else {
        (void)gx_deferral_cancel(deferral);
    }
}

/* True if the cache now has too much. */
static bool pass_on(gx_store *store, gx_block *list, gx_cache *cache)
{
    if (cache)
        return gx_cache_take_over_pinned(cache, store, list);
    gx_heap_put_idle(store->heap, gx_store_send(store, list));
    return false;
}

void gx_pinned_frees_advance(gx_pinned_frees *frees, gx_advance how, gx_cache *cache)
{
    gx_store *store = &frees->store;
    if (!gx_store_cached(store))
        return;
    GX_NO_CANCEL();
    bool full = false;
    gx_biased_enter(&store->lock);
    if (how == GX_FENCE_AND_POLL)
        fence_unfenced(frees);
    GX_LIST_FOR_EACH (link, &frees->queue) {
        gx_deferral *oldest = GX_DEFERRAL_OF(link);
        if (how != GX_STREAMS_IDLE && gx_dependencies_poll(oldest->after) != GPUCTX_OK)
            break;
        full |= pass_on(store, gx_deferral_cancel(oldest), cache);
    }
    if (how == GX_STREAMS_IDLE)
        full |= pass_on(store, take_unfenced(frees), cache);
    gx_biased_leave(&store->lock);
    if (full)
        gx_cache_relieve(cache);
}
