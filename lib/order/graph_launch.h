/* Launching our own graphs. */
#ifndef GX_ORDER_GRAPH_LAUNCH_H
#define GX_ORDER_GRAPH_LAUNCH_H

#include "context/context.h"
#include "pool/replays.h"

/* Refuses a graph that the context could not launch. */
gpuctx_status gx_graph_check(const gpuctx *ctx, const gpuctx_graph *graph);

#endif
