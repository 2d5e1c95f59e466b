/* Noticing that a context is being captured, however the capture began. */
#ifndef GX_CONTEXT_CAPTURE_H
#define GX_CONTEXT_CAPTURE_H

#include "context/context.h"

/* The id of the capture that either stream is in, or 0. */
gpuctx_status gx_context_capture(gpuctx *ctx, gx_id *capture);

/* GPUCTX_ERR_STATE during a capture, saying that `what` ("a sync") cannot be captured. */
gpuctx_status gx_context_refuse_capture(gpuctx *ctx, const char *what);

/* The graph memory of the context's capture, or NULL. The first time a capture is seen, its graph
 * is given a share of the context's slots and of what its open ops have, whose addresses it may
 * have been handed already. */
gpuctx_status gx_context_graph(gpuctx *ctx, gx_graph_memory **graph);

/* Shares `owned`, which may be NULL, until the graph ends. */
gpuctx_status gx_keep_for_graph(gx_graph_memory *graph, gx_owned *owned);

/* Forgets what was handed out, but not that the capture began here. */
void gx_capture_release(gx_capture *capture);

/* False while it is capturing, and if the driver cannot say. */
bool gx_stream_has_left_capture(gpuctx_stream stream);

/* Ends any capture on the context's streams and throws it away. False if a stream is left in
 * somebody else's capture. */
bool gx_context_abort_capture(gpuctx *ctx);

/* Whether `ctx` is a child that has joined its parent's capture. */
bool gx_context_in_parents_capture(const gpuctx *ctx);

/* A capturing stream can wait only for work in its own capture. */
gpuctx_status gx_check_may_wait(gx_device *waiter_device, gpuctx_stream waiter,
                                gx_device *signaller_device, gpuctx_stream signaller);

#endif
