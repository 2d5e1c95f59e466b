/* Beginning and ending an op. */
#include "burst/burst.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "context/open_ops.h"
#include "context/retry.h"
#include "context/slots.h"
#include "context/streams.h"
#include "context/thread.h"
#include "op/errors.h"
#include "op/results.h"

#include <gpuctx/context.h>

enum { ALL_WANTS = GPUCTX_OP_RESULT | GPUCTX_OP_ERRORS | GPUCTX_OP_NO_STREAM };

/* There is room for the record. */
GX_WARM_PATH void open_op(gpuctx *ctx, gx_block *workspace, unsigned wants, gpuctx_op *op)
{
    op->ctx = ctx;
    op->stream = gx_stream_handle(gx_peek(ctx->streams.handles[GPUCTX_EXEC]));
    op->id = gx_context_next_mark(ctx);
    size_t count = ctx->ops.count;
    ctx->ops.open[count] =
        (gx_open_op){.id = op->id,
                     .workspace = workspace,
                     .tickets = op->tickets ? ctx->slots.shares[GX_TICKETS].owned : NULL};
    gx_open_ops_set_count(&ctx->ops, count + 1);
    if (gx_unlikely(ctx->burst.used))
        gx_burst_admit(op, wants & GPUCTX_OP_NO_STREAM);
}

/* A deleter may run ops of its own, so what those could move comes last. */
static gpuctx_status gather(gpuctx *ctx, size_t workspace_bytes, size_t tickets, unsigned wants,
                            gpuctx_op *op)
{
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &op->stream));
    /* So that a capture which is seen later is one that the op predates. */
    GX_TRY(gx_context_graph(ctx, &(gx_graph_memory *){NULL}));
    if (workspace_bytes)
        GX_TRY(gx_context_allocate(ctx, GX_BLOCK_INTERNAL, workspace_bytes, 0, &op->workspace));
    if (wants & GPUCTX_OP_ERRORS)
        GX_TRY(gpuctx_errors(ctx, &op->errors));
    if (wants & GPUCTX_OP_RESULT)
        GX_TRY(gpuctx_result_create(ctx, &op->result));
    if (tickets)
        GX_TRY(gpuctx_tickets(ctx, tickets, &op->tickets));
    return gx_open_ops_make_room(&ctx->ops);
}

static void undo_unless_open(const gpuctx_op *op)
{
    if (op->id)
        return;
    gx_result_discard(op->ctx, op->result);
    gx_context_free_surely(op->ctx, op->workspace);
}

GX_SLOW_PATH static gpuctx_status begin_slowly(gpuctx *ctx, size_t workspace_bytes, size_t tickets,
                                               unsigned wants, gpuctx_op *op)
{
    GX_RETRY_AFTER_CALLBACK(begin_slowly(ctx, workspace_bytes, tickets, wants, op), NULL);
    GX_NAME_CALL("gpuctx_op_begin");
    GX_REQUIRE(op);
    if (wants & ~(unsigned)ALL_WANTS)
        return gx_fail(
            GPUCTX_ERR_INVALID,
            "`wants` is %u; it takes GPUCTX_OP_RESULT, GPUCTX_OP_ERRORS and GPUCTX_OP_NO_STREAM",
            wants);
    if (!ctx)
        GX_TRY(gpuctx_current(&ctx));
    GX_CONTEXT_CALL(ctx);
    gpuctx_op made __attribute__((cleanup(undo_unless_open))) = {.ctx = ctx};
    GX_TRY(gather(ctx, workspace_bytes, tickets, wants, &made));
    open_op(ctx, made.workspace ? gx_map_peek((uintptr_t)made.workspace) : NULL, wants, &made);
    *op = made;
    return GPUCTX_OK;
}

