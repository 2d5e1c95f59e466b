/* Making a heap larger, and opening it to other devices. The budget's lock is held for all. */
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

/* Whether a device's heap could grow for the request if its idle pieces went first, and with
 * `slabs_too` its idle slabs. `shortfall` is that of its last growth. It gives nothing back. */
gpuctx_status gx_heap_could_trade(gx_heap *heap, const gx_request *request, size_t shortfall,
                                  bool slabs_too, bool *could);

gpuctx_status gx_heap_allow_peer(gx_heap *heap, gx_device *peer);

#endif
