/* Carrying out one call, fill or copy, and the faults that come of it. */
#ifndef GX_HOST_WORK_H
#define GX_HOST_WORK_H

#include "backend/host/types.h"

extern const gx_host_work gx_host_nothing;

/* Whether a fill or a copy may touch all its bytes at this moment. */
bool gx_host_has_usable_memory(const gx_host_work *work, const gx_host_device *device);

/* Takes any work but GX_HOST_NOTHING, and lets go of the lock meanwhile. */
void gx_host_work_run(const gx_host_work *work, gx_host_device *device);

#endif
