#include "device/last_resort.h"

#include "base/process.h"
#include "base/units.h"
#include "device/capture.h"
#include "device/guard.h"
#include "device/lanes.h"
#include "device/whole_wait.h"

/* Some twenty launches. A user who makes no call for that long is waiting, or busy elsewhere. */
enum { SILENCE_NS = 100000 };

/* A wait covers no message that came during it. Those run out, but need not soon. */
enum { MOST_WAITS = 4 };

static bool owes(const gx_lane *lane, gx_id unused)
{
    (void)unused;
    return lane->owes;
}

/* Whether anything still waits for its answer. */
static bool is_awaited(const gx_lane *lane)
{
    GX_ASSERT(gx_holds(&lane->lock));
    return lane->owes && lane->next->references > 1;
}

/* Whether an answer to that round of asking, or to an earlier one, may still come. */
static bool is_silent(gx_lane *lane, uint64_t round, gx_fence_state state)
{
    GX_LOCKED(&lane->lock);
    return is_awaited(lane) && lane->roused && lane->roused <= round &&
           lane->next->progress == state;
}

uint64_t gx_lanes_ask(void)
{
    static _Atomic uint64_t rounds;
    uint64_t round = 0;
    bool news = false;
    GX_FOR_EACH_LANE (lane, owes, 0) {
        GX_LOCKED(&lane->lock);
        if (is_awaited(lane) && !lane->roused) {
            lane->roused = ++rounds;
            news = true;
        }
        round = gx_max(round, lane->roused);
    }
    /* A call that has missed `owes` finds this. */
    if (news)
        gx_epoch_advance();
    return round;
}

static bool any_is_silent(uint64_t round)
{
    bool any = false;
    GX_FOR_EACH_LANE (lane, owes, 0)
        any |= is_silent(lane, round, GX_FENCE_OWED);
    return any;
}

static void begin_touch(gpuctx_stream stream)
{
    GX_ASSERT(!gx_named_streams.last_resort && gx_holds_none_from(GX_RANK_LANES));
    pthread_rwlock_wrlock(&gx_capture_edges);
    gx_named_streams.last_resort = gx_stream_bit(stream);
}

static void end_touch(void)
{
    gx_named_streams.last_resort = 0;
    pthread_rwlock_unlock(&gx_capture_edges);
}

/* The lane's lock keeps its promise from ending meanwhile. */
static void record_unless_off_limits(gx_lane *lane)
{
    GX_LOCKED(&lane->lock);
    if (!is_awaited(lane))
        return;
    bool may_touch = gx_lane_is_promised(lane) && !gx_lane_is_off_limits(lane);
    gpuctx_status status = may_touch ? gx_lane_pay(lane) : GPUCTX_ERR_STATE;
    if (status == GPUCTX_NOT_READY && !lane->own_capture)
        lane->shown_plain = true;
    if (status != GPUCTX_OK)
        lane->next->progress = GX_FENCE_STUCK;
}

/* Work from before a capture that goes on is not worth holding the whole device up for. */
static bool wait_instead(gx_lane *lane)
{
    for (int i = 0; i < MOST_WAITS && !gx_lane_is_capturing(lane) &&
                    gx_stream_is_usable(lane->device, lane->stream);
         i++) {
        uint64_t turn = gx_lane_sync_begins(lane);
        if (!gx_whole_wait_harmlessly(lane->device))
            break;
        gx_lane_synced(lane, turn);
        if (!is_silent(lane, UINT64_MAX, GX_FENCE_STUCK))
            return true;
    }
    return false;
}

bool gx_lanes_insist(uint64_t may_wait)
{
    GX_ASSERT(gx_holds_none_from(GX_RANK_STORES));
    GX_KEEP_ERROR();
    GX_NO_CANCEL();
    uint64_t round = gx_lanes_ask();
    for (uint64_t waited = 0, start = gx_now_ns(); waited < SILENCE_NS && any_is_silent(round);
         waited = gx_now_ns() - start)
        gx_pause(waited);
    bool waited = false;
    GX_FOR_EACH_LANE (lane, owes, 0) {
        if (!gx_device_works(lane->device, lane->generation))
            gx_lane_end(lane, true);
        if (!is_silent(lane, round, GX_FENCE_OWED) && !is_silent(lane, round, GX_FENCE_STUCK))
            continue;
        begin_touch(lane->stream);
        record_unless_off_limits(lane);
        end_touch();
        if (may_wait >> lane->device->index & 1 && is_silent(lane, round, GX_FENCE_STUCK))
            waited |= wait_instead(lane);
    }
    return waited;
}

gpuctx_status gx_fence_lent_stream(gx_device *device, gpuctx_stream stream, gx_fence **fence)
{
    GX_TRY(gx_fence_owe(device, stream, fence));
    gpuctx_status status = gx_event_need_handle(*fence, true);
    begin_touch(stream);
    if (status == GPUCTX_OK)
        status = gx_fence_pay(*fence, stream);
    end_touch();
    if (status == GPUCTX_OK)
        return GPUCTX_OK;
    gx_fence_drop(*fence);
    return status == GPUCTX_NOT_READY ? gx_lanes_strand(device, fence) : status;
}
