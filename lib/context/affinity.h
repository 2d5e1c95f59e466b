/* Option `affinity`: choosing a device for a thread that has none. */
#ifndef GX_CONTEXT_AFFINITY_H
#define GX_CONTEXT_AFFINITY_H

#include "context/context.h"

/* What the launcher's environment says. */
typedef struct gx_local_rank {
    const char *variable, *text; /* NULL if none is set, and then the rank is 0 */
    bool valid;
    size_t rank;
} gx_local_rank;

gx_local_rank gx_read_local_rank(void);

/* Chooses a device, and makes own[its index] if that is NULL, in one step, so that the next thread
 * sees the load. The device is not opened. */
gpuctx_status gx_affinity_place(gpuctx **own, gx_device **device);

void gx_affinity_stop(void);

#endif
