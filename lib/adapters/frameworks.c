/* Allocation in the shapes that frameworks ask for. */
#include <gpuctx/adapters.h>

#include "adapters/peers.h"
#include "context/locate.h"
#include "context/retry.h"
#include "context/thread.h"
#include "copy/copy.h"
#include "device/caller_stream.h"
#include "device/guard.h"
#include "op/any_stream.h"
#include "pool/controls.h"

#include <gpuctx/library.h>
#include <stdio.h>

static gpuctx_status open_and_connect(int index, gx_device **found)
{
    GX_TRY(gx_device_find_open(index, found));
    return gx_framework_connect(*found);
}

static gpuctx_status admit_stream(gx_device *named, gpuctx_stream *stream)
{
    gx_device *actual = named;
    GX_TRY(gx_caller_stream(stream, &actual));
    if (actual != named)
        return gx_fail(GPUCTX_ERR_INVALID, "`stream` belongs to device %d, not to device %d",
                       actual->index, named->index);
    return GPUCTX_OK;
}

void *gpuctx_adapter_take_cached(int device, gpuctx_stream stream, size_t bytes)
{
    return gx_framework_is_connected(device)
               ? gx_try_malloc_async(&gx_devices[device], stream, bytes)
               : NULL;
}

gpuctx_status gpuctx_adapter_malloc_async(int device, gpuctx_stream stream, size_t bytes,
                                          void **ptr)
{
    void *block = ptr ? gpuctx_adapter_take_cached(device, stream, bytes) : NULL;
    if (block) {
        *ptr = block;
        return GPUCTX_OK;
    }
    GX_RETRY_AFTER_CALLBACK(gpuctx_adapter_malloc_async(device, stream, bytes, ptr), stream);
    GX_LIBRARY_CALL();
    gx_device *named;
    GX_TRY(open_and_connect(device, &named));
    GX_TRY(admit_stream(named, &stream));
    return gx_malloc_async(named, stream, bytes, ptr);
}

gpuctx_status gpuctx_adapter_free_async(int device, gpuctx_stream stream, void *ptr)
{
    if ((unsigned)device < GX_MAX_DEVICES && gx_try_free_async(&gx_devices[device], stream, ptr))
        return GPUCTX_OK;
    GX_LIBRARY_CALL();
    if (!ptr)
        return GPUCTX_OK;
    gx_device *named;
    gx_block *block;
    GX_TRY(gx_device_find(device, &named));
    GX_TRY(gx_block_to_free(ptr, false, false, &block));
    GX_TRY(admit_stream(named, &stream));
    return gx_free_async(named, stream, block);
}

int gpuctx_adapter_reuse(int device, gpuctx_stream stream, void *ptr, size_t bytes)
{
    return gx_framework_is_connected(device) &&
           gx_try_reuse(&gx_devices[device], stream, ptr, bytes);
}

gpuctx_status gpuctx_adapter_copy(int device, gpuctx_stream stream, void *dst, size_t dst_pitch,
                                  const void *src, size_t src_pitch, size_t width, size_t height)
{
    GX_LIBRARY_CALL();
    gx_device *named;
    gpuctx *ctx;
    gx_queue queue;
    GX_TRY(gx_device_find_open(device, &named));
    GX_TRY(admit_stream(named, &stream));
    GX_TRY(gx_thread_context(named, &ctx));
    GX_TRY(gx_context_enter(&gx_this_call, ctx));
    GX_TRY(gx_queue_open_foreign(ctx, stream, &queue));
    return gx_copy_rows(&queue, (gx_rows){dst, width, height, dst_pitch},
                        (gx_rows){(char *)src, width, height, src_pitch});
}

gpuctx_status gpuctx_adapter_malloc(int device, size_t bytes, void **ptr)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_adapter_malloc(device, bytes, ptr), NULL);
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
    if (!block.pooled || block.start != ptr || block.device != device)
        return gx_fail(GPUCTX_ERR_INVALID, "%p is not the start of a live block of device %d", ptr,
                       device);
    GX_TRY(gx_refuse_internal(ptr));
    GX_TRY(gx_await_device_and_peers(named, block.kind == GX_PINNED));
    GX_ON_DEVICE(named);
    return gx_deallocate_idle(ptr);
}

gpuctx_status gpuctx_adapter_trim(int device)
{
    GX_LIBRARY_CALL();
    return gx_trim(device, 0, true);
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
    if (gpuctx_adapter_free(device, ptr) != GPUCTX_OK && gx_process_usable())
        (void)fprintf(stderr, "libgpuctx: a block was not freed: %s\n", gpuctx_last_error());
}
