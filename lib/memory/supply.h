/* Getting memory out of a heap, and keeping its idle memory within bounds. */
#ifndef GX_SUPPLY_H
#define GX_SUPPLY_H

#include "memory/heap.h"

/* Refuses a size that no heap could serve, before anything rounds it. */
gpuctx_status gx_check_size(size_t bytes);

/* A block that serves the request, alone or joined to its tail; NULL if no idle one does. */
gpuctx_status gx_heap_take_idle(gx_heap *heap, const gx_request *request, gx_block **block);

/* The same by any means: idle memory, then new, then busy, then waiting, then the user's callback.
 * No lock may be held. */
gpuctx_status gx_heap_supply(gx_heap *heap, const gx_request *request, gx_block **block);

/* Gives idle pages above option `idle_limit` to the driver. It waits for nothing. */
void gx_heap_settle(gx_heap *heap);

#endif
