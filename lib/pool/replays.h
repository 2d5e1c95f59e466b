/* The life of a graph from gpuctx_graph_end.
 *
 * CUDA's user objects would tell us when it is gone, but they slow every launch. So the graph
 * remembers the lane and the turn of its last launch, which runs after all earlier ones, and sends
 * one message there when it is destroyed. */
#ifndef GX_POOL_REPLAYS_H
#define GX_POOL_REPLAYS_H

#include "heap/deferral.h"

#include <gpuctx/graph.h>

struct gpuctx_graph {
    gx_device *device;
    uint64_t generation;
    gx_id capture;
    struct gx_graph_group *group; /* or NULL */
    gx_native_exec exec;          /* NULL after a shutdown */
    gx_clusters clusters;         /* of `exec` */
    struct gx_graph_result *results;
    struct gx_owned *errors;          /* like the results, alive as long as `exec` */
    struct gx_workspaces *workspaces; /* so are these */

    gx_link link; /* among those that the user has */

    /* Held across a launch. */
    gx_lock lock;
    gx_lane *lane; /* NULL until the first */
    uint64_t turn;
    struct gx_watch *watch;
    bool travels;         /* a stranger may follow its last launch, so each has a fence */
    gx_fence *last_fence; /* that, unless its group or its workspaces have it */

    /* Its own, so that destroying it cannot fail. */
    gx_deferral end;
    gx_dependency last_replay;
    gx_graph_memory *memory; /* a share from then on, which says what `end` will free */
};

void gx_graph_register(gpuctx_graph *graph);

/* After a launch, with the graph's lock held. */
void gx_graph_note_launch(gpuctx_graph *graph, gx_lane *lane);

/* Frees the graph, and ends its memory, once its replays are done. */
void gx_graph_retire(gpuctx_graph *graph);

/* The same for what `graph` had before an update, which `old` describes. That has no `exec`. */
void gx_graph_retire_capture(gpuctx_graph *graph, gpuctx_graph *old);

/* Ends every graph. The devices are idle. */
void gx_graphs_stop(void);

#endif
