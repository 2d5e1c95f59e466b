/* What keeps a block from being reused, beyond the stream that frees it. */
#ifndef GX_HOLD_H
#define GX_HOLD_H

#include "device/fence.h"
#include "memory/block.h"

typedef struct gx_scope gx_scope;

/* One of: a fence; a graph's scope; or a stream that was lent until the block is freed. */
struct gx_hold {
    gx_hold *next;
    gx_fence *fence;
    gx_id stream_id; /* of the fence's stream, where known: a later fence replaces this one */
    gx_scope *scope;
    bool born_there; /* the block was allocated in that scope */
    bool used_there; /* and gpuctx_record_use named the scope's stream too */
    gpuctx_stream lent;
    gx_device *device;
    uint64_t generation;
};

/* Adds a copy of `hold` to a list, taking over its references even after a failure. */
gpuctx_status gx_holds_push(gx_hold **list, gx_hold hold);

/* The same, but it replaces a hold on the same thing, and keeps the list short. */
gpuctx_status gx_holds_add(gx_hold **list, gx_hold hold);

/* Adds the work queued so far on the stream: a fence, or the scope of its capture. */
gpuctx_status gx_holds_add_stream(gx_hold **list, gx_device *device, gpuctx_stream stream);

/* Adds the work queued so far on each lent stream. */
gpuctx_status gx_holds_fence_lent(gx_hold **list);

/* GPUCTX_OK once every fence has passed. */
gpuctx_status gx_holds_poll(const gx_hold *list);

/* Blocks until then. */
gpuctx_status gx_holds_wait(const gx_hold *list);

void gx_holds_drop(gx_hold *list);

/* A live block's list. Threads may add to it at the same time, so each use takes this lock. */
pthread_mutex_t *gx_block_holds_lock(const gx_block *block);
gx_hold **gx_block_holds(gx_block *block);

#endif
