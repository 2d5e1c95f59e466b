#include "device/lane.h"

#include "device/guard.h"

_Alignas(128) _Atomic uint64_t gx_answers;

static bool is_sound(const gx_lane *lane)
{
    bool in_time = gx_lane_is_promised(lane)
                       ? lane->covered < lane->turn && lane->next
                       : lane->covered == GX_NOW && !lane->next == !lane->owes;
    return gx_holds(&lane->lock) && in_time && (!lane->next || gx_fence_is_owed(lane->next));
}

gx_fence *gx_lane_fence(gx_lane *lane, uint64_t turn)
{
    if (!lane || lane->device->lost)
        return NULL;
    /* A stream that captures is given no real work. */
    bool all_covered = lane->begun_fenced && gx_lane_is_capturing(lane);
    GX_LOCKED(&lane->lock);
    GX_ASSERT(is_sound(lane));
    if (turn <= lane->covered || all_covered)
        return gx_fence_has_passed(lane->last) ? NULL : gx_fence_share(lane->last);
    lane->owed_turn = lane->turn;
    lane->owes = true;
    return gx_fence_share(lane->next);
}

bool gx_lane_is_done(gx_lane *lane, uint64_t turn)
{
    if (lane && turn > lane->covered)
        return false;
    GX_KEEP_ERROR();
    gx_fence *last = gx_lane_fence(lane, turn);
    bool done = !last || gx_fence_poll(last) == GPUCTX_OK;
    gx_fence_drop(last);
    return done;
}

bool gx_lane_is_capturing(gx_lane *lane)
{
    int state = GX_CAPTURE_NONE;
    GX_LOCKED(&lane->lock);
    if (gx_lane_is_promised(lane) && !gx_is_default_stream(lane->stream) &&
        gx_device_unchanged(lane->device, lane->generation))
        (void)GX_TWICE(gx_driver.capture_status(lane->stream, &state));
    return state != GX_CAPTURE_NONE;
}

static uint64_t end_turn(gx_lane *lane)
{
    GX_ASSERT(is_sound(lane));
    return gx_lane_is_promised(lane) ? lane->turn++ : GX_NOW;
}

/* Takes over the reference to `fence`. */
static void set_last(gx_lane *lane, gx_fence *fence)
{
    GX_ASSERT(gx_holds(&lane->lock));
    gx_fence_drop(lane->last);
    lane->last = fence;
}

static void clear_debt(gx_lane *lane)
{
    lane->owes = false;
    lane->roused = 0;
}

/* `next` has been recorded or has passed, and later messages get `successor`. */
static void settle(gx_lane *lane, gx_fence *successor)
{
    GX_ASSERT(!gx_fence_is_owed(lane->next));
    gx_fence_drop(lane->next);
    lane->next = successor;
    gx_answers++;
    clear_debt(lane);
    if (successor)
        (void)gx_event_need_handle(successor, false);
    GX_ASSERT(is_sound(lane));
}

uint64_t gx_lane_sync_begins(gx_lane *lane)
{
    GX_LOCKED(&lane->lock);
    return end_turn(lane);
}

void gx_lane_synced(gx_lane *lane, uint64_t turn)
{
    GX_KEEP_ERROR();
    GX_LOCKED(&lane->lock);
    GX_ASSERT(is_sound(lane));
    if (turn > lane->covered) {
        lane->covered = turn;
        set_last(lane, NULL);
    }
    gx_fence *successor = NULL;
    if (!lane->owes || lane->owed_turn > turn ||
        (gx_lane_is_promised(lane) &&
         gx_fence_owe(lane->device, lane->stream, &successor) != GPUCTX_OK))
        return;
    lane->next->progress = GX_FENCE_PASSED;
    settle(lane, successor);
}

