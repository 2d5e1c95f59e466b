/* Noticing that a context is being captured, however the capture began. */
#ifndef GX_CONTEXT_CAPTURE_H
#define GX_CONTEXT_CAPTURE_H

#include "context/state.h"
#include "heap/graph_memory.h"

/* The scope of the context's capture, or NULL. The first time a capture is seen, its graph is
 * given a share of the context's buffers, whose addresses it may have been handed already. */
gpuctx_status gx_context_graph(gpuctx *ctx, gx_graph_memory **scope);

/* Keeps a resource until the scope ends. */
gpuctx_status gx_graph_memory_keep(gx_graph_memory *scope, gx_owned *resource);

void gx_context_forget_capture(gpuctx *ctx);

/* False while it is capturing, and if the driver cannot say. */
bool gx_stream_has_left_capture(gpuctx_stream stream);

/* Ends any capture on the context's streams and throws it away. False if a stream is left in
 * somebody else's capture. */
bool gx_context_abort_capture(gpuctx *ctx);

/* Whether `ctx` is a child whose fork took it into its parent's capture. */
bool gx_context_in_parents_capture(const gpuctx *ctx);

/* A capturing stream can wait only for work in its own capture. */
gpuctx_status gx_check_may_wait(gx_device *waiter_device, gpuctx_stream waiter,
                                gx_device *signaller_device, gpuctx_stream signaller);

#endif
