/* A seat is one thread's way from a stream's handle to its cache there, for gpuctx_malloc_async. */
#ifndef GX_STORES_SEATS_H
#define GX_STORES_SEATS_H

#include "device/stream_zero.h"
#include "stores/caches.h"

typedef struct gx_seat {
    _Alignas(128) gx_id_link by_handle;
    uint64_t epoch; /* as a context's */

    /* What shows that the handle still means this lane: the id of a passing stream, or else of the
     * CUDA context, which for a default stream is the current one. */
    gx_id stream_id;
    gx_driver_context context;
    gx_id context_id;

    gx_lane *lane;
    gx_cache *cache;
    bool recent; /* used since it was last considered for retirement */
    gx_link link;
} gx_seat;

extern GX_THREAD_LOCAL gx_id_table gx_seats;

/* The seat that this thread last took for the handle, which is not NULL; it may be out of date. */
static inline gx_seat *gx_seat_last(gpuctx_stream handle)
{
    gx_id_link *found = gx_id_table_first(&gx_seats, (uintptr_t)handle);
    return found ? GX_CONTAINER(found, gx_seat, by_handle) : NULL;
}

/* For a stream that has been admitted and is not capturing. It answers for the lane, and gives a
 * reference to the seat's cache. The seat is warm for `epoch`, unless that is 0. */
gpuctx_status gx_seat_take(gx_device *device, gpuctx_stream stream, uint64_t epoch,
                           gx_cache **cache);

/* gx_lane_retract, which also drops the reference. If that ends the lane, its caches are emptied.
 */
void gx_seats_end_promise(gx_lane *lane, bool idle);

/* For a thread that ends. It touches no stream. */
void gx_seats_leave(void);

#endif
