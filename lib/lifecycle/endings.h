/* The ends of a thread and of a device, which shutdown brings about too. */
#ifndef GX_LIFECYCLE_ENDINGS_H
#define GX_LIFECYCLE_ENDINGS_H

#include "device/device.h"

/* Does now what this thread's exit would. */
void gx_thread_finish(void);

/* Before that, for a caller who can be told: waits for its own contexts, and gives an error of
 * theirs. */
gpuctx_status gx_thread_last_error(void);

/* Ends the device's heaps, and its pools of streams and events. */
void gx_device_empty(gx_device *device, bool handles_alive);

#endif
