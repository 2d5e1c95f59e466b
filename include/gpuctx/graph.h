/* CUDA graphs. Plain cudaStreamBeginCapture on a context's stream works as well. */
#ifndef GPUCTX_GRAPH_H
#define GPUCTX_GRAPH_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* Captured work that is ready to replay, with the memory that it keeps. The caller owns it from
 * gpuctx_graph_end to gpuctx_graph_destroy. */
typedef struct gpuctx_graph gpuctx_graph;

/* Starts capturing the exec stream. Until the end, scratch, tickets, results and blocks that the
 * context hands out or frees belong to the graph, and return to the pool when it is gone. What
 * cannot be captured is GPUCTX_ERR_STATE, and leaves the capture valid. */
GPUCTX_API gpuctx_status gpuctx_graph_begin(gpuctx *ctx);

/* The same for a graph that shares its temporaries with `other`, and with all that share with it,
 * so that together they hold what the largest needs. NULL makes it the first of such a group;
 * otherwise `other` is a graph that began with this call. Replays of a group run one after another,
 * on whichever contexts, and one of its graphs is captured at a time.
 *
 * Temporaries are workspace, pushed scratch and device blocks. Each that is allocated in the
 * capture must be freed in it, or its end gives GPUCTX_ERR_STATE: allocate outputs before. One that
 * outlasts the capture is good only for freeing. What no graph of the group needs any more returns
 * to the pool. */
GPUCTX_API gpuctx_status gpuctx_graph_begin_sharing(gpuctx *ctx, gpuctx_graph *other);

/* Ends that capture, which cudaStreamEndCapture may not do, on any thread, joining the special
 * stream if it took part. The caller owns the graph, which may outlive `ctx`. A NULL `graph` throws
 * the capture away. If CUDA rejects the capture, it is over all the same. */
GPUCTX_API gpuctx_status gpuctx_graph_end(gpuctx *ctx, gpuctx_graph **graph);

/* Ends the capture too, but puts its work in the place of `graph`'s, which is faster than making a
 * new graph. A kernel's grid and arguments may differ, but not the number, kinds and order of the
 * steps. CUDA may refuse other changes too: of a 2-D copy, of a fill's size, or of a kernel or its
 * attributes. A launch without clusters in the place of one with them is refused too. Then it is
 * GPUCTX_ERR_INVALID with the reason, the capture is over, and `graph` is as it was. Otherwise
 * replays that are queued run as before, the old capture's memory returns after them, and its
 * result tokens end here. The graph then belongs to the new capture's group, or to none. */
GPUCTX_API gpuctx_status gpuctx_graph_update(gpuctx *ctx, gpuctx_graph *graph);

/* Queues a replay on the exec stream of any context of the graph's device that is not capturing.
 * Replays of one graph run one after another, and each one's op error is reported by the context
 * that launched it. One thread at a time launches a graph. Graphs that share temporaries, or a
 * gpuctx_library_workspace, also run one after another, at the cost of an event for each launch.
 *
 * A graph with results or an error slot costs an event for each launch once it has run on two
 * streams. If the earlier stream has had its first plain capture since the last replay, the first
 * launch elsewhere waits for the device, or is GPUCTX_ERR_STATE while that capture lasts. */
GPUCTX_API gpuctx_status gpuctx_graph_launch(gpuctx *ctx, gpuctx_graph *graph);

/* Replays that are queued still run; the graph's memory returns to the pool shortly after them,
 * once their context has synced or made another call, or when that memory is needed or has aged.
 * NULL does nothing. Safe after gpuctx_shutdown. */
GPUCTX_API gpuctx_status gpuctx_graph_destroy(gpuctx_graph *graph);

/* Whether either stream is being captured. Creates nothing. */
GPUCTX_API gpuctx_status gpuctx_is_capturing(gpuctx *ctx, int *capturing);

GPUCTX_END_DECLS

#endif
