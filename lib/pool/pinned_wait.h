/* Pinned slabs are slow to get and never age, so a large request waits a little before it takes
 * one. */
#ifndef GX_POOL_PINNED_WAIT_H
#define GX_POOL_PINNED_WAIT_H

#include "heap/heap.h"

/* Waits for slabs that are on their way, and then a moment for freed blocks, whose fences it gets
 * by the last resort if need be. `block` stays NULL if that brings none. The budget's lock is held,
 * and is let go meanwhile. */
gpuctx_status gx_pinned_wait(gx_heap *heap, const gx_request *request, gx_block **block);

#endif
