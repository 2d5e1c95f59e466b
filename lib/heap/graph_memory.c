#include "heap/graph_memory.h"

#include "base/lock.h"
#include "device/fence.h"
#include "device/guard.h"

#include <stdlib.h>

#define GRAPH_OF(each) GX_CONTAINER(each, gx_graph_memory, link)

/* Captures are not a warm path, so one lock serves them all. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gx_link graphs = {&graphs, &graphs};
static atomic_bool any_ended;

void gx_graph_memory_drop(gx_graph_memory *graph)
{
    if (graph && --graph->references == 0)
        free(graph);
}

/* CUDA calls this on a thread of its own, where no CUDA call is allowed. */
static void graph_gone(void *arg)
{
    gx_graph_memory *graph = arg;
    graph->ended = true;
    any_ended = true;
    gx_graph_memory_drop(graph);
}

static gx_graph_memory *find(gx_id capture, gpuctx_stream stream, bool *by_hand)
{
    GX_LOCKED(&lock);
    for (gx_link *link = graphs.prev; link != &graphs; link = link->prev) {
        gx_graph_memory *graph = GRAPH_OF(link);
        if (graph->capture != capture)
            continue;
        *by_hand = graph->by_hand;
        if (graph->stream == stream)
            return graph;
    }
    return NULL;
}

static gpuctx_status create(gx_device *device, gpuctx_stream stream, bool by_hand,
                            gx_graph_memory **out)
{
    GX_ON_DEVICE(device);
    int state = GX_CAPTURE_NONE;
    gx_id capture = 0;
    gx_native_graph native = NULL;
    GX_TRY(gx_check(device, gx_driver.capture_info(stream, &state, &capture, &native),
                    "examining a capture"));
    gx_graph_memory *graph = calloc(1, sizeof *graph);
    if (!graph)
        return gx_fail_host_memory();
    graph->capture = capture;
    graph->stream = stream;
    graph->by_hand = by_hand;
    graph->references = by_hand ? 1 : 2;
    gx_list_init(&graph->deferrals);
    gx_arena_init(&graph->arena, GX_RETAINED);
    gx_code code = by_hand ? GX_SUCCESS : gx_driver.graph_on_destroy(native, graph_gone, graph);
    if (code != GX_SUCCESS) {
        free(graph);
        return gx_check(device, code, "tying memory to a graph");
    }
    GX_LOCKED(&lock);
    gx_list_append(&graphs, &graph->link);
    *out = graph;
    return GPUCTX_OK;
}

gpuctx_status gx_graph_memory_of(gx_device *device, gpuctx_stream stream, gx_graph_memory **graph)
{
    gx_id capture = 0;
    GX_TRY(gx_stream_capture(device, stream, &capture));
    bool by_hand = false;
    *graph = capture ? find(capture, stream, &by_hand) : NULL;
    return capture && !*graph ? create(device, stream, by_hand, graph) : GPUCTX_OK;
}

gpuctx_status gx_graph_memory_open_by_hand(gx_device *device, gpuctx_stream stream, gx_id *capture)
{
    gx_graph_memory *graph = NULL;
    GX_TRY(create(device, stream, true, &graph));
    *capture = graph->capture;
    return GPUCTX_OK;
}

void gx_graph_memory_end(gx_id capture)
{
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &graphs)
        if (GRAPH_OF(link)->capture == capture) {
            GRAPH_OF(link)->ended = true;
            any_ended = true;
        }
}

bool gx_graph_memory_delay(gx_graph_memory *graph, gx_link *deferral)
{
    GX_LOCKED(&lock);
    if (graph->ended)
        return false;
    gx_list_append(&graph->deferrals, deferral);
    return true;
}

gpuctx_status gx_graph_memory_take(gx_graph_memory *graph, gx_heap *heap, const gx_request *request,
                                   gx_block **block)
{
    GX_LOCKED(&heap->lock);
    if (!graph->heap)
        return GPUCTX_OK;
    if (!gx_spares_ready(&graph->arena.spares))
        return gx_fail_host_memory();
    *block = gx_arena_take(&graph->arena, request->size, request->alignment);
    if (*block)
        gx_poke((*block)->owner, GX_RETAINED);
    return GPUCTX_OK;
}

void gx_graph_memory_put(gx_graph_memory *graph, gx_heap *heap, gx_block *block)
{
    GX_LOCKED(&heap->lock);
    GX_ASSERT(gx_state_of(block) == GX_RETAINED && (!graph->heap || graph->heap == heap));
    graph->heap = heap;
    gx_arena_put(&graph->arena, block);
}

static void return_blocks(gx_graph_memory *graph)
{
    gx_heap *heap = graph->heap;
    if (!heap || heap->dead)
        return;
    GX_LOCKED(&heap->lock);
    heap->live -= (long)graph->arena.bytes;
    gx_arena_put_list(&heap->idle, gx_arena_take_all(&graph->arena));
    gx_spares_shrink(&graph->arena.spares, 0);
}

void gx_graph_memory_close(bool all, gx_link *due)
{
    if (!all && !(gx_peek(any_ended) && atomic_exchange(&any_ended, false)))
        return;
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &graphs) {
        gx_graph_memory *graph = GRAPH_OF(link);
        if (!all && !graph->ended)
            continue;
        graph->ended = true;
        gx_list_remove(link);
        gx_list_splice(due, &graph->deferrals);
        return_blocks(graph);
        gx_graph_memory_drop(graph);
    }
}
