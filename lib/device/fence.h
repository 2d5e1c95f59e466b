/* A fence is a shared, pooled event that marks a point in a stream. Any thread may share one, also
 * before it is recorded: see lane.h. */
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

/* Orders `stream`, which is of `device`, after a recorded event. Where that may take the stream
 * into a capture, use gx_stream_join. */
gpuctx_status gx_stream_wait(gx_device *device, gpuctx_stream stream, const gpuctx_event *event);

/* What a fence's `stream` is: the handle, but different for each thread's cudaStreamPerThread. */
gpuctx_stream gx_stream_key(gpuctx_stream stream);

/* A fence behind the work queued so far, with one reference. */
gpuctx_status gx_fence_record(gx_device *device, gpuctx_stream stream, gx_fence **fence);

/* Records one that nobody shares, behind the work queued so far. */
gpuctx_status gx_fence_move(gx_fence *fence, gpuctx_stream stream, bool make_room);

/* One that is owed. It calls no driver. */
gpuctx_status gx_fence_owe(gx_device *device, gpuctx_stream stream, gx_fence **fence);

/* Records an owed one, unless the stream is seen to capture before or afterwards: then it gives
 * GPUCTX_NOT_READY. It makes no room for the event, so any lock may be held. */
gpuctx_status gx_fence_pay(gx_fence *fence, gpuctx_stream stream);

/* GPUCTX_OK once the work is done, or can never run because its device was lost or reset. */
gpuctx_status gx_fence_poll(gx_fence *fence);

/* Orders `stream`, which is of `device`, after a fence that is not owed. */
gpuctx_status gx_fence_order(gx_fence *fence, gx_device *device, gpuctx_stream stream);

static inline bool gx_fence_is_owed(const gx_fence *fence)
{
    return fence->progress < GX_FENCE_RECORDED;
}

/* As far as anyone has seen. NULL stands for no work. */
static inline bool gx_fence_has_passed(const gx_fence *fence)
{
    return !fence || fence->progress == GX_FENCE_PASSED;
}

/* NULL does nothing, here and in the next. */
static inline gx_fence *gx_fence_share(gx_fence *fence)
{
    if (fence)
        atomic_fetch_add_explicit(&fence->references, 1, memory_order_relaxed);
    return fence;
}

void gx_fence_drop(gx_fence *fence);

#endif
