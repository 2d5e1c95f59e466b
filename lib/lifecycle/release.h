/* Emptying and ending contexts. */
#ifndef GX_LIFECYCLE_RELEASE_H
#define GX_LIFECYCLE_RELEASE_H

#include "context/context.h"

/* Hands every part to a context that has none. Neither is in use on another thread. */
void gx_context_move_parts(gpuctx *to, gpuctx *from);

/* Gives everything back. The streams, and those of its idle children, are idle or dead. */
void gx_context_empty(gpuctx *ctx);

/* Blocks until the streams of the context and of its idle children are idle. */
gpuctx_status gx_context_drain_family(gpuctx *ctx);

gpuctx_status gx_context_may_release(gpuctx *ctx);

/* That, and then the wait. It succeeds on a lost device. */
gpuctx_status gx_context_come_to_rest(gpuctx *ctx);

/* What a call that ends a context at rest has to report. */
gpuctx_status gx_context_last_error(gpuctx *ctx);

/* gpuctx_release. */
gpuctx_status gx_context_release(gpuctx *ctx);

/* For a thread that goes away: ends its capture and its access, and waits for its work. */
void gx_context_leave_behind(gpuctx *ctx);

/* The same, then the end of the context and of its children. */
void gx_context_force_end(gpuctx *ctx);

#endif
