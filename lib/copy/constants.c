#include "copy/constants.h"

#include "base/options.h"
#include "context/capture.h"
#include "context/defer.h"
#include "context/open_ops.h"
#include "context/retry.h"
#include "copy/edition.h"
#include "copy/transfers.h"

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);
static gx_owned *newest[GX_MAX_DEVICES];

/* A share of the newest edition, unless that is `full` or dead; else NULL. `made`, if any, then
 * becomes the newest, and is replaced by what is left to drop. */
static gx_owned *share_newest(const gpuctx *ctx, const gx_owned *full, gx_owned **made)
{
    GX_LOCKED(&lock);
    gx_owned **place = &newest[ctx->device->index];
    gx_owned *old = *place;
    if (old && old != full && old->generation == ctx->generation)
        return gx_owned_share(old);
    if (!*made)
        return NULL;
    *place = *made;
    *made = old;
    return gx_owned_share(*place);
}

/* Work that is queued, and ops that are open, go on using the old one. */
static gpuctx_status leave_edition(gpuctx *ctx, gx_owned *old)
{
    GX_TRY(gx_open_ops_keep(ctx, old));
    return gx_context_defer(ctx, old);
}

static gpuctx_status move_to_next_edition(gpuctx *ctx, size_t capacity)
{
    gx_owned *made = NULL;
    gx_owned *next = share_newest(ctx, ctx->constants.edition, &made);
    if (!next) {
        GX_TRY(gx_edition_create(ctx, capacity, &made));
        next = share_newest(ctx, ctx->constants.edition, &made);
        gx_owned_drop(made);
    }
    gx_owned *old = ctx->constants.edition;
    gpuctx_status status = old ? leave_edition(ctx, old) : GPUCTX_OK;
    if (status != GPUCTX_OK) {
        gx_owned_drop(next);
        return status;
    }
    ctx->constants = (gx_constants){.edition = next};
    gx_context_advance_deferrals(ctx);
    return GPUCTX_OK;
}

static gpuctx_status place(gpuctx *ctx, const void *data, size_t bytes, gx_placement *placed)
{
    size_t capacity = gx_min(gx_option_value(GX_OPT_CONSTANT_LIMIT), GX_LARGEST_EDITION);
    if (bytes > capacity)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "a constant of %zu bytes does not fit in option constant_limit (%s); copy "
                       "it to a block, or raise that",
                       bytes, gx_size(capacity).text);
    for (;;) {
        if (ctx->constants.edition) {
            GX_TRY(gx_edition_place(gx_edition_of(ctx->constants.edition), data, bytes, placed));
            if (placed->offset != GX_NO_CONSTANT)
                return GPUCTX_OK;
        }
        GX_TRY(move_to_next_edition(ctx, capacity));
    }
}

/* A graph may be launched on any stream, so there it is the host that waits. */
static gpuctx_status follow_upload(gpuctx *ctx, gx_fence *uploaded)
{
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    if (graph && ctx->capture.constants != ctx->constants.edition) {
        GX_TRY(gx_keep_for_graph(graph, ctx->constants.edition));
        ctx->capture.constants = ctx->constants.edition;
    }
    gpuctx_status status = gx_fence_poll(uploaded);
    if (status != GPUCTX_NOT_READY)
        return status;
    return graph ? gx_event_await(uploaded, "uploading a constant")
                 : gx_fence_order(uploaded, ctx->device, gx_context_handle(ctx, GPUCTX_EXEC));
}

static gpuctx_status hand_out(gpuctx *ctx, const gpuctx_op *op, const gx_placement *placed,
                              const void **address)
{
    gx_open_op *open = NULL;
    GX_TRY(follow_upload(ctx, placed->uploaded));
    GX_TRY(gx_open_op_find(ctx, op, &open));
    ctx->constants.visible_bytes = placed->used;
    open->constants = ctx->constants.edition;
    *address = gx_edition_of(ctx->constants.edition)->on_device + placed->offset;
    return GPUCTX_OK;
}

GX_SLOW_PATH static gpuctx_status constant_slowly(const gpuctx_op *op, const void *data,
                                                  size_t bytes, const void **address)
{
    GX_RETRY_AFTER_CALLBACK(constant_slowly(op, data, bytes, address), NULL);
    GX_NAME_CALL("gpuctx_op_constant");
    GX_REQUIRE(op);
    gpuctx *ctx = op->ctx;
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_open_op_find(ctx, op, &(gx_open_op *){NULL}));
    GX_REQUIRE(data || !bytes);
    GX_REQUIRE(address);
    if (bytes == 0) {
        *address = NULL;
        return GPUCTX_OK;
    }
    gx_placement placed;
    GX_TRY(place(ctx, data, bytes, &placed));
    gpuctx_status status = hand_out(ctx, op, &placed, address);
    gx_fence_drop(placed.uploaded);
    if (placed.is_new)
        gx_transfer_count(&(gx_queue){.ctx = ctx, .device = ctx->device}, GPUCTX_HOST_TO_DEVICE,
                          bytes);
    return status;
}

GX_WARM_ENTRY gpuctx_status gpuctx_op_constant(const gpuctx_op *op, const void *data, size_t bytes,
                                               const void **address)
{
    gpuctx *ctx = op ? op->ctx : NULL;
    gx_open_op *open = gx_context_is_plain(ctx) ? gx_open_op_if_innermost(ctx, op) : NULL;
    if (gx_unlikely(!open || !data || !address || bytes - 1 >= ctx->constants.visible_bytes))
        return constant_slowly(op, data, bytes, address);
    const gx_edition *edition = gx_edition_of(ctx->constants.edition);
    size_t offset = gx_edition_find(edition, data, bytes);
    if (gx_unlikely(offset >= ctx->constants.visible_bytes))
        return constant_slowly(op, data, bytes, address);
    open->constants = ctx->constants.edition;
    *address = edition->on_device + offset;
    return GPUCTX_OK;
}

bool gx_constants_trim(gx_device *device)
{
    gx_owned *unused = NULL;
    gx_lock_take(&lock);
    gx_owned **place = &newest[device->index];
    if (*place && (*place)->references == 1)
        GX_MOVE(unused, *place);
    gx_lock_drop(&lock);
    bool dropped = unused != NULL;
    gx_owned_drop(unused);
    return dropped;
}
