#include "lifecycle/release.h"

#include "base/wait.h"
#include "context/capture.h"
#include "context/defer.h"
#include "context/slots.h"
#include "context/streams.h"
#include "context/thread.h"
#include "op/results.h"
#include "order/access.h"
#include "pool/replays.h"
#include "pool/search.h"

#include <string.h>

enum { IDLE_CHILDREN_KEPT = 32 };

#define CHILD_OF(link) GX_CONTAINER(link, gpuctx, sibling)

/* The streams are idle. */
static void collect(gpuctx *ctx)
{
    if (ctx->has.pinned_frees)
        gx_pinned_frees_advance(ctx->has.pinned_frees, GX_STREAMS_IDLE,
                                gx_thread_pinned_cache_if_warm(ctx->device));
    gx_results_recycle(ctx);
    gx_fence_drop(ctx->has.zeroed);
    ctx->has.zeroed = NULL;
    gx_defer_run_all(ctx);
}

static gpuctx_status drain_family(gpuctx *ctx)
{
    GX_TRY(gx_context_drain(ctx));
    GX_LIST_FOR_EACH (link, &ctx->idle_children)
        GX_TRY(drain_family(CHILD_OF(link)));
    return GPUCTX_OK;
}

static void collect_idle_children(gpuctx *ctx)
{
    size_t kept = 0;
    GX_LIST_FOR_EACH (link, &ctx->idle_children) {
        gpuctx *child = CHILD_OF(link);
        bool surplus = ++kept > IDLE_CHILDREN_KEPT && !ctx->device->sealed;
        bool owes = child->has.deferred.first || child->has.results.first_discarded;
        if (surplus && drain_family(child) == GPUCTX_OK) {
            gx_context_empty(child);
            gx_context_end(child);
            continue;
        }
        if (owes && gx_context_drain(child) == GPUCTX_OK)
            collect(child);
        collect_idle_children(child);
    }
}

gpuctx_status gpuctx_sync(gpuctx *ctx)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_context_refuse_capture(ctx, "a sync"));
    GX_TRY(gx_context_drain(ctx));
    collect(ctx);
    collect_idle_children(ctx);
    gx_graphs_reap();
    gx_heap_settle(gx_heap_if_made(ctx->device->index, false));
    GX_TRY(gx_context_take_op_error(ctx));
    gx_replays_forget(ctx, false);
    return gx_debug ? gx_context_check_tickets(ctx) : GPUCTX_OK;
}

void gx_holdings_clear(gx_holdings *has)
{
    has->handles[GPUCTX_EXEC] = has->handles[GPUCTX_SPECIAL] = NULL;
    size_t offset = offsetof(gx_holdings, cache);
    memset((char *)has + offset, 0, sizeof *has - offset);
}

static void return_events(gx_holdings *has)
{
    gx_fence_drop(has->zeroed);
    if (has->order_event)
        gx_event_give(has->order_event);
    for (int kind = GPUCTX_EVENT_PLAIN; kind <= GPUCTX_EVENT_TIMED; kind++)
        for (gpuctx_event *next, *event = has->events[kind].first; event; event = next) {
            next = event->next;
            gx_event_give(event);
        }
}

void gx_context_empty(gpuctx *ctx)
{
    GX_NO_CANCEL();
    gx_holdings *has = &ctx->has;
    bool handles_alive = ctx->generation == ctx->device->generation;
    GX_LIST_FOR_EACH (link, &ctx->idle_children) {
        gx_context_empty(CHILD_OF(link));
        gx_context_end(CHILD_OF(link));
    }
    gx_access_abandon(ctx);
    /* A release may call back into the context, which must not then try to empty itself again. */
    ctx->generation = ctx->device->generation;
    struct gx_deferred *deferred = has->deferred.first;
    gx_held held[GX_BUFFERS + 2];
    memcpy(held, has->buffers, sizeof has->buffers);
    memcpy(held + GX_BUFFERS, has->streams, sizeof has->streams);
    gx_context_forget_capture(ctx);
    gx_graphs_follow_stream(ctx, NULL);
    gx_pinned_frees_destroy(has->pinned_frees);
    gx_cache_destroy(has->cache);
    gx_stack_clear(ctx, handles_alive);
    gx_results_clear(ctx, handles_alive);
    gx_replays_forget(ctx, handles_alive);
    return_events(has);
    gx_holdings_clear(has);

    /* The user's code runs last, when the context is whole again. */
    gx_defer_run_list(deferred);
    for (size_t i = 0; i < sizeof held / sizeof *held; i++)
        gx_owned_drop(held[i].resource);
    if (handles_alive || gx_list_empty(&ctx->children))
        gx_owned_drop(atomic_exchange(&ctx->errors, NULL));
    if (handles_alive)
        gx_heap_settle(gx_heap_if_made(ctx->device->index, false));
}

