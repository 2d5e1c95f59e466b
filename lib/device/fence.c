#include "device/fence.h"

#include "device/guard.h"

/* Only the default streams depend on the current device, so only they pay for a guard. */
static gpuctx_status guard_default_stream(gx_guard *guard, gx_device *device, gpuctx_stream stream)
{
    return gx_is_default_stream(stream) ? gx_guard_enter(guard, device) : GPUCTX_OK;
}

static void leave_if_entered(gx_guard *guard)
{
    if (guard->entered)
        gx_guard_leave(guard);
}

#define ON_STREAM(device, stream)                                                                  \
    gx_guard guard __attribute__((cleanup(leave_if_entered))) = {0};                               \
    GX_TRY(guard_default_stream(&guard, (device), (stream)))

gpuctx_status gx_event_record(gpuctx_event *event, gpuctx_stream stream)
{
    if (!event->native)
        GX_TRY(gx_event_renew_handle(event));
    ON_STREAM(event->device, stream);
    return gx_check(event->device, gx_driver.event_record(event->native, stream),
                    "recording an event");
}

gpuctx_status gx_stream_wait(gx_device *device, gpuctx_stream stream, const gpuctx_event *event)
{
    ON_STREAM(device, stream);
    return gx_check(device, gx_driver.stream_wait(stream, event->native, 0), "ordering a stream");
}

gpuctx_status gx_stream_capture(gx_device *device, gpuctx_stream stream, gx_id *capture)
{
    *capture = 0;
    if (!stream || stream == GX_STREAM_LEGACY)
        return GPUCTX_OK;
    ON_STREAM(device, stream);
    int state = GX_CAPTURE_NONE;
    GX_TRY(gx_check(device, gx_driver.capture_status(stream, &state), "checking for a capture"));
    if (state == GX_CAPTURE_NONE)
        return GPUCTX_OK;
    gx_id id = 0;
    gx_native_graph graph = NULL;
    GX_TRY(gx_check(device, gx_driver.capture_info(stream, &state, &id, &graph),
                    "examining a capture"));
    if (state == GX_CAPTURE_BROKEN)
        return gx_fail(GPUCTX_ERR_STATE, "the stream's capture has been invalidated; end it first");
    *capture = state == GX_CAPTURE_ACTIVE ? id : 0;
    return GPUCTX_OK;
}

gpuctx_status gx_fence_record(gx_device *device, gpuctx_stream stream, gx_fence **fence)
{
    gx_fence *made = NULL;
    GX_TRY(gx_event_take(device, GPUCTX_EVENT_PLAIN, &made));
    gpuctx_status status = gx_event_record(made, stream);
    if (status != GPUCTX_OK) {
        gx_event_give(made);
        return status;
    }
    made->stream = stream;
    made->capture = 0;
    atomic_init(&made->references, 1);
    atomic_init(&made->passed, false);
    *fence = made;
    return GPUCTX_OK;
}

static gpuctx_status check_uncaptured(gx_device *device, gpuctx_stream stream)
{
    gx_id capture = 0;
    GX_TRY(gx_stream_capture(device, stream, &capture));
    return capture ? GPUCTX_NOT_READY : GPUCTX_OK;
}

gpuctx_status gx_fence_record_uncaptured(gx_device *device, gpuctx_stream stream, gx_fence **fence)
{
    gx_fence *made = NULL;
    GX_TRY(check_uncaptured(device, stream));
    GX_TRY(gx_fence_record(device, stream, &made));
    gpuctx_status status = check_uncaptured(device, stream);
    /* A whole capture may have come and gone between the checks; its event cannot be queried. */
    if (status == GPUCTX_OK) {
        status = gx_fence_poll(made);
        if (status == GPUCTX_OK || status == GPUCTX_NOT_READY) {
            *fence = made;
            return GPUCTX_OK;
        }
    }
    gx_fence_drop(made);
    return status;
}

static bool is_moot(gx_fence *fence)
{
    return fence->passed || fence->device->lost ||
           !gx_device_unchanged(fence->device, fence->generation);
}

gpuctx_status gx_fence_poll(gx_fence *fence)
{
    if (is_moot(fence))
        return GPUCTX_OK;
    GX_ON_DEVICE(fence->device);
    gpuctx_status status =
        gx_check(fence->device, gx_driver.event_query(fence->native), "polling an event");
    if (status != GPUCTX_OK && status != GPUCTX_ERR_DEVICE_LOST)
        return status;
    fence->passed = true;
    return GPUCTX_OK;
}

gpuctx_status gx_fence_order(gx_fence *fence, gx_device *device, gpuctx_stream stream)
{
    return is_moot(fence) ? GPUCTX_OK : gx_stream_wait(device, stream, fence);
}

void gx_fence_drop(gx_fence *fence)
{
    if (fence && atomic_fetch_sub_explicit(&fence->references, 1, memory_order_acq_rel) == 1)
        gx_event_give(fence);
}
