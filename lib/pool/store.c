#include "pool/store.h"

#include "base/lock.h"
#include "device/guard.h"
#include "device/runtime.h"

#include "heap/check.h"
#include "heap/pending.h"

pthread_mutex_t gx_stores_lock = PTHREAD_MUTEX_INITIALIZER;
GX_THREAD_LOCAL unsigned gx_stores_fencing;

void gx_store_attach(gx_store *store, gx_heap *heap, const gx_store_ops *ops)
{
    gx_biased_init(&store->lock, !gx_store_is_stream_cache(store) && !gx_debug);
    store->live_owner = gx_live_owner(heap);
    store->heap = heap;
    store->ops = ops;
    gx_list_init(&store->foreign.groups);
    GX_LOCKED(&gx_stores_lock);
    /* The list is in the order of the stores' own locks. */
    gx_list_append(ops->locks_first ? heap->stores.next : &heap->stores, &store->link);
    heap->store_count++;
    store->attached = true;
}

void gx_store_set_stream(gx_store *store, gpuctx_stream_kind kind, gpuctx_stream stream)
{
    if (!store->streams[kind]) {
        store->streams[kind] = stream;
        return;
    }
    GX_LOCKED(&gx_stores_lock);
    store->streams[kind] = stream;
}

void gx_store_enter(gx_store *store)
{
    if (store->user_lock)
        pthread_mutex_lock(store->user_lock);
    gx_biased_enter(&store->lock);
}

void gx_store_leave(gx_store *store)
{
    gx_biased_leave(&store->lock);
    if (store->user_lock)
        pthread_mutex_unlock(store->user_lock);
}

gx_welcome gx_store_welcome_stranger(gx_store *store, gx_origin origin, gx_deferral **group)
{
    gx_heap *heap = store->heap;
    const gpuctx_stream streams[] = {store->streams[0], store->streams[1]};
    if (gx_origin_is_covered(gx_use_of_origin(heap, origin), heap->device, streams))
        return GX_AS_OWN;
    *group = gx_foreign_frees_group(&store->foreign, heap, origin);
    return *group ? GX_AS_FOREIGN : GX_NOT_HERE;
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
    GX_ASSERT(bytes <= gx_store_cached(store));
    store->heap->in_transit += bytes;
    gx_poke(store->total, gx_peek(store->total) - (long)bytes);
    gx_poke(store->baseline, gx_peek(store->live));
    return list;
}

void gx_store_receive(gx_store *store, gx_block *list)
{
    size_t bytes = set_states(list, GX_CACHED);
    GX_ASSERT(bytes <= store->heap->in_transit);
    gx_poke(store->total, gx_peek(store->total) + (long)bytes);
    store->heap->in_transit -= bytes;
}

gpuctx_status gx_store_renew_fence(gx_store *store, gpuctx_stream stream)
{
    gx_fence *fence = store->last_fence;

    if (fence && fence->references == 1) {
        fence->passed = false;
        return gx_event_record(fence, stream);
    }
    gx_stores_fencing++;
    gpuctx_status status = gx_fence_record(store->heap->device, stream, &store->last_fence);
    gx_stores_fencing--;
    if (status == GPUCTX_OK)
        gx_fence_drop(fence);
    return status;
}

static void come_in(gx_store *store, bool visitor)
{
    if (visitor)
        gx_biased_visit(&store->lock);
    else
        gx_store_enter(store);
}

static void go_out(gx_store *store, bool visitor)
{
    if (visitor)
        gx_biased_end_visit(&store->lock);
    else
        gx_store_leave(store);
}

/* Before the store's own blocks, whose leaving sets a cache's thresholds from what is left. */
static void send_foreign(gx_store *store, gx_link *groups)
{
    gx_foreign_frees_take(&store->foreign, groups);
    GX_LIST_FOR_EACH (link, groups)
        (void)gx_store_send(store, GX_DEFERRAL_OF(link)->blocks);
}

static void take_back(gx_store *store, gx_block *blocks, gx_link *groups)
{
    GX_LIST_FOR_EACH (link, groups)
        gx_store_receive(store, GX_DEFERRAL_OF(link)->blocks);
    gx_foreign_frees_restore(&store->foreign, groups);
    store->ops->restore(store, blocks);
}

static gpuctx_status fence_all(gx_store *store, gx_deferral *own, gx_link *groups)
{
    if (own->blocks || !gx_list_empty(groups))
        GX_TRY(gx_deferral_fence(own, store->heap->device, store->streams));
    GX_LIST_FOR_EACH (link, groups)
        for (const gx_dependency *each = own->after; each; each = each->next)
            GX_TRY(gx_dependencies_push(&GX_DEFERRAL_OF(link)->after,
                                        (gx_dependency){.fence = gx_fence_share(each->fence)}));
    return GPUCTX_OK;
}

