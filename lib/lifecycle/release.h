/* Syncing a context, and giving back what it holds. */
#ifndef GX_LIFECYCLE_RELEASE_H
#define GX_LIFECYCLE_RELEASE_H

#include "context/state.h"

gpuctx_status gx_context_may_release(gpuctx *ctx);

/* gpuctx_release. */
gpuctx_status gx_context_release(gpuctx *ctx);

/* Gives everything back. The streams, and those of its idle children, are idle or dead. */
void gx_context_empty(gpuctx *ctx);

void gx_holdings_clear(gx_holdings *has);

/* For a thread that goes away: ends its capture and its access, and waits for its work. */
void gx_context_leave_behind(gpuctx *ctx);

/* The same, then the end of the context and of its children. */
void gx_context_force_end(gpuctx *ctx);

#endif
