/* Hooks for PyTorch's pluggable allocator, which serves under a MemPool, and where
 * torch/allocator.cpp cannot be built. For the latter, call gx_throw_prepare first. */
#include "blocks.h"
#include "late.h"
#include "throw.h"

#include <gpuctx/gpuctx.h>
#include <stdio.h>

GPUCTX_API void *gx_torch_alloc(size_t bytes, int device, gpuctx_stream stream)
{
    if (gx_green_id(stream))
        gx_throw("gpuctx needs its C++ allocator for a green context's default stream: see the "
                 "warning from gpuctx.torch.install(), or use a stream of that context");
    void *ptr = NULL;
    gpuctx_status status = gx_framework_malloc(device, stream, bytes, &ptr);
    if (status == GPUCTX_ERR_NO_MEMORY) {
        /* Batch-size finders look for PyTorch's own opening words. */
        char message[1024];
        (void)snprintf(message, sizeof message, "CUDA out of memory. %s", gpuctx_last_error());
        gx_throw_out_of_memory(message);
    }
    if (status != GPUCTX_OK)
        gx_throw(gpuctx_last_error());
    return ptr;
}

GPUCTX_API void gx_torch_free(void *ptr, size_t bytes, int device, gpuctx_stream stream)
{
    (void)bytes;
    if (gx_is_default_stream(stream)) {
        (void)gx_framework_free(device, stream, ptr);
        return;
    }
    /* An external stream need not outlive this call, unless it is capturing. */
    gpuctx_status status = gpuctx_adapter_free_async(device, stream, ptr);
    if (status == GPUCTX_ERR_STATE)
        (void)gx_framework_free(device, stream, ptr);
    else if (!gx_settles(status))
        gx_free_after_device_later(device, ptr);
}

/* gpuctx_torch_pool_free, but also for a MemPool that is dropped in a callback. */
GPUCTX_API void gx_torch_pool_free(void *ptr, size_t bytes, int device, gpuctx_stream stream)
{
    (void)bytes;
    (void)stream;
    (void)gx_free_after_device(device, ptr);
}

GPUCTX_API void gx_torch_record_stream(void *ptr, gpuctx_stream stream)
{
    /* Empty tensors, and those that wrap another library's memory, come here too: both are
     * GPUCTX_ERR_INVALID. */
    gpuctx_status status = gpuctx_record_use(gx_on_any_thread(stream), ptr, GPUCTX_USE_UNTIL_FREE);
    if (status != GPUCTX_OK && status != GPUCTX_ERR_INVALID)
        gx_throw(gpuctx_last_error());
}

GPUCTX_API void gx_torch_empty_cache(void)
{
    if (gx_framework_empty_cache() != GPUCTX_OK)
        gx_throw(gpuctx_last_error());
}

/* Without this hook PyTorch would accept the limit and ignore it. */
GPUCTX_API void gx_torch_set_memory_fraction(double fraction, int device)
{
    (void)fraction;
    (void)device;
    gx_throw("gpuctx has one limit for all users of the pool: "
             "call gpuctx.set_option(\"device_limit\", \"50%\") instead");
}
