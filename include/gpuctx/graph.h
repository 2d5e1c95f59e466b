/* CUDA graphs. Plain cudaStreamBeginCapture on a context's stream works as well. */
#ifndef GPUCTX_GRAPH_H
#define GPUCTX_GRAPH_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

typedef struct gpuctx_graph gpuctx_graph;

/* Starts capturing the exec stream. Until the end, scratch, tickets, results and blocks that the
 * context hands out or frees belong to the graph, and return to the pool when it is gone. What
 * cannot be captured is GPUCTX_ERR_STATE, and leaves the capture valid. */
GPUCTX_API gpuctx_status gpuctx_graph_begin(gpuctx *ctx);

/* Ends that capture, which cudaStreamEndCapture may not do, on any thread, joining the special
 * stream if it took part. The caller owns the graph, which may outlive `ctx`. A NULL `graph` throws
 * the capture away. If CUDA rejects the capture, it is over all the same. */
GPUCTX_API gpuctx_status gpuctx_graph_end(gpuctx *ctx, gpuctx_graph **graph);

/* Queues a replay on the exec stream of any context of the graph's device that is not capturing.
 * Replays of one graph run one after another. One thread at a time launches a graph. */
GPUCTX_API gpuctx_status gpuctx_graph_launch(gpuctx *ctx, gpuctx_graph *graph);

/* Replays that are queued still run; the graph's memory returns to the pool shortly after them.
 * NULL does nothing. Safe after gpuctx_shutdown. */
GPUCTX_API gpuctx_status gpuctx_graph_destroy(gpuctx_graph *graph);

/* Whether either stream is being captured. Creates nothing. */
GPUCTX_API gpuctx_status gpuctx_is_capturing(gpuctx *ctx, int *capturing);

GPUCTX_END_DECLS

#endif
