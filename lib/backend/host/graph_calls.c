/* The host backend's entries that capture, build, instantiate and launch graphs. A launch makes a
 * task of each node, so branches run side by side. */
#include "backend/host/capture.h"
#include "backend/host/entries.h"
#include "backend/host/graph.h"
#include "backend/host/stream.h"
#include "backend/host/work.h"
#include "backend/host/worker.h"

#include <stdlib.h>

typedef struct host_exec {
    gx_host_object object;
    gx_host_graph *graph;
    gx_host_task *last_launch; /* the next comes after it, on whichever stream */
} host_exec;

static bool is_mode(int mode)
{
    return mode >= GX_MODE_GLOBAL && mode <= GX_MODE_RELAXED;
}

static gx_code capture_mode_exchange(int *mode)
{
    if (!is_mode(*mode))
        return GX_INVALID_VALUE;
    int previous = gx_host_self.capture_mode;
    gx_host_self.capture_mode = *mode;
    *mode = previous;
    return GX_SUCCESS;
}

/* Asking only for the status is no touch. */
static gx_code capture_info(gpuctx_stream handle, int *status, gx_id *id, gx_native_graph *graph)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY((id || graph ? gx_host_stream_find : gx_host_stream_look_up)(handle, &stream));
    if (stream->legacy && stream->object.device->blocking_captures > 0)
        return GX_CAPTURE_IMPLICIT;
    *status = gx_host_capture_status(stream);
    if (*status == GX_CAPTURE_ACTIVE && id)
        *id = stream->capture->graph->capture;
    if (*status == GX_CAPTURE_ACTIVE && graph)
        *graph = stream->capture->graph->object.handle;
    return GX_SUCCESS;
}

/* Every warm call of the library asks this, so it takes the lock only when it must. */
static gx_code capture_status(gpuctx_stream handle, int *status)
{
    if (!gx_host_is_default_stream(handle))
        return gx_host_stream_status(handle, status);
    GX_HOST_TRY(gx_host_need_context());
    if (gx_peek(gx_host_self.current->blocking_captures) > 0 ||
        gx_host_self.context->kind != GX_HOST_PRIMARY)
        return capture_info(handle, status, NULL, NULL);
    *status = GX_CAPTURE_NONE;
    return GX_SUCCESS;
}

static gx_code capture_begin(gpuctx_stream handle, int mode)
{
    if (!is_mode(mode))
        return GX_INVALID_VALUE;
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    return gx_host_capture_begin(stream, mode, NULL);
}

static gx_code capture_end(gpuctx_stream handle, gx_native_graph *result)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    *result = NULL;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    return gx_host_capture_end(stream, result);
}

static gx_code find_graph(gx_native_graph handle, gx_host_graph **graph)
{
    GX_HOST_TRY(gx_host_need_context());
    *graph = gx_host_object_find(GX_HOST_GRAPH, handle);
    return *graph ? GX_SUCCESS : GX_INVALID_VALUE;
}

static void list_place(gx_host_place place, gx_nodes *nodes)
{
    if (place)
        nodes->at[nodes->count++] = (gx_native_node)place;
}

static gx_code capture_front(gpuctx_stream handle, gx_native_graph *graph, gx_nodes *nodes)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    nodes->count = 0;
    if (stream->capture) {
        *graph = stream->capture->graph->object.handle;
        list_place(stream->place, nodes);
    }
    return GX_SUCCESS;
}

static gx_code node_parents(gx_native_graph handle, gx_native_node node, gx_nodes *nodes)
{
    GX_HOST_LOCKED();
    gx_host_graph *graph;
    GX_HOST_TRY(find_graph(handle, &graph));
    nodes->count = 0;
    for (size_t i = 0; i < 2; i++)
        list_place(graph->nodes[(gx_host_place)node - 1].after[i], nodes);
    return GX_SUCCESS;
}

gx_code gx_host_capture_into(gpuctx_stream stream_handle, gx_native_graph handle)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    gx_host_graph *graph;
    GX_HOST_TRY(gx_host_stream_find(stream_handle, &stream));
    GX_HOST_TRY(find_graph(handle, &graph));
    return gx_host_capture_begin(stream, GX_MODE_RELAXED, graph);
}

gx_code gx_host_capture_branch(gpuctx_stream handle)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    if (!stream->capture)
        return GX_ILLEGAL_STATE;
    GX_HOST_TRY(gx_host_graph_keep_branch(stream->capture->graph, stream->place));
    stream->place = 0;
    return GX_SUCCESS;
}

static gx_code graph_create(gx_native_graph *result)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_device());
    gx_host_graph *graph = gx_host_graph_create(gx_host_self.current);
    if (!graph)
        return GX_OUT_OF_MEMORY;
    graph->finished = true;
    *result = graph->object.handle;
    return GX_SUCCESS;
}

