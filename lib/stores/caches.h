/* Making, sharing and ending caches.
 *
 * A context has a private cache, and so has each thread on a promised stream. Large blocks must
 * merge whoever frees them, as when a framework's backward pass frees what its forward pass made.
 * So once gpuctx_malloc_async has named a stream, its lane has a common cache, and all the private
 * ones there send their large blocks to that. One that finds it too contended goes on alone. A
 * passing stream has only the common one. */
#ifndef GX_STORES_CACHES_H
#define GX_STORES_CACHES_H

#include "stores/cache.h"

/* Each gives a reference. A private one may have no lane, no home and no context. */
gpuctx_status gx_cache_create(gx_heap *heap, gx_lane *lane, gx_id home, uint32_t context,
                              gx_cache **cache);
gpuctx_status gx_cache_common(gx_heap *heap, gx_lane *lane, gx_cache **cache);

static inline gx_cache *gx_cache_share(gx_cache *cache)
{
    cache->references++;
    return cache;
}

/* The last sends its blocks to the heap. It touches no stream. NULL does nothing. */
void gx_cache_drop(gx_cache *cache);

/* gx_store_set_lane for a context's cache. */
void gx_cache_set_lane(gx_cache *cache, gx_lane *lane);

/* For a call that names the lane: answers if that has been asked. The cache may be NULL. */
void gx_cache_answer(gx_cache *cache, gx_lane *lane);

#endif
