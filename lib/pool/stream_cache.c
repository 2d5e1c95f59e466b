#include "pool/stream_cache.h"

#include "base/lock.h"
#include "device/guard.h"
#include "heap/heaps.h"

#include <stdlib.h>

/* Nobody tells us that a stream is gone. So beyond ALWAYS_KEPT, each new entry looks at a few old
 * ones, and retires those that are quiet and whose work is done. */
enum { BUCKET_BITS = 9, ALWAYS_KEPT = 128, CONSIDERED = 3 };

#define ENTRY_OF(each) GX_CONTAINER(each, gx_stream_cache, link)

typedef struct bucket {
    _Alignas(64) pthread_mutex_t lock;
    gx_stream_cache *first;
} bucket;

/* Stream ids are unique in the process and over resets, so one table serves every device. */
static bucket buckets[] = {[0 ...(1 << BUCKET_BITS) - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};
static pthread_mutex_t assign_lock = PTHREAD_MUTEX_INITIALIZER;
static gx_link entries = {&entries, &entries};
static size_t entry_count;

static bucket *bucket_of(gx_id id)
{
    return &buckets[(id * 0x9e3779b97f4a7c15U) >> (64 - BUCKET_BITS)];
}

static gx_stream_cache *find(gx_id id)
{
    GX_LOCKED(&bucket_of(id)->lock);
    gx_stream_cache *entry = bucket_of(id)->first;
    while (entry && entry->stream_id != id)
        entry = entry->next;
    if (entry) {
        entry->users++;
        gx_poke(entry->recent, true);
    }
    return entry;
}

static bool unlist_if_quiet(gx_stream_cache *entry)
{
    GX_LOCKED(&bucket_of(entry->stream_id)->lock);
    if (entry->recent)
        return false;
    gx_stream_cache **link = &bucket_of(entry->stream_id)->first;
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    return true;
}

static void destroy(gx_stream_cache *entry)
{
    gx_list_remove(&entry->link);
    entry_count--;
    gx_cache_destroy(entry->cache);
    pthread_mutex_destroy(&entry->lock);
    free(entry);
}

static void consider_oldest(void)
{
    gx_stream_cache *entry = ENTRY_OF(entries.next);
    gx_list_remove(&entry->link);
    gx_list_append(&entries, &entry->link);
    /* In this order: a user that is not seen here has made it recent again. */
    if (!atomic_exchange(&entry->recent, false) && !entry->users &&
        gx_store_is_done(&entry->cache->store, false) && unlist_if_quiet(entry))
        destroy(entry);
}

static gpuctx_status add(gx_heap *heap, gx_id id, gx_stream_cache **entry)
{
    for (int i = 0; i < CONSIDERED && entry_count >= ALWAYS_KEPT; i++)
        consider_oldest();
    gx_stream_cache *made = aligned_alloc(_Alignof(gx_stream_cache), sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = (gx_stream_cache){
        .lock = PTHREAD_MUTEX_INITIALIZER, .stream_id = id, .users = 1, .recent = true};
    gpuctx_status status = gx_cache_create(heap, NULL, &made->lock, 0, &made->cache);
    if (status != GPUCTX_OK) {
        free(made);
        return status;
    }
    gx_list_append(&entries, &made->link);
    entry_count++;
    GX_LOCKED(&bucket_of(id)->lock);
    made->next = bucket_of(id)->first;
    *entry = bucket_of(id)->first = made;
    return GPUCTX_OK;
}

static gpuctx_status id_of(gx_device *device, gpuctx_stream stream, gx_id *id)
{
    GX_ON_STREAM(device, stream);
    return gx_check(device, gx_driver.stream_id(stream, id), "examining the stream");
}

gpuctx_status gx_stream_cache_acquire(gx_device *device, gpuctx_stream stream,
                                      gx_stream_cache **entry)
{
    gx_id id = 0;
    GX_TRY(id_of(device, stream, &id));
    /* The default streams of two devices must differ even if their ids do not. */
    id = (id << 16) + (device->generation % 1024 << 6) + (gx_id)device->index;
    if ((*entry = find(id)))
        return GPUCTX_OK;
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(device, false, &heap));
    GX_LOCKED(&assign_lock);
    return (*entry = find(id)) ? GPUCTX_OK : add(heap, id, entry);
}

void gx_stream_cache_release(gx_stream_cache *const *entry)
{
    if (*entry)
        (*entry)->users--;
}

void gx_stream_caches_stop(void)
{
    GX_LIST_FOR_EACH (link, &entries) {
        bucket_of(ENTRY_OF(link)->stream_id)->first = NULL;
        destroy(ENTRY_OF(link));
    }
}
