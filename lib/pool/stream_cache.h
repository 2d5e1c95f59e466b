/* A cache for each foreign stream that allocates or frees, found by the stream's id. */
#ifndef GX_POOL_STREAM_CACHE_H
#define GX_POOL_STREAM_CACHE_H

#include "pool/cache.h"

typedef struct gx_stream_cache {
    _Alignas(128) pthread_mutex_t lock; /* the store's `user_lock` */
    gx_cache *cache;
    _Atomic gx_id stream_id;
    _Atomic int users; /* -1 while it changes hands */
    atomic_bool recent;
} gx_stream_cache;

/* That of a stream that is not capturing. NULL if all are in use: the heap then serves. */
gpuctx_status gx_stream_cache_acquire(gx_device *device, gpuctx_stream stream,
                                      gx_stream_cache **entry);

/* NULL does nothing. */
void gx_stream_cache_release(gx_stream_cache *const *entry);

void gx_stream_caches_stop(void);

#endif
