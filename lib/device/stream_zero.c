#include "device/stream_zero.h"

#include "device/stream_pool.h"

static _Atomic(gx_stream *) followers[GX_MAX_DEVICES];

bool gx_stream_zero_follow(gx_device *device)
{
    if (followers[device->index])
        return true;
    GX_KEEP_ERROR();
    gx_stream *made = NULL;
    gx_stream *none = NULL;
    if (gx_stream_take(device, GPUCTX_EXEC, true, &made) != GPUCTX_OK)
        return false;
    if (!atomic_compare_exchange_strong(&followers[device->index], &none, made))
        gx_stream_give(made);
    return true;
}

gpuctx_stream gx_stream_to_watch(const gx_device *device, gpuctx_stream stream)
{
    const gx_stream *follower = stream == GX_STREAM_LEGACY ? followers[device->index] : NULL;
    return follower ? follower->handle : stream;
}

void gx_stream_zero_close(gx_device *device)
{
    gx_stream *follower = atomic_exchange(&followers[device->index], NULL);
    if (follower)
        gx_stream_give(follower);
}
