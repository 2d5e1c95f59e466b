#include "pool/stream_cache.h"

#include "base/lock.h"
#include "device/guard.h"

enum { LANES = 128, CHANGING_HANDS = -1 };

/* Stream ids are unique in the process and over resets, so one table serves every device. */
static gx_stream_cache lanes[LANES];
static pthread_mutex_t assign_lock = PTHREAD_MUTEX_INITIALIZER;
static size_t clock_hand;

static bool use(gx_stream_cache *lane, gx_id id)
{
    for (int users = lane->users; users != CHANGING_HANDS;)
        if (atomic_compare_exchange_weak(&lane->users, &users, users + 1)) {
            if (lane->stream_id == id) {
                gx_poke(lane->recent, true);
                return true;
            }
            lane->users--;
            break;
        }
    return false;
}

static gx_stream_cache *find(gx_id id)
{
    for (size_t i = 0; i < LANES; i++)
        if (gx_peek(lanes[i].stream_id) == id && use(&lanes[i], id))
            return &lanes[i];
    return NULL;
}

/* Nobody tells us that a stream is gone, so the lane that has been quiet longest makes way. */
static gx_stream_cache *seize(void)
{
    for (size_t step = 0; step < (size_t)2 * LANES; step++) {
        gx_stream_cache *lane = &lanes[clock_hand++ % LANES];
        int idle = 0;
        if (!atomic_exchange(&lane->recent, false) &&
            atomic_compare_exchange_strong(&lane->users, &idle, CHANGING_HANDS))
            return lane;
    }
    return NULL;
}

static void vacate(gx_stream_cache *lane)
{
    if (lane->cache) {
        gx_cache_destroy(lane->cache);
        pthread_mutex_destroy(&lane->lock);
    }
    lane->cache = NULL;
    lane->stream_id = 0;
}

static gpuctx_status assign(gx_stream_cache *lane, gx_heap *heap, gx_id id)
{
    if (lane->cache && lane->cache->store.attached)
        GX_TRY(gx_store_flush(&lane->cache->store, false));
    vacate(lane);
    pthread_mutex_init(&lane->lock, NULL);
    GX_TRY(gx_cache_create(heap, NULL, &lane->lock, 0, &lane->cache));
    lane->stream_id = id;
    lane->recent = true;
    return GPUCTX_OK;
}

static gpuctx_status id_of(gx_device *device, gpuctx_stream stream, gx_id *id)
{
    GX_ON_DEVICE(device);
    return gx_check(device, gx_driver.stream_id(stream, id), "examining the stream");
}

gpuctx_status gx_stream_cache_acquire(gx_device *device, gpuctx_stream stream,
                                      gx_stream_cache **lane)
{
    gx_id id = 0;
    GX_TRY(id_of(device, stream, &id));
    /* The default streams of two devices must differ even if their ids do not. */
    id = (id << 16) + (device->generation % 1024 << 6) + (gx_id)device->index;
    *lane = find(id);
    if (*lane)
        return GPUCTX_OK;
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(device, false, &heap));
    GX_LOCKED(&assign_lock);
    *lane = find(id);
    gx_stream_cache *seized = *lane ? NULL : seize();
    if (!seized)
        return GPUCTX_OK;
    gpuctx_status status = assign(seized, heap, id);
    seized->users = status == GPUCTX_OK;
    if (status == GPUCTX_OK)
        *lane = seized;
    return status;
}

void gx_stream_cache_release(gx_stream_cache *const *lane)
{
    if (*lane)
        (*lane)->users--;
}

void gx_stream_caches_stop(void)
{
    for (size_t i = 0; i < LANES; i++) {
        vacate(&lanes[i]);
        lanes[i].recent = false;
    }
    clock_hand = 0;
}
