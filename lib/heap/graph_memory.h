/* What belongs to a graph: one scope for each stream of a capture. It ends when the
 * graph, its executables and their launches are gone. */
#ifndef GX_HEAP_GRAPH_MEMORY_H
#define GX_HEAP_GRAPH_MEMORY_H

#include "heap/pending.h"

/* The scope of the stream's capture, made if need be; NULL if it is not capturing. The pointer is
 * valid until the capture ends, or for as long as it is shared. */
gpuctx_status gx_graph_memory_of(gx_device *device, gpuctx_stream stream, gx_graph_memory **scope);

/* For a capture that has just begun: its scopes will end with gx_graphs_end, not by CUDA's word. */
gpuctx_status gx_graph_memory_open_by_hand(gx_device *device, gpuctx_stream stream, gx_id *capture);
void gx_graphs_end(gx_id capture);

/* Lets whoever ends scopes by hand do so before each gx_graphs_reap. */
extern void (*_Atomic gx_graphs_poll_hook)(void);

/* For each device, the destroyed graphs that only wait for a fence: their memory is in flight. */
extern _Atomic unsigned gx_graphs_ending[GX_MAX_DEVICES];

gx_graph_memory *gx_graph_memory_share(gx_graph_memory *scope);
void gx_graph_memory_drop(gx_graph_memory *scope);

gx_id gx_graph_memory_capture(const gx_graph_memory *scope);
bool gx_graph_memory_ended(const gx_graph_memory *scope);

/* Runs release(arg), with no lock held, after the scope has ended. After a failure it never runs.
 */
gpuctx_status gx_graph_memory_on_end(gx_graph_memory *scope, void (*release)(void *arg), void *arg);

/* Device memory that was freed on the scope's stream, for reuse there. It counts as live. */
gpuctx_status gx_graph_memory_take(gx_graph_memory *scope, const gx_request *request,
                                   gx_block **block);
void gx_graph_memory_put(gx_graph_memory *scope, gx_heap *heap, gx_block *block);

/* Submits a batch of one freed block once every scope that holds it has ended. */
void gx_graphs_submit(gx_batch *batch);

/* Ends the scopes whose graphs are gone. No lock may be held. */
void gx_graphs_reap(void);

/* Ends all of them. */
void gx_graphs_stop(void);

#endif
