#include "base/lock.h"
#include "base/trace.h"
#include "device/runtime.h"
#include "heap/graph_memory.h"
#include "pool/debug.h"
#include "pool/search.h"
#include "pool/site.h"

static gpuctx_status refuse_dead(const void *ptr)
{
    if (gx_heaps_contain(ptr))
        return gx_fail(GPUCTX_ERR_INVALID, "%p is not a live block: a double free?", ptr);
    return gx_fail(GPUCTX_ERR_INVALID,
                   "%p is a foreign pointer: it is not from this library's pools, "
                   "or is from before a shutdown or a reset",
                   ptr);
}

gpuctx_status gx_block_to_free(const void *ptr, bool pinned, bool internal, gx_block **block)
{
    uintptr_t owner = 0;
    gx_block *found = gx_map_find_live(ptr, &owner);
    if (!found)
        return refuse_dead(ptr);
    gx_heap *heap = gx_owner_heap(owner);
    if (!internal)
        GX_TRY(gx_device_notice_reset(heap->device));
    if (heap->dead)
        return refuse_dead(ptr);
    if (gx_block_ptr(found) != ptr)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%p is an interior pointer, %zu bytes into the block at %p", ptr,
                       (size_t)((uintptr_t)ptr - gx_peek(found->start)), gx_block_ptr(found));
    if (heap->pinned != pinned)
        return gx_fail(GPUCTX_ERR_INVALID, "%p is %s memory; free it with %s", ptr,
                       gx_heap_kind(heap), heap->pinned ? "gpuctx_host_free" : "gpuctx_free");
    if (owner & GX_INTERNAL && !internal)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%p is scratch or another block that the library owns; it frees that itself",
                       ptr);
    *block = found;
    return GPUCTX_OK;
}

void gx_block_set_internal(const void *ptr, bool internal)
{
    gx_block *block = gx_map_peek((uintptr_t)ptr);
    if (internal)
        block->owner |= GX_INTERNAL;
    else
        block->owner &= ~(uintptr_t)GX_INTERNAL;
}

/* The point of no return. Of two threads that free one block here, only one gets past it. */
static gpuctx_status claim(const gx_site *site, gx_block *block, uintptr_t owner)
{
    if (!atomic_compare_exchange_strong(&block->owner, &owner, 0))
        return refuse_dead(gx_block_ptr(block));
    if (gx_tracing)
        gx_trace_free(site->context, gx_block_ptr(block));
    block->next = NULL;
    return GPUCTX_OK;
}

static const gx_dependency *birthplace(const gx_dependency *holds, const gx_graph_memory *scope)
{
    for (; holds; holds = holds->next)
        if (holds->scope && holds->born_there &&
            gx_graph_memory_capture(holds->scope) == gx_graph_memory_capture(scope))
            return holds;
    return NULL;
}

/* Only a block from this capture, that no other stream uses, may be reused in it. An older one may
 * be the input of every replay, and the host writes a pinned one before any replay. */
static bool reusable_in_capture(const gx_site *site, const gx_heap *heap,
                                const gx_dependency *holds)
{
    return !heap->pinned && !site->streams[1] && heap->device == site->device &&
           birthplace(holds, site->scope) && !holds->next &&
           (!holds->used_there || holds->scope == site->scope);
}

static gpuctx_status add_site_holds(const gx_site *site, gx_dependency **holds)
{
    GX_TRY(gx_dependencies_fence_lent(holds));
    if (site->scope)
        GX_TRY(gx_dependencies_add(holds,
                                   (gx_dependency){.scope = gx_graph_memory_share(site->scope)}));
    for (int i = 0; i < 2; i++)
        if (site->streams[i])
            GX_TRY(gx_dependencies_add_stream(holds, site->device, site->streams[i]));
    return GPUCTX_OK;
}

