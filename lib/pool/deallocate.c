/* Why reuse is safe.
 *
 * A free returns at once, while queued work may still use the block. That work is on the stream
 * that frees it, on its home's, and on those that it has been told of. The next user must come
 * after all of it, and there are two ways to see to that.
 *
 * By stream order. If all the work is on one stream, the block goes into a cache of that stream's
 * lane, and whatever takes it from there is queued behind. This is the warm path, and needs no
 * event.
 *
 * By fences. Any other block becomes pending, with a fence for each of those streams, and so does a
 * cached block that leaves its cache. It is handed out once they have all passed, or to a stream
 * that has been made to wait for them. A fence covers a free if it is recorded after it. A call
 * records on the streams that it names, and leaves a message for the others (device/lane.h). That
 * is a fence too, but an owed one: nothing can wait for it, and it has not passed. So a fence that
 * cannot be made only ever holds memory back.
 *
 * Work in a graph has no place in any stream, so a block that a graph may use waits for that
 * graph's end first (device/capture.h). */
#include "base/trace.h"
#include "base/wait.h"
#include "device/runtime.h"
#include "device/whole_wait.h"
#include "heap/backings.h"
#include "heap/graph_memory.h"
#include "heap/heaps.h"
#include "heap/idle.h"
#include "heap/pending.h"
#include "pool/branches.h"
#include "pool/debug.h"
#include "pool/oom.h"

static gpuctx_status refuse_dead(const void *ptr)
{
    if (gx_heaps_contain(ptr))
        return gx_fail(GPUCTX_ERR_INVALID, "%p is not a live block: a double free?", ptr);
    return gx_fail(GPUCTX_ERR_INVALID,
                   "%p is a foreign pointer: it is not from this library's pools, "
                   "or is from before a shutdown or a reset",
                   ptr);
}

static gpuctx_status fail_internal(const void *ptr)
{
    return gx_fail(GPUCTX_ERR_INVALID,
                   "%p is scratch or another block that the library owns, and frees itself; "
                   "borrow it, or detach it first",
                   ptr);
}

gpuctx_status gx_refuse_internal(const void *ptr)
{
    uintptr_t owner = 0;
    return gx_map_find_live(ptr, &owner) && owner & GX_INTERNAL ? fail_internal(ptr) : GPUCTX_OK;
}

