/* Giving free memory to the driver: on request, at a limit, or to make room. Each takes a heap that
 * may be NULL, and none but the last may be called with a lock held. */
#ifndef GX_POOL_GIVE_BACK_H
#define GX_POOL_GIVE_BACK_H

#include "heap/heap.h"

/* What a call will wait for, each including the one before. */
typedef enum gx_patience {
    GX_FOR_IDLE_STREAMS, /* a moment, for fences that have no work in front */
    GX_FOR_THE_DEVICE,   /* where a fence is stuck: see gx_lanes_insist */
    GX_FOR_ALL_WORK      /* on the blocks that are pending by now */
} gx_patience;

/* Insists on the fences that are owed, and makes idle what is ready. The second empties the local
 * stores first. Their heap is not NULL. */
gpuctx_status gx_pool_await_fences(gx_heap *heap, gx_patience patience);
gpuctx_status gx_pool_gather(gx_heap *heap, gx_patience patience);

/* All that no queued work uses, but for `keep_bytes`. */
gpuctx_status gx_pool_trim(gx_heap *heap, size_t keep_bytes);

/* What is over option `idle_limit`, from the caches too. */
void gx_pool_settle(gx_heap *heap);

/* What is over the limit on held bytes, since a warm call never looks at that. */
void gx_pool_obey_limit(gx_heap *heap);

/* For gx_lifecycle's `give_back_idle`. */
bool gx_pool_make_room(gx_device *device);

#endif
