#include "lifecycle/release.h"

#include "base/wait.h"
#include "burst/burst.h"
#include "burst/resident.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "context/open_ops.h"
#include "context/slots.h"
#include "context/streams.h"
#include "context/thread.h"
#include "copy/backlog.h"
#include "heap/heaps.h"
#include "op/errors.h"
#include "op/replay_errors.h"
#include "op/results.h"
#include "op/temporaries.h"
#include "op/unheard.h"
#include "order/access.h"
#include "order/event.h"
#include "pool/give_back.h"

void gx_context_move_parts(gpuctx *to, gpuctx *from)
{
    GX_ASSERT(!from->accesses.begun && !to->stores.cache && gx_list_empty(&to->deferrals));
    gx_context_remember_captures(from);
    gx_burst_hand_over(from);
    GX_MOVE(to->stores, from->stores);
    gx_streams_move(&to->streams, &from->streams);
    GX_MOVE(to->slots, from->slots);
    GX_MOVE(to->capture, from->capture);
    gx_list_splice(&to->deferrals, &from->deferrals);
    gx_lock_take(&gx_contexts_lock);
    GX_MOVE(to->ops, from->ops);
    GX_MOVE(to->constants, from->constants);
    gx_lock_drop(&gx_contexts_lock);
    GX_MOVE(to->temporaries, from->temporaries);
    GX_MOVE(to->results, from->results);
    GX_MOVE(to->watched, from->watched);
    GX_MOVE(to->events, from->events);
    GX_MOVE(to->backlog, from->backlog);
    GX_MOVE(to->bodies, from->bodies);
}

void gx_context_empty(gpuctx *ctx)
{
    GX_NO_CANCEL();
    bool handles_alive = ctx->generation == ctx->device->generation;
    GX_LIST_FOR_EACH (link, &ctx->idle_children) {
        gx_context_empty(GX_CHILD_OF(link));
        gx_context_end(GX_CHILD_OF(link));
    }
    gx_access_abandon(ctx);

    /* The user's deleters may call back into the context, so it is whole and empty by then. */
    gpuctx gone = {.deferrals = {&gone.deferrals, &gone.deferrals}};
    gx_context_move_parts(&gone, ctx);
    ctx->generation = ctx->device->generation;

    /* The stores' last messages go before the lanes end. The user's code runs last. */
    gx_context_stores_release(&gone.stores, gx_streams_are_idle(&gone.streams));
    gx_streams_end_promises(&gone.streams);
    /* Its blocks stay live, and so do those that it has told. Its next streams may use them. */
    ctx->streams.home = gone.streams.home;
    ctx->streams.home_id = gone.streams.home_id;
    (void)gx_graph_memory_hand_back(gone.capture.begun_here, &(size_t){0});
    gx_capture_release(&gone.capture);
    gx_open_ops_release(&gone.ops, handles_alive);
    gx_owned_drop(gone.constants.edition);
    gx_temporaries_release(&gone.temporaries, handles_alive);
    gx_results_release(&gone.results, handles_alive);
    gx_bodies_release(&gone.bodies, handles_alive);
    gx_watched_errors_release(&gone.watched);
    gx_event_cache_release(&gone.events);
    gx_backlog_release(&gone.backlog);
    gx_deferrals_submit(&gone.deferrals);
    gx_slots_release(&gone.slots);
    gx_streams_release(&gone.streams);

    ctx->published_twice = false;
    /* After a reset, children on other threads may still look at the dead error slot. */
    if (handles_alive || gx_list_empty(&ctx->children))
        gx_owned_drop(atomic_exchange(&ctx->error_slot, NULL));
    if (handles_alive)
        gx_pool_settle(gx_heap_if_made(ctx->device->index, false));
}

gpuctx_status gx_context_drain_family(gpuctx *ctx)
{
    GX_TRY(gx_context_drain(ctx));
    GX_LIST_FOR_EACH (link, &ctx->idle_children)
        GX_TRY(gx_context_drain_family(GX_CHILD_OF(link)));
    return GPUCTX_OK;
}

/* Those that stay have no work left afterwards. */
static void settle_children(gpuctx *ctx)
{
    GX_LIST_FOR_EACH (link, &ctx->children) {
        gpuctx *child = GX_CHILD_OF(link);
        if (gx_thread_check_not_elsewhere(child) == GPUCTX_OK) {
            gx_thread_unbind(child);
            gx_context_leave_behind(child);
            settle_children(child);
            if (ctx->generation == child->generation &&
                gx_device_unchanged(ctx->device, ctx->generation))
                gx_replay_errors_hand_over(ctx, child);
            continue;
        }
        /* Another thread is using it: it becomes that thread's to destroy. */
        gx_list_remove(link);
        child->parent = NULL;
        child->role = GX_EXPLICIT;
        if (ctx->error_slot)
            child->error_slot = gx_owned_share(ctx->error_slot);
    }
}

