/* The host backend's handles. */
#ifndef GX_HOST_HANDLE_H
#define GX_HOST_HANDLE_H

#include "backend/host/device.h"

/* The first member of whatever has a handle. A handle is a number and never an address, and none is
 * given twice, so a dead one is always recognised. */
typedef struct gx_host_object {
    gx_link link;
    void *handle; /* NULL once it is closed, and in a default stream */
    gx_host_device *device;
} gx_host_object;

/* A zeroed object of `size` bytes with an open handle, or NULL. End it with close, then free. */
void *gx_host_object_create(gx_host_kind kind, gx_host_device *device, size_t size);
void gx_host_object_close(gx_host_object *object);

/* NULL, and one more dead use, unless the handle is open and of this kind. */
void *gx_host_object_find(gx_host_kind kind, const void *handle);

/* A stream's handle carries its GX_CAPTURE_* status, which can be read without the lock. */
void gx_host_object_set_status(const gx_host_object *object, int status);
gx_code gx_host_stream_status(const void *handle, int *status);

/* What gx_host_dead_uses gives. It needs no lock. */
extern _Atomic uint64_t gx_host_dead_use_count;

#endif
