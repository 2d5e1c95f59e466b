/* For those who wrap the backend: the entries that queue on a stream, wait for it or poll it. Each
 * has its name, its parameters and its arguments. */
#ifndef GX_BACKEND_STREAM_ENTRIES_H
#define GX_BACKEND_STREAM_ENTRIES_H

#include "backend/backend.h"

/* clang-format off */
#define GX_STREAM_WORK_ENTRIES(X)                                                                  \
    X(stream_sync, (gpuctx_stream stream), (stream))                                               \
    X(stream_query, (gpuctx_stream stream), (stream))                                              \
    X(stream_wait, (gpuctx_stream stream, gpuctx_native_event a, unsigned b), (stream, a, b))      \
    X(launch_host, (gpuctx_stream stream, void (*a)(void *), void *b), (stream, a, b))             \
    X(launch, (const gpuctx_launch *a, gpuctx_stream stream), (a, stream))                         \
    X(event_record, (gpuctx_native_event a, gpuctx_stream stream), (a, stream))                    \
    X(fill, (void *a, int b, size_t c, gpuctx_stream stream), (a, b, c, stream))                   \
    X(signal, (void *a, uint32_t b, gpuctx_stream stream), (a, b, stream))                         \
    X(copy, (void *a, const void *b, size_t c, gpuctx_stream stream), (a, b, c, stream))           \
    X(copy_2d, (void *a, size_t b, const void *c, size_t d, size_t e, size_t f,                    \
                gpuctx_stream stream), (a, b, c, d, e, f, stream))                                 \
    X(copy_peer, (gx_peer_rows a, gx_peer_rows b, size_t c, size_t d, gpuctx_stream stream),       \
      (a, b, c, d, stream))                                                                        \
    X(copy_batch, (void **a, void **b, size_t *c, size_t d, gpuctx_stream stream),                 \
      (a, b, c, d, stream))                                                                        \
    X(managed_prefetch, (void *a, size_t b, int c, gpuctx_stream stream), (a, b, c, stream))       \
    X(capture_begin, (gpuctx_stream stream, int a), (stream, a))                                   \
    X(graph_launch, (gx_native_exec a, gpuctx_stream stream), (a, stream))
/* clang-format on */

#endif
