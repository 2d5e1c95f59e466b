/* Ordering one stream after another. */
#include "burst/calls.h"
#include "context/capture.h"
#include "context/streams.h"

#include <gpuctx/order.h>

gpuctx_status gpuctx_order_streams(gpuctx *ctx, gpuctx_stream_kind waiter)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_check_stream_kind(waiter));
    gpuctx_stream signalling =
        ctx->streams.handles[waiter == GPUCTX_EXEC ? GPUCTX_SPECIAL : GPUCTX_EXEC];
    gpuctx_stream waiting = NULL;
    if (!signalling)
        return GPUCTX_OK;
    GX_TRY(gx_context_stream(ctx, waiter, &waiting));
    GX_TRY(gx_check_may_wait(ctx->device, waiting, ctx->device, signalling));
    return gx_context_order(ctx, waiting, signalling);
}

static gpuctx_status wait_across_devices(gx_device *waiter_device, gpuctx_stream waiting,
                                         gx_device *signaller_device, gpuctx_stream signalling)
{
    gx_fence *fence = NULL;
    GX_TRY(gx_fence_record(signaller_device, signalling, &fence));
    gpuctx_status status = gx_stream_capture(signaller_device, signalling, &fence->capture);
    if (status == GPUCTX_OK)
        status = gx_stream_join(waiter_device, waiting, fence);
    gx_fence_drop(fence);
    return status;
}

gpuctx_status gpuctx_wait(gpuctx *waiter, gpuctx *signaller)
{
    GX_CONTEXT_CALL(waiter);
    GX_TRY(gx_context_check(signaller, "signaller"));
    /* The signaller may be in use on another thread, so it is only read. */
    gx_device *device = signaller->device;
    if (device != waiter->device)
        GX_TRY(gx_device_open(device));
    gpuctx_stream signalling = signaller->generation == device->generation
                                   ? gx_context_handle(signaller, GPUCTX_EXEC)
                                   : NULL;
    if (!signalling || waiter == signaller)
        return GPUCTX_OK;
    gx_call_names(signalling);
    GX_SIGNALLING(signaller);
    gpuctx_stream waiting = NULL;
    GX_TRY(gx_context_stream(waiter, GPUCTX_EXEC, &waiting));
    GX_TRY(gx_check_may_wait(waiter->device, waiting, device, signalling));
    return device == waiter->device
               ? gx_context_order(waiter, waiting, signalling)
               : wait_across_devices(waiter->device, waiting, device, signalling);
}
