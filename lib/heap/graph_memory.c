#include "heap/graph_memory.h"

#include "base/lock.h"
#include "device/guard.h"

#include <stdlib.h>

typedef struct cleanup {
    struct cleanup *next;
    void (*release)(void *arg);
    void *arg;
} cleanup;

enum { GRAPH_GONE = 1, CLOSED = 2 };

struct gx_graph_memory {
    gx_link link;
    gx_id capture;
    gpuctx_stream stream;
    _Atomic unsigned references; /* the graph's, the list's, and those shared out */
    _Atomic unsigned state;
    bool by_hand;
    gx_link parked;
    cleanup *cleanups;
    gx_heap *heap; /* of the arena's blocks */
    gx_arena arena;
};

/* Captures are not a warm path, so one lock serves them all. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gx_link scopes = {&scopes, &scopes};
static atomic_bool graphs_gone;
void (*_Atomic gx_graphs_poll_hook)(void);
_Atomic unsigned gx_graphs_ending[GX_MAX_DEVICES];

gx_graph_memory *gx_graph_memory_share(gx_graph_memory *scope)
{
    scope->references++;
    return scope;
}

void gx_graph_memory_drop(gx_graph_memory *scope)
{
    if (scope && --scope->references == 0)
        free(scope);
}

gx_id gx_graph_memory_capture(const gx_graph_memory *scope)
{
    return scope->capture;
}

bool gx_graph_memory_ended(const gx_graph_memory *scope)
{
    return scope->state;
}

/* CUDA calls this on a thread of its own, where no CUDA call is allowed. */
static void graph_gone(void *arg)
{
    gx_graph_memory *scope = arg;
    scope->state |= GRAPH_GONE;
    graphs_gone = true;
    gx_graph_memory_drop(scope);
}

static gx_graph_memory *find(gx_id capture, gpuctx_stream stream, bool *by_hand)
{
    GX_LOCKED(&lock);
    for (gx_link *link = scopes.prev; link != &scopes; link = link->prev) {
        gx_graph_memory *scope = GX_CONTAINER(link, gx_graph_memory, link);
        if (scope->capture != capture)
            continue;
        *by_hand = scope->by_hand;
        if (scope->stream == stream)
            return scope;
    }
    return NULL;
}

static gpuctx_status create(gx_device *device, gpuctx_stream stream, bool by_hand,
                            gx_graph_memory **out)
{
    GX_ON_DEVICE(device);
    int state = GX_CAPTURE_NONE;
    gx_id capture = 0;
    gx_native_graph graph = NULL;
    GX_TRY(gx_check(device, gx_driver.capture_info(stream, &state, &capture, &graph),
                    "examining a capture"));
    gx_graph_memory *scope = calloc(1, sizeof *scope);
    if (!scope)
        return gx_fail_host_memory();
    scope->capture = capture;
    scope->stream = stream;
    scope->by_hand = by_hand;
    scope->references = by_hand ? 1 : 2;
    gx_list_init(&scope->parked);
    gx_code code = by_hand ? GX_SUCCESS : gx_driver.graph_on_destroy(graph, graph_gone, scope);
    if (code != GX_SUCCESS) {
        free(scope);
        return gx_check(device, code, "tying memory to a graph");
    }
    GX_LOCKED(&lock);
    gx_list_append(&scopes, &scope->link);
    *out = scope;
    return GPUCTX_OK;
}

gpuctx_status gx_graph_memory_of(gx_device *device, gpuctx_stream stream, gx_graph_memory **scope)
{
    gx_id capture = 0;
    GX_TRY(gx_stream_capture(device, stream, &capture));
    bool by_hand = false;
    *scope = capture ? find(capture, stream, &by_hand) : NULL;
    return capture && !*scope ? create(device, stream, by_hand, scope) : GPUCTX_OK;
}

gpuctx_status gx_graph_memory_open_by_hand(gx_device *device, gpuctx_stream stream, gx_id *capture)
{
    gx_graph_memory *scope = NULL;
    GX_TRY(create(device, stream, true, &scope));
    *capture = scope->capture;
    return GPUCTX_OK;
}

void gx_graphs_end(gx_id capture)
{
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &scopes) {
        gx_graph_memory *scope = GX_CONTAINER(link, gx_graph_memory, link);
        if (scope->capture == capture) {
            scope->state |= GRAPH_GONE;
            graphs_gone = true;
        }
    }
}

gpuctx_status gx_graph_memory_on_end(gx_graph_memory *scope, void (*release)(void *arg), void *arg)
{
    cleanup *added = malloc(sizeof *added);
    if (!added)
        return gx_fail_host_memory();
    GX_LOCKED(&lock);
    *added = (cleanup){scope->cleanups, release, arg};
    scope->cleanups = added;
    return GPUCTX_OK;
}

gpuctx_status gx_graph_memory_take(gx_graph_memory *scope, const gx_request *request,
                                   gx_block **block)
{
    GX_LOCKED(&lock);
    *block = NULL;
    if (!scope->heap)
        return GPUCTX_OK;
    if (!gx_spares_ready(&scope->arena.spares))
        return gx_fail_host_memory();
    *block = gx_arena_take(&scope->arena, request->size, request->alignment);
    return GPUCTX_OK;
}

void gx_graph_memory_put(gx_graph_memory *scope, gx_heap *heap, gx_block *block)
{
    GX_LOCKED(&lock);
    scope->heap = heap;
    gx_arena_put(&scope->arena, block);
}

static bool park(gx_batch *batch)
{
    for (const gx_dependency *hold = batch->holds; hold; hold = hold->next) {
        if (!hold->scope)
            continue;
        GX_LOCKED(&lock);
        if (!hold->scope->state) {
            gx_list_append(&hold->scope->parked, &batch->link);
            return true;
        }
    }
    return false;
}

void gx_graphs_submit(gx_batch *batch)
{
    if (park(batch))
        return;
    batch->heap->live -= (long)gx_peek(batch->blocks->size);
    gx_batch_submit(batch);
}

static void close_scope(gx_graph_memory *scope)
{
    for (cleanup *next, *each = scope->cleanups; each; each = next) {
        next = each->next;
        each->release(each->arg);
        free(each);
    }
    GX_LIST_FOR_EACH (link, &scope->parked)
        gx_graphs_submit(GX_CONTAINER(link, gx_batch, link));
    if (scope->heap && !scope->heap->dead) {
        scope->heap->live -= (long)scope->arena.bytes;
        gx_heap_put_idle(scope->heap, gx_arena_drain(&scope->arena));
        gx_spares_shrink(&scope->arena.spares, 0);
    }
    gx_graph_memory_drop(scope);
}

static void close_scopes(bool all)
{
    gx_link closing;
    gx_list_init(&closing);
    {
        GX_LOCKED(&lock);
        GX_LIST_FOR_EACH (link, &scopes) {
            gx_graph_memory *scope = GX_CONTAINER(link, gx_graph_memory, link);
            if (all || scope->state) {
                scope->state |= CLOSED;
                gx_list_remove(link);
                gx_list_append(&closing, link);
            }
        }
    }
    GX_LIST_FOR_EACH (link, &closing)
        close_scope(GX_CONTAINER(link, gx_graph_memory, link));
}

void gx_graphs_reap(void)
{
    void (*poll)(void) = gx_graphs_poll_hook;
    if (poll)
        poll();
    if (gx_peek(graphs_gone) && atomic_exchange(&graphs_gone, false))
        close_scopes(false);
}

void gx_graphs_stop(void)
{
    close_scopes(true);
}
