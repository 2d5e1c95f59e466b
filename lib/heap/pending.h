/* Deferrals that wait for their fences, and above all pending blocks: freed ones that queued work
 * may still use. Those merge with nothing meanwhile, so no merge can lose a dependency. */
#ifndef GX_HEAP_PENDING_H
#define GX_HEAP_PENDING_H

#include "heap/deferral.h"

/* A fence on a stream that has nothing to do still takes a moment to pass. A call that will not
 * wait for work waits this long for those. */
enum { GX_FENCE_GRACE_NS = 2000000 };

/* Fences that a quick look polls; each costs a driver call. */
enum { GX_QUICK_POLL = 8 };

#define GX_QUEUED(each, member) GX_CONTAINER(each, gx_dependency, on_fence.awaited.member)

/* The next four are called with the list's lock held. */

/* False, and it is not added, if all its fences have passed. */
bool gx_waitlist_add(gx_waitlist *list, gx_deferral *deferral);

/* Moves those whose fences have passed to `spent`; their blocks become idle. It asks the driver at
 * most `most` times, without the lock, and stops after `most_busy` streams that are not done. */
gpuctx_status gx_waitlist_poll(gx_waitlist *list, size_t most, size_t most_busy, gx_link *spent);

/* The same for fences that were seen to pass as their lanes answered. It calls no driver. */
void gx_waitlist_collect(gx_waitlist *list, gx_link *spent);

/* Moves all to `spent`, as they are. */
void gx_waitlist_empty(gx_waitlist *list, gx_link *spent);

/* Hands a deferral of blocks to its heap. */
void gx_pending_add(gx_deferral *deferral);

gpuctx_status gx_pending_poll(gx_heap *heap, size_t most, size_t most_busy);

/* Whether a pending block will become idle without a stuck fence, among the deferrals up to that
 * serial number. The heap's lock is held. */
bool gx_pending_is_coming(const gx_heap *heap, uint64_t serial);

/* Pending to in transit. The heap's lock is held. A deferral that this empties goes to `spent`. */
void gx_pending_remove(gx_block *block, gx_link *spent);

typedef enum gx_run_choice {
    GX_ANY_RUN,
    GX_OWN_RUN,        /* no other stream still uses it; the search is bounded */
    GX_OWN_RUN_IF_BEST /* and no idle block fits better, and no other request is short of memory */
} gx_run_choice;

/* Finds the shortest run of neighbouring idle and pending blocks that serves the request. It joins
 * what that needs into one block in transit, and gives `taken` that block and its fences. With no
 * such run it adds no block. */
gpuctx_status gx_pending_take_run(gx_heap *heap, const gx_request *request, gx_run_choice choice,
                                  gx_deferral *taken);

/* Cancels a list of deferrals, outside the heap's lock: that may call the driver. */
void gx_deferrals_cancel(gx_link *list);

/* NULL unless the block is pending. */
static inline gx_deferral *gx_owner_deferral(uintptr_t owner)
{
    return gx_owner_state(owner) == GX_PENDING ? (gx_deferral *)(owner - GX_PENDING) : NULL;
}

#endif
