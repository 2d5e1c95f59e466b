/* A heap's idle memory: taking from it, and keeping it within bounds. */
#ifndef GX_HEAP_IDLE_H
#define GX_HEAP_IDLE_H

#include "heap/heap.h"

/* A block that serves the request, alone or joined to its tail; NULL if no idle one does. */
gpuctx_status gx_heap_cut_idle(gx_heap *heap, const gx_request *request, bool thorough,
                               gx_block **block);

/* The same with a quick look at pending batches. It stands back while memory is short. */
gpuctx_status gx_heap_take_idle(gx_heap *heap, const gx_request *request, gx_block **block);

bool gx_heap_over_limit(const gx_heap *heap);

/* Gives idle pages above option `idle_limit` to the driver. It waits for nothing. */
void gx_heap_settle(gx_heap *heap);

#endif
