#include "pool/known_streams.h"

#include "base/lock.h"
#include "device/guard.h"

#include "heap/heaps.h"

#include <stdlib.h>

typedef enum promiser { BY_CONTEXT, BY_USER, BY_CUDA } promiser;

struct gx_known_stream {
    gx_known_stream *next;
    gpuctx_stream handle;
    gx_device *device;
    uint64_t generation;
    promiser by;
    gx_origin origin;
    bool has_blocks; /* or may have: some were allocated with that origin */
    gx_link caches;
};

typedef struct bucket {
    _Alignas(64) pthread_mutex_t lock;
    gx_known_stream *first;
    _Atomic uint64_t additions;
} bucket;

static bucket buckets[] = {
    [0 ...(1 << GX_THREAD_CACHE_BITS) - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};

#define CACHE_OF(each) GX_CONTAINER(each, gx_known_cache, link)

static bucket *bucket_of(gpuctx_stream stream)
{
    return &buckets[gx_stream_hash(stream)];
}

uint64_t gx_known_streams_news(gpuctx_stream stream)
{
    return gx_peek(bucket_of(stream)->additions);
}

/* The functions down to the next public one are called with the bucket's lock held. */
static gx_known_stream *find(const gx_device *device, gpuctx_stream stream)
{
    gx_known_stream *each = bucket_of(stream)->first;
    while (each && (each->handle != stream || each->device != device ||
                    each->generation != device->generation))
        each = each->next;
    return each;
}

/* All promises of one stream share its origin, which ends with the last. */
static gx_origin origin_for(gx_device *device, gpuctx_stream stream, promiser by)
{
    if (by == BY_CUDA)
        return gx_origin_of_stream_zero(device);
    const gx_known_stream *earlier = find(device, stream);
    if (earlier)
        return earlier->origin;
    gx_origin origin = gx_origin_open(device);
    gx_origin_set_stream(origin, GPUCTX_EXEC, stream);
    return origin;
}

static gx_known_stream *add(gx_device *device, gpuctx_stream stream, promiser by)
{
    gx_known_stream *made = malloc(sizeof *made);
    gx_origin origin = made ? origin_for(device, stream, by) : 0;
    if (!origin) {
        free(made);
        return NULL;
    }
    bucket *home = bucket_of(stream);
    *made =
        (gx_known_stream){home->first, stream, device, device->generation, by, .origin = origin};
    gx_list_init(&made->caches);
    home->first = made;
    home->additions++;
    return made;
}

static void destroy_if_unused(gx_known_cache *self)
{
    if (!self->closed || self->threads)
        return;
    gx_cache_destroy(self->cache);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static void close_cache(gx_known_cache *self)
{
    self->closed = true;
    gx_store_close(&self->cache->store);
    destroy_if_unused(self);
}

static void end(gx_known_stream *known, bool idle)
{
    gx_known_stream **link = &bucket_of(known->handle)->first;
    while (*link != known)
        link = &(*link)->next;
    *link = known->next;
    GX_LIST_FOR_EACH (each, &known->caches) {
        gx_list_remove(each);
        if (!CACHE_OF(each)->users)
            close_cache(CACHE_OF(each));
    }
    gx_known_stream *heir = bucket_of(known->handle)->first;
    while (heir && heir->origin != known->origin)
        heir = heir->next;
    if (heir)
        heir->has_blocks |= known->has_blocks;
    else
        gx_origin_close(known->origin, idle || !known->has_blocks);
    free(known);
}

static bool is_open(const gx_known_cache *self)
{
    return !gx_list_empty(&self->link) && self->cache->store.attached;
}

static gpuctx_status make_cache(gx_known_stream *known, bool common, gx_known_cache **self)
{
    gx_heap *heap = NULL;
    GX_TRY(gx_heap_of(known->device, false, &heap));
    gx_known_cache *made = aligned_alloc(_Alignof(gx_known_cache), sizeof *made);
    if (!made)
        return gx_fail_host_memory();
    *made = (gx_known_cache){.lock = PTHREAD_MUTEX_INITIALIZER, .handle = known->handle};
    gx_cache_owner owner = {known->handle, known->origin, common ? &made->lock : NULL, 0};
    gpuctx_status status = gx_cache_create(heap, owner, &made->cache);
    if (status != GPUCTX_OK) {
        free(made);
        return status;
    }
    /* Each refill of a thread's cache lands behind the common cache's tail, and stops that from
     * being lengthened. Many small ones would add a twentieth to the peak. */
    if (!common)
        made->cache->refill = gx_cache_span_bytes(heap);
    gx_list_append(&known->caches, &made->link);
    known->has_blocks = true;
    *self = made;
    return GPUCTX_OK;
}

/* The common cache, or one that no thread has. */
static gpuctx_status find_cache(gx_known_stream *known, bool common, gx_known_cache **self)
{
    GX_LIST_FOR_EACH (each, &known->caches) {
        *self = CACHE_OF(each);
        if ((*self)->cache->store.user_lock ? common : !common && !(*self)->threads)
            return GPUCTX_OK;
    }
    return make_cache(known, common, self);
}

static gpuctx_status make_entry(gx_known_stream *known, gx_thread_cache **entry)
{
    gx_thread_cache model = {.stream = known->handle,
                             .context = known->by == BY_CUDA ? NULL : known->device->context,
                             .context_id = known->device->context_id,
                             .device = known->device};
    GX_TRY(find_cache(known, true, &model.large));
    GX_TRY(find_cache(known, false, &model.small));
    if (!(*entry = aligned_alloc(_Alignof(gx_thread_cache), sizeof model)))
        return gx_fail_host_memory();
    model.small->threads++;
    model.large->threads++;
    **entry = model;
    return GPUCTX_OK;
}

static void go_alone(gx_thread_cache *entry)
{
    if (entry->large == entry->small)
        return;
    entry->large->threads--;
    destroy_if_unused(entry->large);
    entry->large = entry->small;
}

static void drop_entry(gx_thread_cache *entry)
{
    go_alone(entry);
    entry->small->threads--;
    destroy_if_unused(entry->small);
    free(entry);
}

/* Takes the stream's entry out of a chain, and drops the dead ones. They all have one bucket. */
static gx_thread_cache *unchain(gx_thread_cache **chain, const gx_device *device,
                                gpuctx_stream stream)
{
    for (gx_thread_cache *each; (each = *chain);) {
        bool open = is_open(each->small);
        if (open && (each->stream != stream || each->device != device)) {
            chain = &each->next;
            continue;
        }
        *chain = each->next;
        if (open)
            return each;
        drop_entry(each);
    }
    return NULL;
}

gpuctx_status gx_known_cache_acquire(gx_thread_caches *table, gx_device *device,
                                     gpuctx_stream stream, uint64_t epoch, size_t bytes,
                                     gx_known_cache **known)
{

    GX_LOCKED(&bucket_of(stream)->lock);
    gx_thread_cache **chain = &table->chains[gx_stream_hash(stream)];
    gx_thread_cache *entry = unchain(chain, device, stream);
    if (!entry) {
        gx_known_stream *promise = find(device, stream);
        if (!promise && stream == GX_STREAM_LEGACY && !(promise = add(device, stream, BY_CUDA)))
            return gx_fail_host_memory();
        if (!promise)
            return GPUCTX_OK;
        GX_TRY(make_entry(promise, &entry));
    }
    if (entry->contention >= GX_MOST_CONTENTION)
        go_alone(entry);
    /* First, so that the warm path finds this device's stream 0. */
    entry->next = *chain;
    entry->epoch = epoch;
    *chain = entry;
    *known = gx_thread_cache_for(entry, bytes);
    (*known)->users++;
    return GPUCTX_OK;
}

void gx_known_cache_release(gx_known_cache *const *known)
{
    if (!*known)
        return;
    GX_LOCKED(&bucket_of((*known)->handle)->lock);
    if (!--(*known)->users && gx_list_empty(&(*known)->link))
        close_cache(*known);
}

static bool use_if_open(gx_known_cache *self)
{
    GX_LOCKED(&bucket_of(self->handle)->lock);
    bool open = is_open(self);
    self->users += open;
    return open;
}

void gx_known_cache_relieve(gx_known_cache *known)
{
    if (!use_if_open(known))
        return;
    gx_cache_relieve(known->cache);
    gx_known_cache_release(&known);
}

void gx_thread_caches_leave(gx_thread_caches *table)
{
    for (size_t i = 0; i < sizeof buckets / sizeof *buckets; i++)
        for (gx_thread_cache *each; (each = table->chains[i]);) {
            GX_LOCKED(&buckets[i].lock);
            table->chains[i] = each->next;
            drop_entry(each);
        }
}

gx_known_stream *gx_known_stream_begin(gx_device *device, gpuctx_stream stream)
{

    if (gx_is_default_stream(stream))
        return NULL;
    GX_LOCKED(&bucket_of(stream)->lock);
    return add(device, stream, BY_CONTEXT);
}

gx_origin gx_known_stream_origin(const gx_device *device, gpuctx_stream stream)
{
    GX_LOCKED(&bucket_of(stream)->lock);
    gx_known_stream *known = find(device, stream);
    if (!known)
        return 0;
    known->has_blocks = true;
    return known->origin;
}

void gx_known_stream_end(gx_known_stream *known, bool idle)
{
    if (!known)
        return;
    GX_LOCKED(&bucket_of(known->handle)->lock);
    end(known, idle);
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
    end(known, false);
    return GPUCTX_OK;
}

void gx_known_streams_stop(void)
{
    for (size_t i = 0; i < sizeof buckets / sizeof *buckets; i++) {
        GX_LOCKED(&buckets[i].lock);
        for (gx_known_stream *next, *each = buckets[i].first; each; each = next) {
            next = each->next;
            end(each, true);
        }
    }
}
