/* Stream-ordered blocks for frameworks, which free in destructors and so cannot take a refusal. */
#ifndef GX_NATIVE_BLOCKS_H
#define GX_NATIVE_BLOCKS_H

#include <gpuctx/types.h>
#include <stdbool.h>

GPUCTX_BEGIN_DECLS

GPUCTX_API gpuctx_status gx_framework_malloc(int device, gpuctx_stream stream, size_t bytes,
                                             void **ptr);

/* GPUCTX_NOT_READY if the free has to wait for the end of the stream's capture. The caller then
 * keeps the stream alive. Other failures come at exit, after a fork and on a lost device, where the
 * memory is past saving. */
GPUCTX_API gpuctx_status gx_framework_free(int device, gpuctx_stream stream, void *ptr);

/* Makes the frees whose captures have ended. */
GPUCTX_API void gx_framework_catch_up(void);

/* gpuctx_adapter_trim, on every device that is in use. */
GPUCTX_API gpuctx_status gx_framework_empty_cache(void);

/* What such a request adds to `live_bytes`. */
GPUCTX_API size_t gx_framework_block_bytes(size_t bytes);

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
