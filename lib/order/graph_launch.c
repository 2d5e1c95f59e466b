/* CUDA runs a graph's replays one after another. But those of a group, or of graphs that share a
 * workspace, must take turns too, and so must what we queue between two replays for their results
 * and errors. That costs an event for each launch, so a graph that stays on one stream goes
 * without. */
#include "order/graph_launch.h"

#include "context/capture.h"
#include "context/streams.h"
#include "device/last_resort.h"
#include "op/replay_errors.h"
#include "op/results.h"
#include "op/workspaces.h"

gpuctx_status gx_graph_check(const gpuctx *ctx, const gpuctx_graph *graph)
{
    GX_REQUIRE(graph);
    if (graph->device != ctx->device)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "the graph is on device %d, but the context is on device %d",
                       graph->device->index, ctx->device->index);
    if (graph->generation != ctx->generation)
        GX_TRY(gx_device_check_generation(graph->device, graph->generation, "graph"));
    return GPUCTX_OK;
}

static gpuctx_status queue_replay(gpuctx *ctx, gpuctx_graph *graph, gx_fence *const *earlier)
{
    if (graph->errors)
        GX_TRY(gx_replay_errors_watch(ctx, graph->errors, earlier, &graph->watch));
    GX_TRY(gx_graph_results_arm(ctx, graph->results));
    gpuctx_stream stream = ctx->streams.handles[GPUCTX_EXEC];
    /* The first launch uploads the graph. */
    gx_code code = GX_MAKING_ROOM(ctx->device, gx_driver.graph_launch(graph->exec, stream));
    return gx_check(ctx->device, code, "launching a graph");
}

/* One that fails may have queued our steps, which come after the earlier replays. Without those it
 * comes after nothing, and the last replay stays the one to wait for. */
static gpuctx_status launch(gpuctx *ctx, gpuctx_graph *graph, gx_fence *const *earlier)
{
    gpuctx_status status = queue_replay(ctx, graph, earlier);
    if (status == GPUCTX_OK || graph->errors || graph->results)
        gx_graph_note_launch(graph, ctx->streams.lanes[GPUCTX_EXEC]);
    return status;
}

static gpuctx_status launch_after(gpuctx *ctx, gpuctx_graph *graph, gx_fence **last)
{
    gpuctx_stream stream = ctx->streams.handles[GPUCTX_EXEC];
    if (*last)
        GX_TRY(gx_fence_order(*last, ctx->device, stream));
    gpuctx_status status = launch(ctx, graph, last);
    gx_fence *fence = NULL;
    GX_KEEP_ERROR();
    if (gx_fence_record(ctx->device, stream, &fence) != GPUCTX_OK)
        GX_INSIST(gx_driver.stream_sync(stream));
    gx_fence_drop(*last);
    *last = fence;
    return status;
}

static bool is_owed(gx_fence *fence)
{
    return fence && gx_fence_is_owed(fence) && gx_fence_poll(fence) != GPUCTX_OK;
}

/* Once for a graph, the fence behind its last replay has to be asked for. */
static gpuctx_status begin_travels(gpuctx_graph *graph)
{
    gx_fence *fence = gx_lane_fence(graph->lane, graph->turn);
    if (is_owed(fence))
        (void)gx_lanes_insist(0);
    if (is_owed(fence))
        (void)gx_lanes_insist(1ULL << graph->device->index);
    if (fence && gx_fence_is_owed(fence)) {
        gx_fence_drop(fence);
        return gx_fail(GPUCTX_ERR_STATE,
                       "the context of the graph's last launch is in a plain capture, or cannot "
                       "record an event, so this replay cannot follow that one; sync it first");
    }
    graph->last_fence = fence;
    graph->travels = true;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_graph_launch(gpuctx *ctx, gpuctx_graph *graph)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_graph_check(ctx, graph));
    GX_TRY(gx_context_refuse_capture(ctx, "the launch of a graph"));
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &(gpuctx_stream){NULL}));
    GX_ON_DEVICE(ctx->device);
    GX_LOCKED(&graph->lock);
    if (graph->group || graph->workspaces) {
        gx_replay_order *replays =
            graph->group ? &graph->group->replays : &graph->workspaces->replays;
        GX_LOCKED(&replays->lock);
        return launch_after(ctx, graph, &replays->last);
    }
    if (!graph->errors && !graph->results)
        return launch(ctx, graph, NULL);
    const gx_lane *lane = ctx->streams.lanes[GPUCTX_EXEC];
    /* Nobody could get a fence later on a lane that is off limits. */
    if (!graph->travels && ((graph->lane && graph->lane != lane) || gx_lane_is_off_limits(lane)))
        GX_TRY(begin_travels(graph));
    return graph->travels ? launch_after(ctx, graph, &graph->last_fence) : launch(ctx, graph, NULL);
}
