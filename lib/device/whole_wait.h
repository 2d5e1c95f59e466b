/* Waiting for all the work on a device, without harm to a capture.
 *
 * CUDA's own call for that invalidates every capture on the device, and nothing tells us whether
 * there is one. Freeing a byte waits for the same work and spares them, but CUDA says only that it
 * may wait. So a trial finds out what this driver does, and CUDA's own call serves otherwise. */
#ifndef GX_DEVICE_WHOLE_WAIT_H
#define GX_DEVICE_WHOLE_WAIT_H

#include "device/device.h"

/* Under the device's guard. */
gx_code gx_whole_wait(gx_device *device);

/* The same where CUDA's own call is no option. False if it has not waited. */
bool gx_whole_wait_harmlessly(gx_device *device);

/* Takes now, if it can, what a wait could not get from a full device. It must be open. */
void gx_whole_wait_prepare(gx_device *device);

void gx_whole_wait_close(gx_device *device, bool handles_alive);

#endif
