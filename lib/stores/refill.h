/* What a cache does for a request that its warm path could not serve. */
#ifndef GX_STORES_REFILL_H
#define GX_STORES_REFILL_H

#include "stores/cache.h"

/* How much a cache sets aside at a time for small blocks: a page, unless there are so many caches
 * that a page each would be much of the pool. */
size_t gx_cache_span_bytes(const gx_heap *heap);

/* A retained block from the cache alone, trying harder than gx_cache_alloc; or NULL, and then it
 * fills in the request's refill and tail. */
gx_block *gx_cache_take(gx_cache *cache, gx_request *request);

/* Adds what the heap gave for the request, and takes a retained block. `block` stays NULL if the
 * tail that this was to lengthen has been reclaimed meanwhile. */
gpuctx_status gx_cache_refill(gx_cache *cache, const gx_request *request, gx_block *span,
                              gx_block **block);

#endif
