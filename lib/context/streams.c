#include "context/streams.h"

#include "base/options.h"
#include "context/defer.h"
#include "device/follower.h"
#include "pool/known_streams.h"
#include "pool/replays.h"

gpuctx_status gx_check_stream_kind(gpuctx_stream_kind kind)
{
    if (kind != GPUCTX_EXEC && kind != GPUCTX_SPECIAL)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is neither GPUCTX_EXEC nor GPUCTX_SPECIAL",
                       (int)kind);
    return GPUCTX_OK;
}

static gpuctx_status take_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_owned **owned)
{
    gx_owned *made = NULL;
    GX_TRY(gx_owned_create(
        (gx_owned){.device = ctx->device, .made = true, .ownership = GPUCTX_OWNED}, &made));
    gx_stream *stream = NULL;
    gpuctx_status status =
        gx_stream_take(ctx->device, kind, gx_option_value(GX_OPT_BLOCKING_STREAMS), &stream);
    if (status != GPUCTX_OK) {
        gx_owned_drop(made);
        return status;
    }
    if (*ctx->label)
        gx_stream_name(stream, ctx->label);
    made->stream = stream;
    made->handle = stream->handle;
    *owned = made;
    return GPUCTX_OK;
}

void gx_context_set_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_share share)
{
    gpuctx_stream handle = share.owned ? share.owned->stream->handle : NULL;
    if (ctx->stores.cache && kind == GPUCTX_EXEC)
        gx_store_set_stream(&ctx->stores.cache->store, kind, handle);
    if (ctx->stores.pinned_frees)
        gx_store_set_stream(&ctx->stores.pinned_frees->store, kind, handle);
    if (kind == GPUCTX_EXEC)
        gx_graphs_follow_stream(&ctx->streams.launcher, handle);
    gx_origin_set_stream(ctx->streams.origin, kind, handle);
    gx_known_stream_end(ctx->streams.known[kind], !handle);
    ctx->streams.known[kind] = gx_known_stream_begin(ctx->device, handle);
    ctx->streams.shares[kind] = share;
    ctx->streams.handles[kind] = handle;
}

gpuctx_status gx_context_origin(gpuctx *ctx, gx_origin *origin)
{
    if (!ctx->streams.origin) {
        if (!(ctx->streams.origin = gx_origin_open(ctx->device)))
            return gx_fail_host_memory();
        for (gpuctx_stream_kind kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++)
            gx_origin_set_stream(ctx->streams.origin, kind, ctx->streams.handles[kind]);
    }
    *origin = ctx->streams.origin;
    return GPUCTX_OK;
}

gpuctx_status gx_context_signal(gpuctx *ctx, gpuctx_stream stream)
{
    if (!ctx->streams.order_event)
        GX_TRY(gx_event_take(ctx->device, GPUCTX_EVENT_PLAIN, &ctx->streams.order_event));
    return gx_event_record(ctx->streams.order_event, stream);
}

gpuctx_status gx_context_order(gpuctx *ctx, gpuctx_stream waiter, gpuctx_stream signaller)
{
    GX_TRY(gx_context_signal(ctx, signaller));
    return gx_stream_wait(ctx->device, waiter, ctx->streams.order_event);
}

gpuctx_status gx_context_replace_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_owned *owned)
{
    gx_owned *old = ctx->streams.shares[kind].owned;
    gpuctx_stream handle = owned->stream->handle;
    if (handle == GX_STREAM_LEGACY)
        gx_follower_open(ctx->device);
    if (old) {
        GX_TRY(gx_context_order(ctx, handle, old->stream->handle));
        GX_TRY(gx_context_defer(ctx, old));
    } else if (kind == GPUCTX_SPECIAL && ctx->streams.zeroed) {
        GX_TRY(gx_fence_order(ctx->streams.zeroed, ctx->device, handle));
    }
    gx_context_set_stream(ctx, kind, (gx_share){owned, false});
    return GPUCTX_OK;
}

gpuctx_status gx_context_fresh_stream(gpuctx *ctx, gpuctx_stream_kind kind)
{
    gx_owned *made = NULL;
    GX_TRY(take_stream(ctx, kind, &made));
    gpuctx_status status = gx_context_replace_stream(ctx, kind, made);
    if (status != GPUCTX_OK)
        gx_owned_drop(made);
    return status;
}

