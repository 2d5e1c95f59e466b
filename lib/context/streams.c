#include "context/streams.h"

#include "base/options.h"
#include "pool/replays.h"

gpuctx_status gx_check_stream_kind(gpuctx_stream_kind kind)
{
    if (kind != GPUCTX_EXEC && kind != GPUCTX_SPECIAL)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is neither GPUCTX_EXEC nor GPUCTX_SPECIAL",
                       (int)kind);
    return GPUCTX_OK;
}

static gpuctx_status make_resource(gpuctx *ctx, gpuctx_stream_kind kind, gx_owned **resource)
{
    gx_owned *made = NULL;
    GX_TRY(gx_owned_create(ctx->device, &made));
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
    made->made = true;
    made->ownership = GPUCTX_OWNED;
    *resource = made;
    return GPUCTX_OK;
}

void gx_context_set_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_held held)
{
    gx_holdings *has = &ctx->has;
    gpuctx_stream handle = held.resource ? held.resource->stream->handle : NULL;
    if (has->cache && kind == GPUCTX_EXEC)
        gx_store_set_stream(&has->cache->store, kind, handle);
    if (has->pinned_frees)
        gx_store_set_stream(&has->pinned_frees->store, kind, handle);
    if (kind == GPUCTX_EXEC)
        gx_graphs_follow_stream(ctx, handle);
    has->streams[kind] = held;
    has->handles[kind] = handle;
}

gpuctx_status gx_context_signal(gpuctx *ctx, gpuctx_stream stream)
{
    if (!ctx->has.order_event)
        GX_TRY(gx_event_take(ctx->device, GPUCTX_EVENT_PLAIN, &ctx->has.order_event));
    return gx_event_record(ctx->has.order_event, stream);
}

gpuctx_status gx_context_order(gpuctx *ctx, gpuctx_stream waiter, gpuctx_stream signaller)
{
    GX_TRY(gx_context_signal(ctx, signaller));
    return gx_stream_wait(ctx->device, waiter, ctx->has.order_event);
}

gpuctx_status gx_context_replace_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_owned *resource)
{
    gx_owned *old = ctx->has.streams[kind].resource;
    gpuctx_stream handle = resource->stream->handle;
    if (old) {
        GX_TRY(gx_context_order(ctx, handle, old->stream->handle));
        GX_TRY(gx_context_defer(ctx, gx_owned_drop, old));
    } else if (kind == GPUCTX_SPECIAL && ctx->has.zeroed) {
        GX_TRY(gx_fence_order(ctx->has.zeroed, ctx->device, handle));
    }
    gx_context_set_stream(ctx, kind, (gx_held){resource, false});
    return GPUCTX_OK;
}

gpuctx_status gx_context_fresh_stream(gpuctx *ctx, gpuctx_stream_kind kind)
{
    gx_owned *made = NULL;
    GX_TRY(make_resource(ctx, kind, &made));
    gpuctx_status status = gx_context_replace_stream(ctx, kind, made);
    if (status != GPUCTX_OK)
        gx_owned_drop(made);
    return status;
}

gpuctx_status gx_context_stream(gpuctx *ctx, gpuctx_stream_kind kind, gpuctx_stream *stream)
{
    GX_TRY(gx_check_stream_kind(kind));
    if (!ctx->has.streams[kind].resource)
        GX_TRY(gx_context_fresh_stream(ctx, kind));
    *stream = gx_context_handle(ctx, kind);
    return GPUCTX_OK;
}

static gpuctx_status on_both(gpuctx *ctx, gx_code (*call)(gpuctx_stream), const char *action)
{
    if (!ctx->has.handles[GPUCTX_EXEC] && !ctx->has.handles[GPUCTX_SPECIAL])
        return GPUCTX_OK;
    GX_ON_DEVICE(ctx->device);
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++)
        if (ctx->has.handles[kind])
            GX_TRY(gx_check(ctx->device, call(ctx->has.handles[kind]), action));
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

GX_SLOW_PATH static gpuctx_status stream_slowly(gpuctx *ctx, gpuctx_stream_kind kind,
                                                gpuctx_stream *stream)
{
    GX_CONTEXT_CALL_AS(kind == GPUCTX_EXEC ? "gpuctx_exec_stream" : "gpuctx_special_stream", ctx);
    GX_REQUIRE(stream);
    return gx_context_stream(ctx, kind, stream);
}

GX_WARM_PATH gpuctx_status get_stream(gpuctx *ctx, gpuctx_stream_kind kind, gpuctx_stream *stream)
{
    if (gx_likely(gx_context_is_alive(ctx) && stream && gx_peek(ctx->has.handles[kind]))) {
        *stream = gx_peek(ctx->has.handles[kind]);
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
