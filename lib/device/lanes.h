/* Finding a stream's lane and a block's home, and the promises that keep a stream alive. */
#ifndef GX_DEVICE_LANES_H
#define GX_DEVICE_LANES_H

#include "device/lane.h"

/* Sets one of the two for a stream that is not capturing. A default stream lasts as long as its
 * CUDA context, or its thread. */
gpuctx_status gx_stream_identify(gx_device *device, gpuctx_stream stream, gx_id *stream_id,
                                 gx_id *context_id);

/* Each that gives a lane gives a reference. The device is open. */

/* For a call that names a stream which is not capturing. The lane is made if need be. */
gpuctx_status gx_lane_of(gx_device *device, gpuctx_stream stream, gx_lane **lane);

/* The same for any stream, which it does not touch. NULL unless that is promised. */
gpuctx_status gx_lane_if_promised(gx_device *device, gpuctx_stream stream, gx_lane **lane);

/* Promises that the stream stays alive until gx_lane_retract. A stream may have several, and
 * only the first can fail. */
gpuctx_status gx_lane_promise(gx_device *device, gpuctx_stream stream, gx_lane **lane);

/* The last one ends the lane. `idle` says that the promiser has no work left on it. True if it has
 * ended, and others have used it. */
bool gx_lane_retract(gx_lane *lane, bool idle);

/* A promise by the user, who has only the handle. */
gpuctx_status gx_lane_declare(gx_device *device, gpuctx_stream stream);

/* Turns one of those into the caller's own, to retract. */
gpuctx_status gx_lane_undeclare(gpuctx_stream stream, gx_lane **lane);

/* An owed fence for work on a stream that nobody can fence. The memory behind it waits for a trim
 * or a near refusal, which then waits for the whole device. */
gpuctx_status gx_lanes_strand(gx_device *device, gx_fence **fence);

/* NULL does nothing, here and in the next. */
static inline gx_lane *gx_lane_share(gx_lane *lane)
{
    if (lane)
        lane->references++;
    return lane;
}

void gx_lane_drop(gx_lane *lane);

static inline void gx_lane_drop_variable(gx_lane *const *lane)
{
    gx_lane_drop(*lane);
}

/* Declares a reference that lasts until the enclosing block ends. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration */
#define GX_LANE_VARIABLE(name) gx_lane *name __attribute__((cleanup(gx_lane_drop_variable))) = NULL

/* Steps to the next lane that is `wanted`, and drops the one before. NULL starts and ends it.
 * `wanted` runs under the lanes' lock. */
typedef bool (*gx_lane_filter)(const gx_lane *lane, gx_id arg);
gx_lane *gx_lanes_next(gx_lane *previous, gx_lane_filter wanted, gx_id arg);

#define GX_FOR_EACH_LANE(lane, wanted, arg)                                                        \
    for (gx_lane * (lane) = NULL; ((lane) = gx_lanes_next((lane), (wanted), (arg)));)

/* Whether any promised stream is capturing. */
bool gx_lanes_capture(void);

/* The device is idle or reset. A reset leaves the user's declarations, to be retracted. */
void gx_lanes_close(gx_device *device, bool shutdown);

/* A context's home, with no lanes yet. NULL if the host is out of memory. */
gx_home *gx_home_open(void);

/* The new lane, which may be NULL, comes after the old one's work. */
void gx_home_set_lane(gx_home *home, gpuctx_stream_kind kind, gx_lane *lane);

/* It has no work left. NULL does nothing. */
void gx_home_close(gx_home *home);

/* NULL if the home is gone, or has no such lane. */
gx_lane *gx_home_lane(gx_id home, gpuctx_stream_kind kind);

bool gx_home_is_gone(gx_id home);

/* Whether waiting for `lanes`, which may be NULL, waits for the home's first `count` too. */
bool gx_home_is_covered(gx_id home, size_t count, gx_lane *const lanes[2]);

#endif
