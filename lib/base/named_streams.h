/* Which streams the thread's current call names, and so may touch. In the tests' build the host
 * backend fails a touch of any other. Each stream is one bit of 64, so it may miss a breach, but
 * never invents one. */
#ifndef GX_BASE_NAMED_STREAMS_H
#define GX_BASE_NAMED_STREAMS_H

#include "base/atomic.h"
#include "base/invariant.h"

#include <gpuctx/types.h>

typedef struct gx_stream_bits {
    uint64_t named;
    uint64_t last_resort; /* on which it may only record an event */
} gx_stream_bits;

/* Cleared as the outermost call begins. */
extern GX_THREAD_LOCAL gx_stream_bits gx_named_streams;

/* The stream 0 of every CUDA context has one bit, as it has one handle. */
static inline uint64_t gx_stream_bit(gpuctx_stream stream)
{
    uintptr_t handle = !stream || (uintptr_t)stream & 1 ? 1 : (uintptr_t)stream;
    return (uint64_t)1 << (handle * 0x9e3779b97f4a7c15U >> 58);
}

/* Also for a stream of the library's own that the call has to itself. */
static inline void gx_call_names(gpuctx_stream stream)
{
    if (GX_ASSERTING)
        gx_named_streams.named |= gx_stream_bit(stream);
}

#endif
