#include "device/stream_pool.h"

#include "base/options.h"
#include "device/guard.h"
#include "device/lanes.h"
#include "device/witness.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct pool {
    gx_lock lock;
    gx_stream *idle[2][2]; /* by kind, then by whether they block */
    size_t count[2];
    gx_stream *ending; /* whose attachments wait for a capture to end */
} pool;

static pool pools[] = {[0 ... GX_MAX_DEVICES - 1] = {.lock = GX_LOCK(GX_RANK_LEAF)}};

void gx_stream_name(gx_stream *stream, const char *label)
{
    char name[GPUCTX_MAX_LABEL + 64];
    const char *kind = stream->kind == GPUCTX_EXEC ? "exec" : "special";
    stream->named = *label;
    (void)snprintf(name, sizeof name, "gpuctx %s %llu%s%s", kind, stream->serial,
                   *label ? ": " : "", label);
    gx_driver.name_stream(stream->handle, name);
}

gpuctx_status gx_stream_wrap(gx_device *device, gpuctx_stream handle, gx_stream **stream)
{
    static _Atomic gx_id serials;
    *stream = malloc(sizeof **stream);
    if (!*stream)
        return gx_fail_host_memory();
    **stream = (gx_stream){
        .handle = handle, .device = device, .generation = device->generation, .serial = ++serials};
    return GPUCTX_OK;
}

static gpuctx_status create(gx_device *device, gpuctx_stream_kind kind, bool blocking,
                            gx_stream **out)
{
    GX_PROFILE("create stream");
    GX_ON_DEVICE(device);
    gx_stream *stream = NULL;
    GX_TRY(gx_stream_wrap(device, NULL, &stream));
    gx_code code = GX_MAKING_ROOM(
        device, gx_driver.stream_create(blocking, kind == GPUCTX_SPECIAL, &stream->handle));
    if (code != GX_SUCCESS) {
        free(stream);
        return gx_check(device, code, "creating a stream");
    }
    stream->kind = kind;
    stream->blocking = blocking;
    stream->ours = true;
    device->streams++;
    gx_stream_name(stream, "");
    *out = stream;
    return GPUCTX_OK;
}

static gx_stream *pop(gx_device *device, gpuctx_stream_kind kind, bool blocking)
{
    pool *from = &pools[device->index];
    GX_LOCKED(&from->lock);
    gx_stream *stream = from->idle[kind][blocking];
    if (stream) {
        from->idle[kind][blocking] = stream->next;
        from->count[kind]--;
    }
    return stream;
}

gx_attachment *gx_stream_attachment(const gx_stream *stream, const gpuctx_attachment_type *type)
{
    gx_attachment *each = stream->attachments;
    while (each && each->type != type)
        each = each->next;
    return each;
}

gx_stream *gx_stream_take_having(gx_device *device, const gpuctx_attachment_type *type)
{
    pool *from = &pools[device->index];
    GX_LOCKED(&from->lock);
    for (int blocking = 0; blocking < 2; blocking++)
        for (gx_stream *each, **link = &from->idle[GPUCTX_EXEC][blocking]; (each = *link);
             link = &each->next)
            if (gx_stream_attachment(each, type)) {
                *link = each->next;
                from->count[GPUCTX_EXEC]--;
                return each;
            }
    return NULL;
}

void gx_stream_end_attachment(gx_stream *stream, const gpuctx_attachment_type *type)
{
    gx_attachment *first = stream->attachments;
    gx_attachment **link = &first;
    while ((*link)->type != type)
        link = &(*link)->next;
    gx_attachment *gone = *link;
    *link = gone->next;
    stream->attachments = first;
    if (gx_device_unchanged(stream->device, stream->generation))
        gone->destroy(gone->object, gone->user);
    free(gone);
}

static bool has_destructor(const gx_stream *stream)
{
    const gx_attachment *each = stream->attachments;
    while (each && !each->destroy)
        each = each->next;
    return each != NULL;
}

static size_t most_idle(const gx_device *device)
{
    return device->sealed ? SIZE_MAX : gx_option_value(GX_OPT_STREAM_CACHE);
}

/* A destructor such as cublasDestroy waits for the whole device, which breaks every capture on it.
 * So a stream that has one is kept past the bound, until gx_stream_pool_shrink. */
static bool push(gx_stream *stream)
{
    pool *into = &pools[stream->device->index];
    GX_LOCKED(&into->lock);
    if (into->count[stream->kind] >= most_idle(stream->device) && !has_destructor(stream))
        return false;
    stream->next = into->idle[stream->kind][stream->blocking];
    into->idle[stream->kind][stream->blocking] = stream;
    into->count[stream->kind]++;
    return true;
}

static gpuctx_status take(gx_device *device, gpuctx_stream_kind kind, bool blocking,
                          bool may_create, gx_stream **stream)
{
    *stream = pop(device, kind, blocking);
    if (!*stream && !may_create)
        return gx_unless_lost(device, gx_fail(GPUCTX_ERR_STATE,
                                              "device %d is sealed, and has no idle stream; "
                                              "use as many streams in the warm-up",
                                              device->index));
    if (!*stream)
        GX_TRY(create(device, kind, blocking, stream));
    gx_call_names((*stream)->handle);
    return GPUCTX_OK;
}

