/* gpuctx_sync, and all that a context can give back once its streams are idle. */
#include "context/capture.h"
#include "context/slots.h"
#include "context/streams.h"
#include "context/thread.h"
#include "heap/heaps.h"
#include "lifecycle/release.h"
#include "op/errors.h"
#include "op/replay_errors.h"
#include "op/results.h"
#include "pool/debug.h"
#include "pool/give_back.h"

/* Each keeps its streams, so one wide fork must not cost that many for good. */
enum { IDLE_CHILDREN_KEPT = 32 };

static void collect(gpuctx *ctx)
{
    const gx_thread *thread = gx_warm_thread();
    if (ctx->stores.pinned_frees)
        gx_pinned_frees_advance(ctx->stores.pinned_frees, GX_STREAMS_IDLE,
                                thread ? thread->pinned[ctx->device->index] : NULL);
    gx_results_recycle(ctx, true);
    gx_fence_drop(ctx->streams.zeroed);
    ctx->streams.zeroed = NULL;
    gx_deferrals_submit(&ctx->deferrals);
}

static void collect_idle_children(gpuctx *ctx)
{
    size_t kept = 0;
    GX_LIST_FOR_EACH (link, &ctx->idle_children) {
        gpuctx *child = GX_CHILD_OF(link);
        bool surplus = ++kept > IDLE_CHILDREN_KEPT && !ctx->device->sealed;
        bool owes = !gx_list_empty(&child->deferrals) || child->results.first_discarded;
        if (surplus && gx_context_drain_family(child) == GPUCTX_OK) {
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
    gx_deferrals_reap(GX_REAP_ALL);
    gx_context_answer(ctx);
    gx_pool_settle(gx_heap_if_made(ctx->device->index, false));
    GX_TRY(gx_context_take_op_error(ctx));
    gx_watched_errors_release(&ctx->watched);
    if (!gx_debug)
        return GPUCTX_OK;
    GX_TRY(gx_results_check_publications(ctx));
    GX_TRY(gx_context_check_tickets(ctx));
    return gx_pools_check();
}
