#include "context/capture.h"

#include "context/open_ops.h"

#include <gpuctx/graph.h>

static gpuctx_status capturing_stream(gpuctx *ctx, gpuctx_stream *stream, gx_id *capture)
{
    *capture = 0;
    gx_call_names_context(ctx);
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL && !*capture; kind++) {
        *stream = ctx->streams.handles[kind];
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

gpuctx_status gx_keep_for_graph(gx_graph_memory *graph, gx_owned *owned)
{
    if (!owned)
        return GPUCTX_OK;
    gx_deferral *deferral = NULL;
    GX_TRY(gx_deferral_create(gx_of_share(owned), &deferral));
    gx_owned_share(owned);
    if (!gx_graph_memory_delay(graph, &deferral->link, deferral->release.most_bytes))
        gx_deferral_submit(deferral);
    return GPUCTX_OK;
}

void gx_capture_release(gx_capture *capture)
{
    gx_graph_memory_drop(capture->graph);
    *capture = (gx_capture){.begun_here = capture->begun_here};
}

static gpuctx_status keep_op_for_graph(gx_graph_memory *graph, gx_open_op *op)
{
    op->predates_capture = true;
    GX_TRY(gx_keep_for_graph(graph, op->constants));
    for (gx_link *each = op->outgrown; each; each = each->next)
        GX_TRY(gx_keep_for_graph(graph, GX_DEFERRAL_OF(each)->release.arg));
    if (!op->workspace)
        return GPUCTX_OK;
    GX_LOCKED(gx_block_dependencies_lock(op->workspace));
    return gx_dependencies_add(gx_block_dependencies(op->workspace), gx_on_graph(graph));
}

gpuctx_status gx_context_graph(gpuctx *ctx, gx_graph_memory **graph)
{
    gpuctx_stream stream = NULL;
    gx_id capture = 0;
    GX_TRY(capturing_stream(ctx, &stream, &capture));
    *graph = NULL;
    if (capture)
        GX_TRY(gx_graph_memory_to_use(ctx->device, stream, graph));
    if (*graph == ctx->capture.graph)
        return GPUCTX_OK;
    gx_capture_release(&ctx->capture);
    if (!*graph)
        return GPUCTX_OK;
    for (size_t i = 0; i < GX_SLOTS; i++)
        GX_TRY(gx_keep_for_graph(*graph, ctx->slots.shares[i].owned));
    for (size_t i = 0; i < ctx->ops.count; i++)
        GX_TRY(keep_op_for_graph(*graph, &ctx->ops.open[i]));
    GX_TRY(gx_keep_for_graph(*graph, gx_context_root(ctx)->error_slot));
    ctx->capture.graph = gx_graph_memory_share(*graph);
    return GPUCTX_OK;
}

bool gx_stream_has_left_capture(gpuctx_stream stream)
{
    int state = GX_CAPTURE_NONE;
    return gx_is_default_stream(stream) ||
           (gx_driver.capture_status(stream, &state) == GX_SUCCESS && state == GX_CAPTURE_NONE);
}

static bool abort_stream(gx_lane *lane)
{
    if (!lane || gx_stream_has_left_capture(lane->stream))
        return true;
    GX_ON_DEVICE_IF_POSSIBLE(lane->device);
    gx_native_graph graph = NULL;
    gx_call_names(lane->stream);
    (void)gx_capture_end(lane, &graph);
    if (graph)
        GX_INSIST(gx_driver.graph_destroy(graph));
    return gx_stream_is_plain(lane->stream);
}

bool gx_context_abort_capture(gpuctx *ctx)
{
    /* Either stream may be the one that began it, and ending it on the other fails. */
    gpuctx_stream exec = ctx->streams.handles[GPUCTX_EXEC];
    gx_id ours = gx_stream_has_left_capture(exec) ? 0 : ctx->capture.begun_here;
    bool exec_free = abort_stream(ctx->streams.lanes[GPUCTX_EXEC]);
    bool special_free = abort_stream(ctx->streams.lanes[GPUCTX_SPECIAL]);
    ctx->capture.begun_here = 0;
    gx_graph_memory_end(ours);
    return special_free && (exec_free || abort_stream(ctx->streams.lanes[GPUCTX_EXEC]));
}

/* Only the parent's user may ask which capture it is in. So a plain one that the child has begun
 * meanwhile is taken for the parent's, and is left open. */
bool gx_context_in_parents_capture(const gpuctx *ctx)
{
    gx_id capture = 0;
    GX_LANE_VARIABLE(parents);
    gx_call_names_context(ctx);
    if (ctx->parent && gx_device_unchanged(ctx->device, ctx->generation))
        (void)gx_stream_capture(ctx->device, gx_context_handle(ctx, GPUCTX_EXEC), &capture);
    if (capture && capture != ctx->capture.begun_here)
        (void)gx_lane_if_promised(ctx->device, gx_context_handle(ctx->parent, GPUCTX_EXEC),
                                  &parents);
    return parents && gx_lane_is_capturing(parents);
}

gpuctx_status gx_check_may_wait(gx_device *waiter_device, gpuctx_stream waiter,
                                gx_device *signaller_device, gpuctx_stream signaller)
{
    gx_id waiter_capture = 0;
    gx_id signaller_capture = 0;
    GX_TRY(gx_stream_capture(waiter_device, waiter, &waiter_capture));
    if (!waiter_capture && !gx_is_stream_zero(waiter))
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
        if (!gx_is_default_stream(ctx->streams.handles[kind]))
            GX_TRY(gx_check(ctx->device,
                            gx_driver.capture_status(ctx->streams.handles[kind], &state),
                            "checking for a capture"));
    *capturing = state != GX_CAPTURE_NONE;
    /* Like any call, it shows the capture to the lanes. */
    GX_KEEP_ERROR();
    if (*capturing)
        (void)gx_context_capture(ctx, &(gx_id){0});
    return GPUCTX_OK;
}
