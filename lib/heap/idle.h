/* A heap's idle memory: taking from it, and keeping it within bounds. */
#ifndef GX_HEAP_IDLE_H
#define GX_HEAP_IDLE_H

#include "heap/heap.h"

/* A block in transit that serves the request, alone or joined to its tail; NULL if no idle one
 * does. The budget's lock is held. */
gpuctx_status gx_heap_take_idle(gx_heap *heap, const gx_request *request, gx_block **block);

/* The same without that lock: a quick look, which stands back while memory is short. */
gpuctx_status gx_heap_try_idle(gx_heap *heap, const gx_request *request, gx_block **block);

static inline bool gx_heap_over_limit(const gx_heap *heap)
{
    return gx_peek(heap->budget->held) > gx_heap_limit(heap);
}

/* Gives idle pages above option `idle_limit` to the driver. It waits for nothing. NULL does
 * nothing. */
void gx_heap_settle(gx_heap *heap);

#endif
