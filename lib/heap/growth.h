/* Making a heap larger, and opening it to other devices. The budget's lock is held for both. */
#ifndef GX_HEAP_GROWTH_H
#define GX_HEAP_GROWTH_H

#include "heap/heap.h"

typedef struct gx_grown {
    gx_block *block;  /* in transit */
    size_t shortfall; /* with no block: what must be given back first */
} gx_grown;

/* Gets what the request lacks from the driver, within `limit`. With `let_others_in`, it drops the
 * budget's lock while the driver works. */
gpuctx_status gx_heap_grow(gx_heap *heap, const gx_request *request, size_t limit,
                           bool let_others_in, gx_grown *grown);

gpuctx_status gx_heap_allow_peer(gx_heap *heap, gx_device *peer);

#endif
