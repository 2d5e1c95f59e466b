#include "device/fence.h"

#include "base/process.h"
#include "base/wait.h"
#include "device/guard.h"

gpuctx_status gx_event_record(gpuctx_event *event, gpuctx_stream stream)
{
    GX_TRY(gx_event_need_handle(event, true));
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

gpuctx_status gx_fence_owe(gx_device *device, gpuctx_stream stream, gx_fence **fence)
{
    GX_TRY(gx_event_take(device, GPUCTX_EVENT_PLAIN, fence));
    (*fence)->stream = gx_stream_key(stream);
    (*fence)->capture = 0;
    atomic_init(&(*fence)->references, 1);
    atomic_init(&(*fence)->progress, GX_FENCE_OWED);
    return GPUCTX_OK;
}

static _Alignas(128) _Atomic uint64_t recordings;

gpuctx_status gx_fence_move(gx_fence *fence, gpuctx_stream stream, bool make_room)
{
    GX_ASSERT(fence->references == 1);
    GX_TRY(gx_event_need_handle(fence, make_room));
    fence->serial = ++recordings;
    GX_TRY(gx_event_record(fence, stream));
    gx_poke(fence->progress, GX_FENCE_RECORDED);
    return GPUCTX_OK;
}

gpuctx_status gx_fence_record(gx_device *device, gpuctx_stream stream, gx_fence **fence)
{
    gx_fence *made = NULL;
    GX_TRY(gx_fence_owe(device, stream, &made));
    gpuctx_status status = gx_fence_move(made, stream, true);
    if (status == GPUCTX_OK)
        *fence = made;
    else
        gx_fence_drop(made);
    return status;
}

/* Asking for the status is the one thing that is safe beside any capture. */
static gpuctx_status check_uncaptured(gx_device *device, gpuctx_stream stream)
{
    int state = GX_CAPTURE_NONE;
    if (gx_is_stream_zero(stream))
        return gx_stream_is_usable(device, stream) ? GPUCTX_OK : GPUCTX_NOT_READY;
    GX_TRY(gx_check(device, gx_driver.capture_status(stream, &state), "checking for a capture"));
    return state == GX_CAPTURE_NONE ? GPUCTX_OK : GPUCTX_NOT_READY;
}

gpuctx_status gx_fence_pay(gx_fence *fence, gpuctx_stream stream)
{
    GX_ASSERT(gx_fence_is_owed(fence) && fence->stream == gx_stream_key(stream));
    GX_TRY(check_uncaptured(fence->device, stream));
    GX_TRY(gx_event_need_handle(fence, false));
    fence->serial = ++recordings;
    GX_TRY(gx_event_record(fence, stream));
    if (!gx_is_stream_zero(stream))
        GX_TRY(check_uncaptured(fence->device, stream));
    /* A whole capture may have come and gone between the checks; its event cannot be queried. */
    gpuctx_status status = gx_event_query(fence, "polling an event");
    if (status != GPUCTX_OK && status != GPUCTX_NOT_READY)
        return status;
    fence->progress = status == GPUCTX_OK ? GX_FENCE_PASSED : GX_FENCE_RECORDED;
    return GPUCTX_OK;
}

static bool is_moot(gx_fence *fence)
{
    return gx_fence_has_passed(fence) || !gx_device_works(fence->device, fence->generation);
}

gpuctx_status gx_fence_poll(gx_fence *fence)
{
    if (gx_fence_is_owed(fence))
        return is_moot(fence) ? GPUCTX_OK : GPUCTX_NOT_READY;
    gpuctx_status status = is_moot(fence) ? GPUCTX_OK : gx_event_query(fence, "polling an event");
    if (status != GPUCTX_OK && status != GPUCTX_ERR_DEVICE_LOST)
        return status;
    fence->progress = GX_FENCE_PASSED;
    return GPUCTX_OK;
}

gpuctx_status gx_fence_order(gx_fence *fence, gx_device *device, gpuctx_stream stream)
{
    GX_ASSERT(!gx_fence_is_owed(fence));
    return is_moot(fence) ? GPUCTX_OK : gx_stream_wait(device, stream, fence);
}

void gx_fence_drop(gx_fence *fence)
{
    GX_ASSERT(!fence || (fence->references && fence->state != GX_EVENT_IDLE));
    if (fence && atomic_fetch_sub_explicit(&fence->references, 1, memory_order_acq_rel) == 1)
        gx_event_give(fence);
}
