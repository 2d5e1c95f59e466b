#include "pool/oom.h"

#include "base/in_use.h"
#include "base/lock.h"
#include "base/process.h"
#include "device/guard.h"
#include "device/stream_pool.h"
#include "heap/heaps.h"
#include "pool/store.h"

#include <gpuctx/adapters.h>
#include <gpuctx/pool.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static struct handler {
    gpuctx_oom_callback callback;
    void *user;
} installed;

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

/* One call of the callback. */
typedef struct run {
    gx_heap *heap;
    int64_t freed_bytes, freed_graphs; /* by this thread, less what it has made */
    gx_interruption interruption;
    gx_driver_context current;
} run;

static GX_THREAD_LOCAL run *running;

void gx_oom_count_block(const gx_heap *heap, const gx_block *block, int sign)
{
    if (running && running->heap == heap)
        running->freed_bytes += sign * (int64_t)gx_peek(block->size);
}

/* A graph's blocks come back after its last replay, on whichever thread notices. */
void gx_oom_count_graph(const gx_device *device, int sign)
{
    if (running && running->heap->device == device)
        running->freed_graphs += sign;
}

static void end_run(run *const *ending)
{
    /* The interrupted call may have selected a device for its driver calls. */
    if ((*ending)->current)
        GX_INSIST(gx_driver.context_set_current((*ending)->current));
    gx_warm_paths_resume();
    gx_call_name = (*ending)->interruption.call_name;
    gx_interrupted = NULL;
    running = NULL;
}

static int call(struct handler handler, size_t size, run *self)
{
    run *ending __attribute__((cleanup(end_run), unused)) = self;
    GX_INSIST(gx_driver.context_get_current(&self->current));
    self->interruption = (gx_interruption){gx_innermost_in_use, gx_call_name};
    running = self;
    gx_interrupted = &self->interruption;
    gx_call_name = NULL; /* the callback's calls fail under their own names */
    gx_warm_paths_suspend();
    return handler.callback(self->heap->device->index, size, handler.user);
}

bool gx_oom_callback_run(gx_heap *heap, size_t size, bool *exhausted)
{
    struct handler handler = current_handler();
    /* An allocation inside the callback must not call it again. */
    if (!handler.callback || heap->pinned || running || *exhausted)
        return false;
    if (gx_unless_lost(heap->device, GPUCTX_ERR_NO_MEMORY) == GPUCTX_ERR_DEVICE_LOST)
        return false;
    size_t live = gx_stores_sample(heap, NULL);
    size_t held = heap->held;
    size_t free_bytes = device_free_bytes(heap->device);
    run self = {.heap = heap};
    int again = call(handler, size, &self);
    if (self.freed_bytes > 0 || self.freed_graphs > 0)
        return again;
    /* What it has other threads or the driver free shows only in the totals. Other processes move
     * the device's free bytes too, so those count only if they were short; other threads may
     * already have moved them into the pool. */
    size_t free_now = device_free_bytes(heap->device);
    bool relieved_device =
        free_bytes < size + 2 * GX_PAGE_BYTES && free_now + heap->held > free_bytes + held;
    *exhausted = gx_stores_sample(heap, NULL) >= live && !relieved_device;
    return again;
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
    return gx_unless_lost(heap->device, describe_shortage(heap, size));
}

gpuctx_status gx_fail_out_of_addresses(const gx_heap *heap, size_t size)
{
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
