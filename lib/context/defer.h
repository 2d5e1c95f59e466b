/* Releases that wait for a context's queued work without blocking it. */
#ifndef GX_CONTEXT_DEFER_H
#define GX_CONTEXT_DEFER_H

#include "context/state.h"

/* During a capture: runs release(arg) after the work from before it, which only a later call can
 * fence. Nothing runs before this returns. */
gpuctx_status gx_defer_past_capture(gpuctx *ctx, void (*release)(void *arg), void *arg);

/* Outside a capture: fences those, and runs the releases whose work is done. */
void gx_defer_advance(gpuctx *ctx);

/* The streams are idle. */
void gx_defer_run_all(gpuctx *ctx);
void gx_defer_run_list(struct gx_deferred *list);

#endif
