/* Stream 0 is another stream in each CUDA context. Inside the library, GX_STREAM_LEGACY is that of
 * a device's primary context, and that of a green context is the context's handle with its lowest
 * bit set. The entries of `gx_driver` take both, whichever context is current.
 *
 * Any use of a primary context's stream 0 breaks the capture of a blocking stream. So those entries
 * ask first, and give GX_CAPTURE_IMPLICIT for a capture that is under way. */
#ifndef GX_DEVICE_STREAM_ZERO_H
#define GX_DEVICE_STREAM_ZERO_H

#include "backend/backend.h"

/* The table as it was before gx_stream_zero_install. */
extern gx_backend gx_bare_driver;

void gx_stream_zero_install(void);

static inline bool gx_is_stream_zero(gpuctx_stream stream)
{
    return !stream || (uintptr_t)stream & 1;
}

static inline bool gx_is_default_stream(gpuctx_stream stream)
{
    return gx_is_stream_zero(stream) || stream == GX_STREAM_PER_THREAD;
}

static inline gpuctx_stream gx_stream_zero_of(gx_driver_context green)
{
    return (gpuctx_stream)((uintptr_t)green | 1);
}

/* NULL for any but a green context's stream 0. */
static inline gx_driver_context gx_green_context_of(gpuctx_stream stream)
{
    return (uintptr_t)stream & 1 ? (gx_driver_context)((uintptr_t)stream - 1) : NULL;
}

/* What the user calls it. */
static inline gpuctx_stream gx_stream_handle(gpuctx_stream stream)
{
    return (uintptr_t)stream & 1 ? GX_STREAM_LEGACY : stream;
}

/* False while a blocking stream of the current context captures. Asking is harmless. */
bool gx_stream_zero_is_usable(void);

#endif
