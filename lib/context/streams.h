/* A context's two streams. */
#ifndef GX_CONTEXT_STREAMS_H
#define GX_CONTEXT_STREAMS_H

#include "context/context.h"

gpuctx_status gx_check_stream_kind(gpuctx_stream_kind kind);

/* Checks `kind`, and makes the stream if need be. */
gpuctx_status gx_context_stream(gpuctx *ctx, gpuctx_stream_kind kind, gpuctx_stream *stream);

/* Puts in a stream from the pool, as gx_context_replace_stream does. */
gpuctx_status gx_context_fresh_stream(gpuctx *ctx, gpuctx_stream_kind kind);

/* Puts a stream in, ordered after the one it replaces, which is let go after its work. After a
 * failure the new one is still the caller's. */
gpuctx_status gx_context_replace_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_owned *owned);

/* Just stores it, and tells the caches. `share` may be empty. */
void gx_context_set_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_share share);

/* The origin of its blocks, opened if need be. */
gpuctx_status gx_context_origin(gpuctx *ctx, gx_origin *origin);

/* Records the context's own event on a stream of its device, for gx_stream_wait. */
gpuctx_status gx_context_signal(gpuctx *ctx, gpuctx_stream stream);

/* Orders one stream of the context's device after another. */
gpuctx_status gx_context_order(gpuctx *ctx, gpuctx_stream waiter, gpuctx_stream signaller);

/* GPUCTX_OK if both streams are idle, else GPUCTX_NOT_READY. */
gpuctx_status gx_context_query(gpuctx *ctx);

/* Blocks until both streams are idle. */
gpuctx_status gx_context_drain(gpuctx *ctx);

void gx_streams_move(gx_streams *to, gx_streams *from);

/* They are idle or dead. This may run deleters and the destructors of attachments. */
void gx_streams_release(gx_streams *streams);

/* They are idle or dead. Takes them out of their origin, and closes the caches that
 * gpuctx_malloc_async has on them. It comes before gx_streams_release. */
void gx_streams_end_promises(gx_streams *streams);

#endif
