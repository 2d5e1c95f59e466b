/* Fencing stream 0 without touching it. Any use of stream 0 breaks the capture of a blocking
 * stream, which another thread may begin at any moment. But every blocking stream waits for stream
 * 0, so an event on one of our own says as much, and does no harm. */
#ifndef GX_DEVICE_STREAM_ZERO_H
#define GX_DEVICE_STREAM_ZERO_H

#include "device/device.h"

/* Makes that stream, which follows the work queued on stream 0 from now on. False if it cannot. */
bool gx_stream_zero_follow(gx_device *device);

/* The stream on which to fence `stream`: itself, unless it is stream 0 and has a follower. */
gpuctx_stream gx_stream_to_watch(const gx_device *device, gpuctx_stream stream);

/* Gives it to the stream pool, which is about to close. */
void gx_stream_zero_close(gx_device *device);

#endif