GX_WARM_ENTRY gpuctx_status gpuctx_op_begin(gpuctx *ctx, size_t workspace_bytes, size_t tickets,
                                            unsigned wants, gpuctx_op *op)
{
    gpuctx *self = ctx ? ctx : gx_warm_current();
    if (gx_unlikely(!gx_context_is_plain(self) || !op || wants > ALL_WANTS ||
                    self->ops.count == self->ops.capacity ||
                    !gx_peek(self->streams.handles[GPUCTX_EXEC])))
        return begin_slowly(ctx, workspace_bytes, tickets, wants, op);
    const gx_ready *counters = &self->slots.ready[GX_TICKETS];
    const gx_owned *errors = wants & GPUCTX_OP_ERRORS ? gx_live_error_slot(self) : NULL;
    if (gx_unlikely(tickets > counters->bytes / sizeof *op->tickets ||
                    (wants & GPUCTX_OP_ERRORS && !errors) ||
                    (wants & GPUCTX_OP_RESULT && !self->results.first_free)))
        return begin_slowly(ctx, workspace_bytes, tickets, wants, op);
    gx_block *workspace = workspace_bytes ? gx_warm_allocate_internal(self, workspace_bytes) : NULL;
    if (gx_unlikely(workspace_bytes && !workspace))
        return begin_slowly(ctx, workspace_bytes, tickets, wants, op);
    op->workspace = workspace ? gx_block_ptr(workspace) : NULL;
    op->tickets = tickets ? counters->ptr : NULL;
    op->errors = errors ? errors->handle : NULL;
    op->result = wants & GPUCTX_OP_RESULT ? gx_result_take(self) : (gpuctx_result){0};
    open_op(self, workspace, wants, op);
    return GPUCTX_OK;
}

GX_SLOW_PATH static gpuctx_status close_slowly(const gpuctx_op *op, int launch)
{
    GX_NAME_CALL("gpuctx_op_end");
    GX_PASSIVE_CALL();
    GX_REQUIRE(op);
    if (!op->ctx)
        return gx_fail(GPUCTX_ERR_INVALID, "the op is not from gpuctx_op_begin");
    gpuctx *ctx = op->ctx;
    GX_TRY(gx_context_check(ctx, "op->ctx"));
    /* An op ends also where the driver cannot say whether the device is still there. */
    gpuctx_status status = gx_context_enter(&gx_this_call, ctx);
    gx_open_op *open = NULL;
    if (status == GPUCTX_ERR_STATE)
        return status;
    GX_TRY(gx_open_op_find(ctx, op, &open));
    gx_open_op_close(ctx, open);
    if (status == GPUCTX_OK && launch)
        status = gx_describe(ctx->device, launch, "the op's launch");
    if (status != GPUCTX_OK)
        gx_result_discard(ctx, op->result);
    return status;
}

GX_WARM_PATH bool close_warm(const gpuctx_op *op)
{
    gpuctx *ctx = op->ctx;
    const gx_open_op *open = gx_context_is_plain(ctx) ? gx_open_op_if_innermost(ctx, op) : NULL;
    if (gx_unlikely(!open || open->outgrown))
        return false;
    if (open->workspace && gx_unlikely(!gx_warm_free_internal(ctx, open->workspace)))
        return false;
    gx_open_ops_set_count(&ctx->ops, ctx->ops.count - 1);
    return true;
}

static gpuctx_status await_value(const gpuctx_op *op, void *value, size_t bytes)
{
    GX_NAME_CALL("gpuctx_op_end");
    if (!op->result.slot)
        return gx_fail(GPUCTX_ERR_INVALID, "the op has no result to wait for; begin it with "
                                           "GPUCTX_OP_RESULT, or pass NULL for `value`");
    gpuctx_status status = gpuctx_result_wait(op->ctx, op->result, value, bytes);
    if (status == GPUCTX_OK)
        return GPUCTX_OK;
    GX_KEEP_ERROR();
    (void)gpuctx_result_discard(op->ctx, op->result);
    return status;
}

GX_WARM_ENTRY gpuctx_status gpuctx_op_end(const gpuctx_op *op, int launch, void *value,
                                          size_t bytes)
{
    if (gx_unlikely(!op || launch || !close_warm(op)))
        GX_TRY(close_slowly(op, launch));
    return value ? await_value(op, value, bytes) : GPUCTX_OK;
}

gpuctx_status gpuctx_op_cancel(const gpuctx_op *op, gpuctx_status status)
{
    GX_KEEP_ERROR();
    if (gpuctx_op_end(op, 0, NULL, 0) == GPUCTX_OK && op->result.slot)
        (void)gpuctx_result_discard(op->ctx, op->result);
    return status;
}
