#include "context/streams.h"

#include "base/options.h"
#include "context/defer.h"
#include "stores/seats.h"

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

/* Its last chance to answer, if others keep the stream promised. */
static void leave_lane(gx_lane *lane, bool idle)
{
    if (!lane)
        return;
    gx_call_names(lane->stream);
    gx_cache_answer(NULL, lane);
    gx_seats_end_promise(lane, idle);
}

void gx_context_remember_captures(gpuctx *ctx)
{
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++)
        ctx->captures_plainly |= ctx->streams.lanes[kind] &&
                                 !gx_is_stream_zero(ctx->streams.handles[kind]) &&
                                 ctx->streams.lanes[kind]->shown_plain;
}

void gx_context_set_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_share share, gx_lane *lane)
{
    gx_lane *old = ctx->streams.lanes[kind];
    if (kind == GPUCTX_EXEC)
        gx_context_hands_out(ctx);
    gx_context_remember_captures(ctx);
    if (lane && ctx->captures_plainly && !gx_is_stream_zero(lane->stream))
        lane->shown_plain = true;
    if (lane && lane->promises > 1)
        gx_lifecycle.start_held(ctx->device, lane->stream);
    if (ctx->stores.cache && kind == GPUCTX_EXEC)
        gx_cache_set_lane(ctx->stores.cache, lane);
    if (ctx->stores.pinned_frees) {
        GX_LOCKED(&gx_stores_lock);
        gx_store_set_lane(&ctx->stores.pinned_frees->store, kind, lane);
    }
    if (ctx->streams.home)
        gx_home_set_lane(ctx->streams.home, kind, lane);
    ctx->streams.lanes[kind] = lane;
    ctx->streams.shares[kind] = share;
    ctx->streams.handles[kind] = lane ? lane->stream : NULL;
    leave_lane(old, !lane);
}

static void house_lanes(const gx_streams *streams)
{
    for (gpuctx_stream_kind kind = GPUCTX_EXEC; streams->home && kind <= GPUCTX_SPECIAL; kind++)
        if (streams->lanes[kind])
            gx_home_set_lane(streams->home, kind, streams->lanes[kind]);
}

gpuctx_status gx_context_home(gpuctx *ctx, gx_id *home)
{
    gx_streams *streams = &ctx->streams;
    if (!streams->home) {
        if (!(streams->home = gx_home_open()))
            return gx_fail_host_memory();
        streams->home_id = streams->home->by_id.id;
        house_lanes(streams);
    }
    *home = streams->home_id;
    return GPUCTX_OK;
}

gpuctx_status gx_context_signal(gpuctx *ctx, gpuctx_stream stream)
{
    if (!ctx->streams.order_event)
        GX_TRY(gx_event_take(ctx->device, GPUCTX_EVENT_PLAIN, &ctx->streams.order_event));
    GX_TRY(gx_stream_capture(ctx->device, stream, &ctx->streams.order_event->capture));
    return gx_event_record(ctx->streams.order_event, stream);
}

gpuctx_status gx_context_order(gpuctx *ctx, gpuctx_stream waiter, gpuctx_stream signaller)
{
    GX_TRY(gx_context_signal(ctx, signaller));
    return gx_stream_join(ctx->device, waiter, ctx->streams.order_event);
}

static gpuctx_status follow_old_stream(gpuctx *ctx, gpuctx_stream_kind kind, gpuctx_stream handle)
{
    gx_owned *old = ctx->streams.shares[kind].owned;
    if (!old)
        return kind == GPUCTX_SPECIAL && ctx->streams.zeroed
                   ? gx_fence_order(ctx->streams.zeroed, ctx->device, handle)
                   : GPUCTX_OK;
    gx_call_names_context(ctx);
    GX_TRY(gx_context_order(ctx, handle, old->stream->handle));
    GX_TRY(gx_lane_prepare(ctx->streams.lanes[kind]));
    return gx_context_defer(ctx, old);
}

gpuctx_status gx_context_replace_stream(gpuctx *ctx, gpuctx_stream_kind kind, gx_owned *owned)
{
    gx_lane *lane = NULL;
    GX_TRY(gx_lane_promise(ctx->device, owned->stream->handle, &lane));
    gpuctx_status status = follow_old_stream(ctx, kind, lane->stream);
    if (status == GPUCTX_OK)
        gx_context_set_stream(ctx, kind, (gx_share){owned, false}, lane);
    else
        leave_lane(lane, true);
    return status;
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
    gx_call_names(*stream);
    return GPUCTX_OK;
}

static gpuctx_status on_both(gpuctx *ctx, gx_code (*call)(gpuctx_stream), const char *action)
{
    if (!ctx->streams.handles[GPUCTX_EXEC] && !ctx->streams.handles[GPUCTX_SPECIAL])
        return GPUCTX_OK;
    GX_ON_DEVICE(ctx->device);
    gx_call_names_context(ctx);
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        gx_lane *lane = ctx->streams.lanes[kind];
        if (!lane)
            continue;
        uint64_t turn = gx_lane_sync_begins(lane);
        GX_TRY(gx_check(ctx->device, call(lane->stream), action));
        /* A free on stream 0 comes after the blocking streams' work too, and the other way round.
         */
        if (!ctx->streams.shares[kind].owned->stream->blocking)
            gx_lane_synced(lane, turn);
    }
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
        GX_MOVE(to->lanes[kind], from->lanes[kind]);
    }
    /* The target's own blocks stay live, and its new streams may use them. */
    if (from->home) {
        if (to->home)
            gx_blocks_rehome(to->home_id, from->home_id);
        gx_home_close(to->home);
        GX_MOVE(to->home, from->home);
        GX_MOVE(to->home_id, from->home_id);
    } else {
        house_lanes(to);
    }
    GX_MOVE(to->zeroed, from->zeroed);
    GX_MOVE(to->order_event, from->order_event);
}

bool gx_streams_are_idle(const gx_streams *streams)
{
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++)
        if (streams->shares[kind].owned && streams->shares[kind].owned->stream->spoilt)
            return false;
    return true;
}

void gx_streams_end_promises(gx_streams *streams)
{
    for (gpuctx_stream_kind kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        if (streams->home && streams->lanes[kind])
            gx_home_set_lane(streams->home, kind, NULL);
        if (streams->lanes[kind])
            leave_lane(streams->lanes[kind], gx_streams_are_idle(streams) &&
                                                 !streams->shares[kind].owned->stream->blocking);
    }
}

void gx_streams_release(gx_streams *streams)
{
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
    if (kind == GPUCTX_EXEC)
        gx_context_hands_out(ctx);
    *stream = gx_stream_handle(*stream);
    return GPUCTX_OK;
}

GX_WARM_PATH gpuctx_status get_stream(gpuctx *ctx, gpuctx_stream_kind kind, gpuctx_stream *stream)
{
    if (gx_likely(gx_context_is_alive(ctx) && stream && gx_peek(ctx->streams.handles[kind]) &&
                  (kind != GPUCTX_EXEC || !ctx->burst.used))) {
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
