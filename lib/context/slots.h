/* A context's scratch buffers and tickets. */
#ifndef GX_CONTEXT_SLOTS_H
#define GX_CONTEXT_SLOTS_H

#include "context/state.h"

gpuctx_status gx_check_slot(gpuctx_slot slot);
const char *gx_buffer_name(size_t index);

/* gpuctx_scratch, for an index that may be GX_TICKETS. */
gpuctx_status gx_context_buffer(gpuctx *ctx, size_t index, size_t min_bytes, void **ptr);

/* Puts a buffer, or none, in, and lets the old one go after the work queued so far. After a
 * failure the new one is still the caller's. */
gpuctx_status gx_context_replace_buffer(gpuctx *ctx, size_t index, gx_owned *resource);

/* Brings what the warm path sees up to date with has.buffers[index]. */
void gx_context_refresh_buffer(gpuctx *ctx, size_t index);

static inline bool gx_held_is_adopted(const gx_held *held)
{
    return held->resource && (held->lent || !held->resource->made);
}

/* Option `debug`: refuses a ticket that is not zero, and clears it. The streams are idle. */
gpuctx_status gx_context_check_tickets(gpuctx *ctx);

/* Pops every temporary: in stream order, or at once if the streams are idle. */
void gx_stack_unwind(gpuctx *ctx);
void gx_stack_clear(gpuctx *ctx, bool handles_alive);

#endif
