#include "order/event.h"

#include "context/capture.h"
#include "device/caller_stream.h"

#include <gpuctx/event.h>

enum { CACHED_EVENTS = 32 };

static inline gpuctx_event *from_cache(gpuctx *ctx, gpuctx_event_kind kind)
{
    gpuctx_event *event = ctx->events.of[kind].first;
    if (gx_likely(event)) {
        ctx->events.of[kind].first = event->next;
        ctx->events.of[kind].count--;
        event->state = GX_EVENT_FRESH;
    }
    return event;
}

static inline bool to_cache(gpuctx *ctx, gpuctx_event *event)
{
    if (gx_unlikely(event->device != ctx->device || event->generation != gx_peek(ctx->generation) ||
                    ctx->events.of[event->kind].count >= CACHED_EVENTS))
        return false;
    event->state = GX_EVENT_IDLE;
    event->next = ctx->events.of[event->kind].first;
    ctx->events.of[event->kind].first = event;
    ctx->events.of[event->kind].count++;
    return true;
}

void gx_event_cache_release(gx_event_cache *cache)
{
    for (int kind = GPUCTX_EVENT_PLAIN; kind <= GPUCTX_EVENT_TIMED; kind++)
        for (gpuctx_event *next, *event = cache->of[kind].first; event; event = next) {
            next = event->next;
            gx_event_give(event);
        }
}

