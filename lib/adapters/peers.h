/* Frameworks expect a kernel on any device that is in use to reach their memory, and copy it
 * between devices with the plain call. */
#ifndef GX_ADAPTERS_PEERS_H
#define GX_ADAPTERS_PEERS_H

#include "device/device.h"

/* Whether the device has been connected since it was opened. It calls nothing. */
bool gx_framework_is_connected(int device);

/* For a framework that allocates on this open device. It does without peers that fail. */
gpuctx_status gx_framework_connect(gx_device *device);

/* For a device that has just been opened: gives it access to the frameworks' pools. */
void gx_frameworks_welcome(gx_device *device);

/* For all the work that could touch the pool, or the pinned pool, of this open device. */
gpuctx_status gx_await_device_and_peers(gx_device *device, bool pinned);

#endif
