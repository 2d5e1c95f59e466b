/* A fence is a shared, pooled event that marks a point in a stream. Any thread may share one. */
#ifndef GX_DEVICE_FENCE_H
#define GX_DEVICE_FENCE_H

#include "device/event_pool.h"

typedef gpuctx_event gx_fence;

/* Records on a stream of the event's own device, whichever device is current. */
gpuctx_status gx_event_record(gpuctx_event *event, gpuctx_stream stream);

/* Blocks until a recorded event has passed. `action` is for the message. */
gpuctx_status gx_event_await(const gpuctx_event *event, const char *action);

/* The same, but gives GPUCTX_NOT_READY where that would wait. */
gpuctx_status gx_event_query(const gpuctx_event *event, const char *action);

/* Orders `stream`, which is of `device`, after a recorded event. */
gpuctx_status gx_stream_wait(gx_device *device, gpuctx_stream stream, const gpuctx_event *event);

/* The id of the stream's capture, or 0. One that has been invalidated is GPUCTX_ERR_STATE. */
gpuctx_status gx_stream_capture(gx_device *device, gpuctx_stream stream, gx_id *capture);

/* What a fence's `stream` is: the handle, but different for each thread's cudaStreamPerThread. */
gpuctx_stream gx_stream_key(gpuctx_stream stream);

/* A fence behind the work queued so far, with one reference. */
gpuctx_status gx_fence_record(gx_device *device, gpuctx_stream stream, gx_fence **fence);

/* The same for a stream on which another thread may begin a capture at any moment.
 * GPUCTX_NOT_READY while a capture is in the way. */
gpuctx_status gx_fence_record_uncaptured(gx_device *device, gpuctx_stream stream, gx_fence **fence);

/* The same, but a full device may have no room for an event, and this may be what would make some.
 * Then an idle stream gives no fence. */
gpuctx_status gx_fence_unless_idle(gx_device *device, gpuctx_stream stream, gx_fence **fence);

/* GPUCTX_OK once the work is done, or can never run because its device was lost or reset. */
gpuctx_status gx_fence_poll(gx_fence *fence);

/* Orders `stream`, which is of `device`, after the fence. */
gpuctx_status gx_fence_order(gx_fence *fence, gx_device *device, gpuctx_stream stream);

static inline gx_fence *gx_fence_share(gx_fence *fence)
{
    atomic_fetch_add_explicit(&fence->references, 1, memory_order_relaxed);
    return fence;
}

/* NULL does nothing. */
void gx_fence_drop(gx_fence *fence);

#endif
