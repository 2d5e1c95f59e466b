#include "base/trace.h"
#include "device/runtime.h"
#include "heap/graph_memory.h"
#include "pool/debug.h"
#include "pool/search.h"
#include "pool/site.h"

/* A pinned cache tries its context's own freed blocks before it lets the heap grow. */
static gpuctx_status from_quarantine(const gx_site *site, gx_request *request, gx_block **block)
{
    gx_pinned_frees *pinned_frees = site->pinned_frees;
    gx_store_note_miss(&pinned_frees->store);
    gx_pinned_frees_advance(pinned_frees, GX_POLL, site->cache);
    GX_TRY(gx_cache_search(site->cache, request, block));
    if (!*block)
        GX_TRY(gx_cache_refill(site->cache, request, gx_heap_take_idle, block));
    if (*block)
        return GPUCTX_OK;
    gx_pinned_frees_advance(pinned_frees, GX_FENCE_AND_POLL, site->cache);
    return gx_cache_search(site->cache, request, block);
}

/* Pinned slabs stay until a trim, so a size that keeps rising must not leave one for each step. */
static void add_headroom(const gx_cache *cache, gx_request *request)
{
    const gx_heap *heap = cache->store.heap;
    request->roomy = heap->pinned && request->size > gx_largest_class(true) &&
                     gx_peek(cache->arena.bytes) >= request->size &&
                     gx_heap_limit(heap) == SIZE_MAX;
    if (request->roomy)
        request->chunk = gx_round_up(request->size + request->size / 2, GX_LARGE_UNIT);
}

static gpuctx_status from_cache(const gx_site *site, gx_request *request, gx_block **block)
{
    GX_TRY(gx_cache_search(site->cache, request, block));
    if (!*block && site->pinned_frees)
        GX_TRY(from_quarantine(site, request, block));
    while (!*block) {
        add_headroom(site->cache, request);
        GX_TRY(gx_cache_refill(site->cache, request, gx_heap_supply, block));
        if (!*block)
            GX_TRY(gx_cache_search(site->cache, request, block));
    }
    return GPUCTX_OK;
}

/* Only idle memory will do: a graph may be launched on any stream, at any time. */
static gpuctx_status from_heap(gx_heap *heap, const gx_site *site, gx_request *request,
                               gx_block **block)
{
    if (site->scope && !heap->pinned)
        GX_TRY(gx_graph_memory_take(site->scope, request, block));
    if (*block)
        return GPUCTX_OK;
    request->stream = NULL;
    request->stream_on_demand = false;
    GX_TRY(gx_heap_supply(heap, request, block));
    heap->live += (long)request->size;
    if (!heap->pinned)
        (void)gx_stores_sample(heap, NULL);
    return GPUCTX_OK;
}

gpuctx_status gx_allocate(const gx_site *site, bool pinned, size_t bytes, size_t alignment,
                          void **ptr)
{
    GX_TRY(gx_check_size(bytes));
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(site->device, pinned, &heap));
    size_t padded = gx_debug && !site->scope ? bytes + GX_GUARD_BYTES : bytes;
    size_t size = gx_block_size(pinned, padded);
    gx_request request = {.size = size,
                          .alignment = gx_max(alignment, gx_block_alignment(size)),
                          .stream = pinned || gx_debug ? NULL : site->streams[0],
                          .stream_on_demand = site->stream_on_demand && !gx_debug,
                          .no_wait = site->no_wait};
    gx_dependency *holds = NULL;
    if (site->scope)
        GX_TRY(
            gx_dependencies_add(&holds, (gx_dependency){.scope = gx_graph_memory_share(site->scope),
                                                        .born_there = true}));
    gx_block *block = NULL;
    size_t held = gx_peek(heap->held);
    gpuctx_status status = site->cache && !site->scope ? from_cache(site, &request, &block)
                                                       : from_heap(heap, site, &request, &block);
    if (status != GPUCTX_OK) {
        gx_dependencies_drop(holds);
        return status;
    }
    /* A pool that grows is usually at a peak, which may be over before anyone looks. */
    if (!pinned && gx_peek(heap->held) > held)
        (void)gx_stores_sample(heap, NULL);
    block->holds = holds;
    block->guarded = false;
    block->bin = (uint16_t)gx_class_of(size).index;
    gx_block_make_live(block,
                       (uintptr_t)heap | GX_LIVE | (holds ? GX_HAS_DEPENDENCIES : 0) |
                           (site->internal ? GX_INTERNAL : 0),
                       bytes, site->context);
    if (gx_debug)
        gx_debug_hand_out(site, heap, block);
    if (gx_tracing)
        gx_trace_alloc(site->context, site->device->index, pinned, gx_block_ptr(block), bytes,
                       gx_max(alignment, GX_GRANULE));
    *ptr = gx_block_ptr(block);
    return GPUCTX_OK;
}
