/* Verifying a heap's records. */
#ifndef GX_HEAP_CHECK_H
#define GX_HEAP_CHECK_H

#include "heap/heap.h"

/* Walks every block, and checks the map, the arenas and the equation of block.h, given what the
 * local stores count and list. All locks down to the local stores' are held. */
gpuctx_status gx_heap_check(gx_heap *heap, long live_in_stores, long cached, long listed_in_stores);

#endif
