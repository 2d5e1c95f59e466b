#include "stores/store.h"

#include "device/runtime.h"
#include "heap/check.h"
#include "heap/pending.h"
#include "stores/share.h"

gx_lock gx_stores_lock = GX_LOCK(GX_RANK_STORES);

/* Pinned blocks are in the order of two lanes, whose turns differ. */
static void set_clock(gx_store *store, bool has_work)
{
    static const _Atomic uint64_t now = GX_NOW;
    bool timed = store->lanes[GPUCTX_EXEC] && !store->heap->pinned;
    store->clock = timed ? &store->lanes[GPUCTX_EXEC]->turn : &now;
    store->last_free = has_work || !timed ? *store->clock : 0;
}

static gpuctx_status prepare_flush(gx_heap *heap, gx_deferral **own)
{
    return gx_deferral_create_in(sizeof **own, gx_of_blocks(heap, NULL), gx_lanes_using(heap), own);
}

gpuctx_status gx_store_attach(gx_store *store, gx_heap *heap, const gx_store_ops *ops)
{
    GX_ASSERT(gx_holds(&gx_stores_lock) && !store->attached);
    GX_TRY(prepare_flush(heap, &store->spare));
    const gx_lane *lane = gx_lane_share(store->lanes[GPUCTX_EXEC]);
    gx_lane_share(store->lanes[GPUCTX_SPECIAL]);
    /* The caches of passing streams are visited often. */
    gx_biased_init(&store->lock, !gx_debug && (!lane || gx_lane_is_promised(lane)));
    store->turns = (gx_lock)GX_LOCK(GX_RANK_COMMON_CACHE);
    store->live_owner = gx_live_owner(heap);
    store->heap = heap;
    store->ops = ops;
    store->unbounded = !heap->pinned;
    set_clock(store, false);
    gx_list_init(&store->parcels.list);
    /* The list is in the order of the stores' own locks. */
    gx_list_append(ops->feeds_a_cache ? heap->stores.next : &heap->stores, &store->link);
    heap->store_count++;
    store->attached = true;
    return GPUCTX_OK;
}

void gx_store_set_lane(gx_store *store, gpuctx_stream_kind kind, gx_lane *lane)
{
    GX_ASSERT(gx_holds(&gx_stores_lock) && !store->common && kind < gx_lanes_using(store->heap));
    gx_lane *old = store->lanes[kind];
    store->lanes[kind] = gx_lane_share(lane);
    set_clock(store, old != NULL);
    gx_lane_drop(old);
}

bool gx_store_welcomes_stranger(gx_store *store, gx_id home, gx_parcel **parcel)
{
    GX_ASSERT(gx_biased_is_held(&store->lock) && home);
    const gx_lane *lane = store->heap->pinned ? NULL : store->lanes[GPUCTX_EXEC];
    return (lane && (home == lane->home.by_id.id || home == gx_peek(lane->tenant))) ||
           gx_home_is_covered(home, gx_lanes_using(store->heap), store->lanes) ||
           (*parcel = gx_parcel_for(&store->parcels, store->heap, home));
}

static size_t set_states(gx_block *list, gx_block_state state)
{
    for (gx_block *each = list; each; each = each->next)
        gx_poke(each->owner, state);
    return gx_blocks_bytes(list);
}

gx_block *gx_store_send(gx_store *store, gx_block *list)
{
    size_t bytes = set_states(list, GX_IN_TRANSIT);
    GX_ASSERT(gx_biased_is_held(&store->lock) && bytes <= gx_store_cached(store));
    store->heap->in_transit += bytes;
    gx_poke(store->total, gx_peek(store->total) - (long)bytes);
    gx_poke(store->baseline, gx_peek(store->live));
    return list;
}

void gx_store_receive(gx_store *store, gx_block *list)
{
    GX_ASSERT(gx_biased_is_held(&store->lock) && (!list || gx_state_of(list) == GX_IN_TRANSIT));
    size_t bytes = set_states(list, GX_CACHED);
    GX_ASSERT(bytes <= store->heap->in_transit);
    gx_poke(store->total, gx_peek(store->total) + (long)bytes);
    store->heap->in_transit -= bytes;
}

/* Only the owner's call names the lanes. */
static void dispatch(const gx_store *store, gx_link *leaving, uint64_t turn, bool by_owner)
{
    for (size_t i = 0; i < gx_lanes_using(store->heap); i++) {
        gx_fence *fence = gx_lane_fence(store->lanes[i], turn);
        if (by_owner && fence && gx_fence_is_owed(fence)) {
            gx_call_names(store->lanes[i]->stream);
            gx_lane_answer(store->lanes[i]);
        }
        GX_LIST_FOR_EACH (link, leaving) {
            gx_dependency *empty =
                i ? GX_DEFERRAL_OF(link)->after->next : GX_DEFERRAL_OF(link)->after;
            GX_ASSERT(empty->kind == GX_ON_FENCE && !empty->on_fence.fence);
            empty->on_fence.fence = gx_fence_share(fence);
        }
        gx_fence_drop(fence);
    }
    gx_deferrals_submit(leaving);
}

