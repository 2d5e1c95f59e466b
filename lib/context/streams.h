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

/* Before its streams go: notes whether one has been in a plain capture. */
void gx_context_remember_captures(gpuctx *ctx);

/* Just stores it, takes over the promise of its lane, and tells the caches. With an empty `share`
 * and no lane, the old stream is idle. */
void gx_context_set_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_share share, gx_lane *lane);

/* The home of its blocks, opened if need be. */
gpuctx_status gx_context_home(gpuctx *ctx, gx_id *home);

/* Records the context's own event on a stream of its device, for gx_stream_join. */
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

/* False if one could not be synced before its release. */
bool gx_streams_are_idle(const gx_streams *streams);

/* Takes them out of their home, and ends their promises. It comes before gx_streams_release. */
void gx_streams_end_promises(gx_streams *streams);

#endif
