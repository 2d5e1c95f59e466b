#include "context/capture.h"

#include <gpuctx/graph.h>

static gpuctx_status capturing_stream(gpuctx *ctx, gpuctx_stream *stream, gx_id *capture)
{
    *capture = 0;
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL && !*capture; kind++) {
        *stream = ctx->has.handles[kind];
        GX_TRY(gx_stream_capture(ctx->device, *stream, capture));
    }
    return GPUCTX_OK;
}

gpuctx_status gx_context_capture(gpuctx *ctx, gx_id *capture)
{
    gpuctx_stream stream = NULL;
    return capturing_stream(ctx, &stream, capture);
}

gpuctx_status gx_context_refuse_capture(gpuctx *ctx, const char *what)
{
    gx_id capture = 0;
    GX_TRY(gx_context_capture(ctx, &capture));
    if (capture)
        return gx_fail(GPUCTX_ERR_STATE,
                       "the context is capturing a graph, and %s cannot be captured; "
                       "do it before or after the capture",
                       what);
    return GPUCTX_OK;
}

gpuctx_status gx_graph_memory_keep(gx_graph_memory *scope, gx_owned *resource)
{
    if (!resource)
        return GPUCTX_OK;
    GX_TRY(gx_graph_memory_on_end(scope, gx_owned_drop, resource));
    gx_owned_share(resource);
    return GPUCTX_OK;
}

void gx_context_forget_capture(gpuctx *ctx)
{
    gx_graph_memory_drop(ctx->has.capture.scope);
    ctx->has.capture = (gx_capture){.begun_here = ctx->has.capture.begun_here};
}

gpuctx_status gx_context_graph(gpuctx *ctx, gx_graph_memory **scope)
{
    gpuctx_stream stream = NULL;
    gx_id capture = 0;
    GX_TRY(capturing_stream(ctx, &stream, &capture));
    *scope = NULL;
    if (capture)
        GX_TRY(gx_graph_memory_of(ctx->device, stream, scope));
    if (*scope == ctx->has.capture.scope)
        return GPUCTX_OK;
    gx_context_forget_capture(ctx);
    if (!*scope)
        return GPUCTX_OK;
    for (size_t i = 0; i < GX_BUFFERS; i++)
        GX_TRY(gx_graph_memory_keep(*scope, ctx->has.buffers[i].resource));
    GX_TRY(gx_graph_memory_keep(*scope, gx_context_root(ctx)->errors));
    ctx->has.capture.scope = gx_graph_memory_share(*scope);
    return GPUCTX_OK;
}

bool gx_stream_has_left_capture(gpuctx_stream stream)
{
    int state = GX_CAPTURE_NONE;
    return gx_is_default_stream(stream) ||
           (gx_driver.capture_status(stream, &state) == GX_SUCCESS && state == GX_CAPTURE_NONE);
}

static bool abort_stream(gx_device *device, gpuctx_stream stream)
{
    if (gx_stream_has_left_capture(stream))
        return true;
    GX_ON_DEVICE_IF_POSSIBLE(device);
    gx_native_graph graph = NULL;
    (void)gx_driver.capture_end(stream, &graph);
    if (graph)
        GX_INSIST(gx_driver.graph_destroy(graph));
    return gx_stream_is_plain(stream);
}

bool gx_context_abort_capture(gpuctx *ctx)
{
    /* Either stream may be the one that began it, and ending it on the other fails. */
    gpuctx_stream exec = ctx->has.handles[GPUCTX_EXEC];
    gx_id ours = gx_stream_has_left_capture(exec) ? 0 : ctx->has.capture.begun_here;
    bool exec_free = abort_stream(ctx->device, exec);
    bool special_free = abort_stream(ctx->device, ctx->has.handles[GPUCTX_SPECIAL]);
    ctx->has.capture.begun_here = 0;
    gx_graphs_end(ours);
    return special_free && (exec_free || abort_stream(ctx->device, exec));
}

static gx_id exec_capture(const gpuctx *ctx)
{
    gx_id capture = 0;
    if (ctx && gx_device_unchanged(ctx->device, ctx->generation))
        (void)gx_stream_capture(ctx->device, gx_context_handle(ctx, GPUCTX_EXEC), &capture);
    return capture;
}

bool gx_context_in_parents_capture(const gpuctx *ctx)
{
    gx_id capture = exec_capture(ctx->parent);
    return capture && capture == exec_capture(ctx);
}

gpuctx_status gx_check_may_wait(gx_device *waiter_device, gpuctx_stream waiter,
                                gx_device *signaller_device, gpuctx_stream signaller)
{
    gx_id waiter_capture = 0;
    gx_id signaller_capture = 0;
    GX_TRY(gx_stream_capture(waiter_device, waiter, &waiter_capture));
    if (!waiter_capture && waiter != GX_STREAM_LEGACY)
        return GPUCTX_OK;
    GX_TRY(gx_stream_capture(signaller_device, signaller, &signaller_capture));
    if (waiter_capture != signaller_capture)
        return gx_fail(GPUCTX_ERR_STATE, "a wait cannot cross the edge of a capture: %s",
                       waiter_capture
                           ? "the waiter is capturing, and the other stream is not in its "
                             "capture; wait before the capture begins"
                           : "stream 0 cannot join one");
    return GPUCTX_OK;
}

gpuctx_status gpuctx_is_capturing(gpuctx *ctx, int *capturing)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(capturing);
    int state = GX_CAPTURE_NONE;
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL && state == GX_CAPTURE_NONE; kind++)
        if (!gx_is_default_stream(ctx->has.handles[kind]))
            GX_TRY(gx_check(ctx->device, gx_driver.capture_status(ctx->has.handles[kind], &state),
                            "checking for a capture"));
    *capturing = state != GX_CAPTURE_NONE;
    return GPUCTX_OK;
}
