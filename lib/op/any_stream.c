/* Blocks on streams that no context need own. */
#include "op/any_stream.h"

#include "context/retry.h"
#include "context/thread.h"
#include "device/caller_stream.h"
#include "op/uses.h"
#include "stores/seats.h"

#include <gpuctx/adapters.h>
#include <gpuctx/memory.h>

static void leave_site(const gx_site *site)
{
    gx_cache_drop(site->cache);
    gx_lane_drop(site->lanes[GPUCTX_EXEC]);
}

/* The site has references of its own: a deleter that the call runs may retire the seat. */
static gpuctx_status enter_site(gx_device *device, gpuctx_stream stream, gx_site *site)
{
    gx_lane **lane = &site->lanes[GPUCTX_EXEC];
    *site = (gx_site){.device = device, .streams = {stream}};
    GX_TRY(gx_graph_memory_to_use(device, stream, &site->graph));
    if (site->graph) {
        GX_TRY(gx_lane_if_promised(device, stream, lane));
    } else {
        /* So that the thread's exit ends its seats. */
        GX_TRY(gx_thread_need(&(gx_thread *){NULL}));
        uint64_t epoch = gx_epoch_for_warming();
        GX_TRY(gx_seat_take(device, stream, gx_debug || gx_tracing || device->lost ? 0 : epoch,
                            &site->cache));
        *lane = gx_lane_share(site->cache->store.lanes[GPUCTX_EXEC]);
    }
    site->home = *lane ? (*lane)->home.by_id.id : 0;
    return GPUCTX_OK;
}

/* A reset needs no test here: it ends every stream, and no id comes back. */
GX_SLOW_PATH static bool is_same_stream(const gx_seat *seat, gpuctx_stream stream)
{
    gx_id id = 0;
    gx_call_names(stream);
    return gx_driver.stream_id(stream, &id) == GX_SUCCESS && id == seat->stream_id;
}

/* This thread's seat on the stream, after the same tests as a warm context passes. */
GX_WARM_PATH gx_seat *warm_seat(gpuctx_stream stream)
{
    gx_seat *seat = gx_seat_last(stream ? stream : GX_STREAM_LEGACY);
    gx_id id;
    if (gx_unlikely(!seat || seat->epoch != gx_epoch_now() ||
                    gx_peek(seat->lane->state) == GX_LANE_GONE || !gx_stream_is_plain(stream)))
        return NULL;
    seat->recent = true;
    if (gx_unlikely(seat->stream_id))
        return is_same_stream(seat, stream) ? seat : NULL;
    return gx_likely(gx_driver.context_id(seat->context, &id) == GX_SUCCESS &&
                     id == seat->context_id)
               ? seat
               : NULL;
}

static gx_seat *warm_seat_on(const gx_device *device, gpuctx_stream stream)
{
    gx_seat *seat = warm_seat(stream);
    return seat && seat->lane->device == device ? seat : NULL;
}

gpuctx_status gx_malloc_async(gx_device *device, gpuctx_stream stream, size_t bytes, void **ptr)
{
    GX_REQUIRE(ptr);
    if (bytes == 0) {
        *ptr = NULL;
        return GPUCTX_OK;
    }
    gx_site site __attribute__((cleanup(leave_site))) = {0};
    GX_TRY(enter_site(device, stream, &site));
    return gx_allocate(&site, false, bytes, 0, ptr);
}

GX_SLOW_PATH static gpuctx_status malloc_slowly(gpuctx_stream stream, size_t bytes, void **ptr)
{
    GX_RETRY_AFTER_CALLBACK(malloc_slowly(stream, bytes, ptr), stream);
    GX_NAME_CALL("gpuctx_malloc_async");
    GX_LIBRARY_CALL();
    gx_device *device = NULL;
    if (ptr && bytes && gx_is_default_stream(stream))
        GX_TRY(gx_thread_device(&device));
    if (ptr && bytes)
        GX_TRY(gx_caller_stream(&stream, &device));
    return gx_malloc_async(device, stream, bytes, ptr);
}

GX_WARM_PATH void *alloc_warm(gx_cache *cache, size_t bytes)
{
    return gx_unlikely(cache->store.common)
               ? gx_cache_alloc_any(cache, false, bytes, 0, cache->store.home)
               : gx_cache_alloc(cache, false, bytes, 0, cache->store.home);
}

GX_WARM_ENTRY gpuctx_status gpuctx_malloc_async(gpuctx_stream stream, size_t bytes, void **ptr)
{
    const gx_seat *seat = warm_seat(stream);
    void *block = gx_likely(seat && ptr) ? alloc_warm(seat->cache, bytes) : NULL;
    if (gx_unlikely(!block))
        return malloc_slowly(stream, bytes, ptr);
    *ptr = block;
    return GPUCTX_OK;
}

void *gx_try_malloc_async(const gx_device *device, gpuctx_stream stream, size_t bytes)
{
    const gx_seat *seat = warm_seat_on(device, stream);
    return seat ? alloc_warm(seat->cache, bytes) : NULL;
}

