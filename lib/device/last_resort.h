/* Getting the fences that are owed, and the one place where a stream is touched by a call that
 * does not name it. */
#ifndef GX_DEVICE_LAST_RESORT_H
#define GX_DEVICE_LAST_RESORT_H

#include "device/fence.h"

/* Has the next call of each user answer, even one that would have been warm. Gives the latest
 * `roused` of those that it waits for. */
uint64_t gx_lanes_ask(void);

/* Asks, gives the users a moment, and then records on the streams of those who stay silent. Where
 * that is not possible the fence is stuck. But on the devices that have a bit in `may_wait`, it
 * waits for the whole device instead, and then gives true. No lock below `upkeep` may be held. */
bool gx_lanes_insist(uint64_t may_wait);

/* A fence on a stream that has no promise, but is alive until this returns. */
gpuctx_status gx_fence_lent_stream(gx_device *device, gpuctx_stream stream, gx_fence **fence);

#endif
