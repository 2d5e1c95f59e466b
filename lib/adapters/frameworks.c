/* Allocation in the shapes that frameworks ask for. */
#include <gpuctx/adapters.h>

#include "device/guard.h"
#include "device/runtime.h"
#include "heap/locate.h"
#include "op/any_stream.h"
#include "pool/site.h"

#include <gpuctx/memory.h>
#include <gpuctx/pool.h>

/* One more than the device's generation when a framework first came to it, and when it had been
 * given peer access. Of two devices that arrive at once, at least one sees the other. */
static struct {
    _Atomic uint64_t arrived, connected;
} marks[GX_MAX_DEVICES];

static gpuctx_status allow_if_possible(gx_device *device, const gx_device *peer)
{
    int possible;
    GX_TRY(gx_check(device, gx_driver.peer_possible(peer->index, device->index, &possible),
                    "asking for peer access"));
    return possible ? gpuctx_enable_peer_access(device->index, peer->index) : GPUCTX_OK;
}

static gpuctx_status open_and_connect(int index, gx_device **found)
{
    GX_TRY(gx_device_find_open(index, found));
    gx_device *device = *found;
    uint64_t mark = device->generation + 1;
    if (marks[index].connected == mark)
        return GPUCTX_OK;
    marks[index].arrived = mark;
    for (gx_device *other = gx_devices; other < gx_devices + gx_device_count; other++) {
        if (other == device || other->lost || marks[other->index].arrived != other->generation + 1)
            continue;
        GX_TRY(allow_if_possible(device, other));
        GX_TRY(allow_if_possible(other, device));
    }
    marks[index].connected = mark;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_adapter_malloc_async(int device, gpuctx_stream stream, size_t bytes,
                                          void **ptr)
{
    bool connected = (unsigned)device < GX_MAX_DEVICES &&
                     gx_peek(marks[device].connected) == gx_peek(gx_devices[device].generation) + 1;
    void *block = connected && ptr ? gx_try_malloc_async(&gx_devices[device], stream, bytes) : NULL;
    if (block) {
        *ptr = block;
        return GPUCTX_OK;
    }
    GX_LIBRARY_CALL();
    gx_device *named, *actual;
    GX_TRY(open_and_connect(device, &named));
    GX_ON_DEVICE(named);
    GX_TRY(gx_device_of_stream(stream, named, &actual));
    if (actual != named)
        return gx_fail(GPUCTX_ERR_INVALID, "`stream` belongs to device %d, not to device %d",
                       actual->index, device);
    return gpuctx_malloc_async(stream, bytes, ptr);
}

gpuctx_status gpuctx_adapter_malloc(int device, size_t bytes, void **ptr)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(ptr);
    gx_device *named;
    GX_TRY(open_and_connect(device, &named));
    /* With no stream and no cache, a site is given only idle memory. */
    if (bytes)
        return gx_allocate(&(gx_site){.device = named}, false, bytes, 0, ptr);
    *ptr = NULL;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_adapter_free(int device, void *ptr)
{
    GX_LIBRARY_CALL();
    if (!ptr)
        return GPUCTX_OK;
    gx_device *named;
    gx_location block;
    GX_TRY(gx_device_find_open(device, &named));
    GX_TRY(gx_locate("ptr", ptr, 1, &block));
    if (!block.pooled || block.kind != GX_DEVICE || block.start != ptr || block.device != device)
        return gx_fail(GPUCTX_ERR_INVALID, "%p is not the start of a live block of device %d", ptr,
                       device);
    GX_ON_DEVICE(named);
    GX_TRY(gx_check(named, gx_driver.context_sync(), "waiting for the device"));
    return gx_deallocate_idle(ptr);
}

void *gpuctx_torch_pool_alloc(size_t bytes, int device, gpuctx_stream stream)
{
    /* PyTorch keeps the segment for whichever stream or graph it likes. */
    (void)stream;
    void *ptr = NULL;
    (void)gpuctx_adapter_malloc(device, bytes, &ptr);
    return ptr;
}

void gpuctx_torch_pool_free(void *ptr, size_t bytes, int device, gpuctx_stream stream)
{
    (void)bytes;
    (void)stream;
    (void)gpuctx_adapter_free(device, ptr);
}
