/* Moving a context, and lending all of its resources. */
#include "burst/burst.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "context/open_ops.h"
#include "context/retry.h"
#include "context/slots.h"
#include "context/streams.h"
#include "lifecycle/release.h"

#include <gpuctx/ownership.h>

static gpuctx_status check_pair(const gpuctx *target, gpuctx *source)
{
    if (target == source)
        return gx_fail(GPUCTX_ERR_INVALID, "both arguments are the same context");
    if (target->device != source->device)
        return gx_fail(GPUCTX_ERR_INVALID, "the contexts are on device %d and device %d",
                       target->device->index, source->device->index);
    GX_TRY(gx_context_refuse_capture(source, "a change of resources"));
    if (source->accesses.begun)
        return gx_fail(GPUCTX_ERR_STATE, "the source is between gpuctx_access_begin and its end");
    return GPUCTX_OK;
}

/* A deleter that uses the context finds it cold, and revives it. */
static gpuctx_status release_wholly(gpuctx *ctx)
{
    do {
        ctx->epoch = 0;
        ctx->revived = false;
        GX_TRY(gx_context_release(ctx));
    } while (ctx->revived);
    return GPUCTX_OK;
}

static gpuctx_status move(gpuctx *to, gpuctx *from)
{
    GX_CONTEXT_CALL(from);
    GX_TRY(check_pair(to, from));
    GX_TRY(gx_context_refuse_open_op(from));
    if (from->parent || to->parent || !gx_list_empty(&from->children))
        return gx_fail(GPUCTX_ERR_STATE,
                       "a child of a fork, or a parent with children, cannot move");
    GX_TRY(release_wholly(to));
    gx_burst_pass_refusal(to, from);
    gx_context_move_parts(to, from);
    to->error_slot = atomic_exchange(&from->error_slot, NULL);
    to->published_twice = atomic_exchange(&from->published_twice, false);
    if (to->stores.cache)
        to->stores.cache->store.context = to->serial;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_move(gpuctx *to, gpuctx *from)
{
    GX_CONTEXT_CALL(to);
    GX_TRY(gx_context_check(from, "from"));
    return move(to, from);
}

static void unmake_slot(gpuctx *ctx, size_t slot)
{
    gx_owned *owned = ctx->slots.shares[slot].owned;
    if (!owned)
        return;
    gx_context_drop(ctx, owned);
    ctx->slots.shares[slot] = (gx_share){NULL, false};
    gx_context_refresh_slot(ctx, slot);
}

/* The release cannot be undone, so it comes last. */
static gpuctx_status fill_slots_and_release(gpuctx *borrower, gpuctx *lender)
{
    bool missing[GPUCTX_ALLOCATION + 1];
    gpuctx_status status = GPUCTX_OK;
    for (size_t slot = 0; slot <= GPUCTX_ALLOCATION; slot++) {
        void *ptr = NULL;
        missing[slot] = !lender->slots.shares[slot].owned;
        if (status == GPUCTX_OK && !lender->slots.ready[slot].ptr)
            status = gx_context_slot(lender, slot, 0, &ptr);
    }
    if (status == GPUCTX_OK)
        status = release_wholly(borrower);
    for (size_t slot = 0; status != GPUCTX_OK && slot <= GPUCTX_ALLOCATION; slot++)
        if (missing[slot])
            unmake_slot(lender, slot);
    return status;
}

static gpuctx_status lend(gpuctx *borrower, gpuctx *lender)
{
    GX_CONTEXT_CALL(lender);
    GX_TRY(check_pair(borrower, lender));
    GX_TRY(gx_context_may_release(borrower));
    for (gpuctx_stream_kind kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        gpuctx_stream stream = NULL;
        GX_TRY(gx_context_stream(lender, kind, &stream));
    }
    GX_TRY(fill_slots_and_release(borrower, lender));
    for (gpuctx_stream_kind kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        gx_lane *lane = NULL;
        GX_TRY(gx_lane_promise(lender->device, lender->streams.handles[kind], &lane));
        gx_context_set_stream(borrower, kind,
                              (gx_share){gx_owned_share(lender->streams.shares[kind].owned), true},
                              lane);
    }
    for (size_t slot = 0; slot <= GPUCTX_ALLOCATION; slot++) {
        borrower->slots.shares[slot] =
            (gx_share){gx_owned_share(lender->slots.shares[slot].owned), true};
        gx_context_refresh_slot(borrower, slot);
    }
    return GPUCTX_OK;
}

gpuctx_status gpuctx_borrow(gpuctx *borrower, gpuctx *lender)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_borrow(borrower, lender), NULL);
    GX_CONTEXT_CALL(borrower);
    GX_TRY(gx_context_check(lender, "lender"));
    return lend(borrower, lender);
}
