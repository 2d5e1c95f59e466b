/* Frameworks free in destructors, which cannot take a refusal. So a free that fails for now, as in
 * a stream callback or a capture, is kept here and finished by a later call. */
#ifndef GX_NATIVE_LATE_H
#define GX_NATIVE_LATE_H

#include <gpuctx/types.h>
#include <stdbool.h>

GPUCTX_BEGIN_DECLS

/* Blocks that only a wait for the whole device can free are worth that wait at this size. */
#define GX_WORTH_A_WAIT ((size_t)1 << 30)

typedef struct gx_free {
    gpuctx_status (*attempt)(const struct gx_free *self);
    void *owner, *ptr;
    int device;
    size_t waiting_bytes; /* what it frees if it waits for the device; else 0 */
} gx_free;

/* Whether a free that gave this needs no other attempt: it is made, or never can be. */
static inline bool gx_is_final(gpuctx_status status)
{
    return status == GPUCTX_OK || status == GPUCTX_ERR_INVALID || status == GPUCTX_ERR_FORKED ||
           status == GPUCTX_ERR_DEVICE_LOST;
}

/* The same, and says on stderr why it never can be. */
bool gx_settles(gpuctx_status status);

/* Attempts it now. True if it is left for later. */
bool gx_free_surely(gx_free what);

GPUCTX_API void gx_free_later(gx_free what);

/* Whether any is left that would not wait. */
bool gx_frees_are_late(void);

/* Attempts those that would not wait, and the others if they have become worth it. */
GPUCTX_API void gx_catch_up(void);

/* Attempts those that wait, unless another thread is doing that. */
GPUCTX_API void gx_catch_up_waiting(void);

/* The library has one reclaimer, which is this module's. That calls `reclaim` too from now on. */
void gx_also_reclaim(int (*reclaim)(int device));

GPUCTX_END_DECLS

#endif