gpuctx_status gx_block_find(const void *ptr, gx_block **block)
{
    uintptr_t owner = 0;
    *block = gx_map_find_live(ptr, &owner);
    if (*block)
        GX_TRY(gx_device_notice_reset(gx_owner_heap(owner)->device));
    if (!*block || gx_owner_heap(owner)->dead)
        return gx_fail(GPUCTX_ERR_INVALID, "%p is not in a live block of this library", ptr);
    return GPUCTX_OK;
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
    if (!internal && owner & GX_INTERNAL)
        return fail_internal(ptr);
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

gpuctx_status gx_block_add_home(gx_block *block, gx_id home, size_t lanes, gx_home_use use)
{
    GX_LOCKED(gx_block_dependencies_lock(block));
    if (!gx_owner_heap(block->owner))
        return refuse_dead(gx_block_ptr(block));
    gx_dependency **dependencies = gx_block_dependencies(block);
    gpuctx_status status = GPUCTX_OK;
    for (size_t lane = 0; lane < lanes && status == GPUCTX_OK; lane++)
        status = gx_dependencies_add(dependencies, gx_on_home(home, lane, use));
    /* So that a free which needs no memory can still follow. */
    if (!*dependencies && !block->segment->is_exported)
        block->owner &= ~(uintptr_t)GX_HAS_DEPENDENCIES;
    return status;
}

/* The point of no return. */
static gpuctx_status claim(const gx_site *site, gx_block *block, uintptr_t owner)
{
    if (!gx_block_claim(block, owner))
        return refuse_dead(gx_block_ptr(block));
    gx_oom_count_block(gx_owner_heap(owner), block, 1);
    if (gx_tracing)
        gx_trace_free(site->context, gx_block_ptr(block));
    block->next = NULL;
    return GPUCTX_OK;
}

static gx_graph_memory *birthplace(const gx_dependency *dependencies)
{
    for (; dependencies; dependencies = dependencies->next)
        if (gx_graph_of(dependencies) && dependencies->on_graph.born_there)
            return gx_graph_of(dependencies);
    return NULL;
}

static gx_graph_group *lender_of(const gx_dependency *dependencies)
{
    for (; dependencies; dependencies = dependencies->next) {
        gx_graph_memory *graph = gx_graph_of(dependencies);
        if (graph && graph->is_group && !graph->ended)
            return GX_CONTAINER(graph, gx_graph_group, memory);
    }
    return NULL;
}

/* What a capture does with a block of its group is over when a replay is, or never runs. So the
 * block goes back from wherever it is freed. GPUCTX_NOT_READY if other work is known to use it. */
static gpuctx_status return_to_group(const gx_site *site, gx_graph_group *group, gx_heap *heap,
                                     gx_block *block)
{
    GX_TRY(gx_dependencies_close(&block->dependencies));
    gx_dependency *dependencies = block->dependencies;
    for (const gx_dependency *each = dependencies; each; each = each->next) {
        const gx_graph_memory *graph = gx_graph_of(each);
        if (each->kind == GX_ON_FENCE ||
            (graph && graph != &group->memory && graph->group != group))
            return GPUCTX_NOT_READY;
    }
    GX_TRY(claim(site, block, block->owner));
    gx_graph_group_take_back(group, birthplace(dependencies), heap, block);
    gx_dependencies_drop(dependencies);
    return GPUCTX_OK;
}

static gpuctx_status add_site_work(const gx_site *site, gx_dependency **dependencies)
{
    GX_TRY(gx_dependencies_close(dependencies));
    if (site->graph)
        GX_TRY(gx_dependencies_add(dependencies, gx_on_graph(site->graph)));
    for (int i = 0; i < 2; i++)
        if (site->streams[i])
            GX_TRY(gx_dependencies_add_work(dependencies, site->device, site->streams[i]));
    return GPUCTX_OK;
}

/* It may not be pending, where a stream could take it: another process may still be using it. */
static bool release_exported(gx_deferral *deferral)
{
    gx_pages_release_exported(deferral->chore.heap, deferral->chore.block);
    gx_deferral_cancel(deferral);
    return true;
}

/* Gives a deferral to submit, unless the block stays with its graph. */
static gpuctx_status close_block(const gx_site *site, gx_heap *heap, gx_block *block,
                                 gx_deferral **deferral)
{
    GX_LOCKED(gx_block_dependencies_lock(block));
    if (gx_owner_heap(block->owner) != heap)
        return refuse_dead(gx_block_ptr(block));
    gx_dependency **dependencies = gx_block_dependencies(block);
    gx_graph_group *group = lender_of(*dependencies);
    gx_reuse reuse = site->graph ? gx_branch_reuse(site, heap, block) : (gx_reuse){0};
    if (reuse.possible) {
        GX_TRY(claim(site, block, block->owner));
        gx_dependencies_drop(*dependencies);
        gx_branch_put(site->graph, heap, reuse, block);
        if (group)
            group->borrowed--;
        return GPUCTX_OK;
    }
    gpuctx_status status = group ? return_to_group(site, group, heap, block) : GPUCTX_NOT_READY;
    if (status != GPUCTX_NOT_READY)
        return status;
    const gx_graph_memory *born = birthplace(*dependencies);
    bool predates_capture = site->graph && (!born || born->capture != site->graph->capture);
    if (predates_capture && !site->context)
        return gx_fail(GPUCTX_ERR_STATE,
                       "%p is from before the stream's capture; free it afterwards",
                       gx_block_ptr(block));
    GX_TRY(add_site_work(site, dependencies));
    /* The work from before the capture is fenced once that is over. */
    if (predates_capture)
        GX_TRY(gx_dependencies_add_lanes(dependencies, site->lanes));
    gx_deferral exported = {.kind = GX_OF_CHORE,
                            .device = heap->device,
                            .chore = {release_exported, &block->size, heap, block}};
    GX_TRY(gx_deferral_create(block->segment->is_exported ? exported : gx_of_blocks(heap, block),
                              deferral));
    (*deferral)->after = *dependencies;
    (void)claim(site, block, block->owner);
    return GPUCTX_OK;
}

static gpuctx_status free_deferred(const gx_site *site, gx_heap *heap, gx_block *block)
{
    gx_deferral *deferral = NULL;
    GX_TRY(close_block(site, heap, block, &deferral));
    if (!deferral)
        return GPUCTX_OK;
    GX_ASSERT(gx_state_of(block) == GX_RETAINED);
    bool is_chore = deferral->kind == GX_OF_CHORE;
    gx_deferral_submit(deferral);
    if (is_chore)
        gx_deferrals_reap(GX_REAP_MEMORY);
    /* A thread that only frees must not leave a growing list of events behind. */
    (void)gx_pending_poll(heap, 2, 2);
    gx_heap_settle(heap);
    return GPUCTX_OK;
}

/* These two give GPUCTX_NOT_READY if the store cannot take the block. */
static gpuctx_status free_to_cache(const gx_site *site, gx_block *block, uintptr_t owner,
                                   gx_id home)
{
    gx_cache *cache = gx_cache_for(site->cache, gx_peek(block->size));
    gx_parcel *parcel = NULL;
    GX_TRY(gx_lane_cover(cache->store.lanes[GPUCTX_EXEC]));
    gx_store_enter(&cache->store);
    gpuctx_status status = gx_store_welcomes(&cache->store, home, &parcel)
                               ? claim(site, block, owner)
                               : GPUCTX_NOT_READY;
    bool full = status == GPUCTX_OK && gx_cache_put(cache, parcel, block);
    gx_store_leave(&cache->store);
    if (full)
        gx_cache_relieve(cache);
    return status;
}

static gpuctx_status free_to_pinned_frees(const gx_site *site, gx_block *block, uintptr_t owner,
                                          gx_id home)
{
    gx_pinned_frees *frees = site->pinned_frees;
    gx_parcel *parcel = NULL;
    gx_store_enter(&frees->store);
    gpuctx_status status = gx_store_welcomes(&frees->store, home, &parcel)
                               ? claim(site, block, owner)
                               : GPUCTX_NOT_READY;
    bool full = status == GPUCTX_OK && parcel && gx_pinned_frees_put_in(frees, parcel, block);
    gx_store_leave(&frees->store);
    GX_NO_CANCEL();
    if (full)
        (void)gx_store_flush(&frees->store, GX_ALL_BLOCKS, GX_BY_OWNER);
    if (status == GPUCTX_OK && !parcel && gx_pinned_frees_put(frees, block))
        gx_pinned_frees_advance(frees, GX_FENCE_AND_POLL, site->cache);
    return status;
}

static gpuctx_status free_to_store(const gx_site *site, gx_block *block, uintptr_t owner,
                                   gx_id home)
{
    const gx_heap *heap = gx_owner_heap(owner);
    bool ordered = site->streams[0] || site->streams[1];
    if (site->cache && site->cache->store.heap == heap &&
        !(heap->pinned ? ordered : !!site->streams[1]))
        return free_to_cache(site, block, owner, home);
    if (site->pinned_frees && site->pinned_frees->store.heap == heap)
        return free_to_pinned_frees(site, block, owner, home);
    return GPUCTX_NOT_READY;
}

/* No queued work uses the block, whatever its dependencies say. */
static gpuctx_status free_to_heap(const gx_site *site, gx_heap *heap, gx_block *block,
                                  uintptr_t owner)
{
    GX_ASSERT(!block->segment->is_exported);
    GX_TRY(claim(site, block, owner));
    if (owner & GX_HAS_DEPENDENCIES)
        gx_dependencies_drop(block->dependencies);
    gx_heap_put_idle(heap, block);
    return GPUCTX_OK;
}

/* After a failed free, so that one which waits in place of a fence needs no host memory. */
static void make_plain_again(const gx_heap *heap, gx_block *block)
{
    GX_LOCKED(gx_block_dependencies_lock(block));
    if (gx_owner_heap(block->owner) != heap || !(block->owner & GX_HAS_DEPENDENCIES))
        return;
    gx_dependencies_drop(block->dependencies);
    block->owner &= ~(uintptr_t)GX_HAS_DEPENDENCIES;
}

/* Its only dependency, if that is on the context that frees it, as where one is handed on. */
static gx_dependency *needless_list(const gx_site *site, const gx_heap *heap, gx_block *block)
{
    GX_LOCKED(gx_block_dependencies_lock(block));
    if (gx_owner_heap(block->owner) != heap || heap->pinned || block->segment->is_exported)
        return NULL;
    gx_dependency *only = block->dependencies;
    return only && !only->next && gx_is_on_exec_of(only, site->home) ? only : NULL;
}

gpuctx_status gx_deallocate(const gx_site *site, gx_block *block)
{
    uintptr_t owner = block->owner;
    gx_heap *heap = gx_owner_heap(owner);
    if (!heap)
        return refuse_dead(gx_block_ptr(block));
    gx_id home = gx_block_home(block);
    home = site->vouches || home == site->home ? 0 : home;
    bool plain = !(owner & GX_HAS_DEPENDENCIES) && !site->graph;
    gx_dependency *needless = plain || site->graph ? NULL : needless_list(site, heap, block);
    gpuctx_status status =
        (plain || needless) && !gx_debug && gx_is_cacheable(heap->pinned, gx_peek(block->size))
            ? free_to_store(site, block, owner, home)
            : GPUCTX_NOT_READY;
    if (status == GPUCTX_OK)
        gx_dependencies_drop(needless);
    if (status != GPUCTX_NOT_READY)
        return status;
    bool apart = home && !gx_home_is_covered(home, gx_lanes_using(heap), site->lanes);
    if (apart) {
        GX_TRY(gx_block_add_home(block, home, gx_lanes_using(heap), GX_HOME_MADE_IT));
        owner |= GX_HAS_DEPENDENCIES;
    }
    bool idle = plain && !apart && !site->streams[0] && !site->streams[1];
    if (gx_debug && !block->segment->is_exported)
        GX_TRY(gx_debug_take_back(site, heap, block, &idle));
    if (idle)
        return free_to_heap(site, heap, block, owner);
    status = free_deferred(site, heap, block);
    if (status != GPUCTX_OK && plain)
        make_plain_again(heap, block);
    return status;
}

static gpuctx_status deallocate_on_no_stream(void *ptr, gx_id idle, bool await_device)
{
    uintptr_t owner = 0;
    gx_block *block = gx_map_find_live(ptr, &owner);
    if (!block)
        return refuse_dead(ptr);
    gx_heap *heap = gx_owner_heap(owner);
    GX_TRY(gx_block_to_free(ptr, heap->pinned, true, &block));
    gx_site site = {.device = heap->device, .internal = true, .home = idle};
    site.vouches = await_device && gx_whole_wait_harmlessly(heap->device);
    return gx_deallocate(&site, block);
}

gpuctx_status gx_deallocate_idle(void *ptr)
{
    return deallocate_on_no_stream(ptr, 0, false);
}

/* A message to its home needs host memory, and a wait needs none. */
void gx_free_internal(void *ptr, gx_id idle)
{
    GX_KEEP_ERROR();
    for (int tries = 0; tries < 3; tries++)
        if (deallocate_on_no_stream(ptr, idle, tries == 2) == GPUCTX_OK)
            return;
}