static void end_children(gpuctx *ctx)
{
    GX_LIST_FOR_EACH (link, &ctx->children) {
        gpuctx *child = CHILD_OF(link);
        if (gx_thread_check_not_elsewhere(child) == GPUCTX_OK) {
            gx_thread_unbind(child);
            gx_context_force_end(child);
            continue;
        }
        /* Another thread is using it: it becomes that thread's to destroy. */
        gx_list_remove(link);
        child->parent = NULL;
        child->role = GX_EXPLICIT;
        if (ctx->errors)
            child->errors = gx_owned_share(ctx->errors);
    }
}

gpuctx_status gx_context_may_release(gpuctx *ctx)
{
    if (!gx_list_empty(&ctx->children) && !ctx->device->lost)
        return gx_fail(GPUCTX_ERR_STATE,
                       "the context has children; join them with GPUCTX_JOIN_RELEASE first");
    gpuctx_status status = gx_context_refuse_capture(ctx, "a release");
    return ctx->device->lost ? GPUCTX_OK : status;
}

gpuctx_status gx_context_release(gpuctx *ctx)
{
    GX_TRY(gx_context_may_release(ctx));
    gpuctx_status status = drain_family(ctx);
    if (status != GPUCTX_OK && !ctx->device->lost)
        return status;
    /* There are some only on a lost device, where they cannot be joined. */
    end_children(ctx);
    gx_context_empty(ctx);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_release(gpuctx *ctx)
{
    GX_PASSIVE_CALL(ctx);
    return gx_context_release(ctx);
}

static gpuctx_status prepare_destroy(gpuctx *ctx)
{
    GX_PASSIVE_CALL(ctx);
    if (ctx->role != GX_EXPLICIT)
        return gx_fail(GPUCTX_ERR_INVALID, "the context is not from gpuctx_create; %s",
                       ctx->role == GX_CHILD ? "end a child with gpuctx_join"
                                             : "use gpuctx_release on a thread's own");
    GX_TRY(gx_thread_check_not_elsewhere(ctx));
    return gx_context_release(ctx);
}

gpuctx_status gpuctx_destroy(gpuctx *ctx)
{
    GX_NAME_CALL();
    GX_TRY(prepare_destroy(ctx));
    gx_thread_unbind(ctx);
    gx_context_force_end(ctx);
    return GPUCTX_OK;
}

static bool holds_nothing(const gpuctx *ctx)
{
    static const gx_holdings empty;
    size_t offset = offsetof(gx_holdings, cache);
    return memcmp((const char *)&ctx->has + offset, (const char *)&empty + offset,
                  sizeof empty - offset) == 0 &&
           gx_list_empty(&ctx->idle_children) && !ctx->errors;
}

static bool drain_with_retry(gpuctx *ctx)
{
    gpuctx_status status = drain_family(ctx);
    return status == GPUCTX_OK || (!ctx->device->lost && drain_family(ctx) == GPUCTX_OK);
}

static void spoil_streams(gpuctx *ctx)
{
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++)
        if (ctx->has.streams[kind].resource)
            ctx->has.streams[kind].resource->stream->spoilt = true;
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
    while (!holds_nothing(ctx) || !gx_list_empty(&ctx->children)) {
        gx_context_leave_behind(ctx);
        end_children(ctx);
        gx_context_empty(ctx);
    }
    gx_context_end(ctx);
}
