/* The ops between gpuctx_op_begin and gpuctx_op_end, and the memory that each of them keeps. */
#ifndef GX_CONTEXT_OPEN_OPS_H
#define GX_CONTEXT_OPEN_OPS_H

#include "context/context.h"

#include <gpuctx/op.h>

typedef struct gx_open_op {
    uint64_t id;
    gx_block *workspace; /* internal; NULL if it has none */
    /* What it has been given of the context's, which a nested op may outgrow. */
    gx_owned *tickets, *constants;
    gx_link *outgrown;     /* a stack of deferrals, each with a share of such memory */
    bool lacks_stream;     /* so a burst may hold launches while it is open */
    bool predates_capture; /* so its work may outlast that graph */
} gx_open_op;

/* Another thread may read the count, to see that the context is between ops. */
static inline void gx_open_ops_set_count(gx_open_ops *ops, size_t count)
{
    __atomic_store_n(&ops->count, count, __ATOMIC_RELEASE);
}

static inline bool gx_context_is_between_ops(const gpuctx *ctx)
{
    return !__atomic_load_n(&ctx->ops.count, __ATOMIC_ACQUIRE);
}

/* Makes sure that one more fits. */
gpuctx_status gx_open_ops_make_room(gx_open_ops *ops);

/* The innermost op, if it is this one; else NULL. */
static inline gx_open_op *gx_open_op_if_innermost(const gpuctx *ctx, const gpuctx_op *op)
{
    gx_open_op *last = ctx->ops.count ? &ctx->ops.open[ctx->ops.count - 1] : NULL;
    return gx_likely(last && last->id == op->id) ? last : NULL;
}

/* Refuses an op that has ended. The record moves when another op begins or ends. */
gpuctx_status gx_open_op_find(const gpuctx *ctx, const gpuctx_op *op, gx_open_op **found);

/* Gives the op a share. At its end that goes after the work queued so far or, if the memory knows
 * to wait for that, at once. */
gpuctx_status gx_open_op_keep(gx_open_op *op, gx_owned *owned, bool knows_to_wait);

/* Before the context lets go of its tickets or constants: the ops that use them keep them. */
gpuctx_status gx_open_ops_keep(gpuctx *ctx, gx_owned *owned);

/* Its memory goes back after the work queued so far. */
void gx_open_op_close(gpuctx *ctx, gx_open_op *op);
void gx_open_ops_close_all(gpuctx *ctx);

/* GPUCTX_ERR_STATE if an op is open, whose launch is still to come on the exec stream. */
gpuctx_status gx_context_refuse_open_op(const gpuctx *ctx);

/* The streams are idle or dead. */
void gx_open_ops_release(gx_open_ops *ops, bool handles_alive);

#endif