static void end_children(gpuctx *ctx)
{
    GX_LIST_FOR_EACH (link, &ctx->children)
        gx_context_force_end(GX_CHILD_OF(link));
}

gpuctx_status gx_context_may_release(gpuctx *ctx)
{
    if (!gx_list_empty(&ctx->children) && !ctx->device->lost)
        return gx_fail(GPUCTX_ERR_STATE,
                       "the context has children; join them with GPUCTX_JOIN_RELEASE first");
    gpuctx_status status = gx_context_refuse_capture(ctx, "a release");
    return ctx->device->lost ? GPUCTX_OK : status;
}

gpuctx_status gx_context_come_to_rest(gpuctx *ctx)
{
    GX_TRY(gx_context_may_release(ctx));
    gpuctx_status status = gx_context_drain_family(ctx);
    return ctx->device->lost ? GPUCTX_OK : status;
}

gpuctx_status gx_context_last_error(gpuctx *ctx)
{
    return ctx->device->lost ? GPUCTX_OK : gx_context_take_op_error(ctx);
}

gpuctx_status gx_context_release(gpuctx *ctx)
{
    GX_TRY(gx_context_come_to_rest(ctx));
    /* There are some only on a lost device, where they cannot be joined. */
    settle_children(ctx);
    end_children(ctx);
    gx_unheard_print_raised(ctx);
    gx_context_empty(ctx);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_release(gpuctx *ctx)
{
    GX_PASSIVE_CALL();
    GX_TRY(gx_context_enter_passively(&gx_this_call, ctx));
    gx_device *device = ctx->device;
    GX_TRY(gx_context_release(ctx));
    gx_stream_pool_shrink(device);
    return GPUCTX_OK;
}

static void empty_for_good(gpuctx *ctx)
{
    settle_children(ctx);
    gx_burst_hand_over(ctx);
    gx_unheard_keep(ctx);
    end_children(ctx);
    gx_context_empty(ctx);
}

gpuctx_status gpuctx_destroy(gpuctx *ctx)
{
    GX_PASSIVE_CALL();
    GX_TRY(gx_context_enter_passively(&gx_this_call, ctx));
    if (ctx->role != GX_EXPLICIT)
        return gx_fail(GPUCTX_ERR_INVALID, "the context is not from gpuctx_create; %s",
                       ctx->role == GX_CHILD ? "end a child with gpuctx_join"
                                             : "use gpuctx_release on a thread's own");
    GX_TRY(gx_thread_check_not_elsewhere(ctx));
    GX_TRY(gx_context_come_to_rest(ctx));
    gpuctx_status status = gx_context_last_error(ctx);
    GX_KEEP_ERROR();
    empty_for_good(ctx);
    gx_thread_unbind(ctx);
    gx_device *device = ctx->device;
    gx_context_force_end(ctx);
    gx_stream_pool_shrink(device);
    return status;
}

static bool drain_with_retry(gpuctx *ctx)
{
    gpuctx_status status = gx_context_drain_family(ctx);
    return status == GPUCTX_OK || (!ctx->device->lost && gx_context_drain_family(ctx) == GPUCTX_OK);
}

static void spoil_streams(gpuctx *ctx)
{
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++)
        if (ctx->streams.shares[kind].owned)
            ctx->streams.shares[kind].owned->stream->spoilt = true;
}

void gx_context_leave_behind(gpuctx *ctx)
{
    (void)gx_device_notice_reset(ctx->device);
    /* Syncing a stream that is in somebody else's capture is an error. */
    if (ctx->generation == ctx->device->generation &&
        (!gx_context_abort_capture(ctx) || !drain_with_retry(ctx)))
        spoil_streams(ctx);
    /* Only now, because those who wait for the access will find no fence behind its work. */
    gx_access_abandon(ctx);
}

void gx_context_force_end(gpuctx *ctx)
{
    /* A deleter that uses the context finds it cold, and revives it. */
    do {
        ctx->epoch = 0;
        ctx->revived = false;
        gx_context_leave_behind(ctx);
        empty_for_good(ctx);
    } while (ctx->revived);
    gx_burst_abandon(ctx);
    gx_context_end(ctx);
}