/* Gives a batch for the block, unless its scope has taken it. */
static gpuctx_status close_block(const gx_site *site, gx_heap *heap, gx_block *block,
                                 gx_batch **batch, bool *postpone)
{
    GX_LOCKED(gx_block_dependencies_lock(block));
    if (gx_owner_heap(block->owner) != heap)
        return refuse_dead(gx_block_ptr(block));
    gx_dependency **holds = gx_block_dependencies(block);
    if (site->scope && reusable_in_capture(site, heap, *holds)) {
        GX_TRY(claim(site, block, block->owner));
        gx_dependencies_drop(*holds);
        gx_graph_memory_put(site->scope, heap, block);
        return GPUCTX_OK;
    }
    *postpone = site->scope && !birthplace(*holds, site->scope);
    if (*postpone && !site->postpone)
        return gx_fail(GPUCTX_ERR_STATE,
                       "%p is from before the stream's capture; free it afterwards",
                       gx_block_ptr(block));
    GX_TRY(add_site_holds(site, holds));
    GX_TRY(gx_batch_create(heap, batch));
    gpuctx_status status = *postpone ? site->postpone(site->owner, *batch) : GPUCTX_OK;
    if (status != GPUCTX_OK) {
        (void)gx_batch_end(*batch);
        return status;
    }
    (void)claim(site, block, block->owner);
    (*batch)->holds = *holds;
    (*batch)->blocks = block;
    return GPUCTX_OK;
}

static gpuctx_status free_with_holds(const gx_site *site, gx_heap *heap, gx_block *block)
{
    gx_batch *batch = NULL;
    bool postponed = false;
    GX_TRY(close_block(site, heap, block, &batch, &postponed));
    if (batch && !postponed) {
        gx_graphs_submit(batch);
        /* A thread that only frees must not leave a growing list of events behind. */
        (void)gx_batches_poll(heap, 2);
        gx_heap_settle(heap);
    }
    return GPUCTX_OK;
}

static gpuctx_status free_to_cache(const gx_site *site, gx_block *block, uintptr_t owner)
{
    gx_cache *cache = site->cache;
    gx_store_enter(&cache->store);
    gpuctx_status status =
        cache->store.shared ? gx_store_renew_fence(&cache->store, site->streams[0]) : GPUCTX_OK;
    if (status == GPUCTX_OK)
        status = claim(site, block, owner);
    bool full = status == GPUCTX_OK && gx_cache_put(cache, cache->store.heap->pinned, block);
    gx_store_leave(&cache->store);
    if (full)
        gx_cache_relieve(cache);
    return status;
}

/* No queued work uses the block, whatever its holds say. */
static gpuctx_status free_to_heap(const gx_site *site, gx_heap *heap, gx_block *block,
                                  uintptr_t owner)
{
    GX_TRY(claim(site, block, owner));
    if (owner & GX_HAS_DEPENDENCIES)
        gx_dependencies_drop(block->holds);
    heap->live -= (long)gx_peek(block->size);
    gx_heap_put_idle(heap, block);
    return GPUCTX_OK;
}

gpuctx_status gx_deallocate(const gx_site *site, gx_block *block)
{
    uintptr_t owner = block->owner;
    gx_heap *heap = gx_owner_heap(owner);
    if (!heap)
        return refuse_dead(gx_block_ptr(block));
    bool idle = false;
    if (gx_debug)
        GX_TRY(gx_debug_take_back(site, heap, block, &idle));
    if (idle)
        return free_to_heap(site, heap, block, owner);
    if (owner & GX_HAS_DEPENDENCIES || site->scope)
        return free_with_holds(site, heap, block);
    bool ordered = site->streams[0] || site->streams[1];
    if (site->cache && site->cache->store.heap == heap &&
        !(heap->pinned ? ordered : !!site->streams[1]))
        return free_to_cache(site, block, owner);
    if (site->pinned_frees && site->pinned_frees->store.heap == heap) {
        GX_TRY(claim(site, block, owner));
        if (gx_pinned_frees_put(site->pinned_frees, block))
            gx_pinned_frees_advance(site->pinned_frees, GX_FENCE_AND_POLL, site->cache);
        return GPUCTX_OK;
    }
    return ordered ? free_with_holds(site, heap, block) : free_to_heap(site, heap, block, owner);
}

gpuctx_status gx_deallocate_idle(void *ptr)
{
    uintptr_t owner = 0;
    gx_block *block = gx_map_find_live(ptr, &owner);
    if (!block)
        return refuse_dead(ptr);
    gx_heap *heap = gx_owner_heap(owner);
    GX_TRY(gx_block_to_free(ptr, heap->pinned, true, &block));
    return gx_deallocate(&(gx_site){.device = heap->device, .internal = true}, block);
}

void gx_free_internal(void *ptr)
{
    GX_KEEP_ERROR();
    if (gx_deallocate_idle(ptr) != GPUCTX_OK)
        (void)gx_deallocate_idle(ptr);
}
