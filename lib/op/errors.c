#include "op/errors.h"

#include "burst/burst.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "op/replay_errors.h"

#include <string.h>

static void init_slot(const gx_owned *made)
{
    memset(made->handle, 0, sizeof(gpuctx_error_slot));
    gx_error_slot_empty(made->handle);
}

/* Children on other threads may be doing the same, and the first one wins. */
static gpuctx_status make_slot(gpuctx *ctx, gpuctx *root)
{
    gx_owned *before = root->error_slot;
    gx_owned *made = NULL;
    GX_TRY(gx_context_allocate_owned(ctx, true, sizeof(gpuctx_error_slot), &made));
    init_slot(made);
    if (!gx_live_error_slot(root) &&
        atomic_compare_exchange_strong(&root->error_slot, &before, made))
        made = before;
    gx_owned_drop(made);
    return GPUCTX_OK;
}

/* Only a graph from gpuctx_graph_begin has its own slot: we never see the launch of any other. */
static gpuctx_status graph_slot(gpuctx *ctx, gx_graph_memory *origin, gpuctx_error_slot **slot)
{
    if (!origin->errors) {
        gx_owned *made = NULL;
        GX_TRY(gx_graph_allocate(ctx, origin, true, sizeof(gpuctx_error_slot), &made));
        init_slot(made);
        atomic_compare_exchange_strong(&origin->errors, &(gx_owned *){NULL}, made);
    }
    *slot = origin->errors->handle;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_errors(gpuctx *ctx, gpuctx_error_slot **slot)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(slot);
    gpuctx *root = gx_context_root(ctx);
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    if (graph && graph->by_hand)
        return graph_slot(ctx, graph->origin, slot);
    gx_owned *owned = NULL;
    while (!(owned = gx_live_error_slot(root)))
        GX_TRY(make_slot(ctx, root));
    if (graph && !ctx->capture.keeps_errors) {
        GX_TRY(gx_keep_for_graph(graph, owned));
        ctx->capture.keeps_errors = true;
    }
    *slot = owned->handle;
    return GPUCTX_OK;
}

static bool take_own(gpuctx *ctx, uint64_t grace_ns, gpuctx_error_slot *error)
{
    const gx_owned *own = gx_live_error_slot(ctx);
    if (gx_likely(!own || !gx_error_slot_is_raised(own->handle, grace_ns)))
        return false;
    GX_LOCKED(&gx_error_readers);
    return gx_error_slot_move(error, own->handle);
}

bool gx_context_take_raised(gpuctx *ctx, uint64_t grace_ns, gpuctx_error_slot *error)
{
    return take_own(ctx, grace_ns, error) ||
           (gx_watches_any(&ctx->watched) && gx_replay_errors_take(ctx, grace_ns, error));
}

static gpuctx_status take_any_error(gpuctx *ctx, uint64_t grace_ns)
{
    GX_TRY(gx_burst_take_refusal(ctx));
    gpuctx_error_slot error;
    if (gx_likely(!gx_context_take_raised(ctx, grace_ns, &error)))
        return GPUCTX_OK;
    return gx_fail_code(GPUCTX_ERR_KERNEL, error.code, "an op raised error %d: %s", error.code,
                        error.message);
}

gpuctx_status gx_context_take_op_error(gpuctx *ctx)
{
    return take_any_error(ctx, GX_WRITER_GRACE_NS);
}

gpuctx_status gpuctx_errors_poll(gpuctx *ctx)
{
    GX_CONTEXT_CALL(ctx);
    return take_any_error(ctx, 0);
}
