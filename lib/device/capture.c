#include "device/capture.h"

#include "base/process.h"
#include "device/guard.h"
#include "device/lanes.h"
#include "device/whole_wait.h"

_Alignas(64) _Atomic uint64_t gx_captures_seen;

/* Threads that capture all the time must not starve the last resort. */
pthread_rwlock_t gx_capture_edges = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static void note(gx_lane *lane, gx_id capture)
{
    if (atomic_exchange(&lane->capture, capture) != capture)
        gx_captures_seen++;
    if (lane->own_capture == capture || atomic_exchange(&lane->shown_plain, true))
        return;
    /* Only its user can now fence what it has cached, and its first call afterwards is to. */
    gx_fence_drop(gx_lane_fence(lane, GX_NOW));
    gx_epoch_advance();
    (void)gx_stream_is_usable(lane->device, GX_STREAM_LEGACY);
    if (!lane->device->sealed)
        gx_whole_wait_prepare(lane->device);
}

gpuctx_status gx_stream_capture(gx_device *device, gpuctx_stream stream, gx_id *capture)
{
    *capture = 0;
    if (gx_is_stream_zero(stream))
        return GPUCTX_OK;
    GX_ON_STREAM(device, stream);
    int state = GX_CAPTURE_NONE;
    GX_TRY(gx_check(device, gx_driver.capture_status(stream, &state), "checking for a capture"));
    if (state == GX_CAPTURE_NONE)
        return GPUCTX_OK;
    gx_id id = 0;
    gx_native_graph graph = NULL;
    GX_TRY(gx_check(device, gx_driver.capture_info(stream, &state, &id, &graph),
                    "examining a capture"));
    if (state == GX_CAPTURE_BROKEN)
        return gx_fail(GPUCTX_ERR_STATE, "the stream's capture has been invalidated; end it first");
    *capture = state == GX_CAPTURE_ACTIVE ? id : 0;
    GX_LANE_VARIABLE(lane);
    GX_TRY(gx_lane_if_promised(device, stream, &lane));
    if (lane && *capture)
        note(lane, id);
    return GPUCTX_OK;
}

gx_id gx_lane_capture(gx_lane *lane)
{
    gx_id capture = lane ? lane->capture : 0;
    return capture && gx_lane_is_capturing(lane) ? capture : 0;
}

gx_code gx_capture_begin(gx_lane *lane)
{
    int state = GX_CAPTURE_NONE;
    gx_id capture = 0;
    gx_native_graph graph = NULL;
    GX_KEEP_ERROR();
    pthread_rwlock_rdlock(&gx_capture_edges);
    gx_lock_take(&lane->lock);
    bool fenced = gx_lane_is_promised(lane) && gx_lane_pay(lane) == GPUCTX_OK;
    gx_lock_drop(&lane->lock);
    gx_code code = gx_driver.capture_begin(lane->stream, GX_MODE_RELAXED);
    lane->begun_fenced = fenced && code == GX_SUCCESS;
    /* Without its id it will only be taken for a plain one. */
    if (code == GX_SUCCESS &&
        gx_driver.capture_info(lane->stream, &state, &capture, &graph) == GX_SUCCESS)
        lane->own_capture = capture;
    pthread_rwlock_unlock(&gx_capture_edges);
    return code;
}

static bool is_in(const gx_lane *lane, gx_id capture)
{
    return lane->own_capture == capture;
}

gx_code gx_capture_end(gx_lane *lane, gx_native_graph *graph)
{
    gx_id capture = lane->own_capture;
    lane->begun_fenced = false;
    pthread_rwlock_rdlock(&gx_capture_edges);
    gx_code code = gx_driver.capture_end(lane->stream, graph);
    if (capture && !gx_lane_is_capturing(lane))
        GX_FOR_EACH_LANE (each, is_in, capture)
            each->own_capture = each->capture = 0;
    pthread_rwlock_unlock(&gx_capture_edges);
    return code;
}

gpuctx_status gx_stream_join(gx_device *device, gpuctx_stream stream, const gpuctx_event *event)
{
    gx_id capture = event->capture;
    GX_LANE_VARIABLE(lane);
    GX_LANE_VARIABLE(member);
    if (capture)
        GX_TRY(gx_lane_if_promised(device, stream, &lane));
    if (!lane)
        return gx_stream_wait(device, stream, event);
    member = gx_lanes_next(NULL, is_in, capture);
    pthread_rwlock_rdlock(&gx_capture_edges);
    gpuctx_status status = gx_stream_wait(device, stream, event);
    if (status == GPUCTX_OK && member)
        lane->own_capture = capture;
    pthread_rwlock_unlock(&gx_capture_edges);
    if (status == GPUCTX_OK)
        note(lane, capture);
    return status;
}
