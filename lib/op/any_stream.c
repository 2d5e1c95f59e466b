/* Blocks on streams that no context need own. */
#include "op/any_stream.h"

#include "context/thread.h"
#include "device/caller_stream.h"
#include "device/follower.h"
#include "op/uses.h"
#include "pool/oom.h"
#include "pool/stream_cache.h"

#include <gpuctx/memory.h>

/* Where a call on a stream comes from, and the cache that it has taken: one of the two, or none. */
typedef struct stream_site {
    gx_site site;
    gx_known_cache *known;
    gx_stream_cache *unknown;
} stream_site;

static void leave_site(const stream_site *at)
{
    gx_known_cache_release(&at->known);
    gx_stream_cache_release(&at->unknown);
}

static gpuctx_status enter_site(gx_device *device, gpuctx_stream stream, size_t bytes,
                                stream_site *at)
{
    at->site = (gx_site){.device = device, .streams = {stream}};
    GX_TRY(gx_graph_memory_to_use(device, stream, &at->site.graph));
    if (at->site.graph) {
        at->site.origin = gx_known_stream_origin(device, stream);
        return GPUCTX_OK;
    }
    gx_thread *thread = NULL;
    GX_TRY(gx_thread_need(&thread));
    if (stream == GX_STREAM_LEGACY)
        gx_follower_open(device);
    uint64_t epoch = gx_debug || gx_tracing ? 0 : gx_epoch_for_warming();
    uint64_t stamp = epoch ? epoch + gx_known_streams_news(gx_stream_handle(stream)) : 0;
    if (device->lost)
        epoch = stamp = 0;
    GX_TRY(gx_known_cache_acquire(&thread->on_streams, device, stream, epoch, bytes, &at->known));
    if (!at->known) {
        GX_TRY(gx_stream_cache_acquire(device, stream, stamp, &at->unknown));
        thread->stream_cache_epoch = epoch;
    }
    at->site.cache = at->known ? at->known->cache : at->unknown->cache;
    at->site.origin = at->site.cache->store.origin;
    return GPUCTX_OK;
}

/* This thread's cache for the stream, after the same tests as a warm context passes. */
GX_WARM_PATH gx_thread_cache *warm_cache(gpuctx_stream stream)
{
    const gx_thread *thread = gx_this_thread;
    gx_thread_cache *entry =
        gx_likely(thread) ? gx_thread_cache_find(&thread->on_streams, stream) : NULL;
    gx_id id;
    if (gx_likely(entry && entry->epoch == gx_epoch_now() &&
                  gx_driver.context_id(entry->context, &id) == GX_SUCCESS &&
                  id == entry->context_id && gx_stream_is_plain(stream)))
        return entry;
    return NULL;
}

GX_WARM_PATH void *alloc_warm(gx_thread_cache *entry, size_t bytes, bool for_framework)
{
    gx_cache *cache = gx_thread_cache_for(entry, bytes)->cache;
    pthread_mutex_t *turn = cache->store.user_lock;
    if (turn)
        gx_thread_cache_take_turn(entry, turn);
    void *block = gx_cache_alloc_on_stream(cache, bytes, for_framework);
    if (turn)
        pthread_mutex_unlock(turn);
    return block;
}

/* What a stream cache must bear to serve a warm call on this stream; 0 if none may. */
static uint64_t warm_stamp(gpuctx_stream stream)
{
    const gx_thread *thread = gx_this_thread;
    uint64_t epoch = gx_epoch_now();
    bool warm = thread && thread->stream_cache_epoch == epoch && gx_stream_is_plain(stream);
    return warm
               ? epoch + gx_known_streams_news(stream ? gx_stream_handle(stream) : GX_STREAM_LEGACY)
               : 0;
}

static void *try_stream_cache(const gx_device *device, gpuctx_stream stream, size_t bytes,
                              bool for_framework)
{
    uint64_t stamp = warm_stamp(stream);
    return stamp ? gx_stream_cache_alloc(device, stream, stamp, bytes, for_framework) : NULL;
}

gpuctx_status gx_malloc_async(gx_device *device, gpuctx_stream stream, size_t bytes,
                              bool for_framework, void **ptr)
{
    GX_REQUIRE(ptr);
    if (bytes == 0) {
        *ptr = NULL;
        return GPUCTX_OK;
    }
    stream_site at __attribute__((cleanup(leave_site))) = {0};
    GX_TRY(enter_site(device, stream, bytes, &at));
    at.site.for_framework = for_framework;
    return gx_allocate(&at.site, false, bytes, 0, ptr);
}

GX_SLOW_PATH static gpuctx_status malloc_slowly(gpuctx_stream stream, size_t bytes, void **ptr)
{
    void *block = ptr ? try_stream_cache(NULL, stream, bytes, false) : NULL;
    if (block) {
        *ptr = block;
        return GPUCTX_OK;
    }
    GX_RETRY_AFTER_CALLBACK(malloc_slowly(stream, bytes, ptr), stream);
    GX_NAME_CALL("gpuctx_malloc_async");
    GX_LIBRARY_CALL();
    gx_device *device = NULL;
    if (ptr && bytes && gx_is_default_stream(stream))
        GX_TRY(gx_thread_device(&device));
    if (ptr && bytes)
        GX_TRY(gx_caller_stream(&stream, &device));
    return gx_malloc_async(device, stream, bytes, false, ptr);
}

