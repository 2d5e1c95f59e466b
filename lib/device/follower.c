#include "device/follower.h"

#include "device/guard.h"

#define DOES_WITHOUT GX_STREAM_LEGACY

static _Atomic(gpuctx_stream) followers[GX_MAX_DEVICES];

static gpuctx_status create(gx_device *device, gpuctx_stream *made)
{
    GX_ON_DEVICE(device);
    return gx_check(device, gx_driver.stream_create(true, false, made), "creating a stream");
}

static void destroy(gx_device *device, gpuctx_stream follower)
{
    GX_ON_DEVICE_IF_POSSIBLE(device);
    GX_INSIST(gx_driver.stream_destroy(follower));
}

void gx_follower_open(gx_device *device)
{
    if (followers[device->index])
        return;
    GX_KEEP_ERROR();
    gpuctx_stream made = NULL;
    gpuctx_stream none = NULL;
    if (device->sealed || create(device, &made) != GPUCTX_OK)
        atomic_compare_exchange_strong(&followers[device->index], &none, DOES_WITHOUT);
    else if (atomic_compare_exchange_strong(&followers[device->index], &none, made))
        device->streams++;
    else
        destroy(device, made);
}

gpuctx_stream gx_follower(const gx_device *device)
{
    gpuctx_stream follower = followers[device->index];
    return follower == DOES_WITHOUT ? NULL : follower;
}

void gx_follower_close(gx_device *device, bool handles_alive)
{
    gpuctx_stream follower = gx_follower(device);
    followers[device->index] = NULL;
    if (!follower || !handles_alive)
        return;
    destroy(device, follower);
    device->streams--;
}
