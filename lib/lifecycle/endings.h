/* The ends of a thread and of a device, which shutdown brings about too. */
#ifndef GX_LIFECYCLE_ENDINGS_H
#define GX_LIFECYCLE_ENDINGS_H

#include "device/device.h"

/* Does now what this thread's exit would. */
void gx_thread_finish(void);

/* Before that, for a caller who can be told: the first refused launch of its own contexts. */
gpuctx_status gx_thread_flush_bursts(void);

/* Ends the device's heaps, and its pools of streams and events. */
void gx_device_empty(gx_device *device, bool handles_alive);

#endif
