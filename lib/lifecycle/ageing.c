/* No block has a time stamp, which would cost every warm call. Instead each look asks how few free
 * bytes there have been since the last: that many were not needed. The driver is called only when
 * something is due, so a program that uses its memory is never touched.
 *
 * So memory may stay for one look longer than `idle_age`, and a cache of less than a page, which
 * goes only once it has slept through a whole age, for a second age. */
#include "lifecycle/ageing.h"

#include "base/lock.h"
#include "base/options.h"
#include "base/wait.h"
#include "device/last_resort.h"
#include "heap/deferral.h"
#include "heap/heaps.h"
#include "heap/idle.h"
#include "pool/give_back.h"
#include "stores/store.h"

/* Blocks that come and go leave gaps, which are used although they never all are at once. So the
 * unused bytes count only if they are more than this share of those that came and went. */
enum { GAPS_SHARE = 4 };

typedef struct look {
    gx_heap *heap;
    uint64_t now, age;
    bool watching;
} look;

/* The free bytes at their least and most since the last look, and now. */
typedef struct reading {
    size_t least, most, now;
} reading;

/* The bytes that have been unused for the whole age. */
static size_t come_of_age(const look *l, gx_disuse *disuse, reading seen)
{
    disuse->least = gx_min(disuse->least, seen.least);
    disuse->most = gx_max(disuse->most, seen.most);
    if (disuse->least <= (disuse->most - disuse->least) / GAPS_SHARE) {
        *disuse = (gx_disuse){l->now, seen.now, seen.now};
        return 0;
    }
    return l->now - disuse->since >= l->age ? disuse->least : 0;
}

static size_t above_zero(long bytes)
{
    return bytes > 0 ? (size_t)bytes : 0;
}

static reading read_store(gx_store *store)
{
    long live = gx_peek(store->live);
    long total = gx_peek(store->total);
    long low = atomic_exchange_explicit(&store->low, live, memory_order_relaxed);
    reading seen = {
        above_zero(gx_lesser(total, store->aged_total) - gx_greater(live, store->aged_high)),
        above_zero(gx_greater(total, store->aged_total) - gx_lesser(live, low)),
        above_zero(total - live)};
    store->aged_total = total;
    store->aged_high = live;
    return seen;
}

/* Flushes the stores that have not needed their blocks, and gives the bytes that are old. */
static size_t age_stores(look *l)
{
    (void)gx_stores_sample(l->heap, NULL);
    GX_LOCKED(&gx_stores_lock);
    size_t old = 0;
    GX_LIST_FOR_EACH (link, &l->heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        size_t unused = come_of_age(l, &store->disuse, read_store(store));
        bool asleep = store->disuse.least == store->disuse.most;
        if (unused && (asleep || unused >= GX_PAGE_BYTES)) {
            if (!gx_device_works(l->heap->device, l->heap->generation))
                return 0;
            if (gx_store_flush(store, asleep ? GX_RECORDS_TOO : GX_ALL_BUT_GAPS, GX_BY_VISITOR))
                old += unused;
            store->asked_for = 0;
        }
        /* Also with too little to flush, or one use long ago would keep it from ever sleeping. */
        if (unused)
            store->disuse = (gx_disuse){0};
        l->watching |= gx_store_cached(store) > 0;
    }
    return old;
}

/* What is reserved, or already overdue, does not age. */
static reading read_heap(gx_heap *heap)
{
    GX_LOCKED(&heap->lock);
    size_t now = gx_excess(gx_heap_free(heap), heap->reserved);
    size_t least = gx_min(now, gx_excess(heap->least_free, heap->reserved));
    heap->least_free = gx_heap_free(heap);
    heap->overdue = gx_min(heap->overdue, least);
    return (reading){least - heap->overdue, now - heap->overdue, now - heap->overdue};
}

static void release_overdue(gx_heap *heap)
{
    (void)gx_pool_await_fences(heap, GX_FOR_IDLE_STREAMS);
    size_t held = heap->held;
    (void)gx_heap_release_spare(heap, heap->overdue, heap->overdue);
    size_t released = gx_excess(held, heap->held);
    heap->overdue = gx_excess(heap->overdue, released);
    if (released)
        gx_blocks_trim();
}

static void age_heap(look *l)
{
    gx_heap *heap = l->heap;
    GX_LOCKED(&heap->upkeep);
    if (heap->dead || !heap->maps_pieces || heap->device->sealed || heap->device->lost)
        return;
    size_t unused = come_of_age(l, &heap->disuse, read_heap(heap));
    if (unused)
        heap->disuse = (gx_disuse){0};
    size_t from_stores = age_stores(l);
    heap->overdue += unused + from_stores;
    bool releases =
        heap->overdue >= GX_PAGE_BYTES && gx_device_works(heap->device, heap->generation);
    if (releases)
        release_overdue(heap);
    /* What has just come from the stores was free all along. */
    gx_lock_take(&heap->lock);
    heap->least_free = gx_min(heap->least_free + from_stores, gx_heap_free(heap));
    gx_lock_drop(&heap->lock);
    l->watching |= gx_excess(gx_heap_free(heap), heap->reserved) > heap->overdue ||
                   (releases && heap->pending && heap->overdue >= GX_PAGE_BYTES);
}

/* True while a destroyed graph or a freed exported block still waits for its work. */
static bool see_to_chores(void)
{
    gx_deferrals_reap(GX_REAP_MEMORY);
    bool any = gx_chores_exist();
    if (any)
        (void)gx_lanes_insist(0);
    return any;
}

bool gx_pools_age(void)
{
    GX_NAME_CALL("ageing");
    look l = {.now = gx_now_ns(), .age = gx_option_value(GX_OPT_IDLE_AGE)};
    l.watching = see_to_chores();
    GX_FOR_EACH_HEAP (heap) {
        l.heap = heap;
        age_heap(&l);
        gx_pool_settle(heap);
    }
    return l.watching;
}
