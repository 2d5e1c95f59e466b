/* The host backend's stream capture, and the calls that it forbids. */
#include "backend/host/work.h"

#include <stdlib.h>

static gx_link captures = {&captures, &captures};

static int status_of(const gx_host_stream *stream)
{
    if (!stream->capture)
        return GX_CAPTURE_NONE;
    return stream->capture->broken ? GX_CAPTURE_BROKEN : GX_CAPTURE_ACTIVE;
}

static void enter(gx_host_stream *stream, gx_host_capture *capture, gx_host_place place)
{
    stream->capture = capture;
    stream->place = place;
    stream->object.device->blocking_captures += stream->blocking;
    gx_list_append(&capture->streams, &stream->in_capture);
    gx_host_object_set_status(&stream->object, status_of(stream));
}

static void leave(gx_host_stream *stream)
{
    stream->capture = NULL;
    stream->object.device->blocking_captures -= stream->blocking;
    gx_list_remove(&stream->in_capture);
    gx_host_object_set_status(&stream->object, GX_CAPTURE_NONE);
}

/* Ends the capture, and gives its graph. */
static gx_host_graph *dissolve(gx_host_capture *capture)
{
    gx_host_graph *graph = capture->graph;
    GX_LIST_FOR_EACH (link, &capture->streams)
        leave(GX_CONTAINER(link, gx_host_stream, in_capture));
    gx_list_remove(&capture->link);
    free(capture);
    return graph;
}

gx_host_capture *gx_host_capture_find(gx_id id)
{
    GX_LIST_FOR_EACH (link, &captures) {
        gx_host_capture *capture = GX_CONTAINER(link, gx_host_capture, link);
        if (capture->id == id)
            return capture;
    }
    return NULL;
}

gx_code gx_host_capture_break(gx_host_capture *capture, gx_code code)
{
    capture->broken = true;
    GX_LIST_FOR_EACH (link, &capture->streams)
        gx_host_object_set_status(&GX_CONTAINER(link, gx_host_stream, in_capture)->object,
                                  GX_CAPTURE_BROKEN);
    return code;
}

static bool forbids_unsafe(const gx_host_capture *capture)
{
    if (capture->mode == GX_MODE_RELAXED || gx_host_self.capture_mode == GX_MODE_RELAXED)
        return false;
    return capture->thread == gx_host_self.id ||
           (capture->mode == GX_MODE_GLOBAL && gx_host_self.capture_mode == GX_MODE_GLOBAL);
}

gx_code gx_host_allow_unsafe(void)
{
    if (gx_host_self.is_worker)
        return GX_HOST_NOT_PERMITTED;
    gx_code code = GX_SUCCESS;
    GX_LIST_FOR_EACH (link, &captures) {
        gx_host_capture *capture = GX_CONTAINER(link, gx_host_capture, link);
        if (forbids_unsafe(capture))
            code = gx_host_capture_break(capture, GX_CAPTURE_UNSUPPORTED);
    }
    return code;
}

gx_code gx_host_allow_implicit(const gx_host_stream *stream)
{
    if (!stream->legacy || stream->object.device->blocking_captures == 0)
        return GX_SUCCESS;
    GX_LIST_FOR_EACH (link, &captures) {
        gx_host_capture *capture = GX_CONTAINER(link, gx_host_capture, link);
        GX_LIST_FOR_EACH (member, &capture->streams) {
            const gx_host_stream *other = GX_CONTAINER(member, gx_host_stream, in_capture);
            if (other->blocking && other->object.device == stream->object.device)
                gx_host_capture_break(capture, GX_CAPTURE_IMPLICIT);
        }
    }
    return GX_CAPTURE_IMPLICIT;
}

gx_code gx_host_allow_uncaptured(const gx_host_stream *stream)
{
    if (stream->capture)
        return gx_host_capture_break(stream->capture, GX_CAPTURE_UNSUPPORTED);
    return gx_host_allow_implicit(stream);
}

gx_code gx_host_allow_device_sync(const gx_host_device *device)
{
    gx_code code = GX_SUCCESS;
    GX_LIST_FOR_EACH (link, &captures) {
        gx_host_capture *capture = GX_CONTAINER(link, gx_host_capture, link);
        if (capture->origin->object.device == device)
            code = gx_host_capture_break(capture, GX_CAPTURE_UNSUPPORTED);
    }
    return code;
}

gx_code gx_host_capture_add(gx_host_stream *stream, const gx_host_work *work, gx_host_place also)
{
    if (stream->capture->broken)
        return GX_CAPTURE_INVALIDATED;
    if (work->kind == GX_HOST_NOTHING && !also)
        return GX_SUCCESS;
    return gx_host_graph_add(stream->capture->graph, work, &stream->place, also);
}

