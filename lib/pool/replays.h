/* The life of a graph from gpuctx_graph_end.
 *
 * CUDA's user objects would tell us when it is gone, but they slow every launch. So the graph
 * remembers the stream of its last launch, which runs after all earlier ones, and that is fenced
 * once, when the graph is destroyed. */
#ifndef GX_POOL_REPLAYS_H
#define GX_POOL_REPLAYS_H

#include "device/fence.h"

#include <gpuctx/graph.h>

/* A context's exec stream, whichever that is, as the graphs that were launched on it know it. */
typedef struct gx_launcher gx_launcher;

struct gpuctx_graph {
    gx_device *device;
    uint64_t generation;
    gx_id capture;
    struct gx_graph_group *group; /* or NULL */
    gx_native_exec exec;          /* NULL after a shutdown */
    struct gx_graph_result *results;
    struct gx_owned *errors; /* like the results, alive as long as `exec` */

    /* Changed under the lock of the list that `link` is in. */
    gx_link link;
    _Atomic(gx_launcher *) launcher; /* of the last launch, or NULL */
    gx_fence *fence;
};

void gx_graph_register(gpuctx_graph *graph);

/* Before a launch on `stream`: makes the context's launcher if it is NULL. */
gpuctx_status gx_launcher_prepare(gx_launcher **launcher, gpuctx_stream stream);

void gx_graph_note_launch(gpuctx_graph *graph, gx_launcher *launcher);

/* The launcher's stream now is `stream`, which comes after the old one. NULL says that the old one
 * is idle, and the context then has no launcher. */
void gx_graphs_follow_stream(gx_launcher **launcher, gpuctx_stream stream);

/* Frees the graph, and ends its memory, once its replays are done. */
void gx_graph_retire(gpuctx_graph *graph);

/* The same for what `graph` had before an update, which `old` describes. That has no `exec`. */
void gx_graph_retire_capture(const gpuctx_graph *graph, gpuctx_graph *old);

/* Whether a destroyed graph of the device only waits for a fence. */
bool gx_graphs_ending(const gx_device *device);

/* Gives back what belongs to graphs of any origin that are gone. No lock may be held. */
void gx_graphs_reap(void);

/* Like gx_graphs_reap, but runs none of the user's code: deleters wait for the next
 * gx_graphs_reap. True if a destroyed graph still waits for its last replay. */
bool gx_graphs_reap_memory(void);

/* As gx_graphs_reap, for every graph. The devices are idle. */
void gx_graphs_stop(void);

#endif
