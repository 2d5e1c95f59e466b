#include "pool/pinned_frees.h"

#include "base/wait.h"

#include <stdlib.h>
#include <string.h>

static gx_pinned_frees *quarantine_of(const gx_store *store)
{
    return GX_CONTAINER(store, gx_pinned_frees, store);
}

static gx_block *take_unfenced(gx_pinned_frees *pinned_frees)
{
    gx_block *list = pinned_frees->blocks;
    pinned_frees->blocks = NULL;
    pinned_frees->count = pinned_frees->unfenced_bytes = 0;
    return list;
}

/* Moves blocks to the front of another list, and returns their size. */
static size_t splice(gx_block **into, gx_block *list)
{
    size_t bytes = 0;
    for (gx_block *next; list; list = next) {
        next = list->next;
        bytes += gx_peek(list->size);
        list->next = *into;
        *into = list;
    }
    return bytes;
}

static gx_block *drain(gx_store *store, bool keep_small_pages)
{
    (void)keep_small_pages;
    gx_pinned_frees *pinned_frees = quarantine_of(store);
    GX_LIST_FOR_EACH (link, &pinned_frees->batches) {
        gx_list_remove(link);
        gx_batch_submit(GX_CONTAINER(link, gx_batch, link));
    }
    gx_poke(pinned_frees->bytes, 0);
    return take_unfenced(pinned_frees);
}

static void restore(gx_store *store, gx_block *list)
{
    gx_pinned_frees *pinned_frees = quarantine_of(store);
    size_t bytes = splice(&pinned_frees->blocks, list);
    pinned_frees->unfenced_bytes += bytes;
    gx_poke(pinned_frees->bytes, gx_peek(pinned_frees->bytes) + bytes);
}

static size_t bytes_held(const gx_store *store, size_t *in_use)
{
    *in_use = 0;
    return gx_peek(quarantine_of(store)->bytes);
}

gpuctx_status gx_pinned_frees_create(gx_heap *heap, gpuctx_stream exec, gpuctx_stream special,
                                     gx_pinned_frees **pinned_frees)
{
    static const gx_store_ops ops = {drain, restore, bytes_held};
    gx_pinned_frees *made = aligned_alloc(_Alignof(gx_pinned_frees), sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    memset(made, 0, sizeof *made);
    made->live_owner = (uintptr_t)heap | GX_LIVE;
    gx_poke(made->store.streams[GPUCTX_EXEC], exec);
    gx_poke(made->store.streams[GPUCTX_SPECIAL], special);
    gx_list_init(&made->batches);
    gx_store_attach(&made->store, heap, &ops);
    *pinned_frees = made;
    return GPUCTX_OK;
}

static size_t take_finished(gx_pinned_frees *pinned_frees, bool streams_idle, gx_block **done)
{
    size_t bytes = 0;
    GX_LIST_FOR_EACH (link, &pinned_frees->batches) {
        gx_batch *batch = GX_CONTAINER(link, gx_batch, link);
        if (!streams_idle && gx_dependencies_poll(batch->holds) != GPUCTX_OK)
            break;
        gx_list_remove(link);
        bytes += splice(done, gx_batch_end(batch));
    }
    return streams_idle ? bytes + splice(done, take_unfenced(pinned_frees)) : bytes;
}

void gx_pinned_frees_destroy(gx_pinned_frees *pinned_frees)
{
    if (!pinned_frees)
        return;
    if (pinned_frees->store.attached)
        gx_pinned_frees_advance(pinned_frees, GX_STREAMS_IDLE, NULL);
    gx_store_detach(&pinned_frees->store, NULL);
    gx_batches_end(&pinned_frees->batches);
    free(pinned_frees);
}

static void fence_unfenced(gx_pinned_frees *pinned_frees)
{
    gx_batch *batch = NULL;
    if (!pinned_frees->blocks || gx_batch_create(pinned_frees->store.heap, &batch) != GPUCTX_OK)
        return;
    if (gx_store_fence(&pinned_frees->store, batch) == GPUCTX_OK) {
        batch->blocks = take_unfenced(pinned_frees);
        gx_list_append(&pinned_frees->batches, &batch->link);
    } else {
        (void)gx_batch_end(batch);
    }
}

void gx_pinned_frees_advance(gx_pinned_frees *pinned_frees, gx_advance how, gx_cache *cache)
{
    gx_store *store = &pinned_frees->store;
    if (!gx_peek(pinned_frees->bytes))
        return;
    GX_NO_CANCEL();
    gx_block *done = NULL;
    gx_biased_enter(&store->gate);
    if (how == GX_FENCE_AND_POLL)
        fence_unfenced(pinned_frees);
    size_t bytes = take_finished(pinned_frees, how == GX_STREAMS_IDLE, &done);
    /* Inside the gate, so that a thread that is short of memory always finds the blocks. */
    bool full = false;
    if (cache)
        full = gx_cache_put_list(cache, done);
    else
        gx_heap_put_idle(store->heap, done);
    gx_poke(pinned_frees->bytes, gx_peek(pinned_frees->bytes) - bytes);
    gx_biased_leave(&store->gate);
    /* The cache has counted them as freed, as this did before. */
    if (cache)
        gx_store_count(store, (long)bytes);
    if (full)
        gx_cache_relieve(cache);
}