static gx_code append(gx_host_graph *graph, gx_native_node *last, const gx_host_work *work)
{
    if ((gx_host_place)*last != graph->end)
        return GX_INVALID_VALUE;
    GX_HOST_TRY(gx_host_graph_add(graph, work, &graph->end, 0));
    *last = (gx_native_node)graph->end;
    return GX_SUCCESS;
}

static gx_code graph_add_launch(gx_native_graph handle, gx_native_node *last,
                                const gpuctx_launch *launch)
{
    GX_HOST_LOCKED();
    gx_host_graph *graph;
    gx_host_work work;
    GX_HOST_TRY(find_graph(handle, &graph));
    GX_HOST_TRY(gx_host_work_of_launch(launch, &work));
    gx_code code = append(graph, last, &work);
    gx_host_work_drop(&work);
    return code;
}

/* Its nodes run one after another, in an order that they allow. */
static gx_code graph_add_copy_of(gx_native_graph handle, gx_native_node *last,
                                 gx_native_graph other_handle)
{
    GX_HOST_LOCKED();
    gx_host_graph *graph;
    gx_host_graph *other;
    GX_HOST_TRY(find_graph(handle, &graph));
    GX_HOST_TRY(find_graph(other_handle, &other));
    for (size_t i = 0; i < other->count; i++)
        GX_HOST_TRY(append(graph, last, &other->nodes[i].work));
    return GX_SUCCESS;
}

/* Tasks have their own copy of the work, so launches under way are not changed. */
static gx_code exec_set_launch(gx_native_exec handle, gx_native_node node,
                               const gpuctx_launch *launch)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_context());
    const host_exec *exec = gx_host_object_find(GX_HOST_EXEC, handle);
    size_t index = (gx_host_place)node - 1;
    if (!exec || index >= exec->graph->count || !exec->graph->nodes[index].work.launch)
        return GX_INVALID_VALUE;
    gx_host_work work;
    GX_HOST_TRY(gx_host_work_of_launch(launch, &work));
    gx_host_work_drop(&exec->graph->nodes[index].work);
    exec->graph->nodes[index].work = work;
    return GX_SUCCESS;
}

static gx_code graph_examine(gx_native_graph handle, size_t *nodes, uint64_t *digest)
{
    GX_HOST_LOCKED();
    gx_host_graph *graph;
    GX_HOST_TRY(find_graph(handle, &graph));
    *nodes = graph->count;
    return gx_host_graph_digest(graph, digest ? digest : &(uint64_t){0}) ? GX_SUCCESS
                                                                         : GX_NOT_SUPPORTED;
}

static gx_code graph_clusters(gx_native_graph handle, int device, gx_clusters *clusters)
{
    (void)device;
    GX_HOST_LOCKED();
    gx_host_graph *graph;
    GX_HOST_TRY(find_graph(handle, &graph));
    clusters->count = graph->count;
    if (graph->count && !(clusters->has = calloc(graph->count, sizeof(bool))))
        return GX_OUT_OF_MEMORY;
    for (size_t i = 0; i < graph->count; i++)
        clusters->has[i] = graph->nodes[i].work.launch && graph->nodes[i].work.launch->in_clusters;
    return GX_SUCCESS;
}

static gx_code graph_on_destroy(gx_native_graph handle, void (*fn)(void *arg), void *arg)
{
    GX_HOST_LOCKED();
    gx_host_graph *graph;
    GX_HOST_TRY(find_graph(handle, &graph));
    gx_host_work work = {.kind = GX_HOST_DESTRUCTOR, .fn = fn, .arg = arg};
    gx_host_task *destructor = gx_host_task_create(graph->object.device, &work, 0);
    if (!destructor)
        return GX_OUT_OF_MEMORY;
    destructor->next = graph->destructors;
    graph->destructors = destructor;
    return GX_SUCCESS;
}

static gx_code graph_instantiate(gx_native_graph handle, gx_native_exec *result)
{
    GX_HOST_LOCKED();
    gx_host_graph *graph;
    GX_HOST_TRY(find_graph(handle, &graph));
    gx_host_device *device = graph->object.device;
    GX_HOST_TRY(device->fault);
    if (!graph->finished)
        return GX_CAPTURE_UNSUPPORTED;
    host_exec *exec = gx_host_object_create(GX_HOST_EXEC, device, sizeof *exec);
    if (!exec)
        return GX_OUT_OF_MEMORY;
    exec->graph = graph;
    graph->references++;
    *result = exec->object.handle;
    return GX_SUCCESS;
}

static gx_code exec_update(gx_native_exec exec_handle, gx_native_graph handle, int *difference)
{
    GX_HOST_LOCKED();
    gx_host_graph *graph;
    GX_HOST_TRY(find_graph(handle, &graph));
    host_exec *exec = gx_host_object_find(GX_HOST_EXEC, exec_handle);
    if (!exec)
        return GX_INVALID_VALUE;
    if ((*difference = gx_host_graphs_difference(exec->graph, graph)))
        return GX_GRAPH_DIFFERS;
    graph->references++;
    gx_host_submit(gx_host_graph_release(exec->graph));
    exec->graph = graph;
    return GX_SUCCESS;
}

