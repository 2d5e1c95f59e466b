/* What the layers above need of a context. */
#ifndef GX_CONTEXT_CONTEXT_H
#define GX_CONTEXT_CONTEXT_H

#include "device/guard.h"
#include "device/runtime.h"

#include <gpuctx/context.h>

typedef struct gx_context_call {
    gx_call call;
    gpuctx *claimed; /* in debug mode, to catch a second thread */
} gx_context_call;

/* Checks the process, the context and its device, and starts the context afresh after a reset. */
gpuctx_status gx_context_enter(gx_context_call *call, gpuctx *ctx);
void gx_context_leave(const gx_context_call *call);

#define GX_CONTEXT_CALL_NAMED(name)                                                                \
    gx_context_call gx_this_call                                                                   \
        __attribute__((cleanup(gx_context_leave))) = {{gx_name_enter(name), NULL}, NULL}

#define GX_CONTEXT_CALL_AS(name, ctx)                                                              \
    GX_CONTEXT_CALL_NAMED(name);                                                                   \
    GX_TRY(gx_context_enter(&gx_this_call, (ctx)))

/* Begins a public call that names a context. Calls may nest. */
#define GX_CONTEXT_CALL(ctx) GX_CONTEXT_CALL_AS(__func__, ctx)

gx_device *gx_context_device(const gpuctx *ctx);

/* Checks `kind`, and makes the stream if need be. */
gpuctx_status gx_context_stream(gpuctx *ctx, gpuctx_stream_kind kind, gpuctx_stream *stream);

/* The id of the capture that either stream is in, or 0. */
gpuctx_status gx_context_capture(gpuctx *ctx, gx_id *capture);

/* GPUCTX_ERR_STATE during a capture, saying that `what` ("a sync") cannot be captured. */
gpuctx_status gx_context_refuse_capture(gpuctx *ctx, const char *what);

/* Runs release(arg) once, with no lock held, after the work queued so far on both streams, and
 * during a capture also after the graph is gone. With no streams that is before it returns; else
 * within a later call, the context's next sync at the latest. It runs after a reset or a fault too,
 * so it checks the generation of what it frees. After a failure it never runs. */
gpuctx_status gx_context_defer(gpuctx *ctx, void (*release)(void *arg), void *arg);

#endif