gpuctx_status gx_free_async(gx_device *device, gpuctx_stream stream, gx_block *block)
{
    gx_site site __attribute__((cleanup(leave_site))) = {0};
    GX_TRY(enter_site(device, stream, &site));
    return gx_deallocate(&site, block);
}

GX_SLOW_PATH static gpuctx_status free_slowly(gpuctx_stream stream, void *ptr)
{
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

GX_SLOW_PATH static gpuctx_status relieve(gx_cache *cache)
{
    GX_PASSIVE_CALL();
    if (gx_this_call.counter && cache->store.attached)
        gx_cache_relieve(cache);
    return GPUCTX_OK;
}

GX_SLOW_PATH static bool cover(gx_lane *lane)
{
    GX_KEEP_ERROR();
    gx_call_names(lane->stream);
    return gx_lane_cover(lane) == GPUCTX_OK;
}

/* False leaves the block to the general path. */
GX_WARM_PATH bool free_warm(const gx_seat *seat, void *ptr)
{
    gx_block *block = gx_map_owned(ptr, seat->cache->store.live_owner);
    gx_cache *full = NULL;
    if (gx_unlikely(!block || (!gx_lane_is_promised(seat->lane) && !cover(seat->lane)) ||
                    !gx_cache_free_checked(seat->cache, block, &full)))
        return false;
    if (gx_unlikely(full))
        (void)relieve(full);
    return true;
}

GX_WARM_ENTRY gpuctx_status gpuctx_free_async(gpuctx_stream stream, void *ptr)
{
    const gx_seat *seat = warm_seat(stream);
    return gx_likely(seat && free_warm(seat, ptr)) ? GPUCTX_OK : free_slowly(stream, ptr);
}

bool gx_try_free_async(const gx_device *device, gpuctx_stream stream, void *ptr)
{
    const gx_seat *seat = warm_seat_on(device, stream);
    return seat && free_warm(seat, ptr);
}

/* The block never lies in the cache, so it needs no fence. */
bool gx_try_reuse(const gx_device *device, gpuctx_stream stream, void *ptr, size_t bytes)
{
    const gx_seat *seat = warm_seat_on(device, stream);
    gx_block *block = seat && seat->lane->state == GX_LANE_PASSING
                          ? gx_map_owned(ptr, seat->cache->store.live_owner)
                          : NULL;
    bool fits = block && !gx_block_home(block) && bytes - 1 < GX_MAX_BLOCK &&
                gx_peek(block->size) == gx_block_size(false, bytes);
    if (fits)
        gx_poke(block->bytes, bytes);
    return fits;
}

/* CUDA numbers its streams and its contexts apart. */
static uint64_t one_id(gpuctx_stream stream, gx_id stream_id, gx_id context_id)
{
    return gx_green_context_of(stream) ? 2 * context_id + 1 : 2 * stream_id;
}

GX_SLOW_PATH static gpuctx_status identify_slowly(gpuctx_stream stream, uint64_t *id)
{
    GX_NAME_CALL("gpuctx_adapter_stream_id");
    GX_LIBRARY_CALL();
    GX_REQUIRE(id);
    gx_device *device = NULL;
    if (gx_is_default_stream(stream))
        GX_TRY(gx_device_current(&device));
    if (device || !gx_is_default_stream(stream))
        GX_TRY(gx_caller_stream(&stream, &device));
    gx_id capture = 0;
    gx_id stream_id = 0;
    gx_id context_id = 0;
    if (!gx_is_default_stream(stream))
        GX_TRY(gx_stream_capture(device, stream, &capture));
    if (device && !capture)
        GX_TRY(gx_stream_identify(device, stream, &stream_id, &context_id));
    *id = one_id(stream, stream_id, context_id);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_adapter_stream_id(gpuctx_stream stream, uint64_t *id)
{
    const gx_seat *seat = id ? warm_seat(stream) : NULL;
    if (!seat || !(seat->stream_id || gx_is_default_stream(stream)))
        return identify_slowly(stream, id);
    *id = one_id(seat->lane->stream, seat->stream_id, seat->context_id);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_stream_declare(gpuctx_stream stream)
{
    GX_LIBRARY_CALL();
    if (gx_is_default_stream(stream))
        return GPUCTX_OK;
    gx_device *device = NULL;
    GX_TRY(gx_caller_stream(&stream, &device));
    return gx_lane_declare(device, stream);
}

gpuctx_status gpuctx_stream_retract(gpuctx_stream stream)
{
    GX_PASSIVE_CALL();
    if (gx_is_default_stream(stream) || !gx_this_call.counter)
        return GPUCTX_OK;
    gx_lane *lane = NULL;
    gx_call_names(stream);
    GX_TRY(gx_lane_undeclare(stream, &lane));
    gx_seats_end_promise(lane, false);
    return GPUCTX_OK;
}
