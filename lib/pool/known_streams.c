#include "pool/known_streams.h"

#include "base/lock.h"
#include "device/guard.h"

#include "device/stream_zero.h"
#include "heap/heaps.h"

#include <stdlib.h>

typedef enum promiser { BY_CONTEXT, BY_USER, BY_CUDA } promiser;

struct gx_known_stream {
    gx_known_stream *next;
    gpuctx_stream handle;
    gx_device *device;
    uint64_t generation;
    promiser by;
    gx_link caches;
};

typedef struct bucket {
    _Alignas(64) pthread_mutex_t lock;
    gx_known_stream *first;
    _Atomic uint64_t additions;
} bucket;

static bucket buckets[] = {
    [0 ...(1 << GX_THREAD_CACHE_BITS) - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};

#define ENTRY_OF(each) GX_CONTAINER(each, gx_thread_cache, link)

static bucket *bucket_of(gpuctx_stream stream)
{
    return &buckets[gx_stream_hash(stream)];
}

uint64_t gx_known_streams_news(gpuctx_stream stream)
{
    return gx_peek(bucket_of(stream)->additions);
}

/* The functions down to the next public one are called with the bucket's lock held. */
static gx_known_stream *add(gx_device *device, gpuctx_stream stream, promiser by)
{
    gx_known_stream *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    bucket *home = bucket_of(stream);
    *made = (gx_known_stream){home->first, stream, device, device->generation, by, {NULL, NULL}};
    gx_list_init(&made->caches);
    home->first = made;
    home->additions++;
    return made;
}

static void destroy_entry(gx_thread_cache *entry)
{
    gx_cache_destroy(entry->cache);
    free(entry);
}

static void close_entry(gx_thread_cache *entry)
{
    entry->stream = NULL;
    gx_store_close(&entry->cache->store);
    if (!entry->has_thread)
        destroy_entry(entry);
}

static void end(gx_known_stream *known)
{
    gx_known_stream **link = &bucket_of(known->handle)->first;
    while (*link != known)
        link = &(*link)->next;
    *link = known->next;
    GX_LIST_FOR_EACH (each, &known->caches) {
        gx_list_remove(each);
        if (!ENTRY_OF(each)->users)
            close_entry(ENTRY_OF(each));
    }
    free(known);
}

static gx_known_stream *find(const gx_device *device, gpuctx_stream stream)
{
    gx_known_stream *each = bucket_of(stream)->first;
    while (each && (each->handle != stream || each->device != device ||
                    each->generation != device->generation))
        each = each->next;
    return each;
}

static bool is_open(const gx_thread_cache *entry)
{
    return !gx_list_empty(&entry->link) && entry->cache->store.attached;
}

static gpuctx_status take_entry(gx_known_stream *known, gx_thread_cache **entry)
{
    GX_LIST_FOR_EACH (each, &known->caches)
        if (!ENTRY_OF(each)->has_thread) {
            *entry = ENTRY_OF(each);
            return GPUCTX_OK;
        }
    gx_heap *heap = NULL;
    gx_cache *cache = NULL;
    gx_device *device = known->device;
    GX_TRY(gx_heap_of(device, false, &heap));
    GX_TRY(gx_cache_create(heap, known->handle, NULL, 0, &cache));
    gx_thread_cache *made = aligned_alloc(_Alignof(gx_thread_cache), sizeof *made);
    if (!made) {
        gx_cache_destroy(cache);
        return gx_fail_host_memory();
    }
    *made = (gx_thread_cache){.stream = known->handle,
                              .context = known->by == BY_CUDA ? NULL : device->context,
                              .context_id = device->context_id,
                              .cache = cache,
                              .device = device,
                              .handle = known->handle};
    gx_list_append(&known->caches, &made->link);
    *entry = made;
    return GPUCTX_OK;
}

static void leave_entry(gx_thread_cache *entry)
{
    entry->has_thread = false;
    if (!entry->stream)
        destroy_entry(entry);
}

/* Takes the stream's entry out of a chain, and drops the dead ones. They all have one bucket. */
static gx_thread_cache *unchain(gx_thread_cache **chain, const gx_device *device,
                                gpuctx_stream stream)
{
    for (gx_thread_cache *each; (each = *chain);) {
        bool wanted = is_open(each) && each->handle == stream && each->device == device;
        if (!wanted && (is_open(each) || each->users)) {
            chain = &each->next;
            continue;
        }
        *chain = each->next;
        if (wanted)
            return each;
        leave_entry(each);
    }
    return NULL;
}

gpuctx_status gx_thread_cache_acquire(gx_thread_caches *table, gx_device *device,
                                      gpuctx_stream stream, uint64_t epoch, gx_thread_cache **entry)
{
    if (stream == GX_STREAM_LEGACY && !gx_stream_zero_follow(device))
        return GPUCTX_OK;
    GX_LOCKED(&bucket_of(stream)->lock);
    gx_thread_cache **chain = &table->chains[gx_stream_hash(stream)];
    gx_thread_cache *found = unchain(chain, device, stream);
    if (!found) {
        gx_known_stream *known = find(device, stream);
        if (!known && stream == GX_STREAM_LEGACY && !(known = add(device, stream, BY_CUDA)))
            return gx_fail_host_memory();
        if (!known)
            return GPUCTX_OK;
        GX_TRY(take_entry(known, &found));
    }
    /* First, so that the warm path finds this device's stream 0. */
    found->next = *chain;
    found->epoch = epoch;
    found->has_thread = true;
    found->users++;
    *entry = *chain = found;
    return GPUCTX_OK;
}

void gx_thread_cache_release(gx_thread_cache *const *entry)
{
    if (!*entry)
        return;
    GX_LOCKED(&bucket_of((*entry)->handle)->lock);
    if (!--(*entry)->users && gx_list_empty(&(*entry)->link))
        close_entry(*entry);
}

static bool use_if_open(gx_thread_cache *entry)
{
    GX_LOCKED(&bucket_of(entry->handle)->lock);
    bool open = is_open(entry);
    entry->users += open;
    return open;
}

void gx_thread_cache_relieve(gx_thread_cache *entry)
{
    if (!use_if_open(entry))
        return;
    gx_cache_relieve(entry->cache);
    gx_thread_cache_release(&entry);
}

void gx_thread_caches_leave(gx_thread_caches *table)
{
    for (size_t i = 0; i < sizeof buckets / sizeof *buckets; i++)
        for (gx_thread_cache *each; (each = table->chains[i]);) {
            GX_LOCKED(&buckets[i].lock);
            table->chains[i] = each->next;
            leave_entry(each);
        }
}

gx_known_stream *gx_known_stream_begin(gx_device *device, gpuctx_stream stream)
{
    if (stream == GX_STREAM_LEGACY)
        (void)gx_stream_zero_follow(device);
    if (gx_is_default_stream(stream))
        return NULL;
    GX_LOCKED(&bucket_of(stream)->lock);
    return add(device, stream, BY_CONTEXT);
}

void gx_known_stream_end(gx_known_stream *known)
{
    if (!known)
        return;
    GX_LOCKED(&bucket_of(known->handle)->lock);
    end(known);
}

gpuctx_status gx_stream_declare(gx_device *device, gpuctx_stream stream)
{
    GX_LOCKED(&bucket_of(stream)->lock);
    return add(device, stream, BY_USER) ? GPUCTX_OK : gx_fail_host_memory();
}

gpuctx_status gx_stream_retract(gpuctx_stream stream)
{
    GX_LOCKED(&bucket_of(stream)->lock);
    gx_known_stream *known = bucket_of(stream)->first;
    while (known && (known->handle != stream || known->by != BY_USER))
        known = known->next;
    if (!known)
        return gx_fail(GPUCTX_ERR_NOT_FOUND,
                       "the stream has not been declared, or not since the last shutdown");
    /* A failure to find out must not keep the declaration: the stream is about to go. */
    int capture = GX_CAPTURE_NONE;
    if (gx_device_unchanged(known->device, known->generation) &&
        GX_TWICE(gx_driver.capture_status(stream, &capture)) == GX_SUCCESS &&
        capture != GX_CAPTURE_NONE)
        return gx_fail(GPUCTX_ERR_STATE, "the stream is capturing; retract it afterwards");
    end(known);
    return GPUCTX_OK;
}

void gx_known_streams_stop(void)
{
    for (size_t i = 0; i < sizeof buckets / sizeof *buckets; i++) {
        GX_LOCKED(&buckets[i].lock);
        for (gx_known_stream *next, *each = buckets[i].first; each; each = next) {
            next = each->next;
            end(each);
        }
    }
}