gpuctx_status gx_stream_take(gx_device *device, gpuctx_stream_kind kind, bool blocking,
                             gx_stream **stream)
{
    return take(device, kind, blocking, !device->sealed, stream);
}

void gx_stream_give(gx_stream *stream)
{
    bool usable = stream->generation == stream->device->generation && !stream->device->lost &&
                  !stream->spoilt;
    if (usable && stream->named)
        gx_stream_name(stream, "");
    if (!usable || !push(stream))
        gx_stream_end(stream);
}

void gx_stream_disown(gx_stream *stream)
{
    if (stream->ours && stream->generation == stream->device->generation)
        stream->device->streams--;
    stream->ours = false;
}

static void forget(gx_stream *stream)
{
    gx_lifecycle.end_queue(stream->queue);
    for (gx_attachment *next, *each = stream->attachments; each; each = next) {
        next = each->next;
        free(each);
    }
    gx_stream_disown(stream);
    free(stream);
}

static void destroy(gx_stream *stream)
{
    if (gx_device_unchanged(stream->device, stream->generation)) {
        GX_ON_DEVICE_IF_POSSIBLE(stream->device);
        gx_call_names(stream->handle);
        for (const gx_attachment *each = stream->attachments; each; each = each->next)
            if (each->destroy)
                each->destroy(each->object, each->user);
        if (stream->ours)
            GX_INSIST(gx_driver.stream_destroy(stream->handle));
    }
    forget(stream);
}

bool gx_capture_is_seen(gx_device *device)
{
    return gx_lanes_capture() || gx_witness_is_capturing(GX_ANY_WITNESS) ||
           !gx_stream_is_usable(device, GX_STREAM_LEGACY);
}

static gx_stream *pop_ending(gx_device *device)
{
    pool *from = &pools[device->index];
    GX_LOCKED(&from->lock);
    gx_stream *stream = from->ending;
    if (stream)
        from->ending = stream->next;
    return stream;
}

static void push_ending(gx_stream *stream)
{
    pool *into = &pools[stream->device->index];
    GX_LOCKED(&into->lock);
    stream->next = into->ending;
    into->ending = stream;
}

/* It looks again before each, since a destructor may take long. */
static void destroy_unless_capturing(gx_device *device, gx_stream *(*next)(gx_device *device))
{
    for (gx_stream *stream; (stream = next(device)); destroy(stream))
        if (has_destructor(stream) && gx_capture_is_seen(device)) {
            push_ending(stream);
            return;
        }
}

void gx_stream_end(gx_stream *stream)
{
    if (!has_destructor(stream) || !gx_device_unchanged(stream->device, stream->generation)) {
        destroy(stream);
        return;
    }
    gx_device *device = stream->device;
    push_ending(stream);
    destroy_unless_capturing(device, pop_ending);
}

static bool has_surplus(const gx_device *device)
{
    pool *of = &pools[device->index];
    GX_LOCKED(&of->lock);
    return of->count[GPUCTX_EXEC] > most_idle(device);
}

static gx_stream *pop_unwanted(gx_device *device)
{
    gx_stream *stream = pop_ending(device);
    for (int blocking = 0; blocking < 2 && !stream && has_surplus(device); blocking++)
        stream = pop(device, GPUCTX_EXEC, blocking);
    return stream;
}

void gx_stream_pool_shrink(gx_device *device)
{
    destroy_unless_capturing(device, pop_unwanted);
}

void gx_stream_pool_close(gx_device *device, bool handles_alive)
{
    void (*end)(gx_stream * stream) = handles_alive ? destroy : forget;
    for (gx_stream *stream; (stream = pop_ending(device));)
        end(stream);
    for (int list = 0; list < 4; list++)
        for (gx_stream *stream; (stream = pop(device, (gpuctx_stream_kind)(list / 2), list % 2));)
            end(stream);
    if (!handles_alive)
        device->streams = 0;
}

/* A copy if there is a `src`, else a fill. */
static gpuctx_status write_aside(gx_device *device, void *dst, const void *src, int byte,
                                 size_t bytes)
{
    GX_ON_DEVICE(device);
    gx_stream *stream = NULL;
    /* Also on a sealed device, where a warm-up with no capture could not have made one. */
    GX_TRY(take(device, GPUCTX_SPECIAL, false, true, &stream));
    gx_code code = src ? gx_driver.copy(dst, src, bytes, stream->handle)
                       : gx_driver.fill(dst, byte, bytes, stream->handle);
    /* Twice, because the caller frees the memory after a failure. */
    if (code == GX_SUCCESS)
        code = GX_TWICE(gx_driver.stream_sync(stream->handle));
    gx_stream_give(stream);
    return gx_check(device, code, src ? "uploading" : "filling memory");
}

gpuctx_status gx_fill_aside(gx_device *device, void *ptr, int byte, size_t bytes)
{
    return write_aside(device, ptr, NULL, byte, bytes);
}

gpuctx_status gx_copy_aside(gx_device *device, void *dst, const void *src, size_t bytes)
{
    return write_aside(device, dst, src, 0, bytes);
}
