#include "pool/reclaim.h"

#include "base/lock.h"

/* Below this, taking a device cache back costs more than it saves. */
#define WORTH_TAKING GX_MIB

/* From this size on the caches of one stream act as one: a visit costs less than a pass over the
 * block. */
#define SHARED_ON_A_STREAM (64 * GX_MIB)

/* A pool this small may as well give each stream cache its own blocks. */
#define SMALL_POOL (32 * GX_MIB)

/* A cache with less than this for each byte in use is likely to need it soon. */
enum { CACHED_PER_IN_USE = 4 };

/* Stream caches that one request polls. Each costs a driver call. */
enum { MOST_POLLED = 8 };

/* A store that is capturing, or that no fence can be made for, must not fail another's request. */
static gpuctx_status flush_if_possible(gx_store *store, bool keep_gaps)
{
    gpuctx_status status = gx_store_flush_as_visitor(store, keep_gaps);
    bool stays =
        status == GPUCTX_NOT_READY || status == GPUCTX_ERR_STATE || status == GPUCTX_ERR_NO_MEMORY;
    return stays ? GPUCTX_OK : status;
}

/* A store must have twice what was last taken from it, so blocks soon stop bouncing between busy
 * threads. Without that, allocation on 16 threads costs 2 to 13 times as much. */
static bool is_unneeded(const gx_store *store, size_t cached)
{
    return cached > CACHED_PER_IN_USE * gx_store_in_use(store) && cached > 2 * store->last_taken &&
           (store->heap->pinned || cached >= WORTH_TAKING);
}

static bool shares_stream(const gx_store *store, const gx_store *asker, size_t size)
{
    gpuctx_stream stream = asker ? asker->streams[0] : NULL;
    return stream && stream == store->streams[0] && size >= SHARED_ON_A_STREAM &&
           gx_store_cached(store) >= size;
}

/* Visiting one takes no event and no system call, and there may be thousands. */
static bool is_stream_cache_to_poll(const gx_store *store, size_t size)
{
    return gx_store_is_stream_cache(store) && store->heap->held + size > SMALL_POOL;
}

gpuctx_status gx_reclaim_unneeded(gx_heap *heap, const gx_store *asker, size_t size, bool *soon)
{
    GX_LOCKED(&gx_stores_lock);
    gx_link polled = {&polled, &polled};
    size_t polls_left = MOST_POLLED;
    gpuctx_status status = GPUCTX_OK;
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        size_t cached = gx_store_cached(store);
        if (!cached || status != GPUCTX_OK)
            continue;
        if (store == asker) {
            /* What it has freed for others can serve it only by way of the heap. */
            if (gx_peek(store->foreign.bytes) >= gx_max(size, WORTH_TAKING))
                status = flush_if_possible(store, true);
        } else if (!is_stream_cache_to_poll(store, size)) {
            if (!is_unneeded(store, cached) && !shares_stream(store, asker, size))
                continue;
            status = flush_if_possible(store, true);
            store->last_taken = cached;
        } else if (polls_left && cached >= size / 2) {
            /* Those with little, such as their gaps, must not use the polls up. This one goes last,
             * so that the next request polls others. */
            polls_left--;
            gx_list_remove(link);
            gx_list_append(&polled, link);
            if (gx_store_is_done(store, true))
                status = flush_if_possible(store, true);
            else
                *soon |= cached >= size;
        }
    }
    gx_list_splice(&heap->stores, &polled);
    return status;
}

gpuctx_status gx_reclaim_all(gx_heap *heap, bool keep_gaps)
{
    GX_LOCKED(&gx_stores_lock);
    GX_LIST_FOR_EACH (link, &heap->stores)
        if (gx_store_cached(GX_STORE_OF(link)))
            GX_TRY(flush_if_possible(GX_STORE_OF(link), keep_gaps));
    return GPUCTX_OK;
}

gpuctx_status gx_reclaim_stream(gx_heap *heap, gpuctx_stream stream)
{
    GX_LOCKED(&gx_stores_lock);
    GX_LIST_FOR_EACH (link, &heap->stores) {
        gx_store *store = GX_STORE_OF(link);
        if (store->streams[0] == stream && gx_store_cached(store))
            GX_TRY(flush_if_possible(store, false));
    }
    return GPUCTX_OK;
}
