#include "heap/pending.h"

#include "base/lock.h"

#include <stdlib.h>

enum { BUSY_STREAMS = 16, MOST_SKIPPED = 64 };

gpuctx_status gx_batch_create(gx_heap *heap, gx_batch **batch)
{
    *batch = calloc(1, sizeof **batch);
    if (!*batch)
        return gx_fail_host_memory();
    (*batch)->heap = heap;
    return GPUCTX_OK;
}

gx_block *gx_batch_end(gx_batch *batch)
{
    gx_block *blocks = batch->blocks;
    gx_dependencies_drop(batch->holds);
    free(batch);
    return blocks;
}

void gx_batches_end(gx_link *finished)
{
    GX_LIST_FOR_EACH (link, finished)
        (void)gx_batch_end(GX_CONTAINER(link, gx_batch, link));
}

static bool may_be_busy(const gx_batch *batch)
{
    for (const gx_dependency *hold = batch->holds; hold; hold = hold->next)
        if (hold->fence && !hold->fence->passed)
            return true;
    return false;
}

void gx_batch_submit(gx_batch *batch)
{
    gx_heap *heap = batch->heap;
    if (heap->dead) {
        (void)gx_batch_end(batch);
        return;
    }
    if (!batch->blocks || !may_be_busy(batch)) {
        gx_heap_put_idle(heap, gx_batch_end(batch));
        return;
    }
    GX_LOCKED(&heap->lock);
    size_t bytes = 0;
    for (gx_block *prev = NULL, *block = batch->blocks; block; prev = block, block = block->next) {
        block->prev = prev;
        gx_poke(block->owner, (uintptr_t)batch | GX_IN_BATCH);
        gx_map_file_edges(block);
        bytes += gx_peek(block->size);
    }
    heap->pending_bytes += bytes;
    gx_list_append(&heap->pending, &batch->link);
}

void gx_batch_remove_block(gx_batch *batch, gx_block *block)
{
    if (block->next)
        block->next->prev = block->prev;
    if (block->prev)
        block->prev->next = block->next;
    else
        batch->blocks = block->next;
    gx_poke(block->owner, 0);
    gx_poke(batch->heap->pending_bytes, gx_peek(batch->heap->pending_bytes) - gx_peek(block->size));
}

void gx_batch_unpin(gx_batch *batch, gx_link *finished)
{
    while (batch->finished && batch->blocks) {
        gx_block *block = batch->blocks;
        gx_batch_remove_block(batch, block);
        gx_arena_put(&batch->heap->idle, block);
    }
    if (--batch->pins == 0 && !batch->blocks) {
        gx_list_remove(&batch->link);
        gx_list_append(finished, &batch->link);
    }
}

/* A stream that is not done with one batch is not done with its later ones. */
typedef struct busy_streams {
    gpuctx_stream streams[BUSY_STREAMS];
    size_t count;
} busy_streams;

static bool known_busy(const busy_streams *busy, const gx_batch *batch)
{
    for (const gx_dependency *hold = batch->holds; hold; hold = hold->next)
        for (size_t i = 0; hold->fence && i < busy->count; i++)
            if (busy->streams[i] == hold->fence->stream && !hold->fence->passed)
                return true;
    return false;
}

static gpuctx_status poll_batch(const gx_batch *batch, busy_streams *busy)
{
    for (const gx_dependency *hold = batch->holds; hold; hold = hold->next) {
        gpuctx_status status = hold->fence ? gx_fence_poll(hold->fence) : GPUCTX_OK;
        if (status == GPUCTX_NOT_READY && busy->count < BUSY_STREAMS &&
            !gx_is_default_stream(hold->fence->stream))
            busy->streams[busy->count++] = hold->fence->stream;
        GX_TRY(status);
    }
    return GPUCTX_OK;
}

gpuctx_status gx_batches_poll(gx_heap *heap, size_t most)
{
    if (!gx_peek(heap->pending_bytes))
        return GPUCTX_OK;
    busy_streams busy = {.count = 0};
    gx_link finished;
    gx_list_init(&finished);
    gpuctx_status status = GPUCTX_OK;
    pthread_mutex_lock(&heap->lock);
    /* A quick look must not walk all that has queued up behind a slow stream. */
    size_t skips_left = most == SIZE_MAX ? SIZE_MAX : MOST_SKIPPED;
    for (gx_link *link = heap->pending.next;
         link != &heap->pending && most && skips_left && status == GPUCTX_OK;) {
        gx_batch *batch = GX_CONTAINER(link, gx_batch, link);
        if ((batch->pins && most != SIZE_MAX) || known_busy(&busy, batch)) {
            link = link->next;
            skips_left--;
            continue;
        }
        batch->pins++;
        most -= most != SIZE_MAX;
        pthread_mutex_unlock(&heap->lock);
        status = poll_batch(batch, &busy);
        pthread_mutex_lock(&heap->lock);
        batch->finished |= status == GPUCTX_OK;
        if (status == GPUCTX_NOT_READY)
            status = GPUCTX_OK;
        link = link->next;
        gx_batch_unpin(batch, &finished);
    }
    pthread_mutex_unlock(&heap->lock);
    gx_batches_end(&finished);
    return status;
}

void gx_batches_abandon(gx_heap *heap)
{
    gx_batches_end(&heap->pending);
    gx_list_init(&heap->pending);
    heap->pending_bytes = 0;
}
