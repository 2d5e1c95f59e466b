#include "backend/host/stream.h"

#include "backend/host/capture.h"
#include "backend/host/work.h"
#include "backend/host/worker.h"

#include <stdlib.h>

/* A default stream's record comes and goes, so its id is made of its thread's and its context's,
 * above any that gx_host_new_id gives in practice. */
enum { THREAD_ID_SHIFT = 32 };

void gx_host_stream_end(gx_host_object *object)
{
    gx_host_stream *stream = (gx_host_stream *)object;
    gx_host_capture_abandon(stream);
    gx_host_task_keep(&stream->last, NULL);
    gx_host_object_close(object);
    free(stream);
}

void gx_host_idle_streams_end(gx_host_device *device)
{
    GX_LIST_FOR_EACH (link, &device->default_streams) {
        gx_host_stream *stream = GX_CONTAINER(link, gx_host_stream, object.link);
        if (gx_host_task_done(stream->last) && !stream->capture)
            gx_host_stream_end(&stream->object);
    }
}

/* `thread` is 0 for the legacy stream. NULL if it has no record at present. */
static gx_host_stream *known_default(const gx_host_context *context, gx_id thread)
{
    GX_LIST_FOR_EACH (link, &context->device->default_streams) {
        gx_host_stream *stream = GX_CONTAINER(link, gx_host_stream, object.link);
        if (stream->context == context && stream->thread == thread)
            return stream;
    }
    return NULL;
}

/* An idle default stream needs no record, so that a thread leaves nothing to clean up. Only a
 * primary context has streams that are ordered with its stream 0. */
static gx_host_stream *default_stream(gx_host_context *context, gx_id thread)
{
    gx_host_stream *stream = known_default(context, thread);
    if (stream)
        return stream;
    gx_host_idle_streams_end(context->device);
    stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    bool primary = context->kind == GX_HOST_PRIMARY;
    *stream = (gx_host_stream){.object.device = context->device,
                               .context = context,
                               .id = (thread + 1) << THREAD_ID_SHIFT ^ context->id,
                               .thread = thread,
                               .blocking = primary && thread != 0,
                               .legacy = primary && thread == 0};
    gx_list_append(&context->device->default_streams, &stream->object.link);
    return stream;
}

static _Atomic uint64_t trespasses;

uint64_t gx_host_trespasses(void)
{
    return trespasses;
}

gx_code gx_host_stream_find(gpuctx_stream handle, gx_host_stream **stream)
{
    if (GX_ASSERTING && gx_call_name && !(gx_named_streams.named & gx_stream_bit(handle))) {
        trespasses++;
        return GX_NOT_PERMITTED;
    }
    return gx_host_stream_look_up(handle, stream);
}

gx_code gx_host_stream_look_up(gpuctx_stream handle, gx_host_stream **stream)
{
    if (gx_host_is_default_stream(handle)) {
        GX_HOST_TRY(gx_host_need_device());
        gx_id thread = handle == GX_STREAM_PER_THREAD ? gx_host_thread_id() : 0;
        if (thread && gx_host_self.context->kind == GX_HOST_GREEN)
            return GX_INVALID_HANDLE;
        *stream = default_stream(gx_host_self.context, thread);
        return *stream ? GX_SUCCESS : GX_OUT_OF_MEMORY;
    }
    if (gx_host_self.is_worker)
        return GX_NOT_PERMITTED;
    *stream = gx_host_object_find(GX_HOST_STREAM, handle);
    return *stream ? (*stream)->object.device->fault : GX_INVALID_HANDLE;
}

/* Walks back from `later`, or from the end, over the unfinished tasks of blocking streams that
 * stream 0 is not yet ordered after. */
static gx_host_task *previous_blocking(gx_host_device *device, gx_host_task *later)
{
    gx_link *link = later ? later->in_device.prev : device->tasks.prev;
    for (; link != &device->tasks; link = link->prev) {
        gx_host_task *task = GX_CONTAINER(link, gx_host_task, in_device);
        if (task->serial <= device->legacy_serial)
            break;
        if (task->blocking)
            return task;
    }
    return NULL;
}

