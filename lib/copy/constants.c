#include "copy/constants.h"

#include "base/options.h"
#include "context/capture.h"
#include "context/open_ops.h"
#include "context/retry.h"
#include "context/streams.h"
#include "copy/edition.h"
#include "copy/graph_constants.h"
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

static bool is_old(const gx_owned *edition, const gx_device *device)
{
    GX_LOCKED(&lock);
    return edition && edition != newest[device->index];
}

static gx_owned *take_if_between_ops(gpuctx *ctx)
{
    gx_owned *taken = NULL;
    gx_biased_visit(&ctx->constants_lock);
    if (gx_context_is_between_ops(ctx)) {
        taken = atomic_exchange(&ctx->constants.edition, NULL);
        ctx->constants.visible_bytes = 0;
    }
    gx_biased_end_visit(&ctx->constants_lock);
    return taken;
}

static gx_owned *take_an_old_share(const gx_device *device)
{
    GX_LOCKED(&gx_contexts_lock);
    GX_LIST_FOR_EACH (link, &gx_contexts) {
        gpuctx *ctx = GX_CONTAINER(link, gpuctx, link);
        gx_owned *taken = ctx->device == device && is_old(ctx->constants.edition, device) &&
                                  gx_context_is_between_ops(ctx)
                              ? take_if_between_ops(ctx)
                              : NULL;
        if (taken)
            return taken;
    }
    return NULL;
}

/* A context that rests would keep its edition for good. */
static bool drop_old_shares(const gx_device *device)
{
    bool any = false;
    for (gx_owned *old; (old = take_an_old_share(device)); any = true)
        gx_owned_drop(old);
    return any;
}

/* For a context with an open op. From here to that op's end, no visitor changes its constants. */
GX_WARM_PATH void keep_visitors_out(gpuctx *ctx)
{
    gx_biased_enter(&ctx->constants_lock);
    gx_biased_leave(&ctx->constants_lock);
}

/* The edition's memory waits for each context that has had it, so only open ops need a share. */
static gpuctx_status take_up(gpuctx *ctx, gx_owned *next)
{
    gx_id home = 0;
    gx_block *block = NULL;
    gx_owned *old = ctx->constants.edition;
    GX_TRY(gx_context_home(ctx, &home));
    GX_TRY(gx_block_find(gx_edition_of(next)->on_device, &block));
    GX_TRY(gx_block_add_home(block, home, 1, GX_HOME_USES_IT_OUTSIDE_GRAPHS));
    if (old)
        GX_TRY(gx_open_ops_keep(ctx, old));
    ctx->constants.edition = gx_owned_share(next);
    ctx->constants.visible_bytes = 0;
    gx_owned_drop(old);
    return GPUCTX_OK;
}

static gpuctx_status move_to_next_edition(gpuctx *ctx, size_t capacity)
{
    gx_owned *made = NULL;
    gx_owned *next __attribute__((cleanup(gx_owned_drop_variable))) =
        share_newest(ctx, ctx->constants.edition, &made);
    if (!next) {
        GX_TRY(gx_edition_create(ctx, capacity, &made));
        next = share_newest(ctx, ctx->constants.edition, &made);
        gx_owned_drop(made);
        (void)drop_old_shares(ctx->device);
    }
    return take_up(ctx, next);
}

static gpuctx_status place(gpuctx *ctx, const void *data, size_t bytes, size_t capacity,
                           gx_placement *placed)
{
    for (;;) {
        if (ctx->constants.edition) {
            GX_TRY(gx_edition_place(gx_edition_of(ctx->constants.edition), data, bytes, placed));
            if (placed->offset != GX_NO_CONSTANT)
                return GPUCTX_OK;
        }
        GX_TRY(move_to_next_edition(ctx, capacity));
    }
}

static gpuctx_status hand_out(gpuctx *ctx, const gpuctx_op *op, const gx_placement *placed,
                              const void **address)
{
    gx_open_op *open = NULL;
    gpuctx_status status = gx_fence_poll(placed->uploaded);
    if (status == GPUCTX_NOT_READY)
        status = gx_fence_order(placed->uploaded, ctx->device, gx_context_handle(ctx, GPUCTX_EXEC));
    GX_TRY(status);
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
    size_t capacity = gx_min(gx_option_value(GX_OPT_CONSTANT_LIMIT), GX_LARGEST_EDITION);
    if (bytes > capacity)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "a constant of %zu bytes does not fit in option constant_limit (%s); copy "
                       "it to a block, or raise that",
                       bytes, gx_size(capacity).text);
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    if (graph)
        return gx_graph_constant(op, graph, data, bytes, address);
    keep_visitors_out(ctx);
    gx_placement placed;
    GX_TRY(place(ctx, data, bytes, capacity, &placed));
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
    if (gx_unlikely(!open || !data || !address))
        return constant_slowly(op, data, bytes, address);
    keep_visitors_out(ctx);
    if (gx_unlikely(bytes - 1 >= ctx->constants.visible_bytes))
        return constant_slowly(op, data, bytes, address);
    gx_owned *share = gx_peek(ctx->constants.edition);
    const gx_edition *edition = gx_edition_of(share);
    size_t offset = gx_edition_find(edition, data, bytes);
    if (gx_unlikely(offset >= ctx->constants.visible_bytes))
        return constant_slowly(op, data, bytes, address);
    open->constants = share;
    *address = edition->on_device + offset;
    return GPUCTX_OK;
}

bool gx_constants_trim(gx_device *device)
{
    bool dropped = drop_old_shares(device);
    gx_owned *unused = NULL;
    gx_lock_take(&lock);
    gx_owned **place = &newest[device->index];
    if (*place && (*place)->references == 1)
        GX_MOVE(unused, *place);
    gx_lock_drop(&lock);
    dropped |= unused != NULL;
    gx_owned_drop(unused);
    return dropped;
}
