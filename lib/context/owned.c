#include "context/owned.h"

#include "device/guard.h"
#include "heap/locate.h"
#include "pool/site.h"

#include <stdlib.h>

gpuctx_status gx_owned_create(gx_device *device, gx_owned **resource)
{
    *resource = malloc(sizeof **resource);
    if (!*resource)
        return gx_fail_host_memory();
    **resource = (gx_owned){.references = 1, .device = device, .generation = device->generation};
    return GPUCTX_OK;
}

static void release_adopted(const gx_owned *resource)
{
    GX_ON_DEVICE_IF_POSSIBLE(resource->device);
    if (resource->deleter.release)
        resource->deleter.release(resource->handle, resource->deleter.user);
    else if (resource->stream)
        GX_INSIST(gx_driver.stream_destroy(resource->handle));
    else
        (void)gx_release_by_origin(resource->handle);
}

void gx_owned_drop(void *resource)
{
    gx_owned *self = resource;
    if (!self || --self->references)
        return;
    if (self->stream)
        (self->made ? gx_stream_give : gx_stream_end)(self->stream);
    if (self->ownership == GPUCTX_OWNED && !(self->made && self->stream) &&
        gx_device_unchanged(self->device, self->generation)) {
        if (self->made || self->claimed)
            gx_free_internal(self->handle);
        else
            release_adopted(self);
    }
    free(self);
}
