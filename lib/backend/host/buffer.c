/* The host backend's plain allocations: device, managed and pinned. */
#include "backend/host/capture.h"
#include "backend/host/contents.h"
#include "backend/host/entries.h"
#include "backend/host/region.h"
#include "backend/host/stream.h"
#include "backend/host/task.h"
#include "base/units.h"

static bool any_unborn; /* or ever was, so that most launches need not look */

/* Managed memory may exceed its device, so only one absurd request is refused. */
static size_t room_for(const gx_host_region *buffer)
{
    if (buffer->kind == GX_DEVICE)
        return gx_host_device_room(buffer->device);
    if (buffer->kind == GX_PINNED)
        return gx_host_pinned_room();
    return gx_host_device_bytes + gx_host_machine_bytes();
}

static void end_buffer(gx_host_region *buffer)
{
    if (buffer->kind == GX_DEVICE)
        buffer->device->used_bytes -= buffer->bytes;
    else if (buffer->kind == GX_PINNED)
        gx_host_pinned_bytes -= buffer->bytes;
    gx_host_region_remove(buffer);
}

static gx_code allocate(gx_memory_kind kind, size_t bytes, void **ptr)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_device());
    GX_HOST_TRY(gx_host_allow_unsafe());
    if (bytes == 0)
        return GX_INVALID_VALUE;
    gx_host_region buffer = {.bytes = bytes, .kind = kind, .device = gx_host_self.current};
    if (kind == GX_DEVICE && bytes > room_for(&buffer))
        buffer.device->graph_leftovers = 0;
    if (bytes > room_for(&buffer))
        return GX_OUT_OF_MEMORY;
    GX_HOST_TRY(gx_host_region_add(&buffer, gx_host_system_page()));
    if (!gx_host_map_fresh(buffer.start, gx_round_up(bytes, gx_host_system_page()))) {
        gx_host_region_remove(gx_host_region_find(buffer.start));
        return GX_OUT_OF_MEMORY;
    }
    if (kind == GX_DEVICE)
        buffer.device->used_bytes += bytes;
    else if (kind == GX_PINNED)
        gx_host_pinned_bytes += bytes;
    *ptr = buffer.start;
    return GX_SUCCESS;
}

static gx_code device_alloc(size_t bytes, void **ptr)
{
    return allocate(GX_DEVICE, bytes, ptr);
}

static gx_code managed_alloc(size_t bytes, void **ptr)
{
    return allocate(GX_MANAGED, bytes, ptr);
}

static gx_code pinned_alloc(size_t bytes, void **ptr)
{
    return allocate(GX_PINNED, bytes, ptr);
}

gx_code gx_host_capture_alloc(gpuctx_stream handle, size_t bytes, void **ptr)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    if (!stream->capture)
        return GX_ILLEGAL_STATE;
    gx_host_region buffer = {.bytes = bytes,
                             .kind = GX_DEVICE,
                             .device = stream->object.device,
                             .unborn_in = stream->capture->graph};
    GX_HOST_TRY(gx_host_region_add(&buffer, gx_host_system_page()));
    buffer.device->used_bytes += bytes;
    any_unborn = true;
    *ptr = buffer.start;
    return GX_SUCCESS;
}

gx_code gx_host_buffers_bear(const void *graph)
{
    gx_host_region *each;
    for (size_t i = 0; any_unborn && (each = gx_host_region_at(i)); i++) {
        if (each->unborn_in != graph)
            continue;
        if (!gx_host_map_fresh(each->start, gx_round_up(each->bytes, gx_host_system_page())))
            return GX_OUT_OF_MEMORY;
        each->unborn_in = NULL;
    }
    return GX_SUCCESS;
}

static gx_code find_buffer(const void *ptr, bool pinned, gx_host_region **buffer)
{
    gx_host_region *region = gx_host_region_find(ptr);
    if (!region)
        gx_host_dead_use_count++;
    if (!region || region->start != ptr || gx_host_is_range(region) ||
        (region->kind == GX_PINNED) != pinned)
        return GX_INVALID_VALUE;
    *buffer = region;
    return GX_SUCCESS;
}

