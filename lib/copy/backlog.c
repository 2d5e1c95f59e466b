#include "copy/backlog.h"

#include "context/capture.h"

#include <string.h>

/* A lap counts in full until all of it is done. So an upload may wait from 48 MiB in flight. */
#define LAP_BYTES (GX_MOST_BACKLOG / GX_BACKLOG_LAPS)

/* A tiny copy also costs the records of its block, and a place in the driver's queue. */
#define LEAST_CHARGE (4 * GX_KIB)

/* Small uploads on a stream that keeps up begin no laps. Each lap would need new events, long after
 * the first upload, and beside 15 busy threads the driver takes milliseconds to make one. */
#define UNCOUNTED GX_MIB

static void drop_fences(gx_lap *lap)
{
    gx_fence_drop(lap->fences[GPUCTX_EXEC]);
    gx_fence_drop(lap->fences[GPUCTX_SPECIAL]);
}

static void forget_oldest(gx_backlog *backlog)
{
    drop_fences(&backlog->laps[0]);
    backlog->bytes -= backlog->laps[0].bytes;
    memmove(backlog->laps, backlog->laps + 1, --backlog->lap_count * sizeof(gx_lap));
}

static gpuctx_status await(gx_fence *fence)
{
    gpuctx_status status = fence ? gx_fence_poll(fence) : GPUCTX_OK;
    if (status != GPUCTX_NOT_READY)
        return status;
    return gx_event_await(fence, "waiting for an upload");
}

gpuctx_status gx_backlog_make_room(gpuctx *ctx, size_t bytes)
{
    gx_backlog *backlog = &ctx->backlog;
    if (backlog->bytes + bytes <= GX_MOST_BACKLOG)
        return GPUCTX_OK;
    GX_ON_DEVICE(ctx->device);
    while (backlog->lap_count && backlog->bytes + bytes > GX_MOST_BACKLOG) {
        GX_TRY(await(backlog->laps[0].fences[GPUCTX_EXEC]));
        GX_TRY(await(backlog->laps[0].fences[GPUCTX_SPECIAL]));
        forget_oldest(backlog);
    }
    return GPUCTX_OK;
}

static gpuctx_status fence_streams(gpuctx *ctx, gx_lap *lap)
{
    GX_ON_DEVICE(ctx->device);
    GX_TRY(gx_context_refuse_capture(ctx, "a fence"));
    for (gpuctx_stream_kind kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        gpuctx_stream stream = gx_context_handle(ctx, kind);
        if (stream)
            GX_TRY(gx_fence_record(ctx->device, stream, &lap->fences[kind]));
    }
    return GPUCTX_OK;
}

/* If a stream cannot be fenced now, the lap goes on. Its blocks cannot be fenced either. */
static void end_lap(gpuctx *ctx)
{
    GX_KEEP_ERROR();
    gx_backlog *backlog = &ctx->backlog;
    gx_lap lap = {.bytes = backlog->unfenced_bytes};
    if (fence_streams(ctx, &lap) != GPUCTX_OK) {
        drop_fences(&lap);
        return;
    }
    /* Tables fill their stages ahead, and may then send more than there was room for. */
    if (backlog->lap_count == GX_BACKLOG_LAPS) {
        gx_lap *newest = &backlog->laps[--backlog->lap_count];
        lap.bytes += newest->bytes;
        drop_fences(newest);
    }
    backlog->laps[backlog->lap_count++] = lap;
    backlog->unfenced_bytes = 0;
}

void gx_backlog_add(gpuctx *ctx, size_t bytes)
{
    const gx_pinned_frees *frees = ctx->stores.pinned_frees;
    if (frees && gx_is_cacheable(true, bytes) && gx_store_cached(&frees->store) <= UNCOUNTED)
        return;
    size_t charge = gx_max(bytes, LEAST_CHARGE);
    ctx->backlog.bytes += charge;
    ctx->backlog.unfenced_bytes += charge;
    if (ctx->backlog.unfenced_bytes >= LAP_BYTES)
        end_lap(ctx);
}

void gx_backlog_release(gx_backlog *backlog)
{
    while (backlog->lap_count)
        forget_oldest(backlog);
}
