/* How captures are handled.
 *
 * A capture may begin at any time, on any thread, by our calls or by plain CUDA ones. Nothing tells
 * us, so every call that names a stream asks the driver first.
 *
 * Captured work has not run, and may run many times. So a capture uses no cache, and gets only idle
 * memory. What it frees stays with its graph, to be reused further down the same line of work, and
 * goes back when the graph and its launches are gone (heap/graph_memory.h). No event in a capturing
 * stream marks real work, so messages to its lane stay owed until the capture is over, unless it
 * was our own call that began it there, and fenced it first.
 *
 * The driver crashes if another thread touches a stream just as a capture begins or ends there.
 * Only asking for the status is safe, and its answer is at once out of date. So other threads never
 * ask which capture a stream is in: its user notes that in the lane. And the last resort, which is
 * the one touch by a stranger, keeps out of the edges of captures in two ways:
 *
 * - Our own calls take a stream into a capture and out of it under a lock, which it takes too.
 * - A stream that has been seen in any other capture, a plain one, is off limits from then on. So
 *   is stream 0, once a blocking stream has been seen to capture. */
#ifndef GX_DEVICE_CAPTURE_H
#define GX_DEVICE_CAPTURE_H

#include "device/lane.h"

/* Grows whenever a capture is newly known to use a stream or to keep memory. */
extern _Atomic uint64_t gx_captures_seen;

/* For a call that names the stream: the id of its capture, or 0. One that has been invalidated is
 * GPUCTX_ERR_STATE. */
gpuctx_status gx_stream_capture(gx_device *device, gpuctx_stream stream, gx_id *capture);

/* For any thread: the capture that the lane is in, as far as its user has shown; or 0. */
gx_id gx_lane_capture(gx_lane *lane);

/* These two need the device's guard. The first fences the lane, for all who ask meanwhile. */
gx_code gx_capture_begin(gx_lane *lane);
gx_code gx_capture_end(gx_lane *lane, gx_native_graph *graph);

/* gx_stream_wait, for an event that may be of a capture. */
gpuctx_status gx_stream_join(gx_device *device, gpuctx_stream stream, const gpuctx_event *event);

/* Those three hold this as readers. It comes before the lanes' lock. */
extern pthread_rwlock_t gx_capture_edges;

#endif
