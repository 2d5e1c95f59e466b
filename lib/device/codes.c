/* What the driver's codes mean to our caller. */
#include "base/process.h"
#include "device/device.h"

static bool is_sticky(gx_code code)
{
    static const gx_code sticky[] = {214, 226, 700, 702, 710, 714, 715,
                                     716, 717, 718, 719, 721, 810, 911};
    for (size_t i = 0; i < sizeof sticky / sizeof *sticky; i++)
        if (code == sticky[i])
            return true;
    return false;
}

bool gx_is_worth_retrying(gx_code code)
{
    return code != GX_SUCCESS && code != GX_DEINITIALIZED && code != GX_CONTEXT_DESTROYED &&
           !is_sticky(code);
}

bool gx_may_be_refusal(gx_code code)
{
    return gx_is_worth_retrying(code) && code != GX_OUT_OF_MEMORY;
}

static gpuctx_status classify(gx_code code, const char **remedy)
{
    if (is_sticky(code)) {
        *remedy = "; a fault has ended this process's use of the device";
        return GPUCTX_ERR_DEVICE_LOST;
    }
    if (code == GX_CAPTURE_IMPLICIT) {
        *remedy = "; stream 0 cannot be used while a blocking stream captures";
        return GPUCTX_ERR_STATE;
    }
    if (code >= GX_CAPTURE_UNSUPPORTED && code <= GX_CAPTURE_WRONG_THREAD) {
        *remedy = code == GX_CAPTURE_UNJOINED ? "; join every stream before the capture ends"
                                              : "; a stream capture does not allow this";
        return GPUCTX_ERR_STATE;
    }
    switch (code) {
    case GX_OUT_OF_MEMORY:
        return GPUCTX_ERR_NO_MEMORY;
    case GX_CONTEXT_DESTROYED:
        *remedy = "; CUDA's context was destroyed";
        return GPUCTX_ERR_DEVICE_LOST;
    case GX_DEINITIALIZED:
        *remedy = "; the process is exiting";
        return GPUCTX_ERR_STATE;
    case GX_TOO_MANY_PEERS:
        *remedy = "; one of the devices has all the peers that it can have, so copy instead";
        return GPUCTX_ERR_INVALID;
    case GX_INVALID_HANDLE:
        *remedy = "; a stream or event is destroyed, or belongs to another device";
        return GPUCTX_ERR_INVALID;
    default:
        return GPUCTX_ERR_CUDA;
    }
}

gpuctx_status gx_describe(gx_device *device, gx_code code, const char *action)
{
    const char *remedy = "";
    gpuctx_status status = classify(code, &remedy);
    const char *name = gx_driver.code_name(code);
    if (!device)
        return gx_fail_code(status, code, "%s failed with %s (%d)%s", action, name, code, remedy);
    gx_code healthy = GX_SUCCESS;
    if (is_sticky(code) && atomic_compare_exchange_strong(&device->lost, &healthy, code))
        gx_epoch_advance();
    return gx_fail_code(status, code, "device %d: %s failed with %s (%d)%s", device->index, action,
                        name, code, remedy);
}
