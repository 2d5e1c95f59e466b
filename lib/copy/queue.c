#include "copy/queue.h"

#include "burst/burst.h"
#include "context/capture.h"
#include "context/streams.h"
#include "device/capture.h"

#define MOST_PITCH ((size_t)INT32_MAX)
#define LONGEST_PEER_ROW GX_GIB

gpuctx_status gx_queue_open(gpuctx *ctx, gpuctx_stream_kind kind, gx_queue *queue)
{
    *queue = (gx_queue){.ctx = ctx, .device = ctx->device, .kind = kind};
    GX_TRY(gx_burst_flush(ctx));
    GX_TRY(gx_context_stream(ctx, kind, &queue->stream));
    gx_id capture = 0;
    GX_TRY(gx_stream_capture(queue->device, queue->stream, &capture));
    queue->capturing = capture != 0;
    return GPUCTX_OK;
}

gpuctx_status gx_queue_open_foreign(gpuctx *ctx, gpuctx_stream stream, gx_queue *queue)
{
    *queue = (gx_queue){.ctx = ctx, .device = ctx->device, .stream = stream, .is_foreign = true};
    gx_id capture = 0;
    GX_TRY(gx_stream_capture(queue->device, stream, &capture));
    if (capture)
        return gx_fail(GPUCTX_ERR_STATE, "this copy waits, so it cannot be captured");
    return gx_context_refuse_capture(ctx, "a copy that waits");
}

void gx_queue_drain(gpuctx *ctx)
{
    GX_KEEP_ERROR();
    gpuctx_stream stream = NULL;
    int capture = GX_CAPTURE_NONE;
    if (gx_context_stream(ctx, GPUCTX_EXEC, &stream) != GPUCTX_OK)
        return;
    GX_ON_DEVICE_IF_POSSIBLE(ctx->device);
    (void)gx_driver.capture_status(stream, &capture);
    if (capture == GX_CAPTURE_NONE)
        GX_INSIST(gx_driver.stream_sync(stream));
}

gpuctx_status gx_queue_wait(const gx_queue *queue)
{
    return gx_check(queue->device, gx_driver.stream_sync(queue->stream), "waiting for a copy");
}

gpuctx_status gx_queue_finish(const gx_queue *queue, gpuctx_status queued)
{
    gpuctx_status waited = gx_queue_wait(queue);
    if (waited != GPUCTX_OK)
        (void)gx_queue_wait(queue);
    return queued != GPUCTX_OK ? queued : waited;
}

static gpuctx_status queue_peer_rows(const gx_queue *queue, const gx_rows *dst, const gx_rows *src)
{
    gx_peer_rows to = {dst->start, dst->pitch, queue->peer_dst};
    gx_peer_rows from = {src->start, src->pitch, queue->peer_src};
    return gx_check(queue->device,
                    gx_driver.copy_peer(to, from, dst->width, dst->height, queue->stream),
                    "a copy between devices");
}

gpuctx_status gx_queue_bytes(const gx_queue *queue, void *dst, const void *src, size_t bytes)
{
    if (!queue->peer_dst)
        return gx_check(queue->device, gx_driver.copy(dst, src, bytes, queue->stream), "a copy");
    for (size_t done = 0; done < bytes; done += LONGEST_PEER_ROW) {
        size_t part = gx_min(bytes - done, LONGEST_PEER_ROW);
        gx_rows to = gx_row((char *)dst + done, part);
        gx_rows from = gx_row((const char *)src + done, part);
        GX_TRY(queue_peer_rows(queue, &to, &from));
    }
    return GPUCTX_OK;
}

gpuctx_status gx_queue_rows(const gx_queue *queue, const gx_rows *dst, const gx_rows *src)
{
    if (dst->height == 1 || (dst->pitch == dst->width && src->pitch == src->width))
        return gx_queue_bytes(queue, dst->start, src->start, gx_rows_bytes(dst));
    bool pitches_fit = dst->pitch <= MOST_PITCH && src->pitch <= MOST_PITCH;
    if (pitches_fit && queue->peer_dst)
        return queue_peer_rows(queue, dst, src);
    if (pitches_fit)
        return gx_check(queue->device,
                        gx_driver.copy_2d(dst->start, dst->pitch, src->start, src->pitch,
                                          dst->width, dst->height, queue->stream),
                        "a pitched copy");
    for (size_t row = 0; row < dst->height; row++)
        GX_TRY(gx_queue_bytes(queue, dst->start + row * dst->pitch, src->start + row * src->pitch,
                              dst->width));
    return GPUCTX_OK;
}

/* At most three steps: the rest of a row, whole rows, and the start of one. */
gpuctx_status gx_queue_part(const gx_queue *queue, const gx_rows *rows, size_t offset, size_t bytes,
                            char *packed, bool into_rows)
{
    for (size_t done = 0; done < bytes;) {
        size_t width = gx_rows_run(rows, offset + done, bytes - done);
        size_t height = width == rows->width ? (bytes - done) / width : 1;
        gx_rows part = {gx_rows_at(rows, offset + done), width, height, rows->pitch};
        gx_rows flat = {packed + done, width, height, width};
        GX_TRY(into_rows ? gx_queue_rows(queue, &part, &flat) : gx_queue_rows(queue, &flat, &part));
        done += width * height;
    }
    return GPUCTX_OK;
}
