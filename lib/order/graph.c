/* Our own begin, end, launch and destroy. What a graph points to is kept by its graph memory. */
#include "context/capture.h"
#include "context/defer.h"
#include "context/streams.h"
#include "heap/heaps.h"
#include "op/errors.h"
#include "op/results.h"
#include "pool/oom.h"
#include "pool/reclaim.h"
#include "pool/replays.h"

#include <stdlib.h>

gpuctx_status gpuctx_graph_begin(gpuctx *ctx)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_context_refuse_in_use(ctx));
    GX_TRY(gx_context_refuse_capture(ctx, "the start of another capture"));
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    if (gx_is_default_stream(stream))
        return gx_fail(GPUCTX_ERR_STATE, "the exec stream is stream 0, which cannot be captured");
    /* No cache of the stream can be fenced during the capture, and the graph will want their
     * blocks. */
    if (ctx->stores.cache)
        GX_TRY(gx_store_flush(&ctx->stores.cache->store, false));
    gx_heap *heap = gx_heap_if_made(ctx->device->index, false);
    if (heap)
        GX_TRY(gx_reclaim_stream(heap, stream));
    GX_ON_DEVICE(ctx->device);
    GX_TRY(gx_check(ctx->device, gx_driver.capture_begin(stream, GX_MODE_RELAXED),
                    "beginning a capture"));
    gx_graph_memory *graph = NULL;
    ctx->capture.begun_here = 0;
    gpuctx_status status =
        gx_graph_memory_open_by_hand(ctx->device, stream, &ctx->capture.begun_here);
    if (status == GPUCTX_OK)
        status = gx_context_graph(ctx, &graph);
    if (status != GPUCTX_OK)
        (void)gx_context_abort_capture(ctx);
    return status;
}

static gpuctx_status join_special(gpuctx *ctx)
{
    gpuctx_stream exec = ctx->streams.handles[GPUCTX_EXEC];
    gpuctx_stream special = ctx->streams.handles[GPUCTX_SPECIAL];
    gx_id exec_capture = 0;
    gx_id special_capture = 0;
    GX_TRY(gx_stream_capture(ctx->device, exec, &exec_capture));
    GX_TRY(gx_stream_capture(ctx->device, special, &special_capture));
    return special_capture && special_capture == exec_capture ? gx_context_order(ctx, exec, special)
                                                              : GPUCTX_OK;
}

/* The capture is over unless ctx->capture.begun_here is still set. */
static gpuctx_status finish_capture(gpuctx *ctx, gpuctx_graph *graph)
{
    GX_ON_DEVICE(ctx->device);
    gpuctx_stream stream = ctx->streams.handles[GPUCTX_EXEC];
    gpuctx_status status = join_special(ctx);
    if (status != GPUCTX_OK && status != GPUCTX_ERR_STATE)
        return status;
    /* If a plain call has ended the capture, its graph is out of our sight and keeps its memory. */
    gx_id capture = gx_stream_has_left_capture(stream) ? 0 : ctx->capture.begun_here;
    gx_native_graph native = NULL;
    gx_code code = gx_driver.capture_end(stream, &native);
    if (code != GX_SUCCESS && !gx_stream_is_plain(stream))
        return gx_check(ctx->device, code, "ending the capture");
    ctx->capture.begun_here = 0;
    if (graph) {
        graph->capture = capture;
        graph->results = ctx->capture.results;
        graph->errors = ctx->capture.errors;
        status = gx_check(ctx->device, code, "ending the capture");
    }
    if (graph && status == GPUCTX_OK) {
        code = GX_MAKING_ROOM(ctx->device, gx_driver.graph_instantiate(native, &graph->exec));
        status = gx_check(ctx->device, code, "instantiating the graph");
    }
    if (native)
        GX_INSIST(gx_driver.graph_destroy(native));
    if (!graph || status != GPUCTX_OK)
        gx_graph_memory_end(capture);
    return graph ? status : GPUCTX_OK;
}

gpuctx_status gpuctx_graph_end(gpuctx *ctx, gpuctx_graph **graph)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_context_refuse_in_use(ctx));
    if (!ctx->capture.begun_here)
        return gx_fail(GPUCTX_ERR_STATE, "the context is not in a capture from gpuctx_graph_begin");
    gpuctx_graph *made = graph ? calloc(1, sizeof *made) : NULL;
    if (graph && !made)
        return gx_fail_host_memory();
    gpuctx_status status = finish_capture(ctx, made);
    if (!ctx->capture.begun_here) {
        GX_KEEP_ERROR();
        gx_capture_release(&ctx->capture);
        if (gx_context_refuse_capture(ctx, "a fence") == GPUCTX_OK)
            gx_context_advance_deferrals(ctx);
    }
    if (status != GPUCTX_OK || !made) {
        free(made);
        return status;
    }
    made->device = ctx->device;
    made->generation = ctx->generation;
    gx_graph_register(made);
    gx_oom_count_graph(made->device, -1);
    *graph = made;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_graph_launch(gpuctx *ctx, gpuctx_graph *graph)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(graph);
    if (graph->device != ctx->device)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "the graph is on device %d, but the context is on device %d",
                       graph->device->index, ctx->device->index);
    if (graph->generation != ctx->generation)
        GX_TRY(gx_device_check_generation(graph->device, graph->generation, "graph"));
    GX_TRY(gx_context_refuse_capture(ctx, "the launch of a graph"));
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    GX_ON_DEVICE(ctx->device);
    GX_TRY(gx_launcher_prepare(&ctx->streams.launcher, stream));
    GX_TRY(gx_errors_watch(ctx, graph->errors));
    gx_graph_results_arm(graph->results);
    /* The first launch uploads the graph. */
    gx_code code = GX_MAKING_ROOM(ctx->device, gx_driver.graph_launch(graph->exec, stream));
    GX_TRY(gx_check(ctx->device, code, "launching a graph"));
    gx_graph_note_launch(graph, ctx->streams.launcher);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_graph_destroy(gpuctx_graph *graph)
{
    GX_PASSIVE_CALL();
    if (!graph)
        return GPUCTX_OK;
    gx_oom_count_graph(graph->device, 1);
    gx_graph_retire(graph);
    if (gx_this_call.counter)
        gx_graphs_reap();
    return GPUCTX_OK;
}
