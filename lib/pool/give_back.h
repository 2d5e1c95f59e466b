/* Giving free memory to the driver: on request, at a limit, or to make room. Each takes a heap that
 * may be NULL, and none but the last may be called with a lock held. */
#ifndef GX_POOL_GIVE_BACK_H
#define GX_POOL_GIVE_BACK_H

#include "heap/heap.h"

/* Waits a moment for fences on streams that have nothing to do. The heap's `upkeep` is held. */
gpuctx_status gx_pool_await_fences(gx_heap *heap);

/* Blocks until the work on the blocks that are freed by now is done, but for those of captures. */
gpuctx_status gx_pool_await_freed(gx_heap *heap);

/* All that no queued work uses, but for `keep_bytes`. */
gpuctx_status gx_pool_trim(gx_heap *heap, size_t keep_bytes);

/* What is over option `idle_limit`, from the caches too. */
void gx_pool_settle(gx_heap *heap);

/* What is over the limit on held bytes, since a warm call never looks at that. */
void gx_pool_obey_limit(gx_heap *heap);

/* For gx_lifecycle's `give_back_idle`. */
bool gx_pool_make_room(gx_device *device);

#endif
