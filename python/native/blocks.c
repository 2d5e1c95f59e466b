#include "blocks.h"

#include "heap/sizes.h"
#include "late.h"

#include <gpuctx/gpuctx.h>

gpuctx_status gx_framework_malloc(int device, gpuctx_stream stream, size_t bytes, void **ptr)
{
    gx_catch_up();
    return gpuctx_adapter_malloc_async(device, stream, bytes, ptr);
}

static gpuctx_status free_on_stream(const gx_free *what)
{
    return gpuctx_adapter_free_async(what->device, what->owner, what->ptr);
}

bool gx_framework_free(int device, gpuctx_stream stream, void *ptr)
{
    gx_free what = {free_on_stream, gx_on_any_thread(stream), ptr, device, 0};
    gpuctx_status status = free_on_stream(&what);
    if (gx_settles(status))
        return false;
    /* The block is older than the capture, and the graph may read it on every replay. */
    if (status == GPUCTX_ERR_STATE)
        (void)gpuctx_record_use(what.owner, ptr, GPUCTX_USE_QUEUED);
    gx_free_later(what);
    return true;
}

static gpuctx_status wait_and_free(const gx_free *what)
{
    return gpuctx_adapter_free(what->device, what->ptr);
}

size_t gx_bytes_around(const void *ptr)
{
    gpuctx_pointer_info block = {.struct_size = sizeof block};
    return gpuctx_get_pointer_info(ptr, &block) == GPUCTX_OK && block.pooled ? block.bytes : 0;
}

static gx_free after_device(int device, void *ptr)
{
    return (gx_free){wait_and_free, NULL, ptr, device, gx_max(gx_bytes_around(ptr), 1)};
}

bool gx_free_after_device(int device, void *ptr)
{
    bool is_late = gx_free_surely(after_device(device, ptr));
    if (!is_late)
        gx_catch_up_waiting();
    return is_late;
}

void gx_free_after_device_later(int device, void *ptr)
{
    gx_free_later(after_device(device, ptr));
}

/* Option `affinity` would choose for a thread that has no device, and so change the framework's. */
static gpuctx_status context_on(int device, gpuctx **ctx)
{
    if (gpuctx_find_current(ctx) == GPUCTX_OK)
        return GPUCTX_OK;
    gpuctx_status status = gx_green_id(NULL) ? GPUCTX_OK : gpuctx_set_device(device);
    return status == GPUCTX_OK ? gpuctx_current(ctx) : status;
}

intptr_t gx_pinned_malloc(int device, size_t bytes)
{
    gx_catch_up();
    gpuctx *ctx = NULL;
    void *ptr = NULL;
    gpuctx_status status = context_on(device, &ctx);
    if (status == GPUCTX_OK)
        status = gpuctx_host_alloc(ctx, bytes, &ptr);
    return status == GPUCTX_OK ? (intptr_t)ptr : -(intptr_t)status;
}

static gpuctx_status free_pinned(const gx_free *what)
{
    return gpuctx_host_free(NULL, what->ptr);
}

void gx_pinned_free(void *ptr)
{
    (void)gx_free_surely((gx_free){.attempt = free_pinned, .ptr = ptr});
}

gpuctx_status gx_framework_empty_cache(void)
{
    gx_catch_up();
    int count = 0;
    gpuctx_status status = gpuctx_device_count(&count);
    for (int device = 0; device < count && status == GPUCTX_OK; device++) {
        gpuctx_device_info info = {.struct_size = sizeof info};
        status = gpuctx_get_device_info(device, &info);
        if (status == GPUCTX_OK && info.initialized)
            status = gpuctx_adapter_trim(device);
    }
    return status;
}

size_t gx_framework_block_bytes(size_t bytes)
{
    return gx_block_size(false, bytes);
}

uint64_t gx_green_id(gpuctx_stream stream)
{
    uint64_t id = 0;
    if (gx_is_default_stream(stream))
        (void)gpuctx_adapter_stream_id(stream, &id);
    return id;
}
