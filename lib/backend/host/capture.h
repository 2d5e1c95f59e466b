/* The host backend's stream capture, and the calls that it forbids. */
#ifndef GX_HOST_CAPTURE_H
#define GX_HOST_CAPTURE_H

#include "backend/host/types.h"

/* Into `graph`, or into a new one if that is NULL. */
gx_code gx_host_capture_begin(gx_host_stream *stream, int mode, gx_host_graph *graph);

/* Sets `*result` only if the capture gives a graph. */
gx_code gx_host_capture_end(gx_host_stream *stream, gx_native_graph *result);

/* Closes the handle of a captured graph; executables and launches keep the rest alive. */
void gx_host_graph_end(gx_host_graph *graph);

/* One of GX_CAPTURE_NONE, GX_CAPTURE_ACTIVE and GX_CAPTURE_BROKEN. */
int gx_host_capture_status(const gx_host_stream *stream);

/* NULL once it has ended. */
gx_host_capture *gx_host_capture_find(gx_id id);

/* Invalidates the capture, and gives `code`. */
gx_code gx_host_capture_break(gx_host_capture *capture, gx_code code);

/* For an [unsafe] entry: refuses it, and breaks the captures that forbid it. */
gx_code gx_host_allow_unsafe(void);

/* The same for a use of stream 0 while a blocking stream is captured. */
gx_code gx_host_allow_implicit(const gx_host_stream *stream);

/* The same for what no capture can record, such as a sync. */
gx_code gx_host_allow_uncaptured(const gx_host_stream *stream);

/* The same for a sync of the device, which no capture on it survives, whatever its mode. */
gx_code gx_host_allow_device_sync(const gx_host_device *device);

/* Adds a node after the stream's place and `also`. */
gx_code gx_host_capture_add(gx_host_stream *stream, const gx_host_work *work, gx_host_place also);

/* Orders the stream after a place in a capture, which it joins if need be. */
gx_code gx_host_capture_wait(gx_host_stream *stream, gx_host_capture *capture, gx_host_place place);

/* For a stream that is being destroyed. */
void gx_host_capture_abandon(gx_host_stream *stream);

#endif
