/* Our own begin, end, update and destroy. What a graph points to is kept by its graph
 * memory. */
#include "context/capture.h"
#include "context/defer.h"
#include "context/retry.h"
#include "context/streams.h"
#include "heap/heaps.h"
#include "op/replay_errors.h"
#include "op/results.h"
#include "order/graph_launch.h"
#include "pool/replays.h"
#include "stores/reclaim.h"

#include <stdlib.h>

#define CAPTURE_AGAIN "capture again, and make a new graph with gpuctx_graph_end"

static gpuctx_status begin_capture(gpuctx *ctx, bool shares, gx_graph_group *group)
{
    GX_TRY(gx_context_refuse_capture(ctx, "the start of another capture"));
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    if (gx_is_default_stream(stream))
        return gx_fail(GPUCTX_ERR_STATE, "the exec stream is stream 0, which cannot be captured");
    /* No cache of the stream can be fenced during the capture, and the graph will want their
     * blocks. */
    gx_lane *lane = ctx->streams.lanes[GPUCTX_EXEC];
    gx_heap *heap = gx_heap_if_made(ctx->device->index, false);
    if (ctx->stores.cache)
        (void)gx_store_flush(&ctx->stores.cache->store, GX_ALL_BLOCKS, GX_BY_OWNER);
    if (heap)
        gx_reclaim(heap, lane, false);
    GX_ON_DEVICE(ctx->device);
    GX_TRY(gx_check(ctx->device, gx_capture_begin(lane), "beginning a capture"));
    gx_graph_memory *graph = NULL;
    ctx->capture.begun_here = 0;
    gpuctx_status status =
        gx_graph_memory_open_by_hand(ctx->device, stream, &ctx->capture.begun_here);
    if (status == GPUCTX_OK && shares)
        status = gx_graph_memory_join(ctx->capture.begun_here, group);
    if (status == GPUCTX_OK)
        status = gx_context_graph(ctx, &graph);
    if (status != GPUCTX_OK)
        (void)gx_context_abort_capture(ctx);
    return status;
}

gpuctx_status gpuctx_graph_begin(gpuctx *ctx)
{
    GX_CONTEXT_CALL(ctx);
    return begin_capture(ctx, false, NULL);
}

