#include "stores/caches.h"

#include <stdlib.h>

static void join(gx_cache *cache, const gx_lane *lane)
{
    GX_ASSERT(gx_holds(&gx_stores_lock) && !cache->common && !cache->store.common);
    cache->common = lane && lane->common ? gx_cache_share(lane->common) : NULL;
    cache->large = cache->common;
}

static gpuctx_status create(gx_heap *heap, gx_store store, gx_cache **cache)
{
    gx_cache *made = aligned_alloc(_Alignof(gx_cache), sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    gpuctx_status status = gx_cache_attach(made, heap, &store);
    if (status != GPUCTX_OK) {
        free(made);
        return status;
    }
    made->references = 1;
    *cache = made;
    return GPUCTX_OK;
}

/* So that a full device does not keep the cache's blocks from being fenced. */
static void prepare(gx_lane *lane)
{
    GX_KEEP_ERROR();
    (void)gx_lane_prepare(lane);
}

gpuctx_status gx_cache_create(gx_heap *heap, gx_lane *lane, gx_id home, uint32_t context,
                              gx_cache **cache)
{
    prepare(lane);
    GX_LOCKED(&gx_stores_lock);
    GX_TRY(create(heap, (gx_store){.home = home, .lanes = {lane}, .context = context}, cache));
    join(*cache, lane);
    return GPUCTX_OK;
}

gpuctx_status gx_cache_common(gx_heap *heap, gx_lane *lane, gx_cache **cache)
{
    GX_ASSERT(!heap->pinned && heap->device == lane->device);
    GX_LOCKED(&gx_stores_lock);
    if (lane->common) {
        *cache = gx_cache_share(lane->common);
        return GPUCTX_OK;
    }
    GX_TRY(create(heap, (gx_store){.home = lane->home.by_id.id, .lanes = {lane}, .common = true},
                  cache));
    lane->common = *cache;
    if (lane->state == GX_LANE_PASSING)
        return GPUCTX_OK;
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_cache *other = GX_CONTAINER(link, gx_cache, store.link);
        if (other == *cache || other->store.lanes[GPUCTX_EXEC] != lane)
            continue;
        gx_cache_hand_over(other, *cache);
        join(other, lane);
    }
    return GPUCTX_OK;
}

static bool drop_last_reference(gx_cache *cache)
{
    GX_LOCKED(&gx_stores_lock);
    if (--cache->references)
        return false;
    if (cache->store.common)
        cache->store.lanes[GPUCTX_EXEC]->common = NULL;
    gx_store_detach(&cache->store);
    return true;
}

void gx_cache_drop(gx_cache *cache)
{
    if (!cache || gx_release_unless_last(&cache->references) || !drop_last_reference(cache))
        return;
    gx_cache_drop(cache->common);
    free(cache);
}

void gx_cache_set_lane(gx_cache *cache, gx_lane *lane)
{
    prepare(lane);
    gx_lock_take(&gx_stores_lock);
    gx_cache *left = cache->common;
    cache->common = NULL;
    gx_store_set_lane(&cache->store, GPUCTX_EXEC, lane);
    join(cache, lane);
    gx_lock_drop(&gx_stores_lock);
    gx_cache_drop(left);
}

void gx_cache_answer(gx_cache *cache, gx_lane *lane)
{
    if (!lane || !lane->owes)
        return;
    gx_lane_answer(lane);
    if (cache && gx_lane_is_off_limits(lane))
        gx_cache_review(gx_cache_for(cache, GX_MAX_BLOCK));
}
