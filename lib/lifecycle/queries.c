/* The public calls that describe the library and its devices. */
#include "device/device.h"
#include "device/runtime.h"

#include <gpuctx/devices.h>
#include <gpuctx/library.h>
#include <string.h>

const char *gpuctx_version(void)
{
#define TEXT_OF(number) #number
#define DOTTED(major, minor, patch) TEXT_OF(major) "." TEXT_OF(minor) "." TEXT_OF(patch)
    return DOTTED(GPUCTX_VERSION_MAJOR, GPUCTX_VERSION_MINOR, GPUCTX_VERSION_PATCH);
}

gpuctx_status gpuctx_backend(const char **name)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(name);
    /* Ops ask on every launch. */
    const char *running = gx_running_backend();
    if (running) {
        *name = running;
        return GPUCTX_OK;
    }
    gpuctx_option_info option = {.struct_size = sizeof option};
    GX_TRY(gpuctx_get_option("backend", &option));
    *name = option.value[0] == 'h' ? "host" : "cuda";
    return GPUCTX_OK;
}

gpuctx_status gpuctx_device_count(int *count)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(count);
    *count = gx_device_count;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_get_device_info(int device, gpuctx_device_info *info)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(info);
    gx_device *found = NULL;
    GX_TRY(gx_device_find(device, &found));
    gpuctx_device_info full = {.total_bytes = found->properties.total_bytes,
                               .multiprocessors = found->properties.multiprocessors,
                               .numa_node = found->properties.numa_node,
                               .allowed = found->allowed,
                               .initialized = found->context_id != 0};
    memcpy(full.name, found->properties.name, sizeof full.name);
    return gx_struct_out(info, &full, sizeof full,
                         GX_SIZE_THROUGH(gpuctx_device_info, initialized));
}
