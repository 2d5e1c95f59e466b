/* The bound on a context's staging: pinned blocks that it has freed, and that queued uploads still
 * read. They are counted in laps, and each lap ends with a fence on both of the context's streams,
 * because that is what the blocks wait for. */
#ifndef GX_COPY_BACKLOG_H
#define GX_COPY_BACKLOG_H

#include "context/context.h"

/* Two of the largest rings, so that one can be filled while the other is sent. */
#define GX_MOST_BACKLOG (64 * GX_MIB)

/* Waits for the context's oldest uploads until `bytes` more are within the bound, or none is left.
 */
gpuctx_status gx_backlog_make_room(gpuctx *ctx, size_t bytes);

/* Counts a block that has just been freed behind the context's work, unless it is small and
 * little is in flight. */
void gx_backlog_add(gpuctx *ctx, size_t bytes);

void gx_backlog_release(gx_backlog *backlog);

#endif
