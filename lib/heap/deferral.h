/* The one way to say "give this back after that work". What is given back is blocks of a heap, or
 * whatever a function releases. A deferral waits in up to four places, in this order:
 *
 * 1. with whoever made it, until it is fenced behind that maker's streams;
 * 2. with each graph that it depends on, until that has ended;
 * 3. parked, while a capture keeps an origin that it depends on from being fenced;
 * 4. if it has blocks, in their heap, until its fences have passed. The blocks are then pending.
 *    An exported block stays parked instead, and then goes back to the driver.
 *
 * One with a function has only the first two: it stays in its maker's queue until its fences have
 * passed, and the function runs once its graphs have ended too. */
#ifndef GX_HEAP_DEFERRAL_H
#define GX_HEAP_DEFERRAL_H

#include "base/id_table.h"
#include "heap/dependency.h"

#include <stdlib.h>

typedef struct gx_deferral {
    gx_link link;
    gx_dependency *after;
    bool fenced; /* in a queue */

    void (*release)(void *arg); /* runs with no lock held, also after a reset or a fault */
    void *arg;

    gx_heap *heap;
    gx_block *blocks;
    bool exported;        /* its one block goes back to the driver */
    size_t leaving_bytes; /* its part of the heap's `exports_leaving` */

    unsigned awaited; /* while pending: its fences that are still in a queue */

    /* While it gathers blocks: see pool/foreign_frees.h. */
    gx_id_link by_origin;
    uint64_t captures_seen;

    /* While it is parked: what for, and the others that wait for the same. */
    gx_origin origin;
    gx_link behind;
} gx_deferral;

#define GX_DEFERRAL_OF(each) GX_CONTAINER(each, gx_deferral, link)

/* A copy of `model`, in no list. */
static inline gpuctx_status gx_deferral_create(gx_deferral model, gx_deferral **deferral)
{
    *deferral = malloc(sizeof model);
    if (!*deferral)
        return gx_fail_host_memory();
    **deferral = model;
    gx_list_init(&(*deferral)->link);
    return GPUCTX_OK;
}

/* Ends it with nothing given back, and returns its blocks. */
static inline gx_block *gx_deferral_cancel(gx_deferral *deferral)
{
    gx_block *blocks = deferral->blocks;
    gx_list_remove(&deferral->link);
    gx_dependencies_drop(deferral->after);
    free(deferral);
    return blocks;
}

/* Adds a fence on each stream that is not NULL; GPUCTX_NOT_READY if one is capturing. */
gpuctx_status gx_deferral_fence(gx_deferral *deferral, gx_device *device,
                                const _Atomic(gpuctx_stream) streams[2]);

/* Sends it on to its next place, or runs it. Its blocks are retained or in transit. */
void gx_deferral_submit(gx_deferral *deferral);

/* Submits a whole list, whose streams are idle. */
void gx_deferrals_submit(gx_link *list);

/* Closes the graphs that have ended, or all, and submits what waited for them or is parked. No lock
 * may be held. */
void gx_deferrals_pass_graphs(bool all);

/* The same for those that have ended, but every function waits for gx_deferrals_pass_graphs. */
void gx_deferrals_pass_graph_blocks(void);

bool gx_deferrals_are_parked(void);

/* For a shutdown, once the devices are idle: none waits any longer for a graph or an origin. */
void gx_deferrals_stop(void);

#endif
