#include "device/guard.h"

#include "base/wait.h"

gpuctx_status gx_guard_enter_context(gx_guard *guard, gx_device *device, gx_driver_context context)
{
    guard->cancel_state = gx_cancel_disable();
    guard->entered = true;
    GX_TRY(gx_check(device, gx_driver.context_get_current(&guard->previous), "selecting it"));
    if (guard->previous != context) {
        GX_TRY(gx_check(device, gx_driver.context_set_current(context), "selecting it"));
        guard->switched = true;
    }
    guard->capture_mode = GX_MODE_RELAXED;
    GX_TRY(gx_check(device, gx_driver.capture_mode_exchange(&guard->capture_mode),
                    "relaxing the capture mode"));
    guard->relaxed = guard->capture_mode != GX_MODE_RELAXED;
    return GPUCTX_OK;
}

void gx_guard_insist(gx_guard *guard, gx_device *device)
{
    GX_KEEP_ERROR();
    if (gx_guard_enter(guard, device) == GPUCTX_OK)
        return;
    gx_guard_leave(guard);
    *guard = (gx_guard){0};
    (void)gx_guard_enter(guard, device);
}

void gx_guard_leave(gx_guard *guard)
{
    if (guard->relaxed)
        GX_INSIST(gx_driver.capture_mode_exchange(&guard->capture_mode));
    if (guard->switched)
        GX_INSIST(gx_driver.context_set_current(guard->previous));
    if (guard->entered)
        gx_cancel_restore(&guard->cancel_state);
}

bool gx_stream_is_usable(gx_device *device, gpuctx_stream stream)
{
    if (stream != GX_STREAM_LEGACY)
        return true;
    GX_ON_DEVICE_IF_POSSIBLE(device);
    if (gx_stream_zero_is_usable())
        return true;
    device->blocking_capture_seen = true;
    return false;
}

gx_code gx_device_free_bytes(gx_device *device, size_t *bytes)
{
    size_t total = 0;
    GX_ON_DEVICE_IF_POSSIBLE(device);
    return gx_driver.device_memory(bytes, &total);
}

/* Asking for the free memory touches no stream, so it neither waits nor breaks a capture. */
static void look_for_fault(gx_device *device)
{
    size_t free_bytes = 0;
    GX_KEEP_ERROR();
    (void)gx_check(device, gx_device_free_bytes(device, &free_bytes), "asking what is free");
}

gpuctx_status gx_unless_lost(gx_device *device, gpuctx_status status)
{
    if (status == GPUCTX_OK)
        return GPUCTX_OK;
    look_for_fault(device);
    GX_TRY(gx_check(device, device->lost, "earlier work"));
    return status;
}
