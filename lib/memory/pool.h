#ifndef GX_POOL_H
#define GX_POOL_H

#include "device/device.h"

#include <gpuctx/pool.h>

/* Makes no driver call, so it may run while the process exits. */
void gx_read_stats(const gx_device *device, gpuctx_stats *stats);

#endif
