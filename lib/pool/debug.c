#include "pool/debug.h"

#include "base/wait.h"
#include "device/guard.h"
#include "device/last_resort.h"
#include "device/stream_pool.h"
#include "heap/heaps.h"

#include <stdio.h>
#include <string.h>

enum { GUARD = 0xFD, POISON = 0xDD, LEAKS_LISTED = 20 };

static void annotate(const gx_heap *heap, const gx_block *block, size_t bytes)
{
    if (!heap->pinned && block->segment->annotation)
        gx_driver.annotate_block(block->segment->annotation, gx_block_ptr(block), bytes);
}

static void forget(const gx_heap *heap, const gx_block *block)
{
    if (!heap->pinned && block->segment->annotation)
        gx_driver.forget_block(gx_block_ptr(block));
}

static char *guard_of(const gx_block *block)
{
    return (char *)gx_block_ptr(block) + gx_peek(block->bytes);
}

static gpuctx_status sync_stream(gx_device *device, gpuctx_stream stream)
{
    GX_ON_DEVICE(device);
    return gx_check(device, gx_driver.stream_sync(stream), "checking a block");
}

gpuctx_status gx_debug_read(gx_device *device, gpuctx_stream stream, void *dst, const void *src,
                            size_t bytes)
{
    GX_ON_DEVICE(device);
    GX_TRY(gx_check(device, gx_driver.copy(dst, src, bytes, stream), "checking a block"));
    /* Nothing that can fail stands between the copy and the wait: `dst` is on a stack. */
    return gx_check(device, GX_TWICE(gx_driver.stream_sync(stream)), "checking a block");
}

static gpuctx_status fill_now(const gx_heap *heap, void *ptr, int byte, size_t bytes)
{
    if (!heap->pinned)
        return gx_fill_aside(heap->device, ptr, byte, bytes);
    memset(ptr, byte, bytes);
    return GPUCTX_OK;
}

void gx_debug_hand_out(const gx_site *site, const gx_heap *heap, gx_block *block)
{
    GX_ON_DEVICE_IF_POSSIBLE(heap->device);
    if (!site->graph) {
        annotate(heap, block, gx_peek(block->size));
        /* Not on the caller's stream: any context may free a block that no work has used. */
        block->guarded = fill_now(heap, guard_of(block), GUARD, GX_GUARD_BYTES) == GPUCTX_OK;
        forget(heap, block);
    }
    annotate(heap, block, gx_peek(block->bytes));
}

/* GPUCTX_NOT_READY if a graph may still use the block, or a capture keeps us from waiting. */
static gpuctx_status wait_for_users(const gx_site *site, gx_block *block)
{
    if (site->graph)
        return GPUCTX_NOT_READY;
    for (int i = 0; i < 2; i++)
        if (site->streams[i])
            GX_TRY(gx_stream_is_usable(site->device, site->streams[i])
                       ? sync_stream(site->device, site->streams[i])
                       : GPUCTX_NOT_READY);
    if (!(block->owner & GX_HAS_DEPENDENCIES))
        return GPUCTX_OK;
    GX_LOCKED(gx_block_dependencies_lock(block));
    GX_TRY(gx_dependencies_close(&block->dependencies));
    for (const gx_dependency *each = block->dependencies; each; each = each->next)
        if (gx_graph_of(each) && !gx_graph_of(each)->ended)
            return GPUCTX_NOT_READY;
    gx_dependencies_post(block->dependencies);
    (void)gx_lanes_insist(UINT64_MAX);
    if (gx_dependencies_are_stuck(block->dependencies))
        return GPUCTX_NOT_READY;
    uint64_t start = gx_now_ns();
    gpuctx_status status;
    while ((status = gx_dependencies_poll(block->dependencies)) == GPUCTX_NOT_READY)
        gx_doze(gx_now_ns() - start);
    return status;
}

static gpuctx_status read_guard(const gx_heap *heap, const gx_block *block, unsigned char *guard)
{
    if (heap->pinned) {
        memcpy(guard, guard_of(block), GX_GUARD_BYTES);
        return GPUCTX_OK;
    }
    gx_stream *stream = NULL;
    GX_TRY(gx_stream_take(heap->device, GPUCTX_SPECIAL, false, &stream));
    gpuctx_status status =
        gx_debug_read(heap->device, stream->handle, guard, guard_of(block), GX_GUARD_BYTES);
    gx_stream_give(stream);
    return status;
}

static gpuctx_status check_guard(const gx_heap *heap, const gx_block *block, bool print)
{
    unsigned char guard[GX_GUARD_BYTES];
    GX_TRY(read_guard(heap, block, guard));
    for (size_t i = 0; i < sizeof guard; i++) {
        if (guard[i] == GUARD)
            continue;
        GX_TRY(fill_now(heap, guard_of(block), GUARD, sizeof guard));
        char cause[200];
        (void)snprintf(cause, sizeof cause,
                       "the guard bytes of the %s block at %p are broken: it has %zu bytes, and "
                       "byte %zu was written",
                       gx_heap_kind(heap), gx_block_ptr(block), gx_peek(block->bytes),
                       gx_peek(block->bytes) + i);
        if (print)
            (void)fprintf(stderr, "libgpuctx: %s\n", cause);
        return gx_fail(GPUCTX_ERR_INVALID, "%s", cause);
    }
    return GPUCTX_OK;
}

gpuctx_status gx_debug_take_back(const gx_site *site, const gx_heap *heap, gx_block *block,
                                 bool *idle)
{
    GX_ON_DEVICE_IF_POSSIBLE(heap->device);
    gpuctx_status status = heap->device->lost ? GPUCTX_NOT_READY : wait_for_users(site, block);
    forget(heap, block);
    annotate(heap, block, gx_peek(block->size));
    /* A graph's block stays annotated: its replays are still to come. */
    if (status == GPUCTX_NOT_READY)
        return GPUCTX_OK;
    if (status == GPUCTX_OK && block->guarded)
        status = check_guard(heap, block, site->internal);
    *idle = status == GPUCTX_OK;
    if (*idle)
        (void)fill_now(heap, gx_block_ptr(block), POISON, gx_peek(block->size));
    forget(heap, block);
    if (status == GPUCTX_OK || site->internal)
        return GPUCTX_OK;
    annotate(heap, block, gx_peek(block->bytes));
    return status;
}

typedef struct leaks {
    size_t count, bytes;
} leaks;

static void report_leak(gx_block *block, uintptr_t owner, void *arg)
{
    leaks *total = arg;
    const gx_heap *heap = gx_owner_heap(owner);
    total->bytes += gx_peek(block->bytes);
    if (total->count++ < LEAKS_LISTED)
        (void)fprintf(stderr,
                      "libgpuctx: leak: %zu bytes of %s memory at %p, device %d, context %u\n",
                      gx_peek(block->bytes), gx_heap_kind(heap), gx_block_ptr(block),
                      heap->device->index, gx_peek(block->context));
}

void gx_debug_report_leaks(void)
{
    leaks total = {0, 0};
    gx_blocks_visit(false, report_leak, &total);
    if (total.count)
        (void)fprintf(stderr, "libgpuctx: %zu blocks leaked at shutdown, %s in all\n", total.count,
                      gx_size(total.bytes).text);
}

gpuctx_status gx_pools_check(void)
{
    GX_FOR_EACH_HEAP (heap)
        GX_TRY(gx_stores_check(heap));
    return GPUCTX_OK;
}