gpuctx_status gpuctx_graph_begin_sharing(gpuctx *ctx, gpuctx_graph *other)
{
    GX_CONTEXT_CALL(ctx);
    if (!other)
        return begin_capture(ctx, true, NULL);
    GX_TRY(gx_graph_check(ctx, other));
    if (!other->group)
        return gx_fail(GPUCTX_ERR_INVALID, "`other` has its temporaries to itself; capture it with "
                                           "gpuctx_graph_begin_sharing too, passing NULL");
    return begin_capture(ctx, true, other->group);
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

static gpuctx_status refuse_unfreed(size_t blocks)
{
    if (!blocks)
        return GPUCTX_OK;
    return gx_fail(GPUCTX_ERR_STATE,
                   "%zu of the capture's blocks were not freed in it, or are used outside it, and "
                   "the graphs that it shares "
                   "with would overwrite them; allocate outputs before the capture",
                   blocks);
}

static const char *describe_difference(int difference)
{
    switch (difference) {
    case GX_DIFFERENT_SHAPE:
        return "the capture's steps differ from the graph's in number or order";
    case GX_DIFFERENT_KIND:
        return "a step of the capture differs from the graph's in kind";
    case GX_DIFFERENT_PARAMETERS:
        return "CUDA cannot change a step's parameters in this way, as for a 2-D copy or a fill";
    case GX_DIFFERENT_FIXED_STEP:
        return "the graph has a step that CUDA cannot update";
    case GX_DIFFERENT_KERNEL:
        return "CUDA cannot put one of the capture's kernels in the place of the graph's";
    case GX_DIFFERENT_ATTRIBUTES:
        return "CUDA cannot change a launch's attributes in this way, such as its cluster size";
    default:
        return "CUDA refuses the update";
    }
}

/* CUDA accepts that update, and then runs the new launch in the old one's clusters. */
static gpuctx_status refuse_lost_clusters(const gx_clusters *before, const gx_clusters *after)
{
    for (size_t i = 0; before->count == after->count && i < after->count; i++)
        if (before->has[i] && !after->has[i])
            return gx_fail(GPUCTX_ERR_INVALID,
                           "step %zu of the graph runs in clusters and the capture's does not, "
                           "which CUDA would ignore; " CAPTURE_AGAIN,
                           i + 1);
    return GPUCTX_OK;
}

/* Makes `native` the work of `old`'s executable or, if that is NULL, of a new one for `graph`. */
static gpuctx_status load(gpuctx_graph *graph, gx_native_graph native, const gpuctx_graph *old)
{
    gx_device *device = graph->device;
    GX_TRY(gx_check(device, gx_driver.graph_clusters(native, device->index, &graph->clusters),
                    "examining the capture"));
    if (!old)
        return gx_check(device,
                        GX_MAKING_ROOM(device, gx_driver.graph_instantiate(native, &graph->exec)),
                        "instantiating the graph");
    GX_TRY(refuse_lost_clusters(&old->clusters, &graph->clusters));
    int difference = 0;
    gx_code code = GX_MAKING_ROOM(device, gx_driver.exec_update(old->exec, native, &difference));
    if (code == GX_GRAPH_DIFFERS)
        return gx_fail_code(GPUCTX_ERR_INVALID, code,
                            "%s (CUgraphExecUpdateResult %d); " CAPTURE_AGAIN,
                            describe_difference(difference), difference);
    return gx_check(device, code, "updating the graph");
}

static void note_what_launches_need(gpuctx_graph *graph, gx_id capture)
{
    gx_graph_memory *memory = gx_graph_memory_seen(capture);
    graph->results = memory ? memory->origin->results : NULL;
    graph->errors = memory ? memory->origin->errors : NULL;
    graph->workspaces = memory ? memory->origin->workspaces : NULL;
    gx_graph_memory_drop(memory);
}

/* The capture is over unless ctx->capture.begun_here is still set. */
static gpuctx_status finish_capture(gpuctx *ctx, gpuctx_graph *graph, const gpuctx_graph *to_update)
{
    GX_ON_DEVICE(ctx->device);
    gpuctx_stream stream = ctx->streams.handles[GPUCTX_EXEC];
    gpuctx_status status = join_special(ctx);
    if (status != GPUCTX_OK && status != GPUCTX_ERR_STATE)
        return status;
    /* If a plain call has ended the capture, its graph is out of our sight and keeps its memory. */
    gx_id capture = gx_stream_has_left_capture(stream) ? 0 : ctx->capture.begun_here;
    gx_native_graph native = NULL;
    gx_code code = gx_capture_end(ctx->streams.lanes[GPUCTX_EXEC], &native);
    if (code != GX_SUCCESS && !gx_stream_is_plain(stream))
        return gx_check(ctx->device, code, "ending the capture");
    size_t unfreed = 0;
    gx_graph_group *group = gx_graph_memory_hand_back(ctx->capture.begun_here, &unfreed);
    if (graph)
        note_what_launches_need(graph, ctx->capture.begun_here);
    ctx->capture.begun_here = 0;
    if (graph) {
        graph->capture = capture;
        graph->group = group;
        if ((status = gx_check(ctx->device, code, "ending the capture")) == GPUCTX_OK &&
            (status = refuse_unfreed(unfreed)) == GPUCTX_OK)
            status = load(graph, native, to_update);
    }
    if (native)
        GX_INSIST(gx_driver.graph_destroy(native));
    if (!graph || status != GPUCTX_OK)
        gx_graph_memory_end(capture);
    return graph ? status : GPUCTX_OK;
}

/* Gives a record of what was captured, unless `made` is NULL. It is in no list. */
static gpuctx_status end_capture(gpuctx *ctx, const gpuctx_graph *to_update, gpuctx_graph **made)
{
    if (!ctx->capture.begun_here)
        return gx_fail(GPUCTX_ERR_STATE, "the context is not in a capture from gpuctx_graph_begin");
    gpuctx_graph *graph = made ? malloc(sizeof *graph) : NULL;
    if (made && !graph)
        return gx_fail_host_memory();
    if (graph)
        *graph = (gpuctx_graph){.device = ctx->device, .generation = ctx->generation};
    gpuctx_status status = finish_capture(ctx, graph, to_update);
    if (!ctx->capture.begun_here) {
        GX_KEEP_ERROR();
        gx_capture_release(&ctx->capture);
        gx_context_answer(ctx);
        gx_context_advance_deferrals(ctx);
        if (status != GPUCTX_OK || !made)
            gx_deferrals_reap(GX_REAP_ALL);
    }
    if (status == GPUCTX_OK && made) {
        *made = graph;
    } else if (graph) {
        free(graph->clusters.has);
        free(graph);
    }
    return status;
}

gpuctx_status gpuctx_graph_end(gpuctx *ctx, gpuctx_graph **graph)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(end_capture(ctx, NULL, graph));
    if (graph) {
        gx_graph_register(*graph);
        gx_oom_count_graph(ctx->device, -1);
    }
    return GPUCTX_OK;
}

gpuctx_status gpuctx_graph_update(gpuctx *ctx, gpuctx_graph *graph)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_graph_check(ctx, graph));
    gpuctx_graph *other = NULL;
    GX_TRY(end_capture(ctx, graph, &other));
    /* The record of the new capture becomes that of the old one. */
    gx_id old_capture = graph->capture;
    graph->capture = other->capture;
    graph->group = other->group;
    free(graph->clusters.has);
    graph->clusters = other->clusters;
    gx_graph_results_end(graph->results);
    graph->results = other->results;
    graph->errors = other->errors;
    graph->workspaces = other->workspaces;
    gx_watch_drop(graph->watch);
    graph->watch = NULL;
    *other = (gpuctx_graph){
        .device = graph->device, .generation = graph->generation, .capture = old_capture};
    gx_graph_retire_capture(graph, other);
    gx_context_answer(ctx);
    gx_deferrals_reap(GX_REAP_ALL);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_graph_destroy(gpuctx_graph *graph)
{
    GX_PASSIVE_CALL();
    if (!graph)
        return GPUCTX_OK;
    gx_oom_count_graph(graph->device, 1);
    gx_watch_drop(graph->watch);
    gx_graph_retire(graph);
    if (gx_this_call.counter)
        gx_deferrals_reap(GX_REAP_ALL);
    return GPUCTX_OK;
}
