#include "backend/host/capture.h"

#include "backend/host/graph.h"
#include "backend/host/work.h"
#include "backend/host/worker.h"

#include <stdlib.h>

/* The streams of all captures. A capture lasts as long as its origin is among them. */
static gx_link capturing = {&capturing, &capturing};

static gx_host_stream *stream_at(gx_link *link)
{
    return GX_CONTAINER(link, gx_host_stream, in_capture);
}

int gx_host_capture_status(const gx_host_stream *stream)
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
    gx_list_append(&capturing, &stream->in_capture);
    gx_host_object_set_status(&stream->object, gx_host_capture_status(stream));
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
    GX_LIST_FOR_EACH (link, &capturing)
        if (stream_at(link)->capture == capture)
            leave(stream_at(link));
    free(capture);
    return graph;
}

void gx_host_graph_end(gx_host_graph *graph)
{
    gx_host_object_close(&graph->object);
    gx_host_submit(gx_host_graph_release(graph));
}

gx_host_capture *gx_host_capture_find(gx_id id)
{
    GX_LIST_FOR_EACH (link, &capturing)
        if (stream_at(link)->capture->id == id)
            return stream_at(link)->capture;
    return NULL;
}

gx_code gx_host_capture_break(gx_host_capture *capture, gx_code code)
{
    capture->broken = true;
    GX_LIST_FOR_EACH (link, &capturing)
        if (stream_at(link)->capture == capture)
            gx_host_object_set_status(&stream_at(link)->object, GX_CAPTURE_BROKEN);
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
        return GX_NOT_PERMITTED;
    gx_code code = GX_SUCCESS;
    GX_LIST_FOR_EACH (link, &capturing)
        if (forbids_unsafe(stream_at(link)->capture))
            code = gx_host_capture_break(stream_at(link)->capture, GX_CAPTURE_UNSUPPORTED);
    return code;
}

gx_code gx_host_allow_implicit(const gx_host_stream *stream)
{
    if (!stream->legacy || stream->object.device->blocking_captures == 0)
        return GX_SUCCESS;
    GX_LIST_FOR_EACH (link, &capturing) {
        const gx_host_stream *other = stream_at(link);
        if (other->blocking && other->object.device == stream->object.device)
            gx_host_capture_break(other->capture, GX_CAPTURE_IMPLICIT);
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
    GX_LIST_FOR_EACH (link, &capturing)
        if (stream_at(link)->capture->origin->object.device == device)
            code = gx_host_capture_break(stream_at(link)->capture, GX_CAPTURE_UNSUPPORTED);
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

gx_code gx_host_capture_begin(gx_host_stream *stream, int mode, gx_host_graph *graph)
{
    if (!stream->object.handle && !stream->thread)
        return GX_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return GX_ILLEGAL_STATE;
    gx_host_capture *capture = malloc(sizeof *capture);
    bool adds = graph != NULL;
    if (!capture || (!adds && !(graph = gx_host_graph_create(stream->object.device)))) {
        free(capture);
        return GX_OUT_OF_MEMORY;
    }
    *capture = (gx_host_capture){
        .id = gx_host_new_id(), .mode = mode, .origin = stream, .graph = graph, .adds = adds};
    capture->thread = gx_host_thread_id();
    if (!adds)
        graph->capture = capture->id;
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

gx_code gx_host_capture_end(gx_host_stream *stream, gx_native_graph *result)
{
    if (!stream->capture)
        return GX_ILLEGAL_STATE;
    if (stream->capture->origin != stream)
        return gx_host_capture_break(stream->capture, GX_CAPTURE_UNMATCHED);
    gx_code code = verdict_on(stream->capture);
    bool adds = stream->capture->adds;
    gx_host_graph *graph = dissolve(stream->capture);
    if (code == GX_SUCCESS)
        *result = graph->object.handle;
    else if (!adds)
        gx_host_graph_end(graph);
    return code;
}
