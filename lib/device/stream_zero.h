/* Fencing stream 0 without touching it. Any use of stream 0 breaks the capture of a blocking
 * stream, which another thread may begin at any moment. But every blocking stream waits for stream
 * 0, so an event on one of our own says as much, and does no harm. */
#ifndef GX_DEVICE_STREAM_ZERO_H
#define GX_DEVICE_STREAM_ZERO_H

#include "device/device.h"

/* Makes that stream, in a call that names stream 0. False if it cannot now. */
bool gx_stream_zero_follow(gx_device *device);

/* The stream on which to fence `stream`: itself, unless it is stream 0 and has a follower. */
gpuctx_stream gx_stream_to_watch(const gx_device *device, gpuctx_stream stream);

/* False for stream 0 with no follower, while a blocking stream captures. */
bool gx_stream_may_be_watched(gx_device *device, gpuctx_stream stream);

void gx_stream_zero_close(gx_device *device, bool handles_alive);

#endif
