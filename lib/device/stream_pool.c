#include "device/stream_pool.h"

#include "base/lock.h"
#include "base/options.h"
#include "device/guard.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct pool {
    pthread_mutex_t lock;
    gx_stream *idle[2][2]; /* by kind, then by whether they block */
    size_t count[2];
} pool;

static pool pools[] = {[0 ... GX_MAX_DEVICES - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};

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
    if (device->sealed)
        return gx_unless_lost(device, gx_fail(GPUCTX_ERR_STATE,
                                              "device %d is sealed, and has no idle stream; "
                                              "use as many streams in the warm-up",
                                              device->index));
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

static bool push(gx_stream *stream)
{
    pool *into = &pools[stream->device->index];
    GX_LOCKED(&into->lock);
    if (into->count[stream->kind] >= gx_option_value(GX_OPT_STREAM_CACHE) &&
        !stream->device->sealed)
        return false;
    stream->next = into->idle[stream->kind][stream->blocking];
    into->idle[stream->kind][stream->blocking] = stream;
    into->count[stream->kind]++;
    return true;
}

gpuctx_status gx_stream_take(gx_device *device, gpuctx_stream_kind kind, bool blocking,
                             gx_stream **stream)
{
    *stream = pop(device, kind, blocking);
    return *stream ? GPUCTX_OK : create(device, kind, blocking, stream);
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
    for (gx_attachment *next, *each = stream->attachments; each; each = next) {
        next = each->next;
        free(each);
    }
    gx_stream_disown(stream);
    free(stream);
}

void gx_stream_end(gx_stream *stream)
{
    if (gx_device_unchanged(stream->device, stream->generation)) {
        GX_ON_DEVICE_IF_POSSIBLE(stream->device);
        for (const gx_attachment *each = stream->attachments; each; each = each->next)
            if (each->destroy)
                each->destroy(each->object, each->user);
        if (stream->ours)
            GX_INSIST(gx_driver.stream_destroy(stream->handle));
    }
    forget(stream);
}

void gx_stream_pool_close(gx_device *device, bool handles_alive)
{
    for (int list = 0; list < 4; list++)
        for (gx_stream *stream; (stream = pop(device, (gpuctx_stream_kind)(list / 2), list % 2));)
            (handles_alive ? gx_stream_end : forget)(stream);
    if (!handles_alive)
        device->streams = 0;
}

gpuctx_status gx_fill_aside(gx_device *device, void *ptr, int byte, size_t bytes)
{
    GX_ON_DEVICE(device);
    gx_stream *stream = NULL;
    GX_TRY(gx_stream_take(device, GPUCTX_SPECIAL, false, &stream));
    gx_code code = gx_driver.fill(ptr, byte, bytes, stream->handle);
    /* Twice, because the caller frees the memory after a failure. */
    if (code == GX_SUCCESS)
        code = GX_TWICE(gx_driver.stream_sync(stream->handle));
    gx_stream_give(stream);
    return gx_check(device, code, "filling memory");
}
