#include "device/origin.h"

#include "base/lock.h"
#include "base/wait.h"
#include "device/follower.h"
#include "device/guard.h"

#include <stdlib.h>

enum { BUCKETS = 256 };

typedef struct record {
    struct record *next;
    gx_origin origin;
    gx_device *device;
    uint64_t generation;
    gpuctx_stream streams[2];
    gx_fence *last_fence;   /* in place of the streams of one that is closed */
    atomic_bool closed;     /* any thread may then end it */
    _Atomic unsigned users; /* that are touching its streams without the lock */
} record;

typedef struct bucket {
    _Alignas(64) pthread_mutex_t lock;
    record *first;
} bucket;

static bucket buckets[] = {[0 ... BUCKETS - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};

static bucket *bucket_of(gx_origin origin)
{
    return &buckets[origin % BUCKETS];
}

/* The bucket's lock is held. It points to NULL if there is no such record. */
static record **link_to(gx_origin origin)
{
    record **link = &bucket_of(origin)->first;
    while (*link && (*link)->origin != origin)
        link = &(*link)->next;
    return link;
}

/* What an origin is at one moment. Its streams stay alive until the view ends. */
typedef struct view {
    record *record;
    gx_device *device;
    uint64_t generation;
    gpuctx_stream streams[2];
    gx_fence *last_fence;
} view;

static view begin_view(gx_origin_use use)
{
    if (use.origin <= GX_MAX_DEVICES) {
        gx_device *device = &gx_devices[use.origin - 1];
        return (view){
            NULL, device, device->generation, {device->context_id ? GX_STREAM_LEGACY : NULL}, NULL};
    }
    GX_LOCKED(&bucket_of(use.origin)->lock);
    record *found = *link_to(use.origin);
    if (!found)
        return (view){0};
    found->users++;
    return (view){found,
                  found->device,
                  found->generation,
                  {found->streams[0], use.both_streams ? found->streams[1] : NULL},
                  found->last_fence ? gx_fence_share(found->last_fence) : NULL};
}

static void end_view(const view *seen)
{
    gx_fence_drop(seen->last_fence);
    if (seen->record)
        seen->record->users--;
}

#define VIEW(name, use) view name __attribute__((cleanup(end_view))) = begin_view(use)

static bool has_live_streams(const view *seen)
{
    return (seen->streams[0] || seen->streams[1]) && !seen->device->lost &&
           gx_device_unchanged(seen->device, seen->generation);
}

static void await_users(const record *self)
{
    for (uint64_t start = self->users ? gx_now_ns() : 0; self->users;)
        gx_pause(gx_now_ns() - start);
}

static void destroy(record *self)
{
    await_users(self);
    gx_fence_drop(self->last_fence);
    free(self);
}

/* Takes one closed origin out of the bucket: one that has passed, or any of this device. */
static record *take_closed(bucket *from, const gx_device *device)
{
    GX_LOCKED(&from->lock);
    for (record *each, **link = &from->first; (each = *link); link = &each->next) {
        if (!each->closed ||
            (device ? each->device != device : gx_fence_poll(each->last_fence) != GPUCTX_OK))
            continue;
        *link = each->next;
        return each;
    }
    return NULL;
}

gx_origin gx_origin_open(gx_device *device)
{
    static _Alignas(128) _Atomic gx_origin last = GX_MAX_DEVICES;
    record *made = malloc(sizeof *made);
    if (!made)
        return 0;
    *made = (record){.origin = ++last, .device = device, .generation = device->generation};
    bucket *home = bucket_of(made->origin);
    GX_LOCKED(&home->lock);
    made->next = home->first;
    home->first = made;
    return made->origin;
}

static record *change_stream(gx_origin origin, gpuctx_stream_kind kind, gpuctx_stream stream,
                             gx_fence *last_fence)
{
    GX_LOCKED(&bucket_of(origin)->lock);
    record *found = *link_to(origin);
    found->streams[kind] = stream;
    found->last_fence = last_fence;
    return found;
}

void gx_origin_set_stream(gx_origin origin, gpuctx_stream_kind kind, gpuctx_stream stream)
{
    if (origin)
        await_users(change_stream(origin, kind, stream, NULL));
}

static record *take(gx_origin origin)
{
    GX_LOCKED(&bucket_of(origin)->lock);
    record **link = link_to(origin);
    record *found = *link;
    *link = found->next;
    return found;
}

void gx_origin_close(gx_origin origin, bool idle)
{
    if (origin <= GX_MAX_DEVICES)
        return;
    gx_fence *fences[2] = {NULL};
    if (idle || !gx_origin_fence((gx_origin_use){origin, .both_streams = false}, fences) ||
        !fences[0]) {
        destroy(take(origin));
        return;
    }
    GX_KEEP_ERROR();
    for (record *over; (over = take_closed(bucket_of(origin), NULL));)
        destroy(over);
    record *self = change_stream(origin, GPUCTX_EXEC, NULL, fences[0]);
    await_users(self);
    self->closed = true;
}

bool gx_origin_is_gone(gx_origin origin)
{
    GX_LOCKED(&bucket_of(origin)->lock);
    return origin > GX_MAX_DEVICES && !*link_to(origin);
}

bool gx_origin_is_covered(gx_origin_use use, const gx_device *device,
                          const gpuctx_stream streams[2])
{
    VIEW(seen, use);
    for (int i = 0; i < 2; i++)
        if (seen.streams[i] && (seen.device != device ||
                                (seen.streams[i] != streams[0] && seen.streams[i] != streams[1])))
            return false;
    return !seen.last_fence || seen.last_fence->passed;
}

gx_id gx_origin_capture(gx_origin_use use)
{
    GX_KEEP_ERROR();
    VIEW(seen, use);
    gx_id capture = 0;
    for (int i = 0; i < 2 && !capture && has_live_streams(&seen); i++)
        (void)gx_stream_capture(seen.device, seen.streams[i], &capture);
    return capture;
}

static gpuctx_status fence_stream(gx_origin_use use, gx_device *device, gpuctx_stream stream,
                                  gx_fence **fence)
{
    gpuctx_stream follower =
        stream == GX_STREAM_LEGACY && !use.blocking_streams ? gx_follower(device) : NULL;
    if (follower && gx_fence_record(device, follower, fence) == GPUCTX_OK)
        return GPUCTX_OK;
    return gx_fence_unless_idle(device, stream, fence);
}

bool gx_origin_fence(gx_origin_use use, gx_fence *fences[2])
{
    GX_KEEP_ERROR();
    VIEW(seen, use);
    fences[0] = seen.last_fence ? gx_fence_share(seen.last_fence) : NULL;
    fences[1] = NULL;
    for (int i = 0; i < 2; i++) {
        if (!seen.streams[i] || !has_live_streams(&seen))
            continue;
        gpuctx_status status = fence_stream(use, seen.device, seen.streams[i], &fences[i]);
        if (status != GPUCTX_OK && status != GPUCTX_ERR_DEVICE_LOST) {
            gx_fence_drop(fences[0]);
            fences[0] = NULL;
            return false;
        }
    }
    return true;
}

bool gx_origin_await(gx_origin_use use)
{
    GX_KEEP_ERROR();
    VIEW(seen, use);
    if (seen.last_fence && gx_fence_poll(seen.last_fence) != GPUCTX_OK)
        return gx_event_await(seen.last_fence, "waiting for a stream") == GPUCTX_OK;
    if (!has_live_streams(&seen))
        return true;
    GX_ON_DEVICE_IF_POSSIBLE(seen.device);
    for (int i = 0; i < 2; i++) {
        gx_id capture = 0;
        if (seen.streams[i] &&
            (gx_stream_capture(seen.device, seen.streams[i], &capture) != GPUCTX_OK || capture ||
             gx_driver.stream_sync(seen.streams[i]) != GX_SUCCESS))
            return false;
    }
    return true;
}

/* Asking takes no lock of ours, so the bucket's may be held. */
static bool is_capturing(const record *self)
{
    int state = GX_CAPTURE_NONE;
    for (int i = 0; i < 2 && state == GX_CAPTURE_NONE; i++)
        if (!gx_is_default_stream(self->streams[i]) &&
            gx_device_unchanged(self->device, self->generation))
            (void)gx_driver.capture_status(self->streams[i], &state);
    return state != GX_CAPTURE_NONE;
}

bool gx_origins_capture(void)
{
    for (bucket *each = buckets; each < buckets + BUCKETS; each++) {
        GX_LOCKED(&each->lock);
        for (const record *self = each->first; self; self = self->next)
            if (is_capturing(self))
                return true;
    }
    return false;
}

void gx_origins_forget(const gx_device *device)
{
    for (bucket *each = buckets; each < buckets + BUCKETS; each++)
        for (record *closed; (closed = take_closed(each, device));)
            destroy(closed);
}