/* A task that comes after all that a sync of the stream waits for, with room for two more waits. */
static gx_host_task *task_after_stream(gx_host_stream *stream, const gx_host_work *work)
{
    gx_host_device *device = stream->object.device;
    gx_host_task *newest = stream->legacy ? previous_blocking(device, NULL) : NULL;
    size_t waits = 3;
    for (gx_host_task *other = newest; other; other = previous_blocking(device, other))
        waits++;
    gx_host_task *task = gx_host_task_create(device, work, waits);
    if (!task)
        return NULL;
    for (gx_host_task *other = newest; other; other = previous_blocking(device, other))
        gx_host_task_after(task, other);
    gx_host_task_after(task, stream->last);
    return task;
}

void gx_host_stream_submit(gx_host_stream *stream, gx_host_task *task)
{
    task->blocking = stream->blocking;
    gx_host_task_keep(&stream->last, task);
    gx_host_submit(task);
    if (stream->legacy)
        stream->object.device->legacy_serial = task->serial;
}

gx_code gx_host_stream_add(gx_host_stream *stream, const gx_host_work *work, gx_host_task *also)
{
    GX_HOST_TRY(gx_host_allow_implicit(stream));
    if (stream->capture)
        return gx_host_capture_add(stream, work, 0);
    if (work->kind != GX_HOST_NOTHING)
        GX_HOST_TRY(gx_host_workers_prepare());
    gx_host_task *task = task_after_stream(stream, work);
    if (!task)
        return GX_OUT_OF_MEMORY;
    gx_host_task_after(task, also);
    const gx_host_stream *legacy = stream->blocking ? known_default(stream->context, 0) : NULL;
    if (legacy)
        gx_host_task_after(task, legacy->last);
    gx_host_stream_submit(stream, task);
    return GX_SUCCESS;
}

gx_code gx_host_enqueue(gpuctx_stream handle, const gx_host_work *work)
{
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_need_device());
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    return gx_host_stream_add(stream, work, NULL);
}

static gx_code stream_create(bool blocking, bool high_priority, gpuctx_stream *handle)
{
    (void)high_priority;
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_device());
    GX_HOST_TRY(gx_host_need_handle_room());
    gx_host_stream *stream =
        gx_host_object_create(GX_HOST_STREAM, gx_host_self.current, sizeof *stream);
    if (!stream)
        return GX_OUT_OF_MEMORY;
    stream->id = gx_host_new_id();
    stream->context = gx_host_self.context;
    stream->blocking = blocking && stream->context->kind == GX_HOST_PRIMARY;
    *handle = stream->object.handle;
    return GX_SUCCESS;
}

static gx_code stream_destroy(gpuctx_stream handle)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream = gx_host_object_find(GX_HOST_STREAM, handle);
    if (!stream)
        return GX_INVALID_HANDLE;
    gx_code fault = stream->object.device->fault;
    gx_host_stream_end(&stream->object);
    return fault;
}

static gx_code find_for_polling(gpuctx_stream handle, gx_host_stream **stream)
{
    GX_HOST_TRY(gx_host_stream_find(handle, stream));
    GX_HOST_TRY(gx_host_allow_uncaptured(*stream));
    return gx_host_allow_unsafe();
}

static gx_code stream_sync(gpuctx_stream handle)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(find_for_polling(handle, &stream));
    const gx_host_device *device = stream->object.device;
    gx_host_task *end = NULL;
    if (stream->legacy) {
        gx_host_task_keep(&end, task_after_stream(stream, &gx_host_nothing));
        if (!end)
            return GX_OUT_OF_MEMORY;
        gx_host_submit(end);
    } else {
        gx_host_task_keep(&end, stream->last);
    }
    gx_host_task_wait(end);
    gx_host_task_keep(&end, NULL);
    return device->fault;
}

