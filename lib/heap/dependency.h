/* What must be over before memory is reused, beyond the work of the stream that frees it. */
#ifndef GX_HEAP_DEPENDENCY_H
#define GX_HEAP_DEPENDENCY_H

#include "device/origin.h"
#include "heap/graph_memory.h"

/* One of: a fence; a graph; a stream, whose work until the block is freed counts; or an origin,
 * which is like such a stream but can also be fenced later. */
struct gx_dependency {
    gx_dependency *next;

    gx_fence *fence;
    gx_id stream_id; /* of the fence's stream, where known: a later fence replaces this one */

    gx_graph_memory *graph;
    bool born_there; /* the block was allocated in that graph's capture */

    gpuctx_stream stream;
    gx_device *device;
    uint64_t generation;

    gx_origin_use use;

    /* While its deferral is pending and its fence has not passed. See heap/pending.c. */
    struct gx_deferral *deferral;
    gx_link in_queue, as_front;
    bool being_polled;
};

/* What a block waits for of its origin. Either of a context's streams may use pinned memory. */
static inline gx_origin_use gx_use_of_origin(const gx_heap *heap, gx_origin origin)
{
    return (gx_origin_use){origin, .both_streams = heap->pinned};
}

/* Adds a copy to a list, taking over its references even after a failure. It calls no driver. */
gpuctx_status gx_dependencies_push(gx_dependency **list, gx_dependency dependency);

/* The same, but it replaces one on the same thing, and keeps the list short. */
gpuctx_status gx_dependencies_add(gx_dependency **list, gx_dependency dependency);

/* Adds the work queued so far on the stream: a fence, or the graph that it is capturing. */
gpuctx_status gx_dependencies_add_work(gx_dependency **list, gx_device *device,
                                       gpuctx_stream stream);

/* Adds the work queued so far on each stream that the list names, and the graph that each origin is
 * capturing, if the library has seen that. */
gpuctx_status gx_dependencies_close(gx_dependency **list);

/* Turns origins into fences. False if one is left, as while it captures. */
bool gx_dependencies_fence_origins(gx_dependency *list);

/* GPUCTX_OK once every fence has passed. */
gpuctx_status gx_dependencies_poll(const gx_dependency *list);

void gx_dependencies_drop(gx_dependency *list);

/* A live block's list. Threads may add to it at the same time, so each use takes this lock. */
pthread_mutex_t *gx_block_dependencies_lock(const gx_block *block);
gx_dependency **gx_block_dependencies(gx_block *block);

#endif