/* Fills `tasks` from index 1: one for each place up to the graph's end, and one after them. */
static gx_code create_tasks(const gx_host_graph *graph, gx_host_device *device,
                            gx_host_task **tasks)
{
    for (gx_host_place place = 1; place <= graph->end + 1; place++) {
        const gx_host_work *work =
            place <= graph->end ? &graph->nodes[place - 1].work : &gx_host_nothing;
        tasks[place] = gx_host_task_create(device, work, 2);
        if (!tasks[place])
            return GX_OUT_OF_MEMORY;
    }
    return GX_SUCCESS;
}

static void submit_tasks(host_exec *exec, gx_host_stream *stream, gx_host_task **tasks)
{
    gx_host_graph *graph = exec->graph;
    gx_host_task *last = tasks[graph->end + 1];
    tasks[0] = stream->last;
    for (gx_host_place place = 1; place <= graph->end; place++)
        for (size_t i = 0; i < 2; i++)
            gx_host_task_after(tasks[place], tasks[graph->nodes[place - 1].after[i]]);
    gx_host_task_after(last, tasks[graph->end]);
    last->graph = graph;
    graph->references++;
    /* From the end, so that each is submitted before anything that it waits for can finish. */
    gx_host_task_keep(&exec->last_launch, last);
    gx_host_stream_submit(stream, last);
    for (gx_host_place place = graph->end; place > 0; place--)
        gx_host_submit(tasks[place]);
}

static gx_code launch(host_exec *exec, gx_host_stream *stream)
{
    size_t count = exec->graph->end + 2;
    gx_host_task **tasks = calloc(count, sizeof(gx_host_task *));
    if (!tasks)
        return GX_OUT_OF_MEMORY;
    gx_code code = create_tasks(exec->graph, stream->object.device, tasks);
    if (code == GX_SUCCESS)
        code = gx_host_stream_add(stream, &gx_host_nothing, exec->last_launch);
    if (code == GX_SUCCESS)
        submit_tasks(exec, stream, tasks);
    else
        for (size_t i = 1; i < count; i++)
            free(tasks[i]);
    free(tasks);
    return code;
}

static gx_code graph_launch(gx_native_exec handle, gpuctx_stream stream_handle)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_need_device());
    GX_HOST_TRY(gx_host_stream_find(stream_handle, &stream));
    host_exec *exec = gx_host_object_find(GX_HOST_EXEC, handle);
    if (!exec)
        return GX_INVALID_VALUE;
    GX_HOST_TRY(gx_host_allow_uncaptured(stream));
    GX_HOST_TRY(gx_host_workers_prepare());
    GX_HOST_TRY(gx_host_buffers_bear(exec->graph));
    return launch(exec, stream);
}

static gx_code graph_destroy(gx_native_graph handle)
{
    GX_HOST_LOCKED();
    gx_host_graph *graph;
    GX_HOST_TRY(find_graph(handle, &graph));
    if (!graph->finished)
        return GX_ILLEGAL_STATE;
    gx_host_graph_end(graph);
    return GX_SUCCESS;
}

void gx_host_exec_end(gx_host_object *object)
{
    host_exec *exec = (host_exec *)object;
    gx_host_task_keep(&exec->last_launch, NULL);
    gx_host_submit(gx_host_graph_release(exec->graph));
    gx_host_object_close(object);
    free(exec);
}

static gx_code exec_destroy(gx_native_exec handle)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_context());
    gx_host_object *exec = gx_host_object_find(GX_HOST_EXEC, handle);
    if (!exec)
        return GX_INVALID_VALUE;
    gx_host_exec_end(exec);
    return GX_SUCCESS;
}

void gx_host_add_graphs(gx_backend *table)
{
    table->capture_mode_exchange = capture_mode_exchange;
    table->capture_status = capture_status;
    table->capture_info = capture_info;
    table->capture_front = capture_front;
    table->node_parents = node_parents;
    table->capture_begin = capture_begin;
    table->capture_end = capture_end;
    table->graph_create = graph_create;
    table->graph_add_launch = graph_add_launch;
    table->graph_add_copy_of = graph_add_copy_of;
    table->exec_set_launch = exec_set_launch;
    table->graph_examine = graph_examine;
    table->graph_clusters = graph_clusters;
    table->graph_on_destroy = graph_on_destroy;
    table->graph_instantiate = graph_instantiate;
    table->graph_launch = graph_launch;
    table->exec_update = exec_update;
    table->graph_destroy = graph_destroy;
    table->exec_destroy = exec_destroy;
}
