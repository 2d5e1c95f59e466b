#include "device/caller_stream.h"

#include "device/guard.h"

static gpuctx_status refuse_user_made(void)
{
    return gx_fail(GPUCTX_ERR_INVALID,
                   "the stream belongs to a context from cuCtxCreate, where the library cannot "
                   "order its memory; use the device's primary context, or a green one");
}

/* `stream` is of `context`, which is on the device. */
static gpuctx_status open_and_admit(gx_device *device, gx_driver_context context,
                                    gpuctx_stream *stream)
{
    /* Opening it only to refuse would cost the program a second context. */
    gx_context_state primary = {.active = true};
    if (!device->context_id)
        GX_TRY(gx_check(device, gx_driver.context_state(device->index, &primary), "examining it"));
    if (!primary.active)
        return refuse_user_made();
    GX_TRY(gx_device_open(device));
    if (context == device->context)
        return GPUCTX_OK;
    gx_driver_context green = NULL;
    gpuctx_stream asked = gx_is_default_stream(*stream) ? GX_STREAM_LEGACY : *stream;
    gx_call_names(asked);
    GX_TRY(gx_check(device, gx_driver.stream_green_context(asked, &green), "examining the stream"));
    if (!green)
        return refuse_user_made();
    if (*stream == GX_STREAM_PER_THREAD)
        return gx_fail(GPUCTX_ERR_INVALID, "a green context has no cudaStreamPerThread");
    if (*stream == GX_STREAM_LEGACY)
        *stream = gx_stream_zero_of(context);
    return GPUCTX_OK;
}

/* CUDA 12.6 to 12.9 refuse the plain question about a green stream. */
static gx_code find_context(gpuctx_stream stream, gx_driver_context *context)
{
    gx_code code = gx_driver.stream_context(stream, context);
    if (code != GX_NOT_SUPPORTED)
        return code;
    code = gx_driver.stream_green_context(stream, context);
    return code || *context ? code : GX_NOT_SUPPORTED;
}

gpuctx_status gx_caller_stream(gpuctx_stream *stream, gx_device **device)
{
    gx_driver_context context = NULL;
    *stream = *stream ? *stream : GX_STREAM_LEGACY;
    gx_call_names(*stream);
    if (!gx_is_default_stream(*stream)) {
        GX_TRY(gx_check(*device, find_context(*stream, &context), "examining the stream"));
        GX_TRY(gx_device_of_context(context, device));
        return open_and_admit(*device, context, stream);
    }
    gx_device *current = NULL;
    if (!gx_green_context_of(*stream))
        GX_TRY(gx_device_current(&current));
    if (!current || current != *device)
        return gx_device_open(*device);
    GX_TRY(gx_check(*device, gx_driver.context_get_current(&context), "examining the stream"));
    return open_and_admit(*device, context, stream);
}
