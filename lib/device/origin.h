/* An origin is where blocks are allocated: a context's streams, or one stream that is known to stay
 * alive. A live block carries its origin's number, and a free from elsewhere has that origin
 * fenced too. Numbers are never given twice, so no block keeps a record alive: an origin that
 * cannot be found has no work left. */
#ifndef GX_DEVICE_ORIGIN_H
#define GX_DEVICE_ORIGIN_H

#include "device/fence.h"

typedef gx_id gx_origin; /* 0 for none */

/* Device blocks are in the order of an origin's first stream, and pinned ones of both. */
typedef struct gx_origin_use {
    gx_origin origin;
    bool both_streams;
    bool blocking_streams; /* for stream 0: also the streams that it would wait for */
} gx_origin_use;

/* It needs no opening, and is never closed. */
static inline gx_origin gx_origin_of_stream_zero(const gx_device *device)
{
    return (gx_origin)device->index + 1;
}

/* All that work on the device's stream 0 would come after. */
static inline gx_origin_use gx_use_of_stream_zero(const gx_device *device)
{
    return (gx_origin_use){gx_origin_of_stream_zero(device), .blocking_streams = true};
}

/* One with no stream yet; 0 if the host is out of memory. */
gx_origin gx_origin_open(gx_device *device);

/* The new stream is ordered after the old one, which is not touched once this returns. For origin 0
 * this and the next do nothing. */
void gx_origin_set_stream(gx_origin origin, gpuctx_stream_kind kind, gpuctx_stream stream);

/* Unless its stream is `idle`, a fence stands in for it until that has passed. */
void gx_origin_close(gx_origin origin, bool idle);

bool gx_origin_is_gone(gx_origin origin);

/* Whether waiting for these two streams of the device, which may be NULL, waits for it too. */
bool gx_origin_is_covered(gx_origin_use use, const gx_device *device,
                          const gpuctx_stream streams[2]);

/* The id of a capture that it is in, or 0. */
gx_id gx_origin_capture(gx_origin_use use);

/* Gives up to two fences behind its work so far. False, with none, if that is not possible now. */
bool gx_origin_fence(gx_origin_use use, gx_fence *fences[2]);

/* Blocks until its work is done, which needs no memory. False if that is not possible now. */
bool gx_origin_await(gx_origin_use use);

/* Whether the stream of any origin is capturing. */
bool gx_origins_capture(void);

/* Drops the fences of the device's closed origins. */
void gx_origins_forget(const gx_device *device);

#endif
