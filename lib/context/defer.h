/* A context's queue of deferrals: what it lets go of once its queued work is done. */
#ifndef GX_CONTEXT_DEFER_H
#define GX_CONTEXT_DEFER_H

#include "context/context.h"

/* Takes over a reference, and drops it after the work queued so far on both streams, and during a
 * capture also after the graph is gone. After a failure it is still the caller's.
 *
 * It runs no deleter, since one may call back into a context that the caller has half changed. The
 * caller calls gx_context_advance_deferrals when it is whole. The next sync drops what is left. */
gpuctx_status gx_context_defer(gpuctx *ctx, gx_owned *owned);

/* The same outside a capture, but it needs nothing of the driver: a later call will fence it. */
gpuctx_status gx_context_defer_unfenced(gpuctx *ctx, gx_owned *owned);

/* Fences what is not fenced yet, and submits what need wait here no longer, which may run deleters.
 * During a capture it does nothing. */
void gx_context_advance_deferrals(gpuctx *ctx);

#endif
