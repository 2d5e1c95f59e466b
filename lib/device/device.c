#include "device/device.h"

#include "base/lifecycle.h"
#include "base/options.h"
#include "base/wait.h"
#include "device/guard.h"

gx_device gx_devices[] = {[0 ... GX_MAX_DEVICES - 1] = {.open_lock = GX_LOCK(GX_RANK_OPENING)}};
int gx_device_count;

gpuctx_status gx_devices_start(int count)
{
    uint64_t allowed = gx_option_value(GX_OPT_DEVICES);
    gx_device_count = count < GX_MAX_DEVICES ? count : GX_MAX_DEVICES;
    if (gx_device_count < GX_MAX_DEVICES && allowed != UINT64_MAX && allowed >> gx_device_count)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "option `devices` names device %d, but only %d are visible",
                       63 - __builtin_clzll(allowed), count);
    for (int i = 0; i < gx_device_count; i++) {
        gx_device *device = &gx_devices[i];
        device->index = i;
        device->allowed = allowed >> i & 1;
        GX_TRY(gx_check(device, gx_driver.device_properties(i, &device->properties),
                        "reading its properties"));
    }
    return GPUCTX_OK;
}

void gx_device_close(gx_device *device)
{
    device->generation++;
    device->lost = GX_SUCCESS;
    device->context_id = 0;
}

/* The primary context stays retained: the user's own allocations may live in it. */
void gx_devices_stop(void)
{
    for (int i = 0; i < gx_device_count; i++) {
        gx_device *device = &gx_devices[i];
        gx_device_close(device);
        device->first_generation = device->generation;
        device->context = NULL;
        device->sealed = device->blocking_capture_seen = false;
        device->driver_allocations = 0;
    }
}

gpuctx_status gx_device_find(int index, gx_device **device)
{
    if (index < 0 || index >= gx_device_count)
        return gx_fail(GPUCTX_ERR_INVALID, "there is no device %d; the devices are 0 to %d", index,
                       gx_device_count - 1);
    *device = &gx_devices[index];
    return GPUCTX_OK;
}

static gx_code was_reset(gx_device *device, bool *reset)
{
    gx_id known = device->context_id;
    gx_id id = known;
    gx_code code = known ? gx_driver.context_id(device->context, &id) : GX_SUCCESS;
    bool destroyed = code == GX_CONTEXT_DESTROYED || code == GX_INVALID_CONTEXT;
    *reset = destroyed || (code == GX_SUCCESS && id != known);
    return destroyed ? GX_SUCCESS : code;
}

bool gx_device_unchanged(gx_device *device, uint64_t generation)
{
    bool reset = false;
    (void)was_reset(device, &reset);
    return !reset && device->generation == generation;
}

gpuctx_status gx_device_notice_reset(gx_device *device)
{
    GX_ASSERT(gx_holds_none_from(GX_RANK_DEPENDENCIES));
    bool reset = false;
    GX_TRY(gx_check(device, was_reset(device, &reset), "checking for a reset"));
    if (!reset)
        return GPUCTX_OK;
    GX_LOCKED(&device->open_lock);
    GX_TRY(gx_check(device, was_reset(device, &reset), "checking for a reset"));
    if (reset)
        gx_lifecycle.device_was_reset(device);
    return GPUCTX_OK;
}

static gpuctx_status initialise(gx_device *device)
{
    if (!device->allowed)
        return gx_fail(GPUCTX_ERR_INVALID, "device %d is not in option `devices`", device->index);
    GX_NO_CANCEL();
    GX_LOCKED(&device->open_lock);
    if (device->context_id)
        return GPUCTX_OK;
    gx_driver_context context = NULL;
    gx_id id = 0;
    GX_TRY(gx_check(device, gx_driver.context_retain(device->index, &context), "initialising it"));
    GX_TRY(gx_check(device, gx_driver.context_id(context, &id), "initialising it"));
    device->context = context;
    device->context_id = id;
    return GPUCTX_OK;
}

gpuctx_status gx_device_open(gx_device *device)
{
    GX_TRY(gx_device_notice_reset(device));
    GX_TRY(gx_check(device, device->lost, "earlier work"));
    if (device->context_id)
        return GPUCTX_OK;
    GX_TRY(initialise(device));
    gx_lifecycle.device_opened(device);
    return GPUCTX_OK;
}

gpuctx_status gx_device_find_open(int index, gx_device **device)
{
    GX_TRY(gx_device_find(index, device));
    return gx_device_open(*device);
}

gpuctx_status gx_device_check_generation(gx_device *device, uint64_t generation, const char *what)
{
    if (generation < device->first_generation)
        return gx_fail(GPUCTX_ERR_STATE, "the %s is from before a shutdown; destroy it", what);
    GX_TRY(gx_device_notice_reset(device));
    if (generation != device->generation)
        return gx_fail(GPUCTX_ERR_DEVICE_LOST,
                       "the %s is from before a reset of device %d; destroy it", what,
                       device->index);
    return gx_device_open(device);
}

static gx_device *device_with_context(gx_driver_context context)
{
    for (int i = 0; i < gx_device_count; i++)
        if (gx_devices[i].context == context)
            return &gx_devices[i];
    return NULL;
}

gpuctx_status gx_device_current(gx_device **device)
{
    gx_driver_context context = NULL;
    GX_TRY(gx_check(NULL, gx_driver.context_get_current(&context), "finding the current device"));
    *device = context ? device_with_context(context) : NULL;
    if (!context || *device)
        return GPUCTX_OK;
    int index = 0;
    gx_code code = gx_driver.context_device(&index);
    if (code == GX_CONTEXT_DESTROYED)
        return GPUCTX_OK;
    GX_TRY(gx_check(NULL, code, "finding the current device"));
    return gx_device_find(index, device);
}

gpuctx_status gx_device_of_context(gx_driver_context context, gx_device **device)
{
    *device = device_with_context(context);
    if (*device)
        return GPUCTX_OK;
    gx_guard guard __attribute__((cleanup(gx_guard_leave))) = {0};
    GX_TRY(gx_guard_enter_context(&guard, NULL, context));
    GX_TRY(gx_device_current(device));
    return *device ? GPUCTX_OK : gx_fail(GPUCTX_ERR_INVALID, "the stream's CUDA context is gone");
}

bool gx_device_waits_block(const gx_device *device)
{
    gx_context_state state = {0};
    return gx_driver.context_state(device->index, &state) == GX_SUCCESS && state.blocks;
}
