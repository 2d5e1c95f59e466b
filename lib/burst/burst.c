#include "burst/burst.h"

#include "burst/calls.h"
#include "burst/order.h"
#include "context/open_ops.h"

#include <stdlib.h>

/* A blocking stream has an order with stream 0 that no call of ours shows, and the nodes of a graph
 * would not stay in a green stream's part of the device. */
static bool suits_a_queue(const gx_stream *stream)
{
    gx_driver_context green = NULL;
    return !stream->blocking &&
           gx_driver.stream_green_context(stream->handle, &green) == GX_SUCCESS && !green;
}

static gx_launch_queue *create_queue(const gx_stream *stream)
{
    gx_launch_queue *made = suits_a_queue(stream) ? calloc(1, sizeof *made) : NULL;
    if (!made)
        return NULL;
    made->stream = stream->handle;
    made->device = stream->device;
    made->generation = stream->generation;
    if (gx_queue_list(made))
        return made;
    free(made);
    return NULL;
}

void gx_burst_end_queue(gx_launch_queue *queue)
{
    if (!queue)
        return;
    gx_queue_unlist(queue);
    bool handles_alive = gx_device_unchanged(queue->device, queue->generation);
    GX_ON_DEVICE_IF_POSSIBLE(queue->device);
    gx_chains_release(&queue->chains, handles_alive);
    gx_calls_release(queue->calls, handles_alive);
    free(queue);
}

/* Whoever else has been promised the stream launches there without a word to this context. */
static bool is_stream_unseen(const gpuctx *ctx)
{
    for (size_t i = 0; i < ctx->ops.count; i++)
        if (!ctx->ops.open[i].lacks_stream)
            return false;
    return !ctx->burst.calling && ctx->streams.lanes[GPUCTX_EXEC]->promises == 1;
}

gx_launch_queue *gx_burst_queue(gpuctx *ctx)
{
    gx_stream *stream = ctx->streams.shares[GPUCTX_EXEC].owned->stream;
    if (!ctx->burst.depth || !is_stream_unseen(ctx) || !gx_stream_is_plain(stream->handle))
        return NULL;
    if (!stream->queue)
        stream->queue = create_queue(stream);
    return stream->queue;
}

void gx_burst_admit(gpuctx_op *op, bool needs_no_stream)
{
    /* CUDA finds no stream behind a handle that points at zeros. */
    static const _Alignas(8) char zeros[64];
    gpuctx *ctx = op->ctx;
    if (!needs_no_stream || !ctx->burst.depth) {
        gx_burst_hand_over(ctx);
        return;
    }
    ctx->ops.open[ctx->ops.count - 1].lacks_stream = true;
    op->stream = (gpuctx_stream)(zeros + 4);
    GX_ASSERT(GPUCTX_IS_NO_STREAM_(op->stream));
}

static void take_refusal(gx_refused_launch *to, gx_refused_launch *from)
{
    if (gx_unlikely(from->code) && !to->code)
        *to = *from;
    from->code = GX_SUCCESS;
}

static bool start_by(gpuctx *ctx, void (*start)(gx_launch_queue *queue))
{
    gx_launch_queue *queue = gx_burst_queue_if_made(ctx);
    if (!queue)
        return true;
    GX_LOCKED(queue->lock);
    start(queue);
    take_refusal(&ctx->burst.refusal, &queue->refusal);
    return !queue->held.count;
}

bool gx_burst_hand_over(gpuctx *ctx)
{
    return start_by(ctx, gx_queue_hand_over);
}

void gx_burst_before_result(gpuctx *ctx)
{
    ctx->bodies.waited = true;
    start_by(ctx, gx_queue_start);
}

/* What a function of gpuctx_op_call fetches does not outlast it. */
void gx_burst_give_stream_out(gpuctx *ctx)
{
    gx_burst_hand_over(ctx);
    for (size_t i = 0; !ctx->burst.calling && i < ctx->ops.count; i++)
        ctx->ops.open[i].lacks_stream = false;
}

static gpuctx_status report_hand_over(gpuctx *ctx, bool all_started)
{
    if (!all_started)
        return gx_fail(GPUCTX_ERR_STATE,
                       "a capture has begun on a kept handle of the exec stream while launches "
                       "were held, and they cannot start until it ends; flush before a capture");
    gx_code code = ctx->burst.refusal.code;
    ctx->burst.refusal.code = GX_SUCCESS;
    return code ? gx_describe(ctx->device, code, ctx->burst.refusal.what) : GPUCTX_OK;
}

gpuctx_status gx_burst_flush(gpuctx *ctx)
{
    return report_hand_over(ctx, gx_burst_hand_over(ctx));
}

gpuctx_status gx_burst_take_refusal(gpuctx *ctx)
{
    return report_hand_over(ctx, start_by(ctx, gx_queue_start));
}

void gx_burst_pass_refusal(gpuctx *to, gpuctx *from)
{
    gx_burst_hand_over(from);
    take_refusal(&to->burst.refusal, &from->burst.refusal);
}

void gx_burst_abandon(gpuctx *ctx)
{
    if (ctx->burst.depth)
        gx_crowds[ctx->device->index].bursts--;
    ctx->burst.depth = 0;
}

gpuctx_status gpuctx_burst_begin(gpuctx *ctx)
{
    GX_CONTEXT_CALL(ctx);
    ctx->burst.used = true;
    if (ctx->burst.depth++)
        return GPUCTX_OK;
    ctx->burst.id = gx_context_next_mark(ctx);
    gx_crowds[ctx->device->index].bursts++;
    return GPUCTX_OK;
}

static gpuctx_status end(gpuctx *ctx, bool reports)
{
    GX_NAME_CALL("gpuctx_burst_end");
    GX_PASSIVE_CALL();
    GX_TRY(gx_context_check(ctx, "ctx"));
    /* It ends also where the driver cannot say whether the device is still there. */
    gpuctx_status status = gx_context_enter(&gx_this_call, ctx);
    if (status == GPUCTX_ERR_STATE)
        return status;
    if (!ctx->burst.depth)
        return gx_fail(GPUCTX_ERR_STATE, "no burst is open on the context");
    if (ctx->burst.depth > 1) {
        ctx->burst.depth--;
        return status;
    }
    gx_burst_abandon(ctx);
    bool all_started = gx_burst_hand_over(ctx);
    ctx->burst.used = !all_started || ctx->ops.count;
    return status == GPUCTX_OK && reports ? report_hand_over(ctx, all_started) : status;
}

gpuctx_status gpuctx_burst_end(gpuctx *ctx, gpuctx_status status)
{
    if (status == GPUCTX_OK)
        return end(ctx, true);
    GX_KEEP_ERROR();
    (void)end(ctx, false);
    return status;
}

gpuctx_status gpuctx_burst_flush(gpuctx *ctx)
{
    GX_CONTEXT_CALL(ctx);
    return gx_burst_flush(ctx);
}
