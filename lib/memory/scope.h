/* What belongs to a graph: one scope for each stream of a capture. It ends when the
 * graph, its executables and their launches are gone. */
#ifndef GX_SCOPE_H
#define GX_SCOPE_H

#include "memory/batch.h"

/* The scope of the stream's capture, made if need be; NULL if it is not capturing. The pointer is
 * valid until the capture ends, or for as long as it is shared. */
gpuctx_status gx_scope_of(gx_device *device, gpuctx_stream stream, gx_scope **scope);

/* For a capture that has just begun: its scopes will end with gx_scopes_end, not by CUDA's word. */
gpuctx_status gx_scope_open_by_hand(gx_device *device, gpuctx_stream stream, gx_id *capture);
void gx_scopes_end(gx_id capture);

/* Lets whoever ends scopes by hand do so before each gx_scopes_reap. */
extern void (*_Atomic gx_scopes_poll_hook)(void);

/* For each device, the destroyed graphs that only wait for a fence: their memory is in flight. */
extern _Atomic unsigned gx_graphs_ending[GX_MAX_DEVICES];

gx_scope *gx_scope_share(gx_scope *scope);
void gx_scope_drop(gx_scope *scope);

gx_id gx_scope_capture(const gx_scope *scope);
bool gx_scope_ended(const gx_scope *scope);

/* Runs release(arg), with no lock held, after the scope has ended. After a failure it never runs.
 */
gpuctx_status gx_scope_on_end(gx_scope *scope, void (*release)(void *arg), void *arg);

/* Device memory that was freed on the scope's stream, for reuse there. It counts as live. */
gpuctx_status gx_scope_take(gx_scope *scope, const gx_request *request, gx_block **block);
void gx_scope_put(gx_scope *scope, gx_heap *heap, gx_block *block);

/* Submits a batch of one freed block once every scope that holds it has ended. */
void gx_scopes_submit(gx_batch *batch);

/* Ends the scopes whose graphs are gone. No lock may be held. */
void gx_scopes_reap(void);

/* Ends all of them. */
void gx_scopes_stop(void);

#endif
