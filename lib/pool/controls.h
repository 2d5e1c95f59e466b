/* The calls that steer and watch a device's pool. */
#ifndef GX_POOL_CONTROLS_H
#define GX_POOL_CONTROLS_H

#include "device/device.h"

#include <gpuctx/pool.h>

/* Makes no driver call, so it may run while the process exits. */
void gx_read_stats(const gx_device *device, gpuctx_stats *stats);

/* Empties the caches of each pool that is over its limit, since a warm call never looks at that. */
void gx_pools_obey_limits(void);

#endif
