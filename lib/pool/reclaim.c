#include "pool/reclaim.h"

/* Below this, taking a device cache back costs more than it saves. */
#define WORTH_TAKING GX_MIB

/* From this size on the caches of one stream act as one: a visit costs less than a pass over the
 * block. */
#define SHARED_ON_A_STREAM (64 * GX_MIB)

/* A pool this small may as well give each passing stream its own blocks. */
#define SMALL_POOL (32 * GX_MIB)

/* A cache with less than this for each byte in use is likely to need it soon. */
enum { CACHED_PER_IN_USE = 4 };

/* Passing streams that one request polls. Each costs a driver call. */
enum { MOST_POLLED = 8 };

/* A store must have twice what was last taken from it, so blocks soon stop bouncing between busy
 * threads. Without that, allocation on 16 threads costs 2 to 13 times as much. */
static bool is_unneeded(const gx_store *store, size_t cached)
{
    return cached > CACHED_PER_IN_USE * gx_store_in_use(store) && cached > 2 * store->last_taken &&
           (store->heap->pinned || cached >= WORTH_TAKING);
}

static bool shares_lane(const gx_store *store, const gx_store *asker, size_t size)
{
    const gx_lane *lane = asker ? asker->lanes[GPUCTX_EXEC] : NULL;
    return lane && lane == store->lanes[GPUCTX_EXEC] && size >= SHARED_ON_A_STREAM &&
           gx_store_cached(store) >= size;
}

/* Its fence has been recorded already, and there may be thousands. */
static bool is_to_be_polled(const gx_store *store, size_t size)
{
    const gx_lane *lane = store->lanes[GPUCTX_EXEC];
    return lane && !gx_lane_is_promised(lane) && store->heap->held + size > SMALL_POOL;
}

void gx_reclaim_unneeded(gx_heap *heap, const gx_store *asker, size_t size)
{
    GX_LOCKED(&gx_stores_lock);
    gx_link polled = {&polled, &polled};
    size_t polls_left = MOST_POLLED;
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        size_t cached = gx_store_cached(store);
        bool spares = false;
        if (!cached || store == asker)
            continue;
        if (!is_to_be_polled(store, size)) {
            spares = is_unneeded(store, cached) || shares_lane(store, asker, size);
            store->last_taken = spares ? cached : store->last_taken;
        } else if (polls_left && cached >= size / 2) {
            /* Those with little, such as their gaps, must not use the polls up. This one goes last,
             * so that the next request polls others. */
            polls_left--;
            gx_list_remove(link);
            gx_list_append(&polled, link);
            spares = gx_lane_is_done(store->lanes[GPUCTX_EXEC]);
        }
        if (spares)
            (void)gx_store_flush(store, true, GX_BY_VISITOR);
    }
    gx_list_splice(&heap->stores, &polled);
}

void gx_reclaim(gx_heap *heap, const gx_lane *lane, bool keep_gaps)
{
    GX_LOCKED(&gx_stores_lock);
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        if ((!lane || store->lanes[GPUCTX_EXEC] == lane) && gx_store_cached(store))
            (void)gx_store_flush(store, keep_gaps, GX_BY_VISITOR);
    }
}
