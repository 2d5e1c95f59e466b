/* The slots in which ops raise errors. */
#ifndef GX_OP_ERRORS_H
#define GX_OP_ERRORS_H

#include "context/context.h"

/* The slot of the context's root, or NULL if that has none since the last reset. */
static inline gx_owned *gx_live_error_slot(gpuctx *ctx)
{
    gx_owned *owned = gx_context_root(ctx)->error_slot;
    return owned && owned->generation == ctx->device->generation ? owned : NULL;
}

/* GPUCTX_ERR_KERNEL, once, if an op has raised an error. A refused launch of a burst comes first.
 */
gpuctx_status gx_context_take_op_error(gpuctx *ctx);

/* Makes the context report what a graph raises in its slot `errors`, which may be NULL. */
gpuctx_status gx_errors_watch(gpuctx *ctx, gx_owned *errors);

void gx_errors_hand_over(gpuctx *parent, gpuctx *child);

/* The replays are done. With `discard`, errors that they have left are cleared. */
void gx_watched_errors_release(gx_watched_errors *watched, bool discard);

#endif
