/* A timer is two timed events. */
#include "context/capture.h"
#include "context/streams.h"

#include <gpuctx/event.h>
#include <stdlib.h>

struct gpuctx_timer {
    gpuctx_event *start, *stop;
};

static void end(gpuctx_timer *timer)
{
    GX_KEEP_ERROR();
    (void)gpuctx_event_destroy(NULL, timer->start);
    (void)gpuctx_event_destroy(NULL, timer->stop);
    free(timer);
}

static gpuctx_status mark(gpuctx *ctx, gpuctx_event **event)
{
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_refuse_capture(ctx, "a timer"));
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    if (!*event)
        GX_TRY(gpuctx_event_create(ctx, GPUCTX_EVENT_TIMED, event));
    return gpuctx_event_record(*event, stream);
}

gpuctx_status gpuctx_timer_start(gpuctx *ctx, gpuctx_timer **timer)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(timer);
    gpuctx_timer *made = calloc(1, sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    gpuctx_status status = gpuctx_event_create(ctx, GPUCTX_EVENT_TIMED, &made->stop);
    if (status == GPUCTX_OK)
        status = mark(ctx, &made->start);
    if (status == GPUCTX_OK)
        *timer = made;
    else
        end(made);
    return status;
}

static gpuctx_status measure(gpuctx *ctx, gpuctx_timer *timer, double *milliseconds)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(mark(ctx, &timer->stop));
    GX_TRY(gpuctx_event_sync(timer->stop));
    return gpuctx_event_elapsed(timer->start, timer->stop, milliseconds);
}

gpuctx_status gpuctx_timer_stop(gpuctx *ctx, gpuctx_timer *timer, double *milliseconds)
{
    GX_PLAIN_CALL();
    GX_REQUIRE(timer);
    if (milliseconds)
        GX_TRY(measure(ctx, timer, milliseconds));
    end(timer);
    return GPUCTX_OK;
}
