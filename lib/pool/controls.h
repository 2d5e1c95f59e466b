/* The calls that steer and watch a device's pool. */
#ifndef GX_POOL_CONTROLS_H
#define GX_POOL_CONTROLS_H

#include "device/device.h"

#include <gpuctx/pool.h>

/* Makes no driver call, so it may run while the process exits. */
void gx_read_stats(const gx_device *device, gpuctx_stats *stats);

/* Brings every pool within the options, which have changed. */
void gx_pools_obey_limits(void);

/* gpuctx_reserve, for an open device and `bytes` above 0. */
gpuctx_status gx_reserve(gx_device *device, size_t bytes);

/* gpuctx_trim. With `await_work` it first waits for the work on device blocks that are freed. */
gpuctx_status gx_trim(int device, size_t keep_bytes, bool await_work);

#endif
