#include "pool/oom.h"

#include "device/guard.h"
#include "device/stream_pool.h"
#include "heap/heaps.h"
#include "stores/store.h"

#include <gpuctx/adapters.h>

GX_THREAD_LOCAL gx_refusal *gx_refusal_watched;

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

size_t gx_free_on_device(gx_device *device)
{
    size_t free_bytes = 0;
    return gx_device_free_bytes(device, &free_bytes) == GX_SUCCESS ? free_bytes : 0;
}

void gx_oom_count_block(const gx_heap *heap, const gx_block *block, int sign)
{
    if (gx_refusal_watched && gx_refusal_watched->in_callback &&
        gx_refusal_watched->device == heap->device && !heap->pinned)
        gx_refusal_watched->freed_bytes += sign * (int64_t)gx_peek(block->size);
}

static void note_refusal(const gx_heap *heap, size_t size)
{
    if (!gx_refusal_watched || gx_refusal_watched->in_callback || heap->pinned)
        return;
    gx_refusal_watched->device = heap->device;
    gx_refusal_watched->size = size;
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
                   gx_size(gx_free_on_device(heap->device)).text,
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