/* The blocks leave before the fence is recorded, so it covers the free of every one of them. */
static gpuctx_status flush(gx_store *store, bool visitor, bool keep_gaps)
{
    gx_deferral *own = NULL;
    gx_link groups = {&groups, &groups};
    GX_TRY(gx_deferral_create((gx_deferral){.heap = store->heap}, &own));
    gx_giving all = visitor ? GX_RECORDS_TOO : GX_ALL_BLOCKS;
    come_in(store, visitor);
    send_foreign(store, &groups);
    own->blocks = store->ops->give_up(store, keep_gaps ? GX_ALL_BUT_GAPS : all);
    gx_dependency last = {.fence = store->last_fence ? gx_fence_share(store->last_fence) : NULL};
    go_out(store, visitor);
    gpuctx_status status = last.fence ? gx_dependencies_push(&own->after, last) : GPUCTX_OK;
    gx_stores_fencing++;
    if (status == GPUCTX_OK)
        status = fence_all(store, own, &groups);
    if (status == GPUCTX_OK) {
        gx_deferral_submit(own);
        gx_deferrals_submit(&groups);
    }
    gx_stores_fencing--;
    if (status == GPUCTX_OK)
        return GPUCTX_OK;
    gx_block *blocks = gx_deferral_cancel(own);
    come_in(store, visitor);
    take_back(store, blocks, &groups);
    go_out(store, visitor);
    return status;
}

gpuctx_status gx_store_flush(gx_store *store, bool keep_gaps)
{
    return flush(store, false, keep_gaps);
}

gpuctx_status gx_store_flush_as_visitor(gx_store *store, bool keep_gaps)
{
    return flush(store, true, keep_gaps);
}

bool gx_store_is_done(gx_store *store, bool visitor)
{
    if (!store->attached)
        return true;
    come_in(store, visitor);
    gx_fence *fence = gx_store_cached(store) ? store->last_fence : NULL;
    if (fence)
        gx_fence_share(fence);
    go_out(store, visitor);
    bool done = !fence || gx_fence_poll(fence) == GPUCTX_OK;
    gx_fence_drop(fence);
    return done;
}

/* Between two samples, one store is taken to have been at its top while the others were at the
 * lower of their two readings. With one store that is exact. */
static size_t sample(gx_heap *heap)
{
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

static void unlink_store(gx_store *store)
{
    gx_list_remove(&store->link);
    store->heap->store_count--;
    store->attached = false;
}

static void detach(gx_store *store)
{
    gx_heap *heap = store->heap;
    if (!heap->pinned && store->high > store->sampled)
        (void)sample(heap);
    gx_link groups = {&groups, &groups};
    send_foreign(store, &groups);
    gx_heap_put_idle(heap, store->ops->give_up(store, GX_RECORDS_TOO));
    gx_stores_fencing++;
    gx_deferrals_submit(&groups);
    gx_stores_fencing--;
    GX_ASSERT(store->total == store->live);
    heap->live += store->live;
    heap->sampled_live += store->sampled;
    unlink_store(store);
}

bool gx_store_detach(gx_store *store)
{
    GX_LOCKED(&gx_stores_lock);
    if (!store->attached) {
        gx_foreign_frees_forget(&store->foreign);
        return false;
    }
    detach(store);
    return true;
}

void gx_store_close(gx_store *store)
{
    GX_KEEP_ERROR();
    GX_LOCKED(&gx_stores_lock);
    if (!store->attached)
        return;
    gx_device *device = store->heap->device;
    if (gx_heap_device_works(store->heap)) {
        GX_ON_DEVICE_IF_POSSIBLE(device);
        gpuctx_status status = flush(store, true, false);
        /* Waiting is all that is left, and even that is not allowed in a capture. */
        if (status != GPUCTX_OK && status != GPUCTX_NOT_READY && status != GPUCTX_ERR_STATE)
            GX_INSIST(gx_driver.stream_sync(store->streams[0]));
    }
    gx_biased_visit(&store->lock);
    detach(store);
    gx_biased_end_visit(&store->lock);
}

void gx_stores_abandon(gx_heap *heap)
{
    GX_LOCKED(&gx_stores_lock);
    GX_LIST_FOR_EACH (link, &heap->stores)
        unlink_store(GX_STORE_OF(link));
}

void gx_stores_visit(gx_heap *heap, void (*visit)(const gx_store *store, void *arg), void *arg)
{
    GX_LOCKED(&gx_stores_lock);
    GX_LIST_FOR_EACH (link, &heap->stores)
        visit(GX_STORE_OF(link), arg);
}

static gpuctx_status check_with_stores_stopped(gx_heap *heap)
{
    GX_LOCKED(&gx_stores_lock);
    long live = 0;
    long cached = 0;
    long listed = 0;
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        gx_biased_visit(&store->lock);
        live += store->live;
        cached += store->total - store->live;
        listed += (long)(store->ops->listed_bytes(store) +
                         gx_foreign_frees_listed_bytes(&store->foreign));
    }
    gpuctx_status status = gx_heap_check(heap, live, cached, listed);
    GX_LIST_FOR_EACH (link, &heap->stores)
        gx_biased_end_visit(&GX_STORE_OF(link)->lock);
    return status;
}

gpuctx_status gx_stores_check(gx_heap *heap)
{
    GX_LOCKED(&heap->budget->lock);
    pthread_mutex_lock(&heap->upkeep);
    gpuctx_status status = heap->dead ? GPUCTX_OK : check_with_stores_stopped(heap);
    pthread_mutex_unlock(&heap->upkeep);
    return status;
}
