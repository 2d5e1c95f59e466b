/* A lane is the one record of a stream.
 *
 * Only a call that names a stream may touch it. Anyone else who needs a fence there leaves a
 * message, which is no more than a reference to the lane's `next` fence. That is owed until the
 * stream's user answers by recording it, or syncs.
 *
 * A lane's time goes in turns. One ends at each answer and as each sync begins, and a free notes
 * the turn that it is in. So what was freed before the last answer or sync needs no message:
 *
 *     work from turns up to `covered` is behind `last`, or done if that is NULL;
 *     all later work will be behind `next`;
 *     covered < turn while the stream is promised to stay alive, and otherwise both are GX_NOW.
 *
 * With no promise there may be no later call, so each free moves `last` on by itself. An unknown
 * stream and one whose promise has ended are alike in that. So is cudaStreamPerThread, which no
 * other thread can name, and so none could fence. */
#ifndef GX_DEVICE_LANE_H
#define GX_DEVICE_LANE_H

#include "base/id_table.h"
#include "device/fence.h"

#include <gpuctx/context.h>

#define GX_NOW UINT64_MAX
#define GX_MANY GX_STREAM_LEGACY

typedef struct gx_lane gx_lane;

/* Where blocks come from: a context or a promised stream. A live block carries its home's id, and a
 * free from elsewhere waits for that home's lanes too. Ids are never given twice, so no block keeps
 * a home alive: one that cannot be found has no work left. */
typedef struct gx_home {
    gx_id_link by_id;
    gx_lane *lanes[2]; /* under the lanes' lock; device blocks wait only for the first */
} gx_home;

/* A lane starts as one of the first two, and becomes the third. */
typedef enum gx_lane_state {
    GX_LANE_PASSING,  /* its stream may be destroyed after any call */
    GX_LANE_PROMISED, /* stream 0, a context's stream or a declared one */
    GX_LANE_GONE      /* its handle no longer leads to it */
} gx_lane_state;

struct gx_lane {
    /* Warm calls read these, and they seldom change. */
    _Alignas(64) _Atomic uint64_t turn;
    _Atomic gx_lane_state state;
    _Atomic gx_id tenant; /* the home of a context whose exec stream this is, or 0 */
    gx_home home;         /* its id is 0 unless it has been promised */
    gpuctx_stream stream;

    gx_device *device;
    uint64_t generation;
    gx_id stream_id, context_id; /* what tells a passing stream from a later one with its handle */
    _Atomic unsigned references;

    /* Changed under `lock`. The atomic ones may be read without it. */
    gx_lock lock;
    _Atomic uint64_t covered;
    uint64_t owed_turn; /* of the latest message */
    gx_fence *last, *next;
    atomic_bool owes; /* there has been a message since `next` was made */
    uint64_t roused;  /* the gx_lanes_ask that has made the user's next call a slow one, or 0 */

    /* capture.c */
    _Atomic gx_id capture;     /* the last that it was seen in */
    _Atomic gx_id own_capture; /* an open one that it entered and will leave in our calls; or 0 */
    atomic_bool begun_fenced;  /* `last` was recorded as our capture began here */
    atomic_bool shown_plain;   /* it has been in any other */

    /* Under the lanes' lock. */
    gx_id_link by_stream;
    gx_link link, among_ended;
    _Atomic unsigned promises, declarations; /* the first counts the second */
    _Atomic(gpuctx_stream)
        namer;   /* the gx_stream_key of the thread that has named it; or GX_MANY */
    bool shared; /* one context's sync may not cover all that uses it */

    struct gx_cache *common; /* under the stores' lock; see stores/caches.h */
};

/* Grows whenever a fence that was owed has been recorded or has passed. */
extern _Atomic uint64_t gx_answers;

static inline bool gx_lane_is_promised(const gx_lane *lane)
{
    return gx_peek(lane->turn) != GX_NOW;
}

/* Whether not even the last resort may touch it. */
static inline bool gx_lane_is_off_limits(const gx_lane *lane)
{
    return lane->shown_plain ||
           (lane->stream == GX_STREAM_LEGACY && lane->device->blocking_capture_seen);
}

/* For any thread. */

/* A reference to a fence behind the lane's work up to that turn, which may be owed; NULL if there
 * is no such work, or no lane. The user's next slow call answers. */
gx_fence *gx_lane_fence(gx_lane *lane, uint64_t turn);

/* Whether its work up to that turn is known to be done, with no message. */
bool gx_lane_is_done(gx_lane *lane, uint64_t turn);

/* False also where the stream may be gone, and cannot be asked. */
bool gx_lane_is_capturing(gx_lane *lane);

/* Around a wait for all of its work. The second follows only if that has succeeded. */
uint64_t gx_lane_sync_begins(gx_lane *lane);
void gx_lane_synced(gx_lane *lane, uint64_t turn);

/* Makes the event for its next answer now, which a full device might refuse then. NULL does
 * nothing. */
gpuctx_status gx_lane_prepare(gx_lane *lane);

/* For a call that names the stream. */

/* Records the fence that is owed, if any. In a capture or after a failure it stays owed. NULL does
 * nothing. */
void gx_lane_answer(gx_lane *lane);

static inline void gx_lanes_answer(gx_lane *const lanes[2])
{
    gx_lane_answer(lanes[GPUCTX_EXEC]);
    gx_lane_answer(lanes[GPUCTX_SPECIAL]);
}

/* For memory that is about to be cached in the lane's order: fences it unless it is promised. */
gpuctx_status gx_lane_cover(gx_lane *lane);

/* Ends the promise with a last fence, unless it is `idle`. No thread touches the stream once this
 * returns. A fence that cannot be recorded stays owed, until a wait for the whole device. */
void gx_lane_end(gx_lane *lane, bool idle);

/* gx_lane_answer with the lane's lock held, and its failure. */
gpuctx_status gx_lane_pay(gx_lane *lane);

#endif
