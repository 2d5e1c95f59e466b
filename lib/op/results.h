/* Result slots, and the error slot that ops raise. */
#ifndef GX_OP_RESULTS_H
#define GX_OP_RESULTS_H

#include "context/state.h"

/* Ends every token in flight; their slots are reused once that is safe. */
void gx_results_discard_all(gpuctx *ctx);

/* The streams are idle, so nothing will write to a discarded slot. */
void gx_results_recycle(gpuctx *ctx);

void gx_results_clear(gpuctx *ctx, bool handles_alive);

/* Before a launch of the graph that owns this list of slots. */
void gx_graph_results_arm(uint64_t *slots);

/* Makes the context report what a graph raises in its slot `errors`, which may be NULL. */
gpuctx_status gx_replays_watch(gpuctx *ctx, gx_owned *errors);

void gx_replays_hand_over(gpuctx *parent, gpuctx *child);

/* The replays are done. With `discard`, errors that they have left are cleared. */
void gx_replays_forget(gpuctx *ctx, bool discard);

/* GPUCTX_ERR_KERNEL, once, if an op has raised an error. */
gpuctx_status gx_context_take_op_error(gpuctx *ctx);

#endif
