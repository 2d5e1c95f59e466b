#include "pool/stream_cache.h"

#include "base/lock.h"
#include "device/guard.h"
#include "heap/heaps.h"

enum { ENTRIES = 128, CHANGING_HANDS = -1 };

/* Stream ids are unique in the process and over resets, so one table serves every device. */
static gx_stream_cache entries[] = {[0 ... ENTRIES - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};
static pthread_mutex_t assign_lock = PTHREAD_MUTEX_INITIALIZER;
static size_t clock_hand;

static bool use(gx_stream_cache *entry, gx_id id)
{
    for (int users = entry->users; users != CHANGING_HANDS;)
        if (atomic_compare_exchange_weak(&entry->users, &users, users + 1)) {
            if (entry->stream_id == id) {
                gx_poke(entry->recent, true);
                return true;
            }
            entry->users--;
            break;
        }
    return false;
}

static gx_stream_cache *find(gx_id id)
{
    for (size_t i = 0; i < ENTRIES; i++)
        if (gx_peek(entries[i].stream_id) == id && use(&entries[i], id))
            return &entries[i];
    return NULL;
}

/* Nobody tells us that a stream is gone, so the entry that has been quiet longest makes way. */
static gx_stream_cache *seize(void)
{
    for (size_t step = 0; step < (size_t)2 * ENTRIES; step++) {
        gx_stream_cache *entry = &entries[clock_hand++ % ENTRIES];
        int idle = 0;
        if (!atomic_exchange(&entry->recent, false) &&
            atomic_compare_exchange_strong(&entry->users, &idle, CHANGING_HANDS))
            return entry;
    }
    return NULL;
}

static void vacate(gx_stream_cache *entry)
{
    gx_cache_destroy(entry->cache);
    entry->cache = NULL;
    entry->stream_id = 0;
}

static gpuctx_status assign(gx_stream_cache *entry, gx_heap *heap, gx_id id)
{
    if (entry->cache && entry->cache->store.attached)
        GX_TRY(gx_store_flush(&entry->cache->store, false));
    vacate(entry);
    GX_TRY(gx_cache_create(heap, NULL, &entry->lock, 0, &entry->cache));
    entry->stream_id = id;
    entry->recent = true;
    return GPUCTX_OK;
}

static gpuctx_status id_of(gx_device *device, gpuctx_stream stream, gx_id *id)
{
    GX_ON_DEVICE(device);
    return gx_check(device, gx_driver.stream_id(stream, id), "examining the stream");
}

gpuctx_status gx_stream_cache_acquire(gx_device *device, gpuctx_stream stream,
                                      gx_stream_cache **entry)
{
    gx_id id = 0;
    GX_TRY(id_of(device, stream, &id));
    /* The default streams of two devices must differ even if their ids do not. */
    id = (id << 16) + (device->generation % 1024 << 6) + (gx_id)device->index;
    *entry = find(id);
    if (*entry)
        return GPUCTX_OK;
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(device, false, &heap));
    GX_LOCKED(&assign_lock);
    *entry = find(id);
    gx_stream_cache *seized = *entry ? NULL : seize();
    if (!seized)
        return GPUCTX_OK;
    gpuctx_status status = assign(seized, heap, id);
    seized->users = status == GPUCTX_OK;
    if (status == GPUCTX_OK)
        *entry = seized;
    return status;
}

void gx_stream_cache_release(gx_stream_cache *const *entry)
{
    if (*entry)
        (*entry)->users--;
}

void gx_stream_caches_stop(void)
{
    for (size_t i = 0; i < ENTRIES; i++) {
        vacate(&entries[i]);
        entries[i].recent = false;
    }
    clock_hand = 0;
}
