/* A stream or a buffer with its ownership. Borrowers and graphs share it, and the last to let go,
 * after its own work, releases it. */
#ifndef GX_RESOURCE_H
#define GX_RESOURCE_H

#include "device/stream_pool.h"

typedef struct gx_resource {
    _Atomic unsigned references;
    gx_device *device;
    uint64_t generation;
    gx_stream *stream; /* NULL for a buffer */
    void *handle;
    size_t bytes;
    bool made;    /* by the library, which takes it back into its pools */
    bool claimed; /* an adopted pool block that the library will free, so nobody else may */
    bool zeroed;
    gpuctx_ownership ownership;
    gpuctx_deleter deleter;
} gx_resource;

/* Borrowed and empty, so that dropping it undoes nothing else. */
gpuctx_status gx_resource_create(gx_device *device, gx_resource **resource);

static inline gx_resource *gx_resource_share(gx_resource *resource)
{
    resource->references++;
    return resource;
}

/* The caller's work on it is done, and no lock is held. NULL does nothing. */
void gx_resource_drop(void *resource);

#endif