GX_WARM_ENTRY gpuctx_status gpuctx_malloc_async(gpuctx_stream stream, size_t bytes, void **ptr)
{
    gx_thread_cache *entry = warm_cache(stream ? stream : GX_STREAM_LEGACY);
    void *block = gx_likely(entry && ptr) ? alloc_warm(entry, bytes, false) : NULL;
    if (gx_unlikely(!block))
        return malloc_slowly(stream, bytes, ptr);
    *ptr = block;
    return GPUCTX_OK;
}

void *gx_try_malloc_async(const gx_device *device, gpuctx_stream stream, size_t bytes)
{
    gx_thread_cache *entry = warm_cache(stream ? stream : GX_STREAM_LEGACY);
    if (!entry)
        return try_stream_cache(device, stream, bytes, true);
    return entry->device == device ? alloc_warm(entry, bytes, true) : NULL;
}

gpuctx_status gx_free_async(gx_device *device, gpuctx_stream stream, gx_block *block)
{
    stream_site at __attribute__((cleanup(leave_site))) = {0};
    GX_TRY(enter_site(device, stream, gx_peek(block->size), &at));
    return gx_deallocate(&at.site, block);
}

GX_SLOW_PATH static gpuctx_status free_slowly(gpuctx_stream stream, void *ptr)
{
    uint64_t stamp = warm_stamp(stream);
    if (stamp && gx_stream_cache_free(NULL, stream, stamp, ptr))
        return GPUCTX_OK;
    GX_NAME_CALL("gpuctx_free_async");
    GX_LIBRARY_CALL();
    if (!ptr)
        return GPUCTX_OK;
    gx_block *block = NULL;
    gx_device *device = NULL;
    GX_TRY(gx_block_to_free(ptr, false, false, &block));
    GX_TRY(gx_stream_of_user(block, GPUCTX_USE_QUEUED, &stream, &device));
    return gx_free_async(device, stream, block);
}

GX_SLOW_PATH static gpuctx_status relieve(gx_known_cache *known)
{
    GX_PASSIVE_CALL();
    gx_known_cache_relieve(known);
    return GPUCTX_OK;
}

/* False leaves the block to the general path. */
GX_WARM_PATH bool free_warm(gx_thread_cache *entry, void *ptr)
{
    gx_block *block = gx_map_owned(ptr, entry->small->cache->store.live_owner);
    if (gx_unlikely(!block))
        return false;
    gx_known_cache *known = gx_thread_cache_for(entry, gx_peek(block->size));
    gx_store *store = &known->cache->store;
    gx_deferral *group = NULL;
    if (store->user_lock)
        gx_thread_cache_take_turn(entry, store->user_lock);
    /* Another thread may be closing the cache, and a block put there afterwards would be lost. */
    gx_biased_enter(&store->lock);
    if (gx_unlikely(gx_peek(known->closed) ||
                    gx_store_welcome(store, gx_block_origin(block), &group) == GX_NOT_HERE ||
                    !gx_block_claim(block, store->live_owner))) {
        gx_store_leave(store);
        return false;
    }
    bool full = (group || !gx_cache_put_quickly(known->cache, false, block)) &&
                gx_cache_put_in(known->cache, group, block);
    gx_biased_leave(&store->lock);
    if (store->user_lock)
        pthread_mutex_unlock(store->user_lock);
    if (gx_unlikely(full))
        (void)relieve(known);
    return true;
}

GX_WARM_ENTRY gpuctx_status gpuctx_free_async(gpuctx_stream stream, void *ptr)
{
    gx_thread_cache *entry = warm_cache(stream ? stream : GX_STREAM_LEGACY);
    return gx_likely(entry && free_warm(entry, ptr)) ? GPUCTX_OK : free_slowly(stream, ptr);
}

bool gx_try_free_async(const gx_device *device, gpuctx_stream stream, void *ptr)
{
    gx_thread_cache *entry = warm_cache(stream ? stream : GX_STREAM_LEGACY);
    if (entry)
        return entry->device == device && free_warm(entry, ptr);
    uint64_t stamp = warm_stamp(stream);
    return stamp && gx_stream_cache_free(device, stream, stamp, ptr);
}

bool gx_try_reuse(const gx_device *device, gpuctx_stream stream, void *ptr, size_t bytes)
{
    uint64_t stamp = warm_stamp(stream);
    return stamp && gx_stream_cache_reuse(device, stream, stamp, ptr, bytes);
}

gpuctx_status gpuctx_stream_declare(gpuctx_stream stream)
{
    GX_LIBRARY_CALL();
    if (gx_is_default_stream(stream))
        return GPUCTX_OK;
    gx_device *device = NULL;
    GX_TRY(gx_caller_stream(&stream, &device));
    return gx_stream_declare(device, stream);
}

gpuctx_status gpuctx_stream_retract(gpuctx_stream stream)
{
    GX_PASSIVE_CALL();
    if (gx_is_default_stream(stream) || !gx_this_call.counter)
        return GPUCTX_OK;
    return gx_stream_retract(stream);
}
