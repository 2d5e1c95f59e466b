/* Freed blocks that queued work may still use, with the fences that say when it is done.
 * They merge with nothing until then, so no merge can lose a dependency. */
#ifndef GX_HEAP_PENDING_H
#define GX_HEAP_PENDING_H

#include "heap/dependency.h"
#include "heap/heap.h"

typedef struct gx_batch {
    gx_link link;
    gx_heap *heap;
    gx_block *blocks;
    gx_dependency *holds;
    /* Under the heap's lock, while pending. */
    unsigned pins;
    bool finished;
    uint64_t ordered_for; /* the last search whose stream has waited for the fences */
    struct gx_batch *next_to_order;
} gx_batch;

gpuctx_status gx_batch_create(gx_heap *heap, gx_batch **batch);

/* Ends the batch and its holds, and returns its blocks. */
gx_block *gx_batch_end(gx_batch *batch);

/* Hands the batch to its heap, where the blocks become idle once the fences have passed. */
void gx_batch_submit(gx_batch *batch);

/* Looks at up to `most` pending batches. */
gpuctx_status gx_batches_poll(gx_heap *heap, size_t most);

/* Takes a run of neighbouring idle and pending blocks, after making the request's stream wait for
 * each pending one; NULL if there is none. The budget's lock is held. */
gpuctx_status gx_batches_take_busy(gx_heap *heap, const gx_request *request, gx_block **block);

void gx_batches_abandon(gx_heap *heap);

/* The heap's lock is held for these. A pinned batch stays in the list while that lock is dropped.
 */
void gx_batch_remove_block(gx_batch *batch, gx_block *block);
void gx_batch_unpin(gx_batch *batch, gx_link *finished);

/* Ends the batches that gx_batch_unpin has gathered, with no lock held. */
void gx_batches_end(gx_link *finished);

#endif
