/* What a caller's stream handle means. Every stream from outside comes in through here. */
#ifndef GX_DEVICE_CALLER_STREAM_H
#define GX_DEVICE_CALLER_STREAM_H

#include "device/device.h"

/* Gives the stream's device, opened, and the stream as the library names it (stream_zero.h). For a
 * default stream, `device` says which device is meant: the stream is then the current context's if
 * that is on this device, and else the primary context's. Refuses a stream on which our events
 * cannot be recorded. */
gpuctx_status gx_caller_stream(gpuctx_stream *stream, gx_device **device);

#endif
