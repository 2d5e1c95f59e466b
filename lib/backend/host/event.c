/* The host backend's events. */
#include "backend/host/capture.h"
#include "backend/host/entries.h"
#include "backend/host/stream.h"
#include "backend/host/task.h"
#include "backend/host/work.h"

#include <stdlib.h>

static const double ns_per_ms = 1e6;

typedef struct host_event {
    gx_host_object object;
    const gx_host_context *context;
    bool timed;
    gx_host_task *task; /* of the last recording, unless that was captured */
    gx_id capture;      /* that it was last recorded in, or 0 */
    gx_host_place place;
} host_event;

void gx_host_event_end(gx_host_object *event)
{
    gx_host_task_keep(&((host_event *)event)->task, NULL);
    gx_host_object_close(event);
    free(event);
}

static gx_code find_event(gpuctx_native_event handle, host_event **event)
{
    if (gx_host_self.is_worker)
        return GX_NOT_PERMITTED;
    *event = gx_host_object_find(GX_HOST_EVENT, handle);
    return *event ? (*event)->object.device->fault : GX_INVALID_HANDLE;
}

static gx_code find_for_polling(gpuctx_native_event handle, host_event **event)
{
    GX_HOST_TRY(find_event(handle, event));
    if (!(*event)->capture)
        return gx_host_allow_unsafe();
    gx_host_capture *capture = gx_host_capture_find((*event)->capture);
    return capture ? gx_host_capture_break(capture, GX_CAPTURED_EVENT) : GX_INVALID_VALUE;
}

static gx_code event_create(bool timed, gpuctx_native_event *handle)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_device());
    GX_HOST_TRY(gx_host_need_handle_room());
    host_event *event = gx_host_object_create(GX_HOST_EVENT, gx_host_self.current, sizeof *event);
    if (!event)
        return GX_OUT_OF_MEMORY;
    event->context = gx_host_self.context;
    event->timed = timed;
    *handle = event->object.handle;
    return GX_SUCCESS;
}

static gx_code event_destroy(gpuctx_native_event handle)
{
    GX_HOST_LOCKED();
    gx_host_object *event = gx_host_object_find(GX_HOST_EVENT, handle);
    if (!event)
        return GX_INVALID_HANDLE;
    gx_code fault = event->device->fault;
    gx_host_event_end(event);
    return fault;
}

/* A green context shares its primary context's events. */
static const gx_host_context *family_of(const gx_host_context *context)
{
    return context->kind == GX_HOST_GREEN ? &context->device->primary : context;
}

static gx_code event_record(gpuctx_native_event handle, gpuctx_stream stream_handle)
{
    GX_HOST_LOCKED();
    host_event *event;
    gx_host_stream *stream;
    GX_HOST_TRY(find_event(handle, &event));
    bool last_resort = gx_named_streams.last_resort & gx_stream_bit(stream_handle);
    GX_HOST_TRY(
        (last_resort ? gx_host_stream_look_up : gx_host_stream_find)(stream_handle, &stream));
    if (family_of(event->context) != family_of(stream->context))
        return GX_INVALID_HANDLE;
    GX_HOST_TRY(gx_host_stream_add(stream, &gx_host_nothing, NULL));
    gx_host_task_keep(&event->task, stream->capture ? NULL : stream->last);
    event->capture = stream->capture ? stream->capture->id : 0;
    event->place = stream->place;
    return GX_SUCCESS;
}

static gx_code stream_wait(gpuctx_stream stream_handle, gpuctx_native_event handle, unsigned zero)
{
    if (zero != 0)
        return GX_INVALID_VALUE;
    GX_HOST_LOCKED();
    host_event *event;
    gx_host_stream *stream;
    GX_HOST_TRY(find_event(handle, &event));
    GX_HOST_TRY(gx_host_stream_find(stream_handle, &stream));
    if (event->capture) {
        gx_host_capture *capture = gx_host_capture_find(event->capture);
        return capture ? gx_host_capture_wait(stream, capture, event->place) : GX_INVALID_VALUE;
    }
    if (stream->capture && event->task)
        return gx_host_capture_break(stream->capture, GX_CAPTURE_ISOLATION);
    return gx_host_stream_add(stream, &gx_host_nothing, event->task);
}

static gx_code event_query(gpuctx_native_event handle)
{
    GX_HOST_LOCKED();
    host_event *event;
    GX_HOST_TRY(find_for_polling(handle, &event));
    return gx_host_task_done(event->task) ? GX_SUCCESS : GX_NOT_READY;
}

static gx_code event_sync(gpuctx_native_event handle)
{
    GX_HOST_LOCKED();
    host_event *event;
    GX_HOST_TRY(find_for_polling(handle, &event));
    const gx_host_device *device = event->object.device;
    gx_host_task_wait(event->task);
    return device->fault;
}

static gx_code event_elapsed(float *milliseconds, gpuctx_native_event start_handle,
                             gpuctx_native_event stop_handle)
{
    GX_HOST_LOCKED();
    host_event *start;
    host_event *stop;
    GX_HOST_TRY(find_for_polling(start_handle, &start));
    GX_HOST_TRY(find_for_polling(stop_handle, &stop));
    if (!start->timed || !stop->timed || !start->task || !stop->task ||
        start->object.device != stop->object.device)
        return GX_INVALID_HANDLE;
    if (!start->task->done || !stop->task->done)
        return GX_NOT_READY;
    int64_t ns = (int64_t)stop->task->done_ns - (int64_t)start->task->done_ns;
    *milliseconds = (float)((double)ns / ns_per_ms);
    return GX_SUCCESS;
}

void gx_host_add_events(gx_backend *table)
{
    table->event_create = event_create;
    table->event_destroy = event_destroy;
    table->event_record = event_record;
    table->stream_wait = stream_wait;
    table->event_query = event_query;
    table->event_sync = event_sync;
    table->event_elapsed = event_elapsed;
}