static gx_code release(void *ptr, bool pinned)
{
    GX_HOST_LOCKED();
    gx_host_region *buffer;
    GX_HOST_TRY(gx_host_need_context());
    GX_HOST_TRY(gx_host_allow_unsafe());
    if (!ptr)
        return GX_SUCCESS;
    GX_HOST_TRY(find_buffer(ptr, pinned, &buffer));
    gx_host_device_wait(buffer->device);
    /* The wait let go of the lock, so the region may have moved or been freed. */
    GX_HOST_TRY(find_buffer(ptr, pinned, &buffer));
    end_buffer(buffer);
    return gx_host_self.current->fault;
}

static gx_code device_free(void *ptr)
{
    return release(ptr, false);
}

static gx_code pinned_free(void *ptr)
{
    return release(ptr, true);
}

void gx_host_buffers_end(gx_host_device *device, gx_host_losses *losses)
{
    size_t index = 0;
    for (gx_host_region *region; (region = gx_host_region_at(index));) {
        if (region->device != device) {
            index++;
            continue;
        }
        if (region->kind == GX_PINNED)
            losses->pinned_buffers++;
        else
            losses->device_buffers++;
        end_buffer(region);
    }
}

static gx_code pinned_device_address(void *ptr, void **address)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(gx_host_need_device());
    GX_HOST_TRY(gx_host_allow_unsafe());
    if (gx_host_kind_at(ptr) != GX_PINNED)
        return GX_INVALID_VALUE;
    *address = ptr;
    return GX_SUCCESS;
}

static gx_code pointer_info(const void *ptr, gx_pointer_info *info)
{
    GX_HOST_LOCKED();
    const gx_host_region *region = gx_host_region_find(ptr);
    const gx_host_piece *piece = gx_host_region_piece(region, ptr);
    const gx_host_device *device = region ? region->device : NULL;
    if (piece)
        device = piece->object.device;
    if (region && device && !region->unborn_in)
        *info = (gx_pointer_info){gx_host_kind_at(ptr), gx_host_device_index(device), region->start,
                                  region->bytes};
    else
        *info = (gx_pointer_info){.kind = GX_PAGEABLE, .device = -1};
    return GX_SUCCESS;
}

static gx_code check_managed(const void *ptr, size_t bytes, int target)
{
    GX_HOST_TRY(gx_host_need_device());
    const gx_host_region *region = gx_host_region_find(ptr);
    if (bytes == 0 || !gx_host_region_covers(region, ptr, bytes, gx_host_self.current) ||
        region->kind != GX_MANAGED)
        return GX_INVALID_VALUE;
    if (target == -1 ||
        (gx_host_device_at(target) && gx_host_has_feature(GX_HOST_CONCURRENT_MANAGED)))
        return GX_SUCCESS;
    return GX_INVALID_DEVICE;
}

/* All memory is equally near here, so these two only refuse what CUDA refuses. */

static gx_code managed_prefer(void *ptr, size_t bytes, int device)
{
    GX_HOST_LOCKED();
    return check_managed(ptr, bytes, device);
}

static gx_code managed_prefetch(void *ptr, size_t bytes, int device, gpuctx_stream handle)
{
    GX_HOST_LOCKED();
    gx_host_stream *stream;
    GX_HOST_TRY(check_managed(ptr, bytes, device));
    if (!gx_host_has_feature(GX_HOST_CONCURRENT_MANAGED))
        return GX_INVALID_DEVICE;
    GX_HOST_TRY(gx_host_stream_find(handle, &stream));
    return gx_host_allow_uncaptured(stream);
}

void gx_host_add_buffers(gx_backend *table)
{
    table->device_alloc = device_alloc;
    table->managed_alloc = managed_alloc;
    table->pinned_alloc = pinned_alloc;
    table->device_free = device_free;
    table->pinned_free = pinned_free;
    table->pinned_device_address = pinned_device_address;
    table->pointer_info = pointer_info;
    table->managed_prefer = managed_prefer;
    table->managed_prefetch = managed_prefetch;
}
