/* What keeps a block from being reused, beyond the stream that frees it. */
#ifndef GX_HEAP_DEPENDENCY_H
#define GX_HEAP_DEPENDENCY_H

#include "device/fence.h"
#include "heap/block.h"

typedef struct gx_graph_memory gx_graph_memory;

/* One of: a fence; a graph's scope; or a stream that was lent until the block is freed. */
struct gx_dependency {
    gx_dependency *next;
    gx_fence *fence;
    gx_id stream_id; /* of the fence's stream, where known: a later fence replaces this one */
    gx_graph_memory *scope;
    bool born_there; /* the block was allocated in that scope */
    bool used_there; /* and gpuctx_record_use named the scope's stream too */
    gpuctx_stream lent;
    gx_device *device;
    uint64_t generation;
};

/* Adds a copy of `hold` to a list, taking over its references even after a failure. */
gpuctx_status gx_dependencies_push(gx_dependency **list, gx_dependency hold);

/* The same, but it replaces a hold on the same thing, and keeps the list short. */
gpuctx_status gx_dependencies_add(gx_dependency **list, gx_dependency hold);

/* Adds the work queued so far on the stream: a fence, or the scope of its capture. */
gpuctx_status gx_dependencies_add_stream(gx_dependency **list, gx_device *device,
                                         gpuctx_stream stream);

/* Adds the work queued so far on each lent stream. */
gpuctx_status gx_dependencies_fence_lent(gx_dependency **list);

/* GPUCTX_OK once every fence has passed. */
gpuctx_status gx_dependencies_poll(const gx_dependency *list);

/* Blocks until then. */
gpuctx_status gx_dependencies_wait(const gx_dependency *list);

void gx_dependencies_drop(gx_dependency *list);

/* A live block's list. Threads may add to it at the same time, so each use takes this lock. */
pthread_mutex_t *gx_block_dependencies_lock(const gx_block *block);
gx_dependency **gx_block_dependencies(gx_block *block);

#endif
