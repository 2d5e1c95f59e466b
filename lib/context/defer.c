#include "context/defer.h"

#include "context/capture.h"

/* Fencing goes from old to new and stops at a failure, so the unfenced ones are the last. */
static void fence_newest(gpuctx *ctx)
{
    GX_KEEP_ERROR();
    gx_link *queue = &ctx->deferrals;
    gx_link *link = queue;
    while (link->prev != queue && !GX_DEFERRAL_OF(link->prev)->release.fenced)
        link = link->prev;
    for (;
         link != queue && gx_deferral_fence(GX_DEFERRAL_OF(link), ctx->streams.lanes) == GPUCTX_OK;
         link = link->next)
        GX_DEFERRAL_OF(link)->release.fenced = true;
}

static bool is_plain(gpuctx *ctx)
{
    GX_KEEP_ERROR();
    return gx_context_refuse_capture(ctx, "a fence") == GPUCTX_OK;
}

void gx_context_advance_deferrals(gpuctx *ctx)
{
    if (gx_list_empty(&ctx->deferrals) || !is_plain(ctx))
        return;
    fence_newest(ctx);
    /* The queue is read afresh each time, because a release may call back into this context. */
    while (!gx_list_empty(&ctx->deferrals)) {
        gx_deferral *oldest = GX_DEFERRAL_OF(ctx->deferrals.next);
        if (!oldest->release.fenced || gx_dependencies_poll(oldest->after) != GPUCTX_OK)
            break;
        gx_deferral_submit(oldest);
    }
    gx_context_answer(ctx);
}

gpuctx_status gx_context_defer_unfenced(gpuctx *ctx, gx_owned *owned)
{
    gx_deferral *made = NULL;
    GX_TRY(gx_deferral_create(gx_of_share(owned), &made));
    gx_list_append(&ctx->deferrals, &made->link);
    return GPUCTX_OK;
}

/* The context may make no further call, so this one waits with the graph, and then for its fences.
 */
static gpuctx_status leave_to_graph(gpuctx *ctx, gx_graph_memory *graph, gx_owned *owned)
{
    gx_deferral *made = NULL;
    GX_TRY(gx_deferral_create(gx_of_share(owned), &made));
    made->device = ctx->device;
    gpuctx_status status = gx_dependencies_push(&made->after, gx_on_graph(graph));
    if (status == GPUCTX_OK)
        status = gx_deferral_fence(made, ctx->streams.lanes);
    (status == GPUCTX_OK ? gx_deferral_submit : gx_deferral_cancel)(made);
    return status;
}

gpuctx_status gx_context_defer(gpuctx *ctx, gx_owned *owned)
{
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    if (graph)
        return leave_to_graph(ctx, graph, owned);
    GX_TRY(gx_context_defer_unfenced(ctx, owned));
    fence_newest(ctx);
    return GPUCTX_OK;
}
