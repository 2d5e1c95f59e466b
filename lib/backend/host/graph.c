/* The host backend's graphs. A launch makes a task of each node, so branches run side by side. */
#include "backend/host/work.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 16 };

typedef struct node {
    gx_host_work work;
    gx_host_place after[2];
    bool leads_to_end;
} node;

struct gx_host_graph {
    gx_host_object object;
    size_t references; /* its handle, its executables and their launches */
    node *nodes;       /* place N is nodes[N - 1]; each comes only after earlier ones */
    size_t count, capacity;
    gx_host_place end;
    bool finished;
    gx_host_task *destructors; /* made ahead, so that the graph's end cannot fail */
};

typedef struct host_exec {
    gx_host_object object;
    gx_host_graph *graph;
    gx_host_task *last_launch;
} host_exec;

gx_host_graph *gx_host_graph_create(gx_host_device *device)
{
    gx_host_graph *graph = gx_host_object_create(GX_HOST_GRAPH, device, sizeof *graph);
    if (graph)
        graph->references = 1;
    return graph;
}

gx_native_graph gx_host_graph_handle(const gx_host_graph *graph)
{
    return graph->object.handle;
}

gx_code gx_host_graph_add(gx_host_graph *graph, const gx_host_work *work, gx_host_place *place,
                          gx_host_place also)
{
    if (graph->count == graph->capacity) {
        size_t capacity = graph->capacity ? 2 * graph->capacity : FIRST_CAPACITY;
        node *nodes = realloc(graph->nodes, capacity * sizeof *nodes);
        if (!nodes)
            return GX_OUT_OF_MEMORY;
        graph->nodes = nodes;
        graph->capacity = capacity;
    }
    graph->nodes[graph->count++] = (node){.work = *work, .after = {*place, also}};
    *place = graph->count;
    return GX_SUCCESS;
}

bool gx_host_graph_finish(gx_host_graph *graph, gx_host_place last)
{
    for (gx_host_place place = graph->count; place > 0; place--) {
        const node *current = &graph->nodes[place - 1];
        if (place != last && !current->leads_to_end) {
            if (current->work.kind != GX_HOST_NOTHING)
                return false;
            continue;
        }
        for (size_t i = 0; i < 2; i++)
            if (current->after[i])
                graph->nodes[current->after[i] - 1].leads_to_end = true;
    }
    graph->end = last;
    graph->finished = true;
    return true;
}

void gx_host_graph_release(gx_host_graph *graph)
{
    if (--graph->references > 0)
        return;
    while (graph->destructors) {
        gx_host_task *destructor = graph->destructors;
        graph->destructors = destructor->next;
        gx_host_task_submit(destructor);
    }
    free(graph->nodes);
    free(graph);
}

void gx_host_graph_end(gx_host_graph *graph)
{
    gx_host_object_close(&graph->object);
    gx_host_graph_release(graph);
}

static gx_code find_graph(gx_native_graph handle, gx_host_graph **graph)
{
    GX_HOST_TRY(gx_host_need_context());
    *graph = gx_host_object_find(GX_HOST_GRAPH, handle);
    return *graph ? GX_SUCCESS : GX_INVALID_VALUE;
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
        gx_host_task_submit(tasks[place]);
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
    gx_host_graph_release(exec->graph);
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
    table->graph_on_destroy = graph_on_destroy;
    table->graph_instantiate = graph_instantiate;
    table->graph_launch = graph_launch;
    table->graph_destroy = graph_destroy;
    table->exec_destroy = exec_destroy;
}
