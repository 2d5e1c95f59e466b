/* The device pool and the pinned cache. */
#include "faults/scene.h"

static gpuctx_status seal(scene *s)
{
    gpuctx_status status = gpuctx_set_sealed(s->device, 1);
    if (status == GPUCTX_OK)
        status = gpuctx_set_sealed(s->device, 0);
    return status;
}

static gpuctx_status use_declared_stream(scene *s)
{
    gpuctx_status status = gpuctx_stream_declare(s->foreign_stream);
    if (status != GPUCTX_OK)
        return status;
    status = scene_ended(gpuctx_free_async(s->foreign_stream, s->block), &s->block);
    /* It must not fail with the driver, or the stream could never be destroyed. */
    if (status == GPUCTX_OK)
        return gpuctx_stream_retract(s->foreign_stream);
    (void)gpuctx_stream_retract(s->foreign_stream);
    return status;
}

static gpuctx_status describe(const void *ptr)
{
    gpuctx_pointer_info info = {.struct_size = sizeof info};
    return gpuctx_get_pointer_info(ptr, &info);
}

/* clang-format off */
#define OPERATIONS(X)                                                                              \
    X(malloc_small, CONTEXT, gpuctx_malloc(s->ctx, 100, &s->new_block))                            \
    X(malloc_large, CONTEXT, gpuctx_malloc(s->ctx, 5 << 20, &s->new_block))                        \
    X(malloc_idle_elsewhere, IDLE_MEMORY | OTHER, gpuctx_malloc(s->other, 7 << 20, &s->new_block)) \
    X(malloc_aligned, CONTEXT, gpuctx_malloc_aligned(s->ctx, 100, 4 << 20, &s->new_block))         \
    X(captured_malloc, CAPTURING, gpuctx_malloc(s->ctx, SCENE_BYTES, &s->new_block))               \
    X(free, BLOCK, scene_ended(gpuctx_free(s->ctx, s->block), &s->block))                          \
    X(free_elsewhere, BLOCK | OTHER, scene_ended(gpuctx_free(s->other, s->block), &s->block))      \
    X(free_on_other_device, BLOCK | OTHER | TWO_DEVICES,                                           \
      scene_ended(gpuctx_free(s->other, s->block), &s->block))                                     \
    X(captured_free, BLOCK | CAPTURING, scene_ended(gpuctx_free(s->ctx, s->block), &s->block))     \
    X(malloc_async, FOREIGN_STREAM,                                                                \
      gpuctx_malloc_async(s->foreign_stream, SCENE_BYTES, &s->new_block))                          \
    X(malloc_async_default, CONTEXT | USES_CURRENT_DEVICE,                                         \
      gpuctx_malloc_async(NULL, SCENE_BYTES, &s->new_block))                                       \
    X(free_async, BLOCK | FOREIGN_STREAM,                                                          \
      scene_ended(gpuctx_free_async(s->foreign_stream, s->block), &s->block))                      \
    X(free_async_default, BLOCK, scene_ended(gpuctx_free_async(NULL, s->block), &s->block))        \
    X(free_async_declared, BLOCK | FOREIGN_STREAM, use_declared_stream(s))                         \
    X(record_use, BLOCK | FOREIGN_STREAM,                                                          \
      gpuctx_record_use(s->foreign_stream, s->block, GPUCTX_USE_QUEUED))                           \
    X(record_use_until_free, BLOCK | FOREIGN_STREAM,                                               \
      gpuctx_record_use(s->foreign_stream, s->block, GPUCTX_USE_UNTIL_FREE))                       \
    X(record_user, BLOCK, gpuctx_record_user(s->ctx, s->block))                                    \
    X(record_pinned_use, PINNED | FOREIGN_STREAM,                                                  \
      gpuctx_record_use(s->foreign_stream, s->pinned, GPUCTX_USE_QUEUED))                          \
    X(host_alloc, CONTEXT, gpuctx_host_alloc(s->ctx, SCENE_BYTES, &s->new_pinned))                 \
    X(captured_host_alloc, CAPTURING, gpuctx_host_alloc(s->ctx, SCENE_BYTES, &s->new_pinned))      \
    X(host_free, PINNED | SCRATCH, scene_ended(gpuctx_host_free(s->ctx, s->pinned), &s->pinned))   \
    X(host_free_unused, PINNED, scene_ended(gpuctx_host_free(NULL, s->pinned), &s->pinned))        \
    X(host_device_address, PINNED, gpuctx_host_device_address(s->ctx, s->pinned, &s->out.ptr))     \
    X(reserve, 0, gpuctx_reserve(s->device, 5 << 20))                                              \
    X(trim, IDLE_MEMORY | BLOCK, gpuctx_trim(s->device, 0))                                        \
    X(enable_peer_access, BLOCK | TWO_DEVICES,                                                     \
      gpuctx_enable_peer_access(s->device, s->device + 1))                                         \
    X(seal, CONTEXT, seal(s))                                                                      \
    X(set_oom_callback, 0, gpuctx_set_oom_callback(NULL, NULL))                                    \
    X(get_available, BLOCK, gpuctx_get_available(s->device, &(size_t){0}))                         \
    X(reset_peaks, BLOCK, gpuctx_reset_peaks(s->device))                                           \
    X(get_stats, BLOCK, gpuctx_get_stats(s->device, &s->stats))                                    \
    X(get_pointer_info, FOREIGN_BUFFER, describe(s->foreign_buffer))                               \
    X(report_text, BLOCK | OTHER, gpuctx_report(GPUCTX_TEXT, &s->text))                            \
    X(report_json, BLOCK | OTHER, gpuctx_report(GPUCTX_JSON, &s->text))
/* clang-format on */

DEFINE_OPERATIONS(memory_operations, OPERATIONS);