/* Making room takes locks that come before the lane's. */
static inline gpuctx_status locked_making_room(gx_lane *lane, gpuctx_status (*step)(gx_lane *lane))
{
    for (bool first = true;; first = false) {
        gx_lock_take(&lane->lock);
        gpuctx_status status = step(lane);
        gx_lock_drop(&lane->lock);
        if (status != GPUCTX_ERR_NO_MEMORY || !first || !gx_lifecycle.give_back_idle(lane->device))
            return status;
    }
}

static gpuctx_status need_handle(gx_lane *lane)
{
    return gx_lane_is_promised(lane) ? gx_event_need_handle(lane->next, false) : GPUCTX_OK;
}

gpuctx_status gx_lane_prepare(gx_lane *lane)
{
    return lane ? locked_making_room(lane, need_handle) : GPUCTX_OK;
}

gpuctx_status gx_lane_pay(gx_lane *lane)
{
    GX_ASSERT(is_sound(lane) && gx_lane_is_promised(lane));
    /* Its event can then serve again, so a stream that keeps up never needs a third. */
    if (gx_fence_has_passed(lane->last))
        set_last(lane, NULL);
    gx_fence *successor = NULL;
    GX_TRY(gx_fence_owe(lane->device, lane->stream, &successor));
    /* First, so that a free which has seen the old turn has its work before the fence. */
    uint64_t turn = end_turn(lane);
    gpuctx_status status = gx_fence_pay(lane->next, lane->stream);
    if (status != GPUCTX_OK) {
        gx_fence_drop(successor);
        return status;
    }
    lane->covered = turn;
    lane->begun_fenced = false;
    set_last(lane, gx_fence_share(lane->next));
    settle(lane, successor);
    return GPUCTX_OK;
}

void gx_lane_answer(gx_lane *lane)
{
    if (!lane || !lane->owes)
        return;
    GX_KEEP_ERROR();
    GX_LOCKED(&lane->lock);
    if (!lane->owes || !gx_lane_is_promised(lane))
        return;
    /* The messages may all have been withdrawn. Nobody else could fence a lane that is off limits.
     */
    if (lane->next->references == 1 && !gx_lane_is_off_limits(lane))
        clear_debt(lane);
    else
        (void)gx_lane_pay(lane);
}

/* The lock keeps the latest fence the last one stored. One that nobody shares is recorded anew. */
static gpuctx_status move_last(gx_lane *lane)
{
    GX_ASSERT(is_sound(lane) && !gx_lane_is_promised(lane));
    if (lane->last && lane->last->references == 1)
        return gx_fence_move(lane->last, lane->stream, false);
    gx_fence *fence = NULL;
    GX_TRY(gx_fence_owe(lane->device, lane->stream, &fence));
    gpuctx_status status = gx_fence_move(fence, lane->stream, false);
    if (status == GPUCTX_OK)
        set_last(lane, gx_fence_share(fence));
    gx_fence_drop(fence);
    return status;
}

gpuctx_status gx_lane_cover(gx_lane *lane)
{
    return !lane || gx_lane_is_promised(lane) ? GPUCTX_OK : locked_making_room(lane, move_last);
}

void gx_lane_end(gx_lane *lane, bool idle)
{
    GX_KEEP_ERROR();
    GX_LOCKED(&lane->lock);
    GX_ASSERT(is_sound(lane));
    bool promised = gx_lane_is_promised(lane);
    lane->turn = lane->covered = GX_NOW;
    if (!lane->next)
        return;
    lane->owes = true;
    if (promised) {
        lane->owed_turn = GX_NOW;
        set_last(lane, gx_fence_share(lane->next));
    }
    if (idle || !gx_device_works(lane->device, lane->generation))
        lane->next->progress = GX_FENCE_PASSED;
    for (int tries = 0; promised && tries < 2 && gx_fence_is_owed(lane->next); tries++)
        (void)gx_fence_pay(lane->next, lane->stream);
    if (!gx_fence_is_owed(lane->next))
        settle(lane, NULL);
}