/* Anyone but the owner comes as a visitor. */
static void flush(gx_store *store, gx_deferral *own, gx_giving how, bool by_owner)
{
    GX_ASSERT(by_owner || (gx_holds(&gx_stores_lock) && store->attached));
    gx_link leaving = {&leaving, &leaving};
    by_owner ? gx_store_enter(store) : gx_biased_visit(&store->lock);
    /* Parcels first: the leaving of a cache's own blocks sets its thresholds from what is left. */
    gx_parcels_take(&store->parcels, &leaving);
    GX_LIST_FOR_EACH (link, &leaving) {
        gx_block **list = &GX_DEFERRAL_OF(link)->blocks.list;
        *list = gx_store_send(store, gx_parcel_merge(*list));
    }
    own->blocks.list = store->ops->give_up(store, how);
    gx_list_append(&leaving, &own->link);
    bool any = own->blocks.list || leaving.next != &own->link;
    uint64_t turn = store->last_free;
    by_owner ? gx_store_leave(store) : gx_biased_end_visit(&store->lock);
    any ? dispatch(store, &leaving, turn, by_owner) : gx_deferral_cancel(own);
}

bool gx_store_flush(gx_store *store, gx_giving how, gx_flusher by)
{
    GX_KEEP_ERROR();
    gx_deferral *own = NULL;
    if (prepare_flush(store->heap, &own) == GPUCTX_OK)
        flush(store, own, how, by == GX_BY_OWNER);
    return own != NULL;
}

/* Between two samples, one store is taken to have been at its top while the others were at the
 * lower of their two readings. With one store that is exact. */
static size_t sample(gx_heap *heap)
{
    GX_ASSERT(gx_holds(&gx_stores_lock));
    long live = heap->live;
    long floor = gx_lesser(live, heap->sampled_live);
    long rise = 0;
    heap->sampled_live = live;
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        long now = gx_peek(store->live);
        long low = gx_lesser(now, store->sampled);
        long high = atomic_exchange_explicit(&store->high, now, memory_order_relaxed);
        store->sampled = now;
        store->aged_high = gx_greater(store->aged_high, high);
        live += now;
        floor += low;
        rise = high - low > rise ? high - low : rise;
    }
    size_t sum = gx_min(live > 0 ? (size_t)live : 0, heap->held);
    size_t top = gx_min(floor + rise > 0 ? (size_t)(floor + rise) : 0, heap->held_peak);
    heap->live_peak = gx_max(heap->live_peak, gx_max(sum, top));
    return sum;
}

size_t gx_stores_sample(gx_heap *heap, size_t *peak)
{
    GX_LOCKED(&gx_stores_lock);
    size_t live = sample(heap);
    if (peak)
        *peak = heap->live_peak;
    return live;
}

void gx_stores_reset_peaks(gx_heap *heap)
{
    GX_LOCKED(&gx_stores_lock);
    heap->live_peak = sample(heap);
    GX_LOCKED(&heap->lock);
    heap->held_peak = heap->held;
}

static void unlink_store(gx_store *store)
{
    GX_ASSERT(gx_holds(&gx_stores_lock) && store->attached);
    gx_list_remove(&store->link);
    store->heap->store_count--;
    store->attached = false;
}

static void leave_heap(gx_store *store)
{
    gx_heap *heap = store->heap;
    if (!heap->pinned && store->high > store->sampled)
        (void)sample(heap);
    /* With no owner left, the visit needs no system call. */
    gx_biased_init(&store->lock, false);
    flush(store, store->spare, GX_RECORDS_TOO, false);
    GX_ASSERT(store->total == store->live);
    heap->live += store->live;
    heap->sampled_live += store->sampled;
    gx_share_forget(store);
    unlink_store(store);
}

void gx_store_detach(gx_store *store)
{
    GX_ASSERT(gx_holds(&gx_stores_lock));
    gx_link dead = {&dead, &dead};
    if (store->attached)
        leave_heap(store);
    else
        gx_deferral_cancel(store->spare);
    gx_parcels_take(&store->parcels, &dead);
    gx_deferrals_cancel(&dead);
    gx_lane_drop(store->lanes[GPUCTX_EXEC]);
    gx_lane_drop(store->lanes[GPUCTX_SPECIAL]);
}

void gx_stores_abandon(gx_heap *heap)
{
    GX_LOCKED(&gx_stores_lock);
    GX_LIST_FOR_EACH (link, &heap->stores)
        unlink_store(GX_STORE_OF(link));
}

gpuctx_status gx_stores_check(gx_heap *heap)
{
    GX_LOCKED(&heap->budget->lock);
    GX_LOCKED(&heap->upkeep);
    GX_LOCKED(&gx_stores_lock);
    long live = 0;
    long cached = 0;
    long listed = 0;
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        gx_biased_visit(&store->lock);
        live += store->live;
        cached += store->total - store->live;
        listed +=
            (long)(store->ops->listed_bytes(store) + gx_parcels_listed_bytes(&store->parcels));
    }
    gpuctx_status status = heap->dead ? GPUCTX_OK : gx_heap_check(heap, live, cached, listed);
    GX_LIST_FOR_EACH (link, &heap->stores)
        gx_biased_end_visit(&GX_STORE_OF(link)->lock);
    return status;
}
