/* Option `affinity`: choosing a device for a thread that has none. */
#ifndef GX_AFFINITY_H
#define GX_AFFINITY_H

#include "device/device.h"

/* The device counts as carrying one more context until gx_affinity_unreserve. */
gpuctx_status gx_affinity_reserve(gx_device **device);
void gx_affinity_unreserve(const gx_device *device);

#endif
