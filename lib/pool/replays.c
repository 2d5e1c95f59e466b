#include "pool/replays.h"

#include "base/lock.h"
#include "device/guard.h"
#include "heap/deferral.h"

#include <stdlib.h>

#define GRAPH_OF(each) GX_CONTAINER(each, gpuctx_graph, link)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gx_link alive = {&alive, &alive};
static gx_link retired = {&retired, &retired};
static atomic_bool any_retired;
static _Atomic unsigned ending[GX_MAX_DEVICES];

static void end_exec(gpuctx_graph *graph)
{
    gx_list_remove(&graph->link);
    if (graph->exec && gx_device_unchanged(graph->device, graph->generation)) {
        GX_ON_DEVICE_IF_POSSIBLE(graph->device);
        GX_INSIST(gx_driver.exec_destroy(graph->exec));
    }
    graph->exec = NULL;
    gx_graph_memory_end(graph->capture);
    if (graph->fence)
        ending[graph->device->index]--;
    gx_fence_drop(graph->fence);
    graph->fence = NULL;
}

static gpuctx_status end_graph(gpuctx_graph *graph)
{
    end_exec(graph);
    free(graph);
    return GPUCTX_OK;
}

static gpuctx_status end_if_done(gpuctx_graph *graph)
{
    gx_device *device = graph->device;
    if (device->lost || !gx_device_unchanged(device, graph->generation))
        return end_graph(graph);
    GX_ON_DEVICE(device);
    if (graph->stream && !graph->fence) {
        GX_TRY(gx_fence_record_uncaptured(device, graph->stream, &graph->fence));
        ending[device->index]++;
    }
    if (graph->stream)
        GX_TRY(gx_fence_poll(graph->fence));
    return end_graph(graph);
}

static void end_retired(bool all)
{
    GX_KEEP_ERROR();
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &retired)
        (void)(all ? end_graph : end_if_done)(GRAPH_OF(link));
    any_retired = !gx_list_empty(&retired);
}

bool gx_graphs_ending(const gx_device *device)
{
    return ending[device->index];
}

void gx_graphs_reap(void)
{
    if (gx_peek(any_retired))
        end_retired(false);
    gx_deferrals_pass_graphs(false);
}

void gx_graphs_stop(void)
{
    end_retired(true);
    {
        GX_LOCKED(&lock);
        GX_LIST_FOR_EACH (link, &alive)
            end_exec(GRAPH_OF(link));
    }
    gx_deferrals_pass_graphs(true);
}

void gx_graph_register(gpuctx_graph *graph)
{
    GX_LOCKED(&lock);
    gx_list_append(&alive, &graph->link);
}

void gx_graph_note_launch(gpuctx_graph *graph, gx_id *launcher, gpuctx_stream stream)
{
    static _Atomic gx_id launchers;
    if (!*launcher)
        *launcher = ++launchers;
    if (graph->launcher == *launcher)
        return;
    GX_LOCKED(&lock);
    graph->launcher = *launcher;
    graph->stream = stream;
}

void gx_graph_retire(gpuctx_graph *graph)
{
    GX_LOCKED(&lock);
    if (!graph->exec) {
        free(graph);
        return;
    }
    gx_list_remove(&graph->link);
    gx_list_append(&retired, &graph->link);
    any_retired = true;
}

static void follow(gx_link *graphs, gx_id launcher, gpuctx_stream stream)
{
    GX_LIST_FOR_EACH (link, graphs) {
        gpuctx_graph *graph = GRAPH_OF(link);
        if (graph->launcher == launcher) {
            graph->stream = stream;
            graph->launcher = stream ? launcher : 0;
        }
    }
}

void gx_graphs_follow_stream(gx_id launcher, gpuctx_stream stream)
{
    if (!launcher)
        return;
    GX_LOCKED(&lock);
    follow(&alive, launcher, stream);
    follow(&retired, launcher, stream);
}