GX_SLOW_PATH static gpuctx_status create_slowly(gpuctx *ctx, gpuctx_event_kind kind,
                                                gpuctx_event **event)
{
    GX_NAME_CALL("gpuctx_event_create");
    GX_CONTEXT_CALL(ctx);
    if ((unsigned)kind > GPUCTX_EVENT_TIMED)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is not a gpuctx_event_kind", (int)kind);
    GX_REQUIRE(event);
    gpuctx_event *cached = from_cache(ctx, kind);
    if (!cached)
        return gx_event_take(ctx->device, kind, event);
    *event = cached;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_event_create(gpuctx *ctx, gpuctx_event_kind kind, gpuctx_event **event)
{
    /* No handle is touched here. An event that a reset has outdated starts afresh when it is used.
     */
    gpuctx_event *cached = gx_context_is_warm(ctx) && (unsigned)kind <= GPUCTX_EVENT_TIMED && event
                               ? from_cache(ctx, kind)
                               : NULL;
    if (gx_unlikely(!cached))
        return create_slowly(ctx, kind, event);
    *event = cached;
    return GPUCTX_OK;
}

static gpuctx_status check_handle(const gpuctx_event *event)
{
    GX_REQUIRE(event);
    if (event->state == GX_EVENT_IDLE)
        return gx_fail(GPUCTX_ERR_INVALID, "the event was already destroyed");
    return GPUCTX_OK;
}

GX_SLOW_PATH static gpuctx_status destroy_slowly(gpuctx_event *event)
{
    GX_NAME_CALL("gpuctx_event_destroy");
    GX_PASSIVE_CALL();
    if (!event)
        return GPUCTX_OK;
    GX_TRY(check_handle(event));
    gx_event_give(event);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_event_destroy(gpuctx *ctx, gpuctx_event *event)
{
    /* The context is only a short cut, so one that a shutdown has ended does no harm. */
    if (gx_likely(gx_context_is_warm(ctx) && event && event->state != GX_EVENT_IDLE &&
                  to_cache(ctx, event)))
        return GPUCTX_OK;
    return destroy_slowly(event);
}

static gpuctx_status check_usable(gpuctx_event *event)
{
    GX_TRY(check_handle(event));
    gx_device *device = event->device;
    if (event->state == GX_EVENT_FRESH && event->generation >= device->first_generation) {
        GX_TRY(gx_device_open(device));
        if (event->generation != device->generation)
            event->generation = device->generation;
        return GPUCTX_OK;
    }
    return gx_device_check_generation(device, event->generation, "event");
}

gpuctx_status gpuctx_event_record(gpuctx_event *event, gpuctx_stream stream)
{
    GX_PASSIVE_CALL();
    GX_TRY(check_usable(event));
    gx_id capture = 0;
    gx_device *device = event->device;
    gx_call_names(stream);
    if (gx_is_default_stream(stream))
        GX_TRY(gx_caller_stream(&stream, &device));
    GX_TRY(gx_stream_capture(event->device, stream, &capture));
    gpuctx_status status = gx_event_record(event, stream);
    /* Examining every stream would slow every call, so it is done only to name the cause. */
    if (status == GPUCTX_ERR_INVALID)
        GX_TRY(gx_caller_stream(&stream, &device));
    GX_TRY(status);
    event->state = GX_EVENT_RECORDED;
    event->capture = capture;
    return GPUCTX_OK;
}

static gpuctx_status refuse_captured(const gpuctx_event *event)
{
    if (event->capture)
        return gx_fail(GPUCTX_ERR_STATE, "the event was last recorded during a capture, where it "
                                         "marks no real work; record it again outside");
    return GPUCTX_OK;
}

static gpuctx_status query(const gpuctx_event *event)
{
    GX_TRY(refuse_captured(event));
    return gx_event_query(event, "waiting for an event");
}

gpuctx_status gpuctx_event_wait(gpuctx_event *event, gpuctx_stream stream)
{
    GX_PASSIVE_CALL();
    GX_TRY(check_usable(event));
    if (event->state != GX_EVENT_RECORDED)
        return GPUCTX_OK;
    gx_device *device = NULL;
    gx_call_names(stream);
    if (gx_is_default_stream(stream))
        GX_TRY(gx_device_current(&device));
    if (!device)
        device = event->device;
    if (gx_is_default_stream(stream))
        GX_TRY(gx_caller_stream(&stream, &device));
    gx_id capture = 0;
    GX_TRY(gx_stream_capture(device, stream, &capture));
    if (event->capture && gx_is_stream_zero(stream))
        return gx_fail(GPUCTX_ERR_STATE, "the event is of a capture, which stream 0 cannot join");
    if (!capture || capture == event->capture)
        return gx_stream_join(device, stream, event);
    gpuctx_status status = event->capture ? GPUCTX_NOT_READY : query(event);
    if (status != GPUCTX_NOT_READY)
        return status;
    return gx_fail(GPUCTX_ERR_STATE, "the stream is capturing, and the event is from outside its "
                                     "capture and not finished; wait before the capture begins");
}

gpuctx_status gpuctx_event_query(gpuctx_event *event)
{
    GX_PASSIVE_CALL();
    GX_TRY(check_usable(event));
    return event->state == GX_EVENT_RECORDED ? query(event) : GPUCTX_OK;
}

gpuctx_status gpuctx_event_sync(gpuctx_event *event)
{
    GX_PASSIVE_CALL();
    GX_TRY(check_usable(event));
    if (event->state != GX_EVENT_RECORDED)
        return GPUCTX_OK;
    GX_TRY(refuse_captured(event));
    return gx_event_await(event, "waiting for an event");
}

static gpuctx_status check_timed(const gpuctx_event *event, const char *name)
{
    if (event->kind != GPUCTX_EVENT_TIMED)
        return gx_fail(GPUCTX_ERR_INVALID, "`%s` has no timing; create it with GPUCTX_EVENT_TIMED",
                       name);
    if (event->state != GX_EVENT_RECORDED)
        return gx_fail(GPUCTX_ERR_STATE, "`%s` was never recorded", name);
    return refuse_captured(event);
}

gpuctx_status gpuctx_event_elapsed(gpuctx_event *start, gpuctx_event *stop, double *milliseconds)
{
    GX_PASSIVE_CALL();
    GX_TRY(check_usable(start));
    GX_TRY(check_handle(stop));
    GX_REQUIRE(milliseconds);
    if (start->device != stop->device)
        return gx_fail(GPUCTX_ERR_INVALID, "the events are on device %d and device %d",
                       start->device->index, stop->device->index);
    GX_TRY(check_timed(start, "start"));
    GX_TRY(check_timed(stop, "stop"));
    GX_TRY(gx_device_check_generation(stop->device, stop->generation, "event"));
    GX_ON_DEVICE(start->device);
    float elapsed = 0;
    GX_TRY(gx_check(start->device, gx_driver.event_elapsed(&elapsed, start->native, stop->native),
                    "timing events"));
    *milliseconds = elapsed;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_event_native(gpuctx_event *event, gpuctx_native_event *native)
{
    GX_PASSIVE_CALL();
    GX_TRY(check_usable(event));
    GX_REQUIRE(native);
    /* A pooled handle still carries its last user's recording. */
    if (event->state != GX_EVENT_RECORDED) {
        GX_TRY(gx_event_renew_handle(event, true));
        event->state = GX_EVENT_RECORDED;
        event->capture = 0;
    }
    *native = event->native;
    return GPUCTX_OK;
}
