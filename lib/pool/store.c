#include "pool/store.h"

#include "base/lock.h"
#include "base/wait.h"

/* Below this, taking a device cache back costs more than it saves. */
#define WORTH_TAKING GX_MIB

enum { JUST_NOW_NS = 1000000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void gx_store_attach(gx_store *store, gx_heap *heap, const gx_store_ops *ops)
{
    gx_biased_init(&store->gate);
    store->heap = heap;
    store->ops = ops;
    GX_LOCKED(&lock);
    gx_list_append(&heap->stores, &store->link);
    store->attached = true;
}

void gx_store_set_stream(gx_store *store, gpuctx_stream_kind kind, gpuctx_stream stream)
{
    if (!store->streams[kind]) {
        store->streams[kind] = stream;
        return;
    }
    GX_LOCKED(&lock);
    store->streams[kind] = stream;
}

void gx_store_enter(gx_store *store)
{
    if (store->shared)
        pthread_mutex_lock(store->shared);
    else
        gx_biased_enter(&store->gate);
}

void gx_store_leave(gx_store *store)
{
    if (store->shared)
        pthread_mutex_unlock(store->shared);
    else
        gx_biased_leave(&store->gate);
}

static void come_in(gx_store *store, bool visitor)
{
    if (visitor && !store->shared)
        gx_biased_visit(&store->gate);
    else
        gx_store_enter(store);
}

static void go_out(gx_store *store, bool visitor)
{
    if (visitor && !store->shared)
        gx_biased_end_visit(&store->gate);
    else
        gx_store_leave(store);
}

gpuctx_status gx_store_fence(const gx_store *store, gx_batch *batch)
{
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        gpuctx_stream stream = store->streams[kind];
        gx_dependency hold = {0};
        if (!stream)
            continue;
        GX_TRY(gx_fence_record_uncaptured(store->heap->device, stream, &hold.fence));
        GX_TRY(gx_dependencies_add(&batch->holds, hold));
    }
    return GPUCTX_OK;
}

gpuctx_status gx_store_renew_fence(gx_store *store, gpuctx_stream stream)
{
    gx_fence *fence = store->last_fence;
    if (fence && fence->references == 1) {
        fence->passed = false;
        return gx_event_record(fence, stream);
    }
    GX_TRY(gx_fence_record(store->heap->device, stream, &store->last_fence));
    gx_fence_drop(fence);
    return GPUCTX_OK;
}

/* The blocks leave before the fence is recorded, so it covers the free of every one of them. */
static gpuctx_status send_to_heap(gx_store *store, bool visitor, bool keep_small_pages)
{
    gx_batch *batch = NULL;
    GX_TRY(gx_batch_create(store->heap, &batch));
    store->heap->budget->in_transit++;
    come_in(store, visitor);
    batch->blocks = store->ops->drain(store, keep_small_pages);
    gx_dependency last = {.fence = store->last_fence ? gx_fence_share(store->last_fence) : NULL};
    go_out(store, visitor);
    gpuctx_status status = last.fence ? gx_dependencies_add(&batch->holds, last) : GPUCTX_OK;
    if (status == GPUCTX_OK && batch->blocks)
        status = gx_store_fence(store, batch);
    if (status == GPUCTX_OK) {
        gx_poke(store->sent_at, gx_now_ns());
        gx_batch_submit(batch);
    } else {
        gx_block *blocks = gx_batch_end(batch);
        come_in(store, visitor);
        store->ops->restore(store, blocks);
        go_out(store, visitor);
    }
    store->heap->budget->in_transit--;
    return status;
}

bool gx_store_sent_just_now(const gx_store *store)
{
    return gx_now_ns() - gx_peek(store->sent_at) < JUST_NOW_NS;
}

gpuctx_status gx_store_flush(gx_store *store, bool keep_small_pages)
{
    return send_to_heap(store, false, keep_small_pages);
}

/* An owner that came back for what was taken is then left that much, so nothing bounces. */
static bool can_spare(const gx_store *store, size_t bytes, size_t in_use)
{
    return bytes > 4 * in_use && bytes > 2 * store->needs &&
           (store->heap->pinned || (bytes >= WORTH_TAKING && !gx_store_sent_just_now(store)));
}

gpuctx_status gx_stores_reclaim(gx_heap *heap, const gx_store *asker, gx_reclaim how)
{
    bool gently = how == GX_RECLAIM_SPARE;
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_CONTAINER(link, gx_store, link);
        size_t in_use = 0;
        size_t bytes = store->ops->bytes(store, &in_use);
        if (!bytes || (gently && (store == asker || !can_spare(store, bytes, in_use))))
            continue;
        gpuctx_status status = send_to_heap(store, true, how == GX_RECLAIM_MOST && store == asker);
        if (status == GPUCTX_OK)
            store->robbed_of = bytes;
        else if (status != GPUCTX_NOT_READY && status != GPUCTX_ERR_STATE)
            return status;
    }
    return GPUCTX_OK;
}

static long lesser(long a, long b)
{
    return a < b ? a : b;
}

/* Between two samples, one store is taken to have been at its top while the others were at the
 * lower of their two readings. With one store that is exact. */
static size_t sample(gx_heap *heap)
{
    long live = heap->live;
    long floor = lesser(live, heap->sampled_live);
    long rise = 0;
    heap->sampled_live = live;
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_CONTAINER(link, gx_store, link);
        long now = gx_peek(store->live);
        long low = lesser(now, store->sampled);
        long high = atomic_exchange_explicit(&store->high, now, memory_order_relaxed);
        store->sampled = now;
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
    GX_LOCKED(&lock);
    size_t live = sample(heap);
    if (peak)
        *peak = heap->live_peak;
    return live;
}

static void unlink_store(gx_store *store)
{
    gx_list_remove(&store->link);
    store->attached = false;
}

void gx_store_detach(gx_store *store, void (*last_step)(gx_store *store))
{
    GX_LOCKED(&lock);
    if (!store->attached)
        return;
    gx_heap *heap = store->heap;
    if (!heap->pinned && store->high > store->sampled)
        (void)sample(heap);
    heap->live += store->live;
    heap->sampled_live += store->sampled;
    gx_heap_put_idle(heap, store->ops->drain(store, false));
    if (last_step)
        last_step(store);
    unlink_store(store);
}

void gx_stores_detach(gx_heap *heap)
{
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &heap->stores)
        unlink_store(GX_CONTAINER(link, gx_store, link));
}

void gx_stores_visit(gx_heap *heap, void (*visit)(uint32_t context, size_t bytes, void *arg),
                     void *arg)
{
    GX_LOCKED(&lock);
    GX_LIST_FOR_EACH (link, &heap->stores) {
        const gx_store *store = GX_CONTAINER(link, gx_store, link);
        size_t in_use = 0;
        visit(store->context, store->ops->bytes(store, &in_use), arg);
    }
}