gx_code gx_host_capture_wait(gx_host_stream *stream, gx_host_capture *capture, gx_host_place place)
{
    if (stream->capture == capture)
        return gx_host_capture_add(stream, &gx_host_nothing, place);
    if (capture->broken)
        return GX_CAPTURE_INVALIDATED;
    if (stream->legacy)
        return gx_host_capture_break(capture, GX_CAPTURE_IMPLICIT);
    if (stream->capture) {
        gx_host_capture_break(stream->capture, GX_CAPTURE_MERGE);
        return gx_host_capture_break(capture, GX_CAPTURE_MERGE);
    }
    enter(stream, capture, place);
    return GX_SUCCESS;
}

void gx_host_capture_abandon(gx_host_stream *stream)
{
    if (stream->capture && stream->capture->origin == stream)
        gx_host_graph_end(dissolve(stream->capture));
    else if (stream->capture)
        leave(stream);
}

static bool is_mode(int mode)
{
    return mode >= GX_MODE_GLOBAL && mode <= GX_MODE_RELAXED;
}

static gx_code capture_mode_exchange(int *mode)
{
    if (!is_mode(*mode))
        return GX_INVALID_VALUE;
    int previous = gx_host_self.capture_mode;
    gx_host_self.capture_mode = *mode;
    *mode = previous;
    return GX_SUCCESS;
}

static gx_code capture_info(gpuctx_stream handle, int *status, gx_id *id, gx_native_graph *graph)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    if (stream->legacy && stream->object.device->blocking_captures > 0)
        return GX_CAPTURE_IMPLICIT;
    *status = status_of(stream);
    if (*status == GX_CAPTURE_ACTIVE && id)
        *id = stream->capture->id;
    if (*status == GX_CAPTURE_ACTIVE && graph)
        *graph = gx_host_graph_handle(stream->capture->graph);
    return GX_SUCCESS;
}

static gx_code capture_status(gpuctx_stream handle, int *status)
{
    if (!gx_host_is_default_stream(handle))
        return gx_host_stream_status(handle, status);
    GX_HOST_TRY(gx_host_need_context());
    if (gx_peek(gx_host_self.current->blocking_captures) > 0)
        return capture_info(handle, status, NULL, NULL);
    *status = GX_CAPTURE_NONE;
    return GX_SUCCESS;
}

static gx_code capture_begin(gpuctx_stream handle, int mode)
{
    if (!is_mode(mode))
        return GX_INVALID_VALUE;
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    if (stream->legacy)
        return GX_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return GX_ILLEGAL_STATE;
    gx_host_capture *capture = malloc(sizeof *capture);
    gx_host_graph *graph = capture ? gx_host_graph_create(stream->object.device) : NULL;
    if (!graph) {
        free(capture);
        return GX_OUT_OF_MEMORY;
    }
    *capture =
        (gx_host_capture){.id = gx_host_new_id(), .mode = mode, .origin = stream, .graph = graph};
    capture->thread = gx_host_thread_id();
    gx_list_init(&capture->streams);
    gx_list_append(&captures, &capture->link);
    enter(stream, capture, 0);
    return GX_SUCCESS;
}

/* Why the capture gives no graph, if it does not. */
static gx_code verdict_on(const gx_host_capture *capture)
{
    if (capture->mode != GX_MODE_RELAXED && capture->thread != gx_host_self.id)
        return GX_CAPTURE_WRONG_THREAD;
    if (capture->broken)
        return GX_CAPTURE_INVALIDATED;
    if (!gx_host_graph_finish(capture->graph, capture->origin->place))
        return GX_CAPTURE_UNJOINED;
    return GX_SUCCESS;
}

static gx_code capture_end(gpuctx_stream handle, gx_native_graph *result)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    *result = NULL;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    if (!stream->capture)
        return GX_ILLEGAL_STATE;
    if (stream->capture->origin != stream)
        return gx_host_capture_break(stream->capture, GX_CAPTURE_UNMATCHED);
    gx_code code = verdict_on(stream->capture);
    gx_host_graph *graph = dissolve(stream->capture);
    if (code == GX_SUCCESS)
        *result = gx_host_graph_handle(graph);
    else
        gx_host_graph_end(graph);
    return code;
}

void gx_host_add_captures(gx_backend *table)
{
    table->capture_mode_exchange = capture_mode_exchange;
    table->capture_status = capture_status;
    table->capture_info = capture_info;
    table->capture_begin = capture_begin;
    table->capture_end = capture_end;
}
