/* Fencing stream 0's own work without touching it. Asking first cannot stop another thread from
 * beginning a blocking capture in the next instant. But every blocking stream waits for stream 0,
 * so an event on one of our own says as much, and does no harm. It does not cover the other
 * blocking streams, as a free on stream 0 must. */
#ifndef GX_DEVICE_FOLLOWER_H
#define GX_DEVICE_FOLLOWER_H

#include "device/device.h"

/* Call it before a block can be in the order of the device's stream 0. A new stream need not wait
 * for older work, so if the first call cannot make one, the device does without. */
void gx_follower_open(gx_device *device);

/* NULL if there is none. */
gpuctx_stream gx_follower(const gx_device *device);

void gx_follower_close(gx_device *device, bool handles_alive);

#endif
