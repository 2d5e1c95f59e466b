/* A cache for each stream that may be gone after any call, found by the stream's id. Threads share
 * it, and each free records a fence. */
#ifndef GX_POOL_STREAM_CACHE_H
#define GX_POOL_STREAM_CACHE_H

#include "pool/cache.h"

typedef struct gx_stream_cache {
    _Alignas(128) pthread_mutex_t lock; /* the store's `user_lock` */
    gx_cache *cache;
    gx_id stream_id;
    _Atomic unsigned users;       /* grows only under its bucket's lock */
    atomic_bool recent;           /* used since it was last considered for retirement */
    struct gx_stream_cache *next; /* in its bucket */
    gx_link link;                 /* in the order of that consideration */
} gx_stream_cache;

/* That of a stream that is not capturing. */
gpuctx_status gx_stream_cache_acquire(gx_device *device, gpuctx_stream stream,
                                      gx_stream_cache **entry);

/* NULL does nothing. */
void gx_stream_cache_release(gx_stream_cache *const *entry);

void gx_stream_caches_stop(void);

#endif
