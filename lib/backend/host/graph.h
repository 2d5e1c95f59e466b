/* The host backend's graphs: work that was captured, and its order. */
#ifndef GX_HOST_GRAPH_H
#define GX_HOST_GRAPH_H

#include "backend/host/types.h"

/* A graph with an open handle and the one reference that belongs to it, or NULL. */
gx_host_graph *gx_host_graph_create(gx_host_device *device);

/* Adds a node after `*place` and `also`, and moves `*place` to it. */
gx_code gx_host_graph_add(gx_host_graph *graph, const gx_host_work *work, gx_host_place *place,
                          gx_host_place also);

/* Makes the graph's end come after `last` too. */
gx_code gx_host_graph_keep_branch(gx_host_graph *graph, gx_host_place last);

/* The same for a capture's last place. False if some work does not lead to the end. */
bool gx_host_graph_finish(gx_host_graph *graph, gx_host_place last);

/* The GX_DIFFERENT_* that keeps `b` from taking the place of `a`, or 0. */
int gx_host_graphs_difference(const gx_host_graph *a, const gx_host_graph *b);

/* Adds its work to a hash. False if there is any but kernels and fills. */
bool gx_host_graph_digest(const gx_host_graph *graph, uint64_t *digest);

/* Drops a reference. The last frees the graph and gives its chain of destructors, which the caller
 * must submit; any other gives NULL. */
gx_host_task *gx_host_graph_release(gx_host_graph *graph);

#endif
