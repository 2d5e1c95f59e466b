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

static gx_stream_cache *find_locked(gx_id stream_id, gx_id context_id)
{
    gx_stream_cache *entry = bucket_of(stream_id)->first;
    while (entry && (entry->stream_id != stream_id || entry->context_id != context_id))
        entry = entry->next;
    if (entry)
        gx_poke(entry->recent, true);
    return entry;
}

static gx_stream_cache *find(const gx_stream_cache *wanted)
{
    GX_LOCKED(&bucket_of(wanted->stream_id)->lock);
    gx_stream_cache *entry = find_locked(wanted->stream_id, wanted->context_id);
    if (entry) {
        entry->users++;
        entry->stamp = wanted->stamp;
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

static gpuctx_status add(gx_heap *heap, const gx_stream_cache *wanted, gx_stream_cache **entry)
{
    for (int i = 0; i < CONSIDERED && entry_count >= ALWAYS_KEPT; i++)
        consider_oldest();
    bucket *home = bucket_of(wanted->stream_id);
    gx_stream_cache *made = malloc(sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = *wanted;
    gpuctx_status status =
        gx_cache_create(heap, (gx_cache_owner){.user_lock = &home->lock}, &made->cache);
    if (status != GPUCTX_OK) {
        free(made);
        return status;
    }
    gx_list_append(&entries, &made->link);
    entry_count++;
    GX_LOCKED(&home->lock);
    made->next = home->first;
    *entry = home->first = made;
    return GPUCTX_OK;
}

/* Asking a primary context's stream 0 for its id would be a use of it, so there the context's
 * stands in. */
static gx_code identify(gpuctx_stream stream, gx_id *stream_id, gx_id *context_id)
{
    gx_code code = gx_is_default_stream(stream)
                       ? gx_driver.context_id(gx_green_context_of(stream), context_id)
                       : GX_SUCCESS;
    if (code != GX_SUCCESS || gx_is_stream_zero(stream)) {
        *stream_id = *context_id;
        return code;
    }
    return gx_driver.stream_id(stream, stream_id);
}

static gpuctx_status identify_on(gx_device *device, gpuctx_stream stream, gx_stream_cache *wanted)
{
    GX_ON_STREAM(device, stream);
    return gx_check(device, identify(stream, &wanted->stream_id, &wanted->context_id),
                    "examining the stream");
}

gpuctx_status gx_stream_cache_acquire(gx_device *device, gpuctx_stream stream, uint64_t stamp,
                                      gx_stream_cache **entry)
{
    gx_stream_cache wanted = {.stream = stream, .stamp = stamp, .users = 1, .recent = true};
    GX_TRY(identify_on(device, stream, &wanted));
    if ((*entry = find(&wanted)))
        return GPUCTX_OK;
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(device, false, &heap));
    GX_LOCKED(&assign_lock);
    return (*entry = find(&wanted)) ? GPUCTX_OK : add(heap, &wanted, entry);
}

/* Gives the entry with its bucket locked, or NULL. A reset needs no test: it ends every stream, and
 * no id comes back. */
static gx_stream_cache *enter_warm(gpuctx_stream stream, uint64_t stamp)
{
    gx_id stream_id = 0;
    gx_id context_id = 0;
    if (identify(stream, &stream_id, &context_id) != GX_SUCCESS)
        return NULL;
    pthread_mutex_lock(&bucket_of(stream_id)->lock);
    gx_stream_cache *entry = find_locked(stream_id, context_id);
    if (entry && entry->stamp == stamp)
        return entry;
    pthread_mutex_unlock(&bucket_of(stream_id)->lock);
    return NULL;
}

void *gx_stream_cache_alloc(const gx_device *device, gpuctx_stream stream, uint64_t stamp,
                            size_t bytes, bool for_framework)
{
    const gx_stream_cache *entry = enter_warm(stream, stamp);
    if (!entry)
        return NULL;
    gx_cache *cache = entry->cache;
    bool wanted = !device || cache->store.heap->device == device;
    void *block = wanted ? gx_cache_alloc_on_stream(cache, bytes, for_framework) : NULL;
    pthread_mutex_unlock(cache->store.user_lock);
    return block;
}

/* The live block at `ptr`, if it has nothing to wait for but the stream that frees it. */
static gx_block *plain_block(const gx_store *store, const gx_device *device, const void *ptr)
{
    gx_block *block = gx_map_owned(ptr, store->live_owner);
    bool plain = block && !gx_block_origin(block) && (!device || store->heap->device == device);
    return plain ? block : NULL;
}

bool gx_stream_cache_free(const gx_device *device, gpuctx_stream stream, uint64_t stamp, void *ptr)
{
    const gx_stream_cache *entry = enter_warm(stream, stamp);
    if (!entry)
        return false;
    GX_KEEP_ERROR();
    gx_store *store = &entry->cache->store;
    gx_biased_enter(&store->lock);
    gx_block *block = plain_block(store, device, ptr);
    bool freed =
        block &&
        gx_peek(store->live) - (long)gx_peek(block->size) >= gx_peek(entry->cache->flush_below) &&
        gx_store_renew_fence(store, entry->stream) == GPUCTX_OK &&
        gx_block_claim(block, store->live_owner);
    if (freed)
        (void)gx_cache_put(entry->cache, false, block);
    gx_store_leave(store);
    return freed;
}

bool gx_stream_cache_reuse(const gx_device *device, gpuctx_stream stream, uint64_t stamp, void *ptr,
                           size_t bytes)
{
    const gx_stream_cache *entry = enter_warm(stream, stamp);
    if (!entry)
        return false;
    const gx_store *store = &entry->cache->store;
    gx_block *block = plain_block(store, device, ptr);
    bool fits = block && bytes - 1 < GX_MAX_BLOCK && (uintptr_t)ptr % GX_FRAMEWORK_UNIT == 0 &&
                gx_peek(block->size) == gx_framework_block_size(bytes);
    if (fits)
        gx_poke(block->bytes, bytes);
    pthread_mutex_unlock(store->user_lock);
    return fits;
}

void gx_stream_cache_release(gx_stream_cache *const *entry)
{
    if (*entry)
        (*entry)->users--;
}

void gx_stream_caches_stop(void)
{
    GX_LIST_FOR_EACH (link, &entries) {
        bucket *home = bucket_of(ENTRY_OF(link)->stream_id);
        pthread_mutex_lock(&home->lock);
        home->first = NULL;
        pthread_mutex_unlock(&home->lock);
        destroy(ENTRY_OF(link));
    }
}
