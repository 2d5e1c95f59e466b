/* Freed blocks that queued work may still use, each in a deferral with the fences that say when it
 * is done. They merge with nothing until then, so no merge can lose a dependency. */
#ifndef GX_HEAP_PENDING_H
#define GX_HEAP_PENDING_H

#include "heap/deferral.h"

/* A fence on a stream that has nothing to do still takes a moment to pass. A call that will not
 * wait for work waits this long for those. */
enum { GX_FENCE_GRACE_NS = 2000000 };

/* Hands the deferral to its heap, where the blocks become idle once the fences have passed. */
void gx_pending_add(gx_deferral *deferral);

/* Makes idle what is ready. It asks the driver at most `most` times, and stops after `most_busy`
 * streams that are not done. */
gpuctx_status gx_pending_poll(gx_heap *heap, size_t most, size_t most_busy);

/* The oldest fence that is awaited on a stream, or NULL. The heap's lock is held. */
gx_dependency *gx_pending_front(gx_heap *heap, const gx_device *device, gpuctx_stream key);

/* Adds to a list every fence that is awaited. */
gpuctx_status gx_pending_fences(gx_heap *heap, gx_dependency **list);

/* Pending to in transit. The heap's lock is held. A deferral that this empties goes to `spent`. */
void gx_pending_remove(gx_block *block, gx_link *spent);

/* Cancels a list of deferrals, outside the heap's lock: that may call the driver. */
void gx_deferrals_cancel(gx_link *list);

/* Joins a run of neighbouring idle and pending blocks that serves the request into one block in
 * transit, and gives `taken` that block and its fences. With no such run it adds no block. With
 * `own_only` it takes none that another stream still uses, and its search is bounded. */
gpuctx_status gx_pending_take_run(gx_heap *heap, const gx_request *request, bool own_only,
                                  gx_deferral *taken);

#define GX_QUEUED(each) GX_CONTAINER(each, gx_dependency, in_queue)

/* For a heap that closes. */
void gx_pending_abandon(gx_heap *heap);

/* NULL unless the block is pending. */
static inline gx_deferral *gx_owner_deferral(uintptr_t owner)
{
    return gx_owner_state(owner) == GX_PENDING ? (gx_deferral *)(owner - GX_PENDING) : NULL;
}

#endif
