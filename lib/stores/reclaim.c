#include "stores/reclaim.h"

#include "stores/share.h"

/* Below this, a visit to a thread's cache costs more than it saves. */
#define WORTH_TAKING GX_MIB

/* A pool this small may as well give each passing stream its own blocks. */
#define SMALL_POOL (32 * GX_MIB)

/* Each costs a driver call or a system call, and there may be thousands of stores. */
enum { MOST_TRIED = 8 };

/* Small requests take only a hoard, or blocks would bounce between threads. */
static bool is_worth_trying(const gx_store *store, size_t size)
{
    const gx_lane *lane = store->lanes[GPUCTX_EXEC];
    size_t cached = gx_store_cached(store);
    bool small = size <= gx_largest_class(store->heap->pinned);
    if (lane && !gx_lane_is_promised(lane))
        return cached >= size / 2 && store->heap->held + size > SMALL_POOL;
    /* One cached block can spoil a pinned slab for a large request. */
    if (store->heap->pinned)
        return cached && !small;
    return cached >= GX_LARGE_BLOCK || (!small && cached >= gx_max(size / 2, WORTH_TAKING));
}

/* For a block that is not small, a busy one is asked too: if it was alone, which its next request
 * then finds that it is not, or has twice what it was last asked for. So each is asked only a few
 * times as the pool grows, and blocks do not keep bouncing. */
static bool can_spare(gx_store *store, size_t size)
{
    gx_lane *lane = store->lanes[GPUCTX_EXEC];
    if (gx_lane_is_done(lane, gx_peek(store->last_free)))
        return true;
    if (!gx_lane_is_promised(lane) || size <= gx_largest_class(false))
        return false;
    size_t cached = gx_store_cached(store);
    if (store->unbounded && cached >= GX_LARGE_BLOCK)
        return true;
    if (cached <= 2 * store->asked_for)
        return false;
    store->asked_for = cached;
    return true;
}

void gx_reclaim_unneeded(gx_heap *heap, const gx_store *asker, size_t size)
{
    GX_LOCKED(&gx_stores_lock);
    gx_link tried = {&tried, &tried};
    size_t tries_left = heap->pinned ? SIZE_MAX : MOST_TRIED;
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        if (store == asker || store->ops->feeds_a_cache || !is_worth_trying(store, size))
            continue;
        /* It goes last, so that the next request tries others. */
        gx_list_remove(link);
        gx_list_append(&tried, link);
        if (can_spare(store, size))
            (void)gx_store_flush(store, GX_ALL_BUT_GAPS, GX_BY_VISITOR);
        if (!--tries_left)
            break;
    }
    gx_list_splice(&heap->stores, &tried);
}

void gx_reclaim(gx_heap *heap, const gx_lane *lane, bool keep_gaps)
{
    GX_LOCKED(&gx_stores_lock);
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        if (lane && store->lanes[GPUCTX_EXEC] != lane)
            continue;
        store->asked_for = 0;
        if (gx_store_cached(store))
            (void)gx_store_flush(store, keep_gaps ? GX_ALL_BUT_GAPS : GX_RECORDS_TOO,
                                 GX_BY_VISITOR);
    }
}
