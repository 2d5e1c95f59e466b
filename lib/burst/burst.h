/* A context's bursts. The queue is its exec stream's, and is recycled with that, so a new thread
 * finds the graphs of an earlier one. What takes a context is for that context's user. */
#ifndef GX_BURST_BURST_H
#define GX_BURST_BURST_H

#include "context/context.h"

#include <gpuctx/burst.h>

/* The queue, made if need be, if a launch may be held now; else NULL. */
struct gx_launch_queue *gx_burst_queue(gpuctx *ctx);

/* gx_lifecycle.end_queue. */
void gx_burst_end_queue(struct gx_launch_queue *queue);

/* For the innermost op, as it opens: it gets no stream, or the held launches start. */
void gx_burst_admit(gpuctx_op *op, bool needs_no_stream);

/* False if a capture keeps the launches from starting. */
bool gx_burst_hand_over(gpuctx *ctx);

/* The same, and the ops that are open count as having the stream. */
void gx_burst_give_stream_out(gpuctx *ctx);

/* The same as the first, and it reports a launch that was refused, once. */
gpuctx_status gx_burst_flush(gpuctx *ctx);

/* As gx_burst_hand_over and gx_burst_flush, for a caller who will only read what kernels write to
 * the host. So a resident kernel stays. */
void gx_burst_before_result(gpuctx *ctx);
gpuctx_status gx_burst_take_refusal(gpuctx *ctx);

/* Hands over for `from`, and leaves it to `to` to report. */
void gx_burst_pass_refusal(gpuctx *to, gpuctx *from);

/* Ends the bursts that are open, for a context that has handed over. */
void gx_burst_abandon(gpuctx *ctx);

#endif
