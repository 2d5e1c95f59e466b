/* Carrying out one call, kernel, fill or copy, and the faults that come of it. */
#ifndef GX_HOST_WORK_H
#define GX_HOST_WORK_H

#include "backend/host/types.h"

extern const gx_host_work gx_host_nothing;

/* Refuses what CUDA would. The work has one reference to its launch. */
gx_code gx_host_work_of_launch(const gpuctx_launch *launch, gx_host_work *work);

/* For any work: they count the references to a kernel's launch. */
void gx_host_work_share(const gx_host_work *work);
void gx_host_work_drop(const gx_host_work *work);

/* Whether a fill or a copy may touch all its bytes at this moment. */
bool gx_host_has_usable_memory(const gx_host_work *work, const gx_host_device *device);

/* Takes any work but GX_HOST_NOTHING, and lets go of the lock meanwhile. */
void gx_host_work_run(const gx_host_work *work, gx_host_device *device);

#endif
