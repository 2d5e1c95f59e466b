/* What kind of memory an address is. */
#ifndef GX_CONTEXT_LOCATE_H
#define GX_CONTEXT_LOCATE_H

#include "context/context.h"

_Static_assert((int)GPUCTX_MEMORY_HOST == GX_PAGEABLE && (int)GPUCTX_MEMORY_PINNED == GX_PINNED &&
                   (int)GPUCTX_MEMORY_DEVICE == GX_DEVICE &&
                   (int)GPUCTX_MEMORY_MANAGED == GX_MANAGED,
               "the public kinds are cast to the backend's");

typedef struct gx_location {
    gx_memory_kind kind;
    int device;  /* -1 for pageable memory */
    bool pooled; /* it lies in a live block of ours */
    char *start; /* of that block, or of the driver's allocation; NULL for pageable memory */
    size_t bytes;
    bool mapped; /* it is pooled, and lies in pieces */
} gx_location;

/* Refuses a range that wraps, that lies in our pools but in no live block, or that runs past the
 * end of its block or of the driver's allocation. `name` is the argument's, for the message.
 * Our own blocks cost no driver call; anything else takes a driver-wide lock. */
gpuctx_status gx_locate(const char *name, const void *ptr, size_t bytes, gx_location *location);

/* The same where the context may be capturing. What cudaMallocAsync has given to a graph looks
 * pageable until the graph's first launch, and this takes it for memory of the context's device. */
gpuctx_status gx_context_locate(gpuctx *ctx, const char *name, const void *ptr, size_t bytes,
                                gx_location *location);

#endif
