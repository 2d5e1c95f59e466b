/* Bringing a replay's error to the context that launched it.
 *
 * A graph has one slot, whose address its kernels know. A watch stands for one context's replays in
 * a row, and has the slot while those run. Between them and the next context's, an error that is
 * still there moves into the watch. */
#ifndef GX_OP_REPLAY_ERRORS_H
#define GX_OP_REPLAY_ERRORS_H

#include "context/context.h"

typedef struct gx_watch gx_watch;

/* Before a launch of the graph whose slot is `errors`, and whose latest watch is `*last`, or NULL.
 * The exec stream comes after its earlier replays. Those are over if `earlier` is given and has
 * passed. Needs the device guard. */
gpuctx_status gx_replay_errors_watch(gpuctx *ctx, gx_owned *errors, gx_fence *const *earlier,
                                     gx_watch **last);

/* For the graph's reference. NULL does nothing. */
void gx_watch_drop(gx_watch *watch);

static inline bool gx_watches_any(const gx_watched_errors *watched)
{
    return watched->first || watched->failed;
}

bool gx_replay_errors_take(gpuctx *ctx, uint64_t grace_ns, gpuctx_error_slot *error);

/* The parent's exec stream comes after the child's. */
void gx_replay_errors_hand_over(gpuctx *parent, gpuctx *child);

/* The replays are done and their errors taken, or the device has been reset. */
void gx_watched_errors_release(gx_watched_errors *watched);

#endif
