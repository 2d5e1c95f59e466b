/* Blocks for frameworks. None of these frees can fail: see late.h. */
#ifndef GX_NATIVE_BLOCKS_H
#define GX_NATIVE_BLOCKS_H

#include <gpuctx/types.h>
#include <stdbool.h>

GPUCTX_BEGIN_DECLS

GPUCTX_API gpuctx_status gx_framework_malloc(int device, gpuctx_stream stream, size_t bytes,
                                             void **ptr);

/* True if the free is left for later, when it will name the stream again. */
GPUCTX_API bool gx_framework_free(int device, gpuctx_stream stream, void *ptr);

/* For a block that any stream may be using. The first is true if it is left for later, and the
 * second always leaves it. */
GPUCTX_API bool gx_free_after_device(int device, void *ptr);
GPUCTX_API void gx_free_after_device_later(int device, void *ptr);

/* The address, or a status below 0. `device` is the one that the framework takes to be current. */
GPUCTX_API intptr_t gx_pinned_malloc(int device, size_t bytes);

/* No queued work uses the block. */
GPUCTX_API void gx_pinned_free(void *ptr);

/* gpuctx_adapter_trim, on every device that is in use. */
GPUCTX_API gpuctx_status gx_framework_empty_cache(void);

/* What such a request adds to `live_bytes`. */
GPUCTX_API size_t gx_framework_block_bytes(size_t bytes);

/* What was asked for the block around `ptr`; 0 if that is not live. It calls no CUDA for one that
 * is. */
GPUCTX_API size_t gx_bytes_around(const void *ptr);

/* The stream's id if this handle now means the default stream of a green context; else 0. */
GPUCTX_API uint64_t gx_green_id(gpuctx_stream stream);

/* 0, cudaStreamLegacy or cudaStreamPerThread. */
static inline bool gx_is_default_stream(gpuctx_stream stream)
{
    return (uintptr_t)stream <= 2;
}

/* A block may be freed on any thread, where cudaStreamPerThread (2) would be another stream. The
 * legacy stream waits for all of those. */
static inline gpuctx_stream gx_on_any_thread(gpuctx_stream stream)
{
    return stream == (gpuctx_stream)2 ? NULL : stream;
}

GPUCTX_END_DECLS

#endif
