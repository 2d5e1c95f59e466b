#include "device/fence.h"

#include "base/process.h"
#include "base/wait.h"
#include "device/guard.h"

gpuctx_status gx_event_record(gpuctx_event *event, gpuctx_stream stream)
{
    if (!event->native)
        GX_TRY(gx_event_renew_handle(event));
    GX_ON_STREAM(event->device, stream);
    return gx_check(event->device, gx_driver.event_record(event->native, stream),
                    "recording an event");
}

/* The driver's own wait spins, whatever the device's flags, unless the event was made for that. */
gpuctx_status gx_event_await(const gpuctx_event *event, const char *action)
{
    GX_ON_DEVICE(event->device);
    if (!gx_device_waits_block(event->device))
        return gx_check(event->device, gx_driver.event_sync(event->native), action);
    gx_code code;
    for (uint64_t start = gx_now_ns();
         (code = gx_driver.event_query(event->native)) == GX_NOT_READY;) {
        GX_TRY(gx_process_check());
        gx_doze(gx_now_ns() - start);
    }
    return gx_check(event->device, code, action);
}

gpuctx_status gx_event_query(const gpuctx_event *event, const char *action)
{
    GX_ON_DEVICE(event->device);
    return gx_check(event->device, gx_driver.event_query(event->native), action);
}

gpuctx_status gx_stream_wait(gx_device *device, gpuctx_stream stream, const gpuctx_event *event)
{
    GX_ON_STREAM(device, stream);
    return gx_check(device, gx_driver.stream_wait(stream, event->native, 0), "ordering a stream");
}

gpuctx_status gx_stream_capture(gx_device *device, gpuctx_stream stream, gx_id *capture)
{
    *capture = 0;
    if (gx_is_stream_zero(stream))
        return GPUCTX_OK;
    GX_ON_STREAM(device, stream);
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

gpuctx_stream gx_stream_key(gpuctx_stream stream)
{
    static _Atomic uintptr_t threads;
    static GX_THREAD_LOCAL uintptr_t this_thread;
    if (stream != GX_STREAM_PER_THREAD)
        return stream;
    /* No handle has these low bits, and no later thread has this number. */
    if (!this_thread)
        this_thread = ++threads << 2 | (uintptr_t)GX_STREAM_PER_THREAD;
    return (gpuctx_stream)this_thread;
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
    made->stream = gx_stream_key(stream);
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
    return capture || !gx_stream_is_usable(device, stream) ? GPUCTX_NOT_READY : GPUCTX_OK;
}

gpuctx_status gx_fence_record_uncaptured(gx_device *device, gpuctx_stream stream, gx_fence **fence)
{
    gx_fence *made = NULL;
    GX_TRY(check_uncaptured(device, stream));
    GX_TRY(gx_fence_record(device, stream, &made));
    gpuctx_status status = gx_is_stream_zero(stream) ? GPUCTX_OK : check_uncaptured(device, stream);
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

static bool is_idle(gx_device *device, gpuctx_stream stream)
{
    GX_KEEP_ERROR();
    GX_ON_DEVICE_IF_POSSIBLE(device);
    return check_uncaptured(device, stream) == GPUCTX_OK &&
           gx_driver.stream_query(stream) == GX_SUCCESS;
}

gpuctx_status gx_fence_unless_idle(gx_device *device, gpuctx_stream stream, gx_fence **fence)
{
    gpuctx_status status = gx_fence_record_uncaptured(device, stream, fence);
    return status == GPUCTX_ERR_NO_MEMORY && is_idle(device, stream) ? GPUCTX_OK : status;
}

static bool is_moot(gx_fence *fence)
{
    return fence->passed || fence->device->lost ||
           !gx_device_unchanged(fence->device, fence->generation);
}

gpuctx_status gx_fence_poll(gx_fence *fence)
{
    gpuctx_status status = is_moot(fence) ? GPUCTX_OK : gx_event_query(fence, "polling an event");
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
