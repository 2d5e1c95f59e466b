#include "memory/quarantine.h"

#include "base/wait.h"

#include <stdlib.h>
#include <string.h>

static gx_quarantine *quarantine_of(const gx_holder *holder)
{
    return GX_CONTAINER(holder, gx_quarantine, holder);
}

static gx_block *take_unfenced(gx_quarantine *quarantine)
{
    gx_block *list = quarantine->blocks;
    quarantine->blocks = NULL;
    quarantine->count = quarantine->unfenced_bytes = 0;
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

static gx_block *drain(gx_holder *holder, bool keep_small_pages)
{
    (void)keep_small_pages;
    gx_quarantine *quarantine = quarantine_of(holder);
    GX_LIST_FOR_EACH (link, &quarantine->batches) {
        gx_list_remove(link);
        gx_batch_submit(GX_CONTAINER(link, gx_batch, link));
    }
    gx_poke(quarantine->bytes, 0);
    return take_unfenced(quarantine);
}

static void restore(gx_holder *holder, gx_block *list)
{
    gx_quarantine *quarantine = quarantine_of(holder);
    size_t bytes = splice(&quarantine->blocks, list);
    quarantine->unfenced_bytes += bytes;
    gx_poke(quarantine->bytes, gx_peek(quarantine->bytes) + bytes);
}

static size_t bytes_held(const gx_holder *holder, size_t *in_use)
{
    *in_use = 0;
    return gx_peek(quarantine_of(holder)->bytes);
}

gpuctx_status gx_quarantine_create(gx_heap *heap, gpuctx_stream exec, gpuctx_stream special,
                                   gx_quarantine **quarantine)
{
    static const gx_holder_ops ops = {drain, restore, bytes_held};
    gx_quarantine *made = aligned_alloc(_Alignof(gx_quarantine), sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    memset(made, 0, sizeof *made);
    made->live_owner = (uintptr_t)heap | GX_LIVE;
    gx_poke(made->holder.streams[GPUCTX_EXEC], exec);
    gx_poke(made->holder.streams[GPUCTX_SPECIAL], special);
    gx_list_init(&made->batches);
    gx_holder_attach(&made->holder, heap, &ops);
    *quarantine = made;
    return GPUCTX_OK;
}

static size_t take_finished(gx_quarantine *quarantine, bool streams_idle, gx_block **done)
{
    size_t bytes = 0;
    GX_LIST_FOR_EACH (link, &quarantine->batches) {
        gx_batch *batch = GX_CONTAINER(link, gx_batch, link);
        if (!streams_idle && gx_holds_poll(batch->holds) != GPUCTX_OK)
            break;
        gx_list_remove(link);
        bytes += splice(done, gx_batch_end(batch));
    }
    return streams_idle ? bytes + splice(done, take_unfenced(quarantine)) : bytes;
}

void gx_quarantine_destroy(gx_quarantine *quarantine)
{
    if (!quarantine)
        return;
    if (quarantine->holder.attached)
        gx_quarantine_advance(quarantine, GX_STREAMS_IDLE, NULL);
    gx_holder_detach(&quarantine->holder, NULL);
    gx_batches_end(&quarantine->batches);
    free(quarantine);
}

static void fence_unfenced(gx_quarantine *quarantine)
{
    gx_batch *batch = NULL;
    if (!quarantine->blocks || gx_batch_create(quarantine->holder.heap, &batch) != GPUCTX_OK)
        return;
    if (gx_holder_fence(&quarantine->holder, batch) == GPUCTX_OK) {
        batch->blocks = take_unfenced(quarantine);
        gx_list_append(&quarantine->batches, &batch->link);
    } else {
        (void)gx_batch_end(batch);
    }
}

void gx_quarantine_advance(gx_quarantine *quarantine, gx_advance how, gx_cache *cache)
{
    gx_holder *holder = &quarantine->holder;
    if (!gx_peek(quarantine->bytes))
        return;
    GX_NO_CANCEL();
    gx_block *done = NULL;
    gx_gate_enter(&holder->gate);
    if (how == GX_FENCE_AND_POLL)
        fence_unfenced(quarantine);
    size_t bytes = take_finished(quarantine, how == GX_STREAMS_IDLE, &done);
    /* Inside the gate, so that a thread that is short of memory always finds the blocks. */
    bool full = false;
    if (cache)
        full = gx_cache_put_list(cache, done);
    else
        gx_heap_put_idle(holder->heap, done);
    gx_poke(quarantine->bytes, gx_peek(quarantine->bytes) - bytes);
    gx_gate_leave(&holder->gate);
    /* The cache has counted them as freed, as this did before. */
    if (cache)
        gx_holder_count(holder, (long)bytes);
    if (full)
        gx_cache_relieve(cache);
}
