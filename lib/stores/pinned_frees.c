#include "stores/pinned_frees.h"

#include "base/wait.h"
#include "heap/pending.h"

static gx_pinned_frees *frees_of(const gx_store *store)
{
    return GX_CONTAINER(store, gx_pinned_frees, store);
}

static gx_block *take_unfenced(gx_pinned_frees *frees)
{
    GX_ASSERT(gx_biased_is_held(&frees->store.lock) &&
              frees->bytes == gx_blocks_bytes(frees->blocks));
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
        (void)gx_store_send(store, GX_DEFERRAL_OF(link)->blocks.list);
        gx_deferral_submit(GX_DEFERRAL_OF(link));
    }
    return gx_store_send(store, take_unfenced(frees));
}

static size_t listed_bytes(const gx_store *store)
{
    const gx_pinned_frees *frees = frees_of(store);
    size_t bytes = gx_blocks_bytes(frees->blocks);
    GX_LIST_FOR_EACH (link, &frees->queue)
        bytes += gx_blocks_bytes(GX_DEFERRAL_OF(link)->blocks.list);
    return bytes;
}

gpuctx_status gx_pinned_frees_create(gx_heap *heap, gx_id home, gx_lane *const lanes[2],
                                     gx_pinned_frees **frees)
{
    static const gx_store_ops ops = {give_up, listed_bytes, .feeds_a_cache = true};
    gx_pinned_frees *made = aligned_alloc(_Alignof(gx_pinned_frees), sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = (gx_pinned_frees){.store.home = home, .store.lanes = {lanes[0], lanes[1]}};
    gx_list_init(&made->queue);
    GX_LOCKED(&gx_stores_lock);
    gpuctx_status status = gx_store_attach(&made->store, heap, &ops);
    if (status == GPUCTX_OK)
        *frees = made;
    else
        free(made);
    return status;
}

void gx_pinned_frees_destroy(gx_pinned_frees *frees, bool idle)
{
    if (!frees)
        return;
    if (idle && frees->store.attached)
        gx_pinned_frees_advance(frees, GX_STREAMS_IDLE, NULL);
    GX_LOCKED(&gx_stores_lock);
    gx_store_detach(&frees->store);
    gx_deferrals_cancel(&frees->queue);
    free(frees);
}

static void fence_unfenced(gx_pinned_frees *frees)
{
    GX_KEEP_ERROR();
    gx_store *store = &frees->store;
    gx_deferral *deferral = NULL;
    if (!frees->blocks ||
        gx_deferral_create(gx_of_blocks(store->heap, NULL), &deferral) != GPUCTX_OK)
        return;
    if (gx_deferral_fence(deferral, store->lanes) != GPUCTX_OK) {
        gx_deferral_cancel(deferral);
        return;
    }
    deferral->blocks.list = take_unfenced(frees);
    gx_list_append(&frees->queue, &deferral->link);
}

/* True if the cache now has too much. */
static bool pass_on(gx_store *store, gx_block *list, gx_cache *cache)
{
    if (cache)
        return gx_cache_take_over_pinned(cache, store, list);
    gx_heap_put_idle(store->heap, gx_store_send(store, list));
    return false;
}

static bool pass_on_done(gx_pinned_frees *frees, bool all_done, gx_cache *cache)
{
    bool full = false;
    GX_LIST_FOR_EACH (link, &frees->queue) {
        gx_deferral *oldest = GX_DEFERRAL_OF(link);
        if (!all_done && gx_dependencies_poll(oldest->after) != GPUCTX_OK)
            break;
        full |= pass_on(&frees->store, oldest->blocks.list, cache);
        gx_deferral_cancel(oldest);
    }
    return full;
}

void gx_pinned_frees_advance(gx_pinned_frees *frees, gx_advance how, gx_cache *cache)
{
    gx_store *store = &frees->store;
    if (!gx_store_cached(store))
        return;
    GX_NO_CANCEL();
    gx_biased_enter(&store->lock);
    /* Before the new fence, which can then have the event of an old one. */
    bool full = pass_on_done(frees, how == GX_STREAMS_IDLE, cache);
    if (how == GX_FENCE_AND_POLL) {
        bool keeps_up = gx_list_empty(&frees->queue);
        fence_unfenced(frees);
        if (keeps_up)
            full |= pass_on_done(frees, false, cache);
    } else if (how == GX_STREAMS_IDLE) {
        full |= pass_on(store, take_unfenced(frees), cache);
    }
    gx_biased_leave(&store->lock);
    if (full)
        gx_cache_relieve(cache);
}
