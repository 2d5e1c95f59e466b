#include "pool/replays.h"

#include "device/guard.h"

static gx_lock lock = GX_LOCK(GX_RANK_FEATURE);
static gx_link alive = {&alive, &alive};

static void end_exec(gpuctx_graph *graph)
{
    if (graph->exec && gx_device_unchanged(graph->device, graph->generation)) {
        GX_ON_DEVICE_IF_POSSIBLE(graph->device);
        GX_INSIST(gx_driver.exec_destroy(graph->exec));
    }
    graph->exec = NULL;
    free(graph->clusters.has);
    graph->clusters = (gx_clusters){0};
    gx_graph_memory_end(graph->capture);
    gx_lane_drop(graph->lane);
    graph->lane = NULL;
    gx_fence_drop(graph->last_fence);
    graph->last_fence = NULL;
}

static bool end_graph(gx_deferral *end)
{
    gpuctx_graph *graph = GX_CONTAINER(end, gpuctx_graph, end);
    gx_guard guard __attribute__((cleanup(gx_guard_leave))) = {0};
    /* Unless the device can be selected, the executable would leak. */
    if (gx_device_works(graph->device, graph->generation) &&
        gx_guard_enter(&guard, graph->device) != GPUCTX_OK)
        return false;
    end_exec(graph);
    gx_list_remove(&end->link);
    gx_fence_drop(graph->last_replay.on_fence.fence);
    gx_graph_memory_drop(graph->memory);
    free(graph);
    return true;
}

static void retire(gpuctx_graph *graph, gx_lane *lane, uint64_t turn)
{
    graph->last_replay = gx_on_fence(gx_lane_fence(lane, turn));
    static const _Atomic size_t nothing;
    graph->memory = gx_graph_memory_seen(graph->capture);
    graph->end = (gx_deferral){
        .after = &graph->last_replay,
        .kind = GX_OF_CHORE,
        .device = graph->device,
        .chore = {end_graph, graph->memory ? &graph->memory->origin->kept_bytes : &nothing}};
    gx_list_init(&graph->end.link);
    gx_deferral_submit(&graph->end);
}

void gx_graph_register(gpuctx_graph *graph)
{
    graph->lock = (gx_lock)GX_LOCK(GX_RANK_FEATURE);
    GX_LOCKED(&lock);
    gx_list_append(&alive, &graph->link);
}

void gx_graph_note_launch(gpuctx_graph *graph, gx_lane *lane)
{
    GX_ASSERT(gx_holds(&graph->lock) && graph->exec);
    graph->turn = lane->turn;
    if (graph->lane == lane)
        return;
    gx_lane_drop(graph->lane);
    graph->lane = gx_lane_share(lane);
}

void gx_graph_retire(gpuctx_graph *graph)
{
    GX_LOCKED(&lock);
    gx_list_remove(&graph->link);
    if (graph->exec)
        retire(graph, graph->lane, graph->turn);
    else
        free(graph);
}

void gx_graph_retire_capture(gpuctx_graph *graph, gpuctx_graph *old)
{
    GX_ASSERT(!old->exec && !old->lane);
    GX_LOCKED(&graph->lock);
    retire(old, graph->lane, graph->turn);
}

void gx_graphs_stop(void)
{
    {
        GX_LOCKED(&lock);
        GX_LIST_FOR_EACH (link, &alive) {
            gx_list_remove(link);
            end_exec(GX_CONTAINER(link, gpuctx_graph, link));
        }
    }
    gx_deferrals_reap(GX_REAP_FOR_SHUTDOWN);
}