gpuctx_status gx_context_stream(gpuctx *ctx, gpuctx_stream_kind kind, gpuctx_stream *stream)
{
    GX_TRY(gx_check_stream_kind(kind));
    if (!ctx->streams.shares[kind].owned)
        GX_TRY(gx_context_fresh_stream(ctx, kind));
    *stream = gx_context_handle(ctx, kind);
    return GPUCTX_OK;
}

static gpuctx_status on_both(gpuctx *ctx, gx_code (*call)(gpuctx_stream), const char *action)
{
    if (!ctx->streams.handles[GPUCTX_EXEC] && !ctx->streams.handles[GPUCTX_SPECIAL])
        return GPUCTX_OK;
    GX_ON_DEVICE(ctx->device);
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++)
        if (ctx->streams.handles[kind])
            GX_TRY(gx_check(ctx->device, call(ctx->streams.handles[kind]), action));
    return GPUCTX_OK;
}

gpuctx_status gx_context_query(gpuctx *ctx)
{
    return on_both(ctx, gx_driver.stream_query, "polling a stream");
}

gpuctx_status gx_context_drain(gpuctx *ctx)
{
    return on_both(ctx, gx_driver.stream_sync, "waiting for a stream");
}

void gx_streams_move(gx_streams *to, gx_streams *from)
{
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        to->handles[kind] = atomic_exchange(&from->handles[kind], NULL);
        GX_MOVE(to->shares[kind], from->shares[kind]);
        GX_MOVE(to->known[kind], from->known[kind]);
    }
    gx_origin_close(to->origin, true);
    GX_MOVE(to->origin, from->origin);
    GX_MOVE(to->zeroed, from->zeroed);
    GX_MOVE(to->order_event, from->order_event);
    GX_MOVE(to->launcher, from->launcher);
}

void gx_streams_end_promises(gx_streams *streams)
{
    gx_known_stream_end(streams->known[GPUCTX_EXEC], true);
    gx_known_stream_end(streams->known[GPUCTX_SPECIAL], true);
    gx_origin_set_stream(streams->origin, GPUCTX_EXEC, NULL);
    gx_origin_set_stream(streams->origin, GPUCTX_SPECIAL, NULL);
}

void gx_streams_release(gx_streams *streams)
{
    gx_graphs_follow_stream(&streams->launcher, NULL);
    gx_fence_drop(streams->zeroed);
    if (streams->order_event)
        gx_event_give(streams->order_event);
    gx_owned_drop(streams->shares[GPUCTX_EXEC].owned);
    gx_owned_drop(streams->shares[GPUCTX_SPECIAL].owned);
}

GX_SLOW_PATH static gpuctx_status stream_slowly(gpuctx *ctx, gpuctx_stream_kind kind,
                                                gpuctx_stream *stream)
{
    GX_NAME_CALL(kind == GPUCTX_EXEC ? "gpuctx_exec_stream" : "gpuctx_special_stream");
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(stream);
    GX_TRY(gx_context_stream(ctx, kind, stream));
    *stream = gx_stream_handle(*stream);
    return GPUCTX_OK;
}

GX_WARM_PATH gpuctx_status get_stream(gpuctx *ctx, gpuctx_stream_kind kind, gpuctx_stream *stream)
{
    if (gx_likely(gx_context_is_alive(ctx) && stream && gx_peek(ctx->streams.handles[kind]))) {
        *stream = gx_stream_handle(gx_peek(ctx->streams.handles[kind]));
        return GPUCTX_OK;
    }
    return stream_slowly(ctx, kind, stream);
}

GX_WARM_ENTRY gpuctx_status gpuctx_exec_stream(gpuctx *ctx, gpuctx_stream *stream)
{
    return get_stream(ctx, GPUCTX_EXEC, stream);
}

GX_WARM_ENTRY gpuctx_status gpuctx_special_stream(gpuctx *ctx, gpuctx_stream *stream)
{
    return get_stream(ctx, GPUCTX_SPECIAL, stream);
}
