/* Each device's idle events. The public events and our own fences both come from here. */
#ifndef GX_DEVICE_EVENT_POOL_H
#define GX_DEVICE_EVENT_POOL_H

#include "base/list.h"
#include "device/device.h"

typedef enum gx_event_state { GX_EVENT_IDLE, GX_EVENT_FRESH, GX_EVENT_RECORDED } gx_event_state;

/* A fence's state only rises, and may skip any. Until it is recorded it is owed. */
typedef enum gx_fence_state {
    GX_FENCE_OWED,  /* a stream's user is to record it */
    GX_FENCE_STUCK, /* and the last resort could not record it */
    GX_FENCE_RECORDED,
    GX_FENCE_PASSED
} gx_fence_state;

struct gpuctx_event {
    _Alignas(64) gpuctx_event *next;
    gx_device *device;
    uint64_t generation;
    gpuctx_event_kind kind;
    gx_event_state state;
    gpuctx_native_event native; /* NULL until first use */
    gx_id capture;              /* the capture in which it was last recorded, or 0 */
    gx_link with_handle;        /* so that shutdown finds handles that are still out */

    /* As a fence. `stream` is only ever compared, as a hint. */
    gpuctx_stream stream;
    _Atomic unsigned references;
    _Atomic gx_fence_state progress;
    uint64_t serial; /* rises with each recording */
};

gpuctx_status gx_event_take(gx_device *device, gpuctx_event_kind kind, gpuctx_event **event);

/* Safe for an event of any generation, and while the library is stopped. */
void gx_event_give(gpuctx_event *event);

/* Gives the event a handle that has never been recorded. On a full device, `make_room` has the
 * pool give memory back for it. */
gpuctx_status gx_event_renew_handle(gpuctx_event *event, bool make_room);

static inline gpuctx_status gx_event_need_handle(gpuctx_event *event, bool make_room)
{
    return event->native ? GPUCTX_OK : gx_event_renew_handle(event, make_room);
}

/* Ends the idle events, and takes the handles from those that are still out. */
void gx_event_pool_close(gx_device *device, bool handles_alive);

#endif
