/* Option `affinity`: choosing a device for a thread that has none. */
#ifndef GX_CONTEXT_AFFINITY_H
#define GX_CONTEXT_AFFINITY_H

#include "context/context.h"

/* Chooses a device, and makes own[its index] if that is NULL, in one step, so that the next thread
 * sees the load. The device is not opened. */
gpuctx_status gx_affinity_place(gpuctx **own, gx_device **device);

void gx_affinity_stop(void);

#endif
