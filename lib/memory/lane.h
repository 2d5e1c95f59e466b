/* A cache for each foreign stream that allocates or frees, found by the stream's id. */
#ifndef GX_LANE_H
#define GX_LANE_H

#include "memory/cache.h"

typedef struct gx_lane {
    _Alignas(128) pthread_mutex_t lock; /* of the cache */
    gx_cache *cache;
    _Atomic gx_id stream_id;
    _Atomic int users; /* -1 while it changes hands */
    atomic_bool recent;
} gx_lane;

/* The lane of a stream that is not capturing. NULL if all are in use: the heap then serves. */
gpuctx_status gx_lane_acquire(gx_device *device, gpuctx_stream stream, gx_lane **lane);

/* A NULL lane does nothing. */
void gx_lane_release(gx_lane *const *lane);

void gx_lanes_stop(void);

#endif