static gx_code context_sync(void)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_device());
    gx_host_device *device = gx_host_self.current;
    GX_HOST_TRY(gx_host_allow_device_sync(device));
    GX_HOST_TRY(gx_host_allow_unsafe());
    gx_host_device_wait(device);
    return device->fault;
}

static gx_code stream_query(gpuctx_stream handle)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(find_for_polling(handle, &stream));
    if (stream->legacy && previous_blocking(stream->object.device, NULL))
        return GX_NOT_READY;
    return gx_host_task_done(stream->last) ? GX_SUCCESS : GX_NOT_READY;
}

static gx_code stream_id(gpuctx_stream handle, gx_id *id)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    GX_HOST_TRY(gx_host_allow_uncaptured(stream));
    *id = stream->id;
    return GX_SUCCESS;
}

static gx_code find_context(gpuctx_stream handle, gx_host_context **context)
{
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    *context = stream->context;
    return gx_host_allow_implicit(stream);
}

static gx_code stream_context(gpuctx_stream handle, gx_driver_context *context)
{
    GX_HOST_LOCKED();
    gx_host_context *found;
    GX_HOST_TRY(find_context(handle, &found));
    if (found->kind == GX_HOST_GREEN && !gx_host_is_default_stream(handle) &&
        !gx_host_has_feature(GX_HOST_GREEN_STREAM_CONTEXT))
        return GX_NOT_SUPPORTED;
    *context = (gx_driver_context)found;
    return GX_SUCCESS;
}

static gx_code stream_green_context(gpuctx_stream handle, gx_driver_context *green)
{
    GX_HOST_LOCKED();
    gx_host_context *found;
    GX_HOST_TRY(find_context(handle, &found));
    *green = found->kind == GX_HOST_GREEN ? (gx_driver_context)found : NULL;
    return GX_SUCCESS;
}

static gx_code stream_flags(gpuctx_stream handle, unsigned *flags)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    *flags = !stream->blocking && !stream->legacy;
    return GX_SUCCESS;
}

static gx_code launch_host(gpuctx_stream handle, void (*fn)(void *arg), void *arg)
{
    if (!fn)
        return GX_INVALID_VALUE;
    GX_HOST_LOCKED();
    return gx_host_enqueue(handle, &(gx_host_work){.kind = GX_HOST_CALL, .fn = fn, .arg = arg});
}

static gx_code launch_kernel(const gpuctx_launch *launch, gpuctx_stream handle)
{
    gx_host_work work;
    GX_HOST_TRY(gx_host_work_of_launch(launch, &work));
    GX_HOST_LOCKED();
    gx_code code = gx_host_enqueue(handle, &work);
    gx_host_work_drop(&work);
    return code;
}

static const char *kernel_name(const gpuctx_launch *launch)
{
    return launch->host->name;
}

static gx_code kernel_cluster(const gpuctx_launch *launch, int device, int *width)
{
    (void)launch, (void)device;
    *width = 0;
    return GX_SUCCESS;
}

static gx_code kernel_needs(const gpuctx_launch *launch, int device, int *constant_bytes,
                            int *stack_bytes)
{
    (void)launch, (void)device;
    *constant_bytes = *stack_bytes = 0;
    return GX_SUCCESS;
}

void gx_host_add_streams(gx_backend *table)
{
    table->stream_create = stream_create;
    table->stream_destroy = stream_destroy;
    table->stream_sync = stream_sync;
    table->context_sync = context_sync;
    table->stream_query = stream_query;
    table->stream_id = stream_id;
    table->stream_context = stream_context;
    table->stream_green_context = stream_green_context;
    table->stream_flags = stream_flags;
    table->launch_host = launch_host;
    table->launch = launch_kernel;
    table->kernel_name = kernel_name;
    table->kernel_cluster = kernel_cluster;
    table->kernel_needs = kernel_needs;
}
