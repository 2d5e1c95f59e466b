/* The slots in which ops raise errors. */
#ifndef GX_OP_ERRORS_H
#define GX_OP_ERRORS_H

#include "context/context.h"
#include "op/error_slot.h"

/* The slot of the context's root, or NULL if that has none since the last reset. */
static inline gx_owned *gx_live_error_slot(gpuctx *ctx)
{
    gx_owned *owned = gx_context_root(ctx)->error_slot;
    return owned && owned->generation == ctx->device->generation ? owned : NULL;
}

/* GPUCTX_ERR_KERNEL, once, if an op has raised an error. A refused launch of a burst comes first.
 */
gpuctx_status gx_context_take_op_error(gpuctx *ctx);

/* Only what was raised, and with no message. False if there is none. */
bool gx_context_take_raised(gpuctx *ctx, uint64_t grace_ns, gpuctx_error_slot *error);

#endif
