/* Blocks on streams that no context need own. */
#include "base/lock.h"
#include "context/thread.h"

#include "pool/stream_cache.h"

#include <gpuctx/memory.h>

static gpuctx_status describe_site(gx_device *device, gpuctx_stream stream, gx_site *site,
                                   gx_stream_cache **entry)
{
    *site = (gx_site){.device = device, .streams = {stream ? stream : GX_STREAM_LEGACY}};
    GX_TRY(gx_graph_memory_of(device, site->streams[0], &site->graph));
    if (!site->graph)
        GX_TRY(gx_stream_cache_acquire(device, site->streams[0], entry));
    site->cache = *entry ? (*entry)->cache : NULL;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_malloc_async(gpuctx_stream stream, size_t bytes, void **ptr)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(ptr);
    if (bytes == 0) {
        *ptr = NULL;
        return GPUCTX_OK;
    }
    gx_device *device = NULL;
    if (gx_is_default_stream(stream))
        GX_TRY(gx_thread_device(&device));
    GX_TRY(gx_device_of_stream(stream, device, &device));
    gx_site site;
    gx_stream_cache *entry __attribute__((cleanup(gx_stream_cache_release))) = NULL;
    GX_TRY(describe_site(device, stream, &site, &entry));
    return gx_allocate(&site, false, bytes, 0, ptr);
}

static gpuctx_status device_of_user(gpuctx_stream stream, const gx_block *block, gx_device **device)
{
    gx_heap *heap = gx_owner_heap(block->owner);
    if (!heap)
        return gx_fail(GPUCTX_ERR_INVALID, "another thread has just freed the block");
    return gx_device_of_stream(stream, heap->device, device);
}

gpuctx_status gpuctx_free_async(gpuctx_stream stream, void *ptr)
{
    GX_LIBRARY_CALL();
    if (!ptr)
        return GPUCTX_OK;
    gx_block *block = NULL;
    gx_device *device = NULL;
    GX_TRY(gx_block_to_free(ptr, false, false, &block));
    GX_TRY(device_of_user(stream, block, &device));
    gx_site site;
    gx_stream_cache *entry __attribute__((cleanup(gx_stream_cache_release))) = NULL;
    GX_TRY(describe_site(device, stream, &site, &entry));
    return gx_deallocate(&site, block);
}

gpuctx_status gpuctx_record_use(gpuctx_stream stream, const void *ptr, gpuctx_use use)
{
    GX_LIBRARY_CALL();
    if (use != GPUCTX_USE_QUEUED && use != GPUCTX_USE_UNTIL_FREE)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is not a gpuctx_use", (int)use);
    GX_REQUIRE(ptr);
    if (use == GPUCTX_USE_UNTIL_FREE && stream == GX_STREAM_PER_THREAD)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "cudaStreamPerThread means another stream on each thread, "
                       "so it cannot be kept; use GPUCTX_USE_QUEUED after queueing the work");
    uintptr_t owner = 0;
    gx_block *block = gx_map_find_live(ptr, &owner);
    if (block)
        GX_TRY(gx_device_notice_reset(gx_owner_heap(owner)->device));
    if (!block || gx_owner_heap(owner)->dead)
        return gx_fail(GPUCTX_ERR_INVALID, "%p is not in a live block of this library", ptr);
    gx_device *device = NULL;
    gx_id capture = 0;
    GX_TRY(device_of_user(stream, block, &device));
    stream = stream ? stream : GX_STREAM_LEGACY;
    GX_TRY(gx_stream_capture(device, stream, &capture));
    GX_LOCKED(gx_block_dependencies_lock(block));
    gx_dependency **dependencies = gx_block_dependencies(block);
    if (use == GPUCTX_USE_QUEUED || capture)
        GX_TRY(gx_dependencies_add_work(dependencies, device, stream));
    if (use == GPUCTX_USE_QUEUED)
        return GPUCTX_OK;
    return gx_dependencies_add(
        dependencies,
        (gx_dependency){.stream = stream, .device = device, .generation = device->generation});
}
