#include "device/stream_zero.h"

#include "device/guard.h"

static _Atomic(gpuctx_stream) followers[GX_MAX_DEVICES];

/* Asking is harmless, and fails while a blocking stream captures. */
static bool may_be_touched(void)
{
    int state = GX_CAPTURE_NONE;
    return gx_driver.capture_status(GX_STREAM_LEGACY, &state) == GX_SUCCESS;
}

/* CUDA does not promise that a new blocking stream waits for what stream 0 had before. */
static bool catch_up(gpuctx_stream follower)
{
    gpuctx_native_event event = NULL;
    if (gx_driver.event_create(false, &event) != GX_SUCCESS)
        return false;
    bool ordered = may_be_touched() &&
                   gx_driver.event_record(event, GX_STREAM_LEGACY) == GX_SUCCESS &&
                   gx_driver.stream_wait(follower, event, 0) == GX_SUCCESS;
    GX_INSIST(gx_driver.event_destroy(event));
    return ordered;
}

static gpuctx_status make_follower(gx_device *device)
{
    GX_ON_DEVICE(device);
    gpuctx_stream made = NULL;
    gpuctx_stream none = NULL;
    if (!may_be_touched() || gx_driver.stream_create(true, false, &made) != GX_SUCCESS)
        return GPUCTX_OK;
    if (catch_up(made) && atomic_compare_exchange_strong(&followers[device->index], &none, made))
        device->streams++;
    else
        GX_INSIST(gx_driver.stream_destroy(made));
    return GPUCTX_OK;
}

bool gx_stream_zero_follow(gx_device *device)
{
    GX_KEEP_ERROR();
    if (!followers[device->index] && !device->sealed)
        (void)make_follower(device);
    return followers[device->index];
}

gpuctx_stream gx_stream_to_watch(const gx_device *device, gpuctx_stream stream)
{
    gpuctx_stream follower = stream == GX_STREAM_LEGACY ? followers[device->index] : NULL;
    return follower ? follower : stream;
}

bool gx_stream_may_be_watched(gx_device *device, gpuctx_stream stream)
{
    if (gx_stream_to_watch(device, stream) != GX_STREAM_LEGACY)
        return true;
    GX_ON_DEVICE_IF_POSSIBLE(device);
    return may_be_touched();
}

void gx_stream_zero_close(gx_device *device, bool handles_alive)
{
    gpuctx_stream follower = atomic_exchange(&followers[device->index], NULL);
    if (!follower || !handles_alive)
        return;
    GX_ON_DEVICE_IF_POSSIBLE(device);
    GX_INSIST(gx_driver.stream_destroy(follower));
    device->streams--;
}
