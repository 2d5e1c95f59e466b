#include "context/retry.h"

#include "base/process.h"
#include "device/guard.h"
#include "device/runtime.h"
#include "heap/heaps.h"
#include "stores/store.h"

#include <gpuctx/library.h>
#include <gpuctx/pool.h>
#include <stdio.h>

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);

static struct handler {
    gpuctx_oom_callback callback;
    void *user;
} installed;

static atomic_bool has_callback;

/* NULL outside a call that has begun its tries. */
static gx_tries *trying(void)
{
    return gx_refusal_watched ? GX_CONTAINER(gx_refusal_watched, gx_tries, refusal) : NULL;
}

gpuctx_status gpuctx_set_oom_callback(gpuctx_oom_callback callback, void *user)
{
    GX_PLAIN_CALL();
    GX_LOCKED(&lock);
    installed = (struct handler){callback, user};
    has_callback = callback != NULL;
    return GPUCTX_OK;
}

static struct handler current_handler(void)
{
    GX_LOCKED(&lock);
    return installed;
}

bool gx_tries_are_needed(void)
{
    return gx_peek(has_callback) && !trying();
}

void gx_tries_begin(gx_tries *tries)
{
    GX_ASSERT(!trying());
    gx_refusal_watched = &tries->refusal;
}

void gx_tries_end(const gx_tries *tries)
{
    GX_ASSERT(trying() == tries && !tries->refusal.in_callback);
    gx_refusal_watched = NULL;
}

void gx_oom_note_end(const void *object)
{
    if (trying() && trying()->refusal.in_callback && trying()->named == object)
        trying()->named_has_ended = true;
}

/* A graph's blocks come back after its last replay, on whichever thread notices. */
void gx_oom_count_graph(const gx_device *device, int sign)
{
    if (trying() && trying()->refusal.in_callback && trying()->refusal.device == device)
        trying()->freed_graphs += sign;
}

typedef struct totals {
    size_t live, held, free_on_device;
} totals;

static gpuctx_status read_totals(gx_device *device, totals *now)
{
    GX_PASSIVE_CALL();
    gx_heap *heap = gx_this_call.counter ? gx_heap_if_made(device->index, false) : NULL;
    *now = heap ? (totals){gx_stores_sample(heap, NULL), heap->held, gx_free_on_device(device)}
                : (totals){0};
    return GPUCTX_OK;
}

/* What it has other threads or the driver free shows only in the totals. Other processes move the
 * device's free bytes too, so those count only if they were short; other threads may already have
 * moved them into the pool. */
static bool has_freed(const gx_tries *tries, totals before)
{
    totals now = before;
    if (tries->refusal.freed_bytes > 0 || tries->freed_graphs > 0)
        return true;
    (void)read_totals(tries->refusal.device, &now);
    return now.live < before.live ||
           (before.free_on_device < tries->refusal.size + 2 * GX_PAGE_BYTES &&
            now.free_on_device + now.held > before.free_on_device + before.held);
}

/* What the caller has around the callback, which may throw. */
typedef struct surroundings {
    gx_driver_context current;
    const char *call_name; /* of a call that runs the user's code, as an attachment's `create` */
} surroundings;

static void put_back(const surroundings *before)
{
    if (before->current)
        GX_INSIST(gx_driver.context_set_current(before->current));
    gx_warm_paths_resume();
    gx_call_name = before->call_name;
    trying()->refusal.in_callback = false;
}

static int call(struct handler handler, gx_tries *tries)
{
    surroundings before __attribute__((cleanup(put_back))) = {.call_name = gx_call_name};
    GX_INSIST(gx_driver.context_get_current(&before.current));
    gx_call_name = NULL;
    tries->refusal.freed_bytes = tries->freed_graphs = 0;
    tries->refusal.in_callback = true;
    gx_warm_paths_suspend();
    return handler.callback(tries->refusal.device->index, tries->refusal.size, handler.user);
}

bool gx_tries_go_on(gx_tries *tries, gpuctx_status *status)
{
    struct handler handler = current_handler();
    totals before = {0};
    if (*status != GPUCTX_ERR_NO_MEMORY || !tries->refusal.device || tries->exhausted ||
        !handler.callback || read_totals(tries->refusal.device, &before) != GPUCTX_OK)
        return false;
    char refusal[GX_MESSAGE_BYTES];
    (void)snprintf(refusal, sizeof refusal, "%s", gpuctx_last_error());
    bool again = call(handler, tries);
    if (!again || tries->named_has_ended) {
        *status = gpuctx_fail(*status, 0, "%s%s", refusal,
                              again ? "; the callback has ended what the call names" : "");
        return false;
    }
    tries->exhausted = !has_freed(tries, before);
    tries->refusal.device = NULL;
    return true;
}
