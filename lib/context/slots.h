/* A context's three scratch slots, and its tickets. */
#ifndef GX_CONTEXT_SLOTS_H
#define GX_CONTEXT_SLOTS_H

#include "context/context.h"

/* Of a buffer of the user's, and of what is cut from it. */
#define GX_ADOPTED_ALIGNMENT ((size_t)256)

gpuctx_status gx_check_slot(gpuctx_slot slot);
const char *gx_slot_name(size_t index);

/* gpuctx_scratch, for an index that may be GX_TICKETS. */
gpuctx_status gx_context_slot(gpuctx *ctx, size_t index, size_t min_bytes, void **ptr);

/* Puts memory, or none, in the slot, and lets the old one go after the work queued so far. After a
 * failure the new one is still the caller's. Like gx_context_defer, it runs no deleter. */
gpuctx_status gx_context_replace_slot(gpuctx *ctx, size_t index, gx_owned *owned);

/* Brings what the warm path sees up to date with slots.shares[index]. */
void gx_context_refresh_slot(gpuctx *ctx, size_t index);

/* Option `debug`: refuses a ticket that is not zero, and clears it. The streams are idle. */
gpuctx_status gx_context_check_tickets(gpuctx *ctx);

/* The streams are idle or dead. This may run deleters. */
void gx_slots_release(gx_slots *slots);

/* Refuses memory in any context's own scratch, or in what this one has adopted and owns. */
gpuctx_status gx_context_refuse_scratch(const gpuctx *ctx, const void *ptr);

#endif
