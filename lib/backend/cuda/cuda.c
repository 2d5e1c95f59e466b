/* The CUDA backend: devices, streams, events and graphs. */
#include "backend/cuda/symbols.h"

#include <cuda_runtime_api.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

static const char *code_name(gx_code code)
{
    const char *name = NULL;
    if (gx_cu.GetErrorName && gx_cu.GetErrorName((CUresult)code, &name) == CUDA_SUCCESS)
        return name;
    return cudaGetErrorName((cudaError_t)code);
}

static gx_code device_properties(int device, gx_device_properties *properties)
{
    properties->multiprocessors =
        gx_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 1);
    properties->numa_node = gx_cuda_attribute(device, GX_CUDA_HOST_NUMA_ID, -1);
    properties->concurrent_managed =
        gx_cuda_attribute(device, CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 0);
    properties->host_bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    gx_cuda_describe_pages(device, properties);
    CUresult code = gx_cu.DeviceGetName(properties->name, sizeof properties->name, device);
    return (gx_code)(code ? code : gx_cu.DeviceTotalMem(&properties->total_bytes, device));
}

static gx_code peer_possible(int device, int peer, int *possible)
{
    return (gx_code)gx_cu.DeviceCanAccessPeer(possible, device, peer);
}

static gx_code peer_enable(gx_driver_context peer)
{
    return (gx_code)gx_cu.CtxEnablePeerAccess(peer, 0);
}

static gx_code context_retain(int device, gx_driver_context *context)
{
    return (gx_code)gx_cu.DevicePrimaryCtxRetain(context, device);
}

static gx_code context_state(int device, gx_context_state *state)
{
    unsigned flags = 0;
    int active = 0;
    CUresult code = gx_cu.DevicePrimaryCtxGetState(device, &flags, &active);
    *state = (gx_context_state){active, (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC};
    return (gx_code)code;
}

static gx_code stream_green_context(gpuctx_stream stream, gx_driver_context *green)
{
    *green = NULL;
    if (!gx_cu.StreamGetGreenCtx || !gx_cu.CtxFromGreenCtx)
        return GX_SUCCESS;
    void *handle = NULL;
    CUresult code = gx_cu.StreamGetGreenCtx(stream, &handle);
    return (gx_code)(code || !handle ? code : gx_cu.CtxFromGreenCtx(green, handle));
}

static gx_code stream_create(bool blocking, bool high_priority, gpuctx_stream *stream)
{
    int lowest = 0;
    int highest = 0;
    CUresult code =
        high_priority ? gx_cu.CtxGetStreamPriorityRange(&lowest, &highest) : CUDA_SUCCESS;
    unsigned flags = blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    return (gx_code)(code ? code : gx_cu.StreamCreateWithPriority(stream, flags, highest));
}

static gx_code event_create(bool timed, gpuctx_native_event *event)
{
    return (gx_code)gx_cu.EventCreate(event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);
}

static gx_code capture_info(gpuctx_stream stream, int *status, gx_id *id, gx_native_graph *graph)
{
    CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t number = 0;
    CUresult code = gx_cu.StreamGetCaptureInfo(stream, &state, &number, graph, NULL, NULL);
    *status = (int)state;
    *id = number + 1; /* a gx_id is never 0 */
    return (gx_code)code;
}

/* The edges are not wanted, but without them both calls refuse a graph that has special ones. */
static gx_code capture_front(gpuctx_stream stream, gx_native_graph *graph, gx_nodes *nodes)
{
    if (!gx_cu.GetCaptureFront)
        return GX_NOT_SUPPORTED;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUgraphNode *front = NULL;
    const void *edges = NULL;
    nodes->count = 0;
    CUresult code =
        gx_cu.GetCaptureFront(stream, &status, NULL, graph, &front, &edges, &nodes->count);
    for (size_t i = 0; code == CUDA_SUCCESS && i < nodes->count && i < GX_MOST_NODES; i++)
        nodes->at[i] = front[i];
    return (gx_code)code;
}

static gx_code node_parents(gx_native_graph graph, gx_native_node node, gx_nodes *nodes)
{
    (void)graph;
    if (!gx_cu.GraphNodeGetDependencies)
        return GX_NOT_SUPPORTED;
    uint64_t edges[GX_MOST_NODES]; /* CUgraphEdgeData */
    nodes->count = GX_MOST_NODES;
    return (gx_code)gx_cu.GraphNodeGetDependencies(node, nodes->at, edges, &nodes->count);
}

/* A user object's destructor runs even if the graph never took it, so it is armed afterwards. */
typedef struct destructor {
    void (*fn)(void *arg);
    void *arg;
    atomic_bool armed;
} destructor;

static void destructor_run(void *pointer)
{
    destructor *self = pointer;
    if (self->armed)
        self->fn(self->arg);
    free(self);
}

static gx_code graph_on_destroy(gx_native_graph graph, void (*fn)(void *arg), void *arg)
{
    destructor *self = malloc(sizeof *self);
    if (!self)
        return GX_OUT_OF_MEMORY;
    *self = (destructor){fn, arg, false};
    CUuserObject object = NULL;
    CUresult code =
        gx_cu.UserObjectCreate(&object, self, destructor_run, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (code != CUDA_SUCCESS) {
        free(self);
        return (gx_code)code;
    }
    code = gx_cu.GraphRetainUserObject(graph, object, 1, 0);
    self->armed = code == CUDA_SUCCESS;
    (void)gx_cu.UserObjectRelease(object, 1);
    return (gx_code)code;
}

static gx_code graph_instantiate(gx_native_graph graph, gx_native_exec *exec)
{
    return (gx_code)gx_cu.GraphInstantiateWithFlags(exec, graph, 0);
}

static gx_code exec_update(gx_native_exec exec, gx_native_graph graph, int *difference)
{
    CUgraphExecUpdateResultInfo why = {.result = CU_GRAPH_EXEC_UPDATE_ERROR};
    CUresult code = gx_cu.GraphExecUpdate(exec, graph, &why);
    *difference = (int)why.result;
    return (gx_code)code;
}

gx_code gx_cuda_backend_start(gx_backend *table, int *device_count)
{
    table->name = "cuda";
    table->code_name = code_name;
    table->device_properties = device_properties;
    table->peer_possible = peer_possible;
    table->peer_enable = peer_enable;
    table->context_retain = context_retain;
    table->context_state = context_state;
    table->stream_create = stream_create;
    table->stream_green_context = stream_green_context;
    table->event_create = event_create;
    table->capture_info = capture_info;
    table->capture_front = capture_front;
    table->node_parents = node_parents;
    table->graph_on_destroy = graph_on_destroy;
    table->graph_instantiate = graph_instantiate;
    table->exec_update = exec_update;
    gx_cuda_fill_kernels(table);
    gx_cuda_fill_memory(table);
    gx_cuda_fill_pages(table);
    gx_cuda_fill_nvtx(table);
    gx_code code = gx_cuda_find_symbols(table);
    if (code == GX_SUCCESS)
        code = (gx_code)gx_cu.Init(0);
    return code ? code : (gx_code)gx_cu.DeviceGetCount(device_count);
}
