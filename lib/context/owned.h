/* A stream or a buffer with its ownership. Borrowers and graphs share it, and the last to let go,
 * after its own work, releases it. */
#ifndef GX_CONTEXT_OWNED_H
#define GX_CONTEXT_OWNED_H

#include "device/stream_pool.h"

typedef struct gx_owned {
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
} gx_owned;

/* Borrowed and empty, so that dropping it undoes nothing else. */
gpuctx_status gx_owned_create(gx_device *device, gx_owned **resource);

static inline gx_owned *gx_owned_share(gx_owned *resource)
{
    resource->references++;
    return resource;
}

/* The caller's work on it is done, and no lock is held. NULL does nothing. */
void gx_owned_drop(void *resource);

#endif
