#include "blocks.h"

#include "heap/sizes.h"

#include <gpuctx/gpuctx.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct late_free {
    struct late_free *next;
    int device;
    gpuctx_stream stream;
    void *ptr;
} late_free;

static _Atomic(late_free *) waiting;

static void postpone(late_free *late)
{
    late->next = waiting;
    while (!atomic_compare_exchange_weak(&waiting, &late->next, late))
        continue;
}

void gx_framework_catch_up(void)
{
    bool refused = false;
    gpuctx_stream capturing = NULL;
    for (late_free *late = waiting ? atomic_exchange(&waiting, NULL) : NULL, *next; late;
         late = next) {
        next = late->next;
        if ((refused && late->stream == capturing) ||
            gpuctx_adapter_free_async(late->device, late->stream, late->ptr) == GPUCTX_ERR_STATE) {
            refused = true;
            capturing = late->stream;
            postpone(late);
        } else {
            free(late);
        }
    }
}

gpuctx_status gx_framework_malloc(int device, gpuctx_stream stream, size_t bytes, void **ptr)
{
    gx_framework_catch_up();
    return gpuctx_adapter_malloc_async(device, stream, bytes, ptr);
}

gpuctx_status gx_framework_free(int device, gpuctx_stream stream, void *ptr)
{
    stream = gx_on_any_thread(stream);
    gpuctx_status status = gpuctx_adapter_free_async(device, stream, ptr);
    late_free *late = status == GPUCTX_ERR_STATE ? malloc(sizeof *late) : NULL;
    if (!late)
        return status;
    /* The block is older than the capture, and the graph may read it on every replay. */
    (void)gpuctx_record_use(stream, ptr, GPUCTX_USE_QUEUED);
    *late = (late_free){.device = device, .stream = stream, .ptr = ptr};
    postpone(late);
    return GPUCTX_NOT_READY;
}

gpuctx_status gx_framework_empty_cache(void)
{
    gx_framework_catch_up();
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
