#include "context/open_ops.h"

#include "context/blocks.h"
#include "context/capture.h"
#include "context/defer.h"

#include <string.h>

gpuctx_status gx_open_ops_make_room(gx_open_ops *ops)
{
    if (ops->count < ops->capacity)
        return GPUCTX_OK;
    size_t capacity = gx_max(2 * ops->capacity, 4);
    gx_open_op *grown = realloc(ops->open, capacity * sizeof *grown);
    if (!grown)
        return gx_fail_host_memory();
    ops->open = grown;
    ops->capacity = capacity;
    return GPUCTX_OK;
}

gpuctx_status gx_open_op_find(const gpuctx *ctx, const gpuctx_op *op, gx_open_op **found)
{
    for (size_t i = ctx->ops.count; i-- > 0;) {
        if (ctx->ops.open[i].id == op->id) {
            *found = &ctx->ops.open[i];
            return GPUCTX_OK;
        }
    }
    return gx_fail(GPUCTX_ERR_INVALID, "the op is not open: it has ended already, or its context "
                                       "was released or its device reset");
}

gpuctx_status gx_open_op_keep(gx_open_op *op, gx_owned *owned, bool knows_to_wait)
{
    gx_deferral *share = NULL;
    GX_TRY(gx_deferral_create(gx_of_share(owned), &share));
    gx_owned_share(owned);
    share->release.fenced = knows_to_wait;
    share->link.next = op->outgrown;
    op->outgrown = &share->link;
    return GPUCTX_OK;
}

gpuctx_status gx_open_ops_keep(gpuctx *ctx, gx_owned *owned)
{
    for (size_t i = 0; i < ctx->ops.count; i++) {
        gx_open_op *op = &ctx->ops.open[i];
        gx_owned **use = op->tickets == owned ? &op->tickets : &op->constants;
        if (*use != owned)
            continue;
        GX_TRY(gx_open_op_keep(op, owned, use == &op->constants));
        *use = NULL;
    }
    return GPUCTX_OK;
}

static void pass_on_outgrown(gx_link *outgrown, gx_link *queue)
{
    for (gx_link *next; outgrown; outgrown = next) {
        next = outgrown->next;
        gx_list_append(queue, outgrown);
        if (GX_DEFERRAL_OF(outgrown)->release.fenced)
            gx_deferral_submit(GX_DEFERRAL_OF(outgrown));
    }
}

void gx_open_op_close(gpuctx *ctx, gx_open_op *op)
{
    /* So that a capture which has begun since the op did is given what the op has. */
    GX_KEEP_ERROR();
    (void)gx_context_graph(ctx, &(gx_graph_memory *){NULL});
    gx_open_op closed = *op;
    gx_open_ops_set_count(&ctx->ops, ctx->ops.count - 1);
    const gx_open_op *end = ctx->ops.open + ctx->ops.count;
    memmove(op, op + 1, (size_t)(end - op) * sizeof *op);
    if (closed.workspace)
        gx_context_free_surely(ctx, gx_block_ptr(closed.workspace));
    pass_on_outgrown(closed.outgrown, &ctx->deferrals);
    gx_context_advance_deferrals(ctx);
}

void gx_open_ops_close_all(gpuctx *ctx)
{
    while (ctx->ops.count)
        gx_open_op_close(ctx, &ctx->ops.open[ctx->ops.count - 1]);
}

gpuctx_status gx_context_refuse_open_op(const gpuctx *ctx)
{
    if (ctx->ops.count)
        return gx_fail(GPUCTX_ERR_STATE,
                       "an op is open on the context's stream; call gpuctx_op_end first");
    return GPUCTX_OK;
}

void gx_open_ops_release(gx_open_ops *ops, bool handles_alive)
{
    gx_link due = {&due, &due};
    for (size_t i = 0; i < ops->count; i++) {
        const gx_open_op *op = &ops->open[i];
        if (op->workspace && handles_alive)
            gx_context_free_surely(NULL, gx_block_ptr(op->workspace));
        pass_on_outgrown(op->outgrown, &due);
    }
    gx_deferrals_submit(&due);
    free(ops->open);
}
