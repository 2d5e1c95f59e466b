#include "pool/replays.h"

#include "base/lock.h"
#include "device/guard.h"
#include "heap/deferral.h"

#include <stdlib.h>

#define GRAPH_OF(each) GX_CONTAINER(each, gpuctx_graph, link)

struct gx_launcher {
    size_t references;    /* its context's, and its graphs' */
    gpuctx_stream stream; /* NULL once no replay can be queued */
    /* Destroyed graphs, oldest first. Those with a fence come before those without, and their
     * fences pass in this order, so only the first is ever polled. */
    gx_link retired;
    gx_link link; /* in `waiting` while any are retired */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gx_link alive = {&alive, &alive};
static gx_link waiting = {&waiting, &waiting};
static atomic_bool any_retired;
static _Atomic unsigned ending[GX_MAX_DEVICES];

/* Stands in for the launcher of a destroyed graph that never ran. */
static gx_launcher nobody = {.references = 1, .retired = {&nobody.retired, &nobody.retired}};

static void drop_launcher(gx_launcher *launcher)
{
    if (launcher && --launcher->references == 0)
        free(launcher);
}

static void set_launcher(gpuctx_graph *graph, gx_launcher *launcher)
{
    if (launcher)
        launcher->references++;
    drop_launcher(atomic_exchange(&graph->launcher, launcher));
}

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
    set_launcher(graph, NULL);
}

/* One fence serves all that have none. */
static gpuctx_status fence_retired(gx_launcher *launcher, gx_device *device)
{
    gx_link *link = launcher->retired.prev;
    if (GRAPH_OF(link)->fence)
        return GPUCTX_OK;
    gx_fence *fence = NULL;
    GX_TRY(gx_fence_record_uncaptured(device, launcher->stream, &fence));
    for (; link != &launcher->retired && !GRAPH_OF(link)->fence; link = link->prev) {
        GRAPH_OF(link)->fence = gx_fence_share(fence);
        ending[device->index]++;
    }
    gx_fence_drop(fence);
    return GPUCTX_OK;
}

static gpuctx_status end_graph(gpuctx_graph *graph)
{
    end_exec(graph);
    free(graph);
    return GPUCTX_OK;
}

static gpuctx_status end_if_done(gx_launcher *launcher, gpuctx_graph *graph)
{
    gx_device *device = graph->device;
    if (device->lost || !gx_device_unchanged(device, graph->generation))
        return end_graph(graph);
    /* Also with nothing to poll: unless the device can be selected, the executable would leak. */
    GX_ON_DEVICE(device);
    if (launcher->stream) {
        gpuctx_status fenced = fence_retired(launcher, device);
        GX_TRY(graph->fence ? gx_fence_poll(graph->fence) : fenced);
    }
    return end_graph(graph);
}

static void end_retired_of(gx_launcher *launcher, bool all)
{
    launcher->references++; /* the last graph may have had the last one */
    GX_LIST_FOR_EACH (link, &launcher->retired) {
        gpuctx_graph *graph = GRAPH_OF(link);
        if ((all ? end_graph(graph) : end_if_done(launcher, graph)) != GPUCTX_OK)
            break;
    }
    if (gx_list_empty(&launcher->retired))
        gx_list_remove(&launcher->link);
    drop_launcher(launcher);
}

static void end_retired(bool all)
{
    GX_KEEP_ERROR();
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &waiting)
        end_retired_of(GX_CONTAINER(link, gx_launcher, link), all);
    any_retired = !gx_list_empty(&waiting);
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

bool gx_graphs_reap_memory(void)
{
    if (gx_peek(any_retired))
        end_retired(false);
    gx_deferrals_pass_graph_blocks();
    return any_retired || gx_deferrals_are_parked();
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

gpuctx_status gx_launcher_prepare(gx_launcher **launcher, gpuctx_stream stream)
{
    if (*launcher)
        return GPUCTX_OK;
    gx_launcher *made = malloc(sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = (gx_launcher){.references = 1, .stream = stream};
    gx_list_init(&made->retired);
    *launcher = made;
    return GPUCTX_OK;
}

void gx_graph_note_launch(gpuctx_graph *graph, gx_launcher *launcher)
{
    if (graph->launcher == launcher)
        return;
    GX_LOCKED(&lock);
    set_launcher(graph, launcher);
}

static void retire(gpuctx_graph *graph)
{
    gx_launcher *launcher = graph->launcher ? graph->launcher : &nobody;
    if (gx_list_empty(&launcher->retired))
        gx_list_append(&waiting, &launcher->link);
    gx_list_remove(&graph->link);
    gx_list_append(&launcher->retired, &graph->link);
    any_retired = true;
}

void gx_graph_retire(gpuctx_graph *graph)
{
    GX_LOCKED(&lock);
    if (graph->exec)
        retire(graph);
    else
        free(graph);
}

void gx_graph_retire_capture(const gpuctx_graph *graph, gpuctx_graph *old)
{
    GX_LOCKED(&lock);
    gx_list_init(&old->link);
    set_launcher(old, graph->launcher);
    retire(old);
}

void gx_graphs_follow_stream(gx_launcher **launcher, gpuctx_stream stream)
{
    if (!*launcher)
        return;
    GX_LOCKED(&lock);
    (*launcher)->stream = stream;
    if (!stream) {
        drop_launcher(*launcher);
        *launcher = NULL;
    }
}
