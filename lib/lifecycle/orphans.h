/* Contexts whose threads have ended while they could not be synced: they have stream 0, and a
 * blocking stream was capturing. Waiting for that to end could be waiting for the thread's joiner.
 */
#ifndef GX_LIFECYCLE_ORPHANS_H
#define GX_LIFECYCLE_ORPHANS_H

#include "context/context.h"

/* Ends a context that its thread has let go of, now or later. */
void gx_context_end_or_orphan(gpuctx *ctx);

/* Ends those that can be synced by now, or all. No lock may be held. */
void gx_orphans_end(bool all);

#endif
