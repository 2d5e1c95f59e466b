#include "base/trace.h"
#include "device/guard.h"
#include "device/runtime.h"
#include "heap/graph_memory.h"
#include "heap/heaps.h"
#include "heap/idle.h"
#include "pool/branches.h"
#include "pool/debug.h"
#include "pool/graph_group.h"
#include "pool/oom.h"
#include "pool/search.h"
#include "stores/refill.h"

GX_THREAD_LOCAL gx_id gx_capture_to_outlast;

/* A pinned cache tries its context's own freed blocks before it lets the heap grow, unless they are
 * so few that it would soon need the next fence. */
static gpuctx_status from_pinned_frees(const gx_site *site, gx_request *request, gx_block **block)
{
    gx_pinned_frees_advance(site->pinned_frees, GX_POLL, site->cache);
    if ((*block = gx_cache_take(site->cache, request)))
        return GPUCTX_OK;
    gx_block *span = NULL;
    GX_TRY(gx_heap_try_idle(site->cache->store.heap, request, &span));
    if (span)
        return gx_cache_refill(site->cache, request, span, block);
    if (gx_store_cached(&site->pinned_frees->store) < GX_LEAST_BYTES_PER_DEFERRAL)
        return GPUCTX_OK;
    gx_pinned_frees_advance(site->pinned_frees, GX_FENCE_AND_POLL, site->cache);
    *block = gx_cache_take(site->cache, request);
    return GPUCTX_OK;
}

static gpuctx_status from_cache(const gx_site *site, gx_request *request, gx_block **block)
{
    gx_cache *cache = gx_cache_for(site->cache, request->size);
    while (!*block && !(*block = gx_cache_take(cache, request))) {
        if (site->pinned_frees)
            GX_TRY(from_pinned_frees(site, request, block));
        if (*block)
            break;
        gx_block *span = NULL;
        GX_TRY(gx_search(cache->store.heap, &cache->store, request, &span));
        GX_TRY(gx_cache_refill(cache, request, span, block));
    }
    return GPUCTX_OK;
}

static bool shares_with_temporaries(const gx_site *site, const gx_heap *heap)
{
    return site->graph && !heap->pinned && site->graph->capture != gx_capture_to_outlast;
}

static gx_graph_group *group_of(const gx_site *site, const gx_heap *heap)
{
    return shares_with_temporaries(site, heap) ? site->graph->group : NULL;
}

/* Only idle memory will do: a graph may be launched on any stream, at any time. */
static gpuctx_status from_heap(gx_heap *heap, const gx_site *site, gx_request *request,
                               gx_block **block)
{
    if (shares_with_temporaries(site, heap))
        GX_TRY(gx_branch_take(site->graph, heap, request, block));
    if (*block)
        return GPUCTX_OK;
    request->stream = NULL;
    if (group_of(site, heap)) {
        GX_TRY(gx_graph_group_take(group_of(site, heap), heap, request, block));
    } else {
        GX_TRY(gx_search(heap, NULL, request, block));
        gx_heap_retain(heap, *block);
    }
    if (!heap->pinned)
        (void)gx_stores_sample(heap, NULL);
    return GPUCTX_OK;
}

static gpuctx_status first_dependencies(const gx_site *site, gx_graph_group *group,
                                        gx_dependency **list)
{
    if (group)
        GX_TRY(gx_dependencies_push(list, gx_on_graph(&group->memory)));
    if (!site->graph)
        return GPUCTX_OK;
    GX_TRY(gx_dependencies_push(list, gx_on_graph(site->graph)));
    (*list)->on_graph.born_there = true;
    return GPUCTX_OK;
}

static void drop_unless_taken(gx_dependency *const *list)
{
    gx_dependencies_drop(*list);
}

gpuctx_status gx_allocate(const gx_site *site, bool pinned, size_t bytes, size_t alignment,
                          void **ptr)
{
    GX_TRY(gx_unless_lost(site->device, gx_check_size(bytes)));
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(site->device, pinned, &heap));
    size_t padded = gx_debug && !site->graph ? bytes + GX_GUARD_BYTES : bytes;
    size_t size = site->fresh ? gx_round_up(bytes, GX_PAGE_BYTES) : gx_block_size(pinned, padded);
    gx_request request = {.size = size,
                          .alignment = gx_max(alignment, gx_block_alignment(size)),
                          .stream = pinned || gx_debug ? NULL : site->streams[0],
                          .named = {site->lanes[0], site->lanes[1]},
                          .fresh = site->fresh,
                          .no_wait = site->no_wait};
    gx_dependency *dependencies __attribute__((cleanup(drop_unless_taken))) = NULL;
    gx_graph_group *group = group_of(site, heap);
    gx_block *block = NULL;
    size_t held = gx_peek(heap->held);
    GX_TRY(first_dependencies(site, group, &dependencies));
    GX_TRY(site->cache && !site->graph && gx_is_cacheable(pinned, size)
               ? from_cache(site, &request, &block)
               : from_heap(heap, site, &request, &block));
    /* The peak that made the pool grow now includes this block. */
    if (!pinned && gx_peek(heap->held) > held)
        (void)gx_stores_sample(heap, NULL);
    GX_ASSERT(gx_state_of(block) == GX_RETAINED && gx_peek(block->size) == size);
    GX_ASSERT(gx_peek(block->start) % request.alignment == 0);
    /* An empty list keeps an exported block out of every cache. */
    bool has_list = dependencies || site->fresh;
    if (has_list)
        gx_block_dependencies_begin(block, dependencies);
    dependencies = NULL;
    block->guarded = false;
    block->bin = (uint16_t)gx_class_of(size).index;
    gx_block_make_live(block,
                       gx_live_owner(heap) | (has_list ? GX_HAS_DEPENDENCIES : 0) |
                           (site->internal ? GX_INTERNAL : 0),
                       bytes, site->context, site->home);
    gx_oom_count_block(heap, block, -1);
    if (group)
        group->borrowed++;
    if (gx_debug && !site->fresh)
        gx_debug_hand_out(site, heap, block);
    if (gx_tracing)
        gx_trace_alloc(site->context, site->device->index, pinned, gx_block_ptr(block), bytes,
                       gx_max(alignment, GX_GRANULE));
    *ptr = gx_block_ptr(block);
    return GPUCTX_OK;
}
