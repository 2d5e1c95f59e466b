/* A cache for each stream that may be gone after any call, found by the stream's id. Threads share
 * it, and each free records a fence. */
#ifndef GX_POOL_STREAM_CACHE_H
#define GX_POOL_STREAM_CACHE_H

#include "pool/cache.h"

/* Its bucket's lock is the store's `user_lock`, and protects the rest. */
typedef struct gx_stream_cache {
    gx_cache *cache;
    gpuctx_stream stream; /* as the library names it; only for a call that names it too */
    gx_id stream_id;
    gx_id context_id; /* the default streams of two contexts differ even if their ids do not */
    uint64_t stamp;
    _Atomic unsigned users;       /* calls that use it without the lock; grows only under that */
    atomic_bool recent;           /* used since it was last considered for retirement */
    struct gx_stream_cache *next; /* in its bucket */
    gx_link link;                 /* in the order of that consideration */
} gx_stream_cache;

/* That of a stream that is not capturing. The warm calls below serve the stream for as long as they
 * are given the same `stamp`, unless that is 0. */
gpuctx_status gx_stream_cache_acquire(gx_device *device, gpuctx_stream stream, uint64_t stamp,
                                      gx_stream_cache **entry);

/* NULL does nothing. */
void gx_stream_cache_release(gx_stream_cache *const *entry);

/* The warm calls, for a stream that is not capturing. NULL and false leave it to the general path.
 * `device` may be NULL for any.  */
void *gx_stream_cache_alloc(const gx_device *device, gpuctx_stream stream, uint64_t stamp,
                            size_t bytes, bool for_framework);
bool gx_stream_cache_free(const gx_device *device, gpuctx_stream stream, uint64_t stamp, void *ptr);

/* A free and a framework's allocation that cancel out. The block never lies in the cache, so it
 * needs no fence. */
bool gx_stream_cache_reuse(const gx_device *device, gpuctx_stream stream, uint64_t stamp, void *ptr,
                           size_t bytes);

void gx_stream_caches_stop(void);

#endif
