#include "pool/oom.h"

#include "base/process.h"
#include "device/guard.h"
#include "device/runtime.h"
#include "device/stream_pool.h"
#include "heap/heaps.h"
#include "pool/store.h"

#include <gpuctx/adapters.h>
#include <gpuctx/library.h>
#include <gpuctx/pool.h>
#include <stdio.h>

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);

static struct handler {
    gpuctx_oom_callback callback;
    void *user;
} installed;

static atomic_bool has_callback;
static GX_THREAD_LOCAL gx_tries *trying;

static _Atomic(gpuctx_adapter_reclaimer) reclaimer;

void gpuctx_adapter_set_reclaimer(gpuctx_adapter_reclaimer reclaim)
{
    reclaimer = reclaim;
}

bool gx_reclaimer_run(gx_device *device)
{
    gpuctx_adapter_reclaimer reclaim = reclaimer;
    if (!reclaim || !device->context_id || device->lost)
        return false;
    GX_KEEP_ERROR();
    return !gx_capture_is_seen(device) && reclaim(device->index);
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

static size_t device_free_bytes(gx_device *device)
{
    size_t free_bytes = 0;
    return gx_device_free_bytes(device, &free_bytes) == GX_SUCCESS ? free_bytes : 0;
}

bool gx_tries_are_needed(void)
{
    return gx_peek(has_callback) && !trying;
}

void gx_tries_begin(gx_tries *tries)
{
    GX_ASSERT(!trying);
    trying = tries;
}

void gx_tries_end(const gx_tries *tries)
{
    GX_ASSERT(trying == tries && !tries->in_callback);
    trying = NULL;
}

void gx_oom_note_end(const void *object)
{
    if (trying && trying->in_callback && trying->named == object)
        trying->named_has_ended = true;
}

void gx_oom_count_block(const gx_heap *heap, const gx_block *block, int sign)
{
    if (trying && trying->in_callback && trying->device == heap->device && !heap->pinned)
        trying->freed_bytes += sign * (int64_t)gx_peek(block->size);
}

/* A graph's blocks come back after its last replay, on whichever thread notices. */
void gx_oom_count_graph(const gx_device *device, int sign)
{
    if (trying && trying->in_callback && trying->device == device)
        trying->freed_graphs += sign;
}

typedef struct totals {
    size_t live, held, free_on_device;
} totals;

static gpuctx_status read_totals(gx_device *device, totals *now)
{
    GX_PASSIVE_CALL();
    gx_heap *heap = gx_this_call.counter ? gx_heap_if_made(device->index, false) : NULL;
    *now = heap ? (totals){gx_stores_sample(heap, NULL), heap->held, device_free_bytes(device)}
                : (totals){0};
    return GPUCTX_OK;
}

/* What it has other threads or the driver free shows only in the totals. Other processes move the
 * device's free bytes too, so those count only if they were short; other threads may already have
 * moved them into the pool. */
static bool has_freed(const gx_tries *tries, totals before)
{
    totals now = before;
    if (tries->freed_bytes > 0 || tries->freed_graphs > 0)
        return true;
    (void)read_totals(tries->device, &now);
    return now.live < before.live ||
           (before.free_on_device < tries->size + 2 * GX_PAGE_BYTES &&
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
    trying->in_callback = false;
}

static int call(struct handler handler, gx_tries *tries)
{
    surroundings before __attribute__((cleanup(put_back))) = {.call_name = gx_call_name};
    GX_INSIST(gx_driver.context_get_current(&before.current));
    gx_call_name = NULL;
    tries->freed_bytes = tries->freed_graphs = 0;
    tries->in_callback = true;
    gx_warm_paths_suspend();
    return handler.callback(tries->device->index, tries->size, handler.user);
}

bool gx_tries_go_on(gx_tries *tries, gpuctx_status *status)
{
    struct handler handler = current_handler();
    totals before = {0};
    if (*status != GPUCTX_ERR_NO_MEMORY || !tries->device || tries->exhausted ||
        !handler.callback || read_totals(tries->device, &before) != GPUCTX_OK)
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
    tries->device = NULL;
    return true;
}

static void note_refusal(const gx_heap *heap, size_t size)
{
    if (!trying || trying->in_callback || heap->pinned)
        return;
    trying->device = heap->device;
    trying->size = size;
}

size_t gx_live_in_budget(const gx_heap *heap)
{
    size_t live = 0;
    GX_FOR_EACH_SHARING (each, heap)
        live += gx_stores_sample(each, NULL);
    return live;
}

static gpuctx_status describe_shortage(gx_heap *heap, size_t size)
{
    size_t live = gx_live_in_budget(heap);
    size_t limit = gx_heap_limit(heap);
    gx_size_text limit_text = limit == SIZE_MAX ? (gx_size_text){"none"} : gx_size(limit);
    if (heap->pinned)
        return gx_fail(
            GPUCTX_ERR_NO_MEMORY,
            "out of pinned memory: asked %s (%zu bytes), live %s, held %s, pinned_limit %s; "
            "free some blocks, call gpuctx_trim for idle ones, or raise the limit",
            gx_size(size).text, size, gx_size(live).text, gx_size(heap->budget->held).text,
            limit_text.text);
    return gx_fail(GPUCTX_ERR_NO_MEMORY,
                   "out of memory on device %d: asked %s (%zu bytes), live %s, held %s, "
                   "device_limit %s, free on the device %s; free some blocks%s",
                   heap->device->index, gx_size(size).text, size, gx_size(live).text,
                   gx_size(heap->held).text, limit_text.text,
                   gx_size(device_free_bytes(heap->device)).text,
                   limit == SIZE_MAX ? "" : " or raise the limit");
}

gpuctx_status gx_fail_out_of_memory(gx_heap *heap, size_t size)
{
    note_refusal(heap, size);
    return gx_unless_lost(heap->device, describe_shortage(heap, size));
}

gpuctx_status gx_fail_out_of_addresses(const gx_heap *heap, size_t size)
{
    note_refusal(heap, size);
    gpuctx_status status =
        gx_fail(GPUCTX_ERR_NO_MEMORY,
                "the process has no address space left for %s of %s memory; raise `ulimit -v`",
                gx_size(size).text, gx_heap_kind(heap));
    return gx_unless_lost(heap->device, status);
}

gpuctx_status gx_fail_sealed(const gx_heap *heap, size_t size)
{
    gpuctx_status status =
        gx_fail(GPUCTX_ERR_STATE,
                "device %d is sealed, and %s of %s memory would have to come from the driver; "
                "warm up or reserve more before sealing",
                heap->device->index, gx_size(size).text, gx_heap_kind(heap));
    return gx_unless_lost(heap->device, status);
}
