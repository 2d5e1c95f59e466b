/* Streams that are known to stay alive: stream 0, the contexts' and the declared ones.
 *
 * Such a stream can be fenced when blocks leave a cache, and need not be at every free. Each thread
 * has a cache of its own there for small blocks. Large ones must merge whichever thread frees them,
 * as when a framework's backward pass frees what its forward pass made. So they go to one common
 * cache, until a thread finds that so contended that it is better off alone. */
#ifndef GX_POOL_KNOWN_STREAMS_H
#define GX_POOL_KNOWN_STREAMS_H

#include "pool/cache.h"

/* One promise that a stream stays alive. A stream may have several. */
typedef struct gx_known_stream gx_known_stream;

typedef struct gx_known_cache {
    _Alignas(128) gx_cache *cache;
    atomic_bool closed;   /* a warm free reads this inside the cache's lock */
    pthread_mutex_t lock; /* the common cache's `user_lock` */

    /* Under the lock of `handle`. */
    gpuctx_stream handle;
    gx_link link;     /* in the promise's list; in none once that has ended */
    unsigned users;   /* calls off the warm path; the last closes it if the promise has ended */
    unsigned threads; /* that have it in their tables; one that exits leaves it to the next */
} gx_known_cache;

/* One thread's way to its caches for a stream. */
typedef struct gx_thread_cache {
    _Alignas(128) gpuctx_stream stream;
    uint64_t epoch;            /* as a context's */
    gx_driver_context context; /* NULL for stream 0, which is that of the current context */
    gx_id context_id;
    gx_known_cache *small, *large;
    struct gx_thread_cache *next;
    unsigned contention;
    gx_device *device;
} gx_thread_cache;

/* Each wait for the common cache adds the first, and each other use takes 1 away. */
enum { GX_CONTENTION_PER_WAIT = 16, GX_MOST_CONTENTION = 4096 };

static inline gx_known_cache *gx_thread_cache_for(const gx_thread_cache *entry, size_t bytes)
{
    return bytes <= gx_largest_class(false) ? entry->small : entry->large;
}

/* For a warm call on the common cache. */
static inline void gx_thread_cache_take_turn(gx_thread_cache *entry, pthread_mutex_t *lock)
{
    if (gx_likely(pthread_mutex_trylock(lock) == 0)) {
        entry->contention -= entry->contention > 0;
        return;
    }
    if ((entry->contention += GX_CONTENTION_PER_WAIT) >= GX_MOST_CONTENTION)
        entry->epoch = 0;
    pthread_mutex_lock(lock);
}

enum { GX_THREAD_CACHE_BITS = 6 };

typedef struct gx_thread_caches {
    gx_thread_cache *chains[1 << GX_THREAD_CACHE_BITS];
} gx_thread_caches;

static inline size_t gx_stream_hash(gpuctx_stream stream)
{
    return ((uintptr_t)stream * 0x9e3779b97f4a7c15U) >> (64 - GX_THREAD_CACHE_BITS);
}

static inline gx_thread_cache *gx_thread_cache_find(const gx_thread_caches *table,
                                                    gpuctx_stream stream)
{
    gx_thread_cache *each = table->chains[gx_stream_hash(stream)];
    while (each && gx_unlikely(each->stream != stream))
        each = each->next;
    return each;
}

/* A number that changes when the stream may have become known. */
uint64_t gx_known_streams_news(gpuctx_stream stream);

/* For a context. This only makes calls faster, so after a failure it just gives NULL. */
gx_known_stream *gx_known_stream_begin(gx_device *device, gpuctx_stream stream);

/* Once this returns, the stream is touched only in calls that name it. `idle` says
 * that it has no work left. NULL does nothing. */
void gx_known_stream_end(gx_known_stream *known, bool idle);

/* For a block that comes from no cache. 0 if the stream is not known. */
gx_origin gx_known_stream_origin(const gx_device *device, gpuctx_stream stream);

/* The same pair for the user, who has only the handle. */
gpuctx_status gx_stream_declare(gx_device *device, gpuctx_stream stream);
gpuctx_status gx_stream_retract(gpuctx_stream stream);

/* This thread's cache for blocks of that size, on a stream that is not capturing; NULL if the
 * stream is not known. */
gpuctx_status gx_known_cache_acquire(gx_thread_caches *table, gx_device *device,
                                     gpuctx_stream stream, uint64_t epoch, size_t bytes,
                                     gx_known_cache **known);

/* NULL does nothing. */
void gx_known_cache_release(gx_known_cache *const *known);

/* gx_cache_relieve, after a warm free. */
void gx_known_cache_relieve(gx_known_cache *known);

/* For a thread that ends. It calls no driver. */
void gx_thread_caches_leave(gx_thread_caches *table);

void gx_known_streams_stop(void);

#endif
