#include "context/slots.h"

#include "base/options.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "context/defer.h"
#include "context/open_ops.h"
#include "context/retry.h"
#include "context/streams.h"
#include "pool/debug.h"

#define REDUCTION_LEAST (GPUCTX_REDUCTION_TICKET_OFFSET + TICKETS_LEAST)
#define TICKETS_LEAST ((size_t)256)

gpuctx_status gx_check_slot(gpuctx_slot slot)
{
    if ((unsigned)slot > GPUCTX_ALLOCATION)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is not a scratch slot", (int)slot);
    return GPUCTX_OK;
}

const char *gx_slot_name(size_t index)
{
    static const char *const names[GX_SLOTS] = {"reduction", "scalar", "allocation", "ticket"};
    return names[index];
}

static bool must_be_zero(size_t index)
{
    return index == GPUCTX_REDUCTION || index == GX_TICKETS;
}

static size_t default_size(size_t index)
{
    static const gx_option options[] = {GX_OPT_REDUCTION_SIZE, GX_OPT_SCALAR_SIZE,
                                        GX_OPT_ALLOCATION_SIZE};
    return index == GX_TICKETS ? TICKETS_LEAST : gx_option_value(options[index]);
}

static inline bool serves(const gx_ready *ready, size_t index, size_t min_bytes)
{
    return ready->ptr && (min_bytes ? min_bytes <= ready->bytes
                                    : ready->adopted || default_size(index) <= ready->bytes);
}

static size_t size_to_make(size_t index, size_t min_bytes)
{
    size_t bytes = min_bytes ? min_bytes : default_size(index);
    if (must_be_zero(index))
        return gx_max(bytes, index == GX_TICKETS ? TICKETS_LEAST : REDUCTION_LEAST);
    return bytes;
}

void gx_context_refresh_slot(gpuctx *ctx, size_t index)
{
    const gx_share *share = &ctx->slots.shares[index];
    const gx_owned *owned = share->owned;
    bool usable = owned && (owned->zeroed || !must_be_zero(index)) &&
                  !(index == GPUCTX_ALLOCATION && ctx->slots.pushed_bytes);
    ctx->slots.ready[index] =
        usable ? (gx_ready){owned->handle, owned->bytes, gx_share_is_adopted(share)}
               : (gx_ready){0};
}

gpuctx_status gx_context_replace_slot(gpuctx *ctx, size_t index, gx_owned *owned)
{
    gx_owned *old = ctx->slots.shares[index].owned;
    if (old)
        GX_TRY(gx_open_ops_keep(ctx, old));
    /* A buffer that is ours alone goes back to the cache, where the next request finds it. */
    if (old && old->made && old->references == 1) {
        GX_TRY(gx_context_free(ctx, GX_BLOCK_INTERNAL | GX_BLOCK_BOTH_STREAMS, old->handle));
        gx_owned_disown(old);
        gx_owned_drop(old);
    } else if (old) {
        GX_TRY(gx_context_defer(ctx, old));
    }
    ctx->slots.shares[index] = (gx_share){owned, false};
    gx_context_refresh_slot(ctx, index);
    return GPUCTX_OK;
}

static gpuctx_status queue_zeroing(gpuctx *ctx, const gx_owned *owned, gpuctx_stream *exec)
{
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, exec));
    GX_ON_DEVICE(ctx->device);
    return gx_check(ctx->device, gx_driver.fill(owned->handle, 0, owned->bytes, *exec),
                    "zeroing scratch");
}

static gpuctx_status zero_for_both_streams(gpuctx *ctx, gx_owned *owned)
{
    gpuctx_stream exec = NULL;
    gx_fence *fence = NULL;
    GX_TRY(queue_zeroing(ctx, owned, &exec));
    GX_TRY(gx_fence_record(ctx->device, exec, &fence));
    gx_fence_drop(ctx->streams.zeroed);
    ctx->streams.zeroed = fence;
    if (ctx->streams.handles[GPUCTX_SPECIAL])
        GX_TRY(gx_fence_order(fence, ctx->device, ctx->streams.handles[GPUCTX_SPECIAL]));
    owned->zeroed = true;
    return GPUCTX_OK;
}

static gpuctx_status grow(gpuctx *ctx, size_t index, size_t bytes)
{
    gx_owned *owned = NULL;
    GX_TRY(gx_owned_create(gx_owned_block(ctx->device, false, NULL, bytes), &owned));
    gpuctx_status status = gx_context_allocate(ctx, GX_BLOCK_INTERNAL, bytes, 0, &owned->handle);
    if (status == GPUCTX_OK && must_be_zero(index))
        status = zero_for_both_streams(ctx, owned);
    if (status == GPUCTX_OK)
        status = gx_context_replace_slot(ctx, index, owned);
    if (status != GPUCTX_OK)
        gx_context_drop(ctx, owned);
    return status;
}

/* A graph has buffers of its own, so it can be replayed while the context runs other ops. They are
 * zeroed once, now: a node that did it would slow every replay. */
static gpuctx_status make_for_graph(gpuctx *ctx, gx_graph_memory *graph, size_t index, size_t bytes)
{
    void *ptr = NULL;
    GX_TRY(gx_context_allocate_for_graph(ctx, graph, false, bytes, &ptr));
    if (must_be_zero(index))
        GX_TRY(gx_fill_aside(ctx->device, ptr, 0, bytes));
    ctx->capture.ready[index] = (gx_ready){ptr, bytes, false};
    return GPUCTX_OK;
}

static gpuctx_status use_adopted(gpuctx *ctx, const gx_graph_memory *graph, size_t index,
                                 size_t min_bytes)
{
    gx_owned *owned = ctx->slots.shares[index].owned;
    if (min_bytes > owned->bytes)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%zu bytes were asked for, but the adopted %s buffer has %zu "
                       "and does not grow; adopt a larger one, or detach it",
                       min_bytes, gx_slot_name(index), owned->bytes);
    if (index == GPUCTX_ALLOCATION && ctx->slots.pushed_bytes)
        return gx_fail(GPUCTX_ERR_STATE, "temporaries are pushed on the adopted allocation buffer; "
                                         "push another, or pop them first");
    if (!must_be_zero(index) || owned->zeroed || ctx->capture.ready[index].ptr)
        return GPUCTX_OK;
    if (!graph)
        return zero_for_both_streams(ctx, owned);
    gpuctx_stream exec = NULL;
    GX_TRY(queue_zeroing(ctx, owned, &exec));
    ctx->capture.ready[index].ptr = owned->handle;
    return GPUCTX_OK;
}

gpuctx_status gx_context_slot(gpuctx *ctx, size_t index, size_t min_bytes, void **ptr)
{
    /* Before a growth and not after, since a deleter could change the slot again. */
    if (!serves(&ctx->slots.ready[index], index, min_bytes))
        gx_context_advance_deferrals(ctx);
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    if (gx_share_is_adopted(&ctx->slots.shares[index])) {
        GX_TRY(use_adopted(ctx, graph, index, min_bytes));
        gx_context_refresh_slot(ctx, index);
        *ptr = ctx->slots.shares[index].owned->handle;
        return GPUCTX_OK;
    }
    const gx_ready *ready = graph ? &ctx->capture.ready[index] : &ctx->slots.ready[index];
    size_t bytes = size_to_make(index, min_bytes);
    if (!serves(ready, index, min_bytes))
        GX_TRY(graph ? make_for_graph(ctx, graph, index, bytes) : grow(ctx, index, bytes));
    *ptr = ready->ptr;
    return GPUCTX_OK;
}

gpuctx_status gx_context_refuse_scratch(const gpuctx *ctx, const void *ptr)
{
    GX_TRY(gx_refuse_internal(ptr));
    for (size_t i = 0; i < GX_SLOTS; i++) {
        const gx_owned *owned = ctx->slots.shares[i].owned;
        if (owned && owned->ownership == GPUCTX_OWNED && !owned->deleter.release &&
            (uintptr_t)ptr - (uintptr_t)owned->handle < owned->bytes)
            return gx_fail(GPUCTX_ERR_INVALID,
                           "%p is the context's %s scratch, which it frees itself; borrow it, or "
                           "detach it first",
                           ptr, gx_slot_name(i));
    }
    return GPUCTX_OK;
}

void gx_slots_release(gx_slots *slots)
{
    for (size_t i = 0; i < GX_SLOTS; i++)
        gx_owned_drop(slots->shares[i].owned);
}

GX_SLOW_PATH static gpuctx_status scratch_slowly(gpuctx *ctx, gpuctx_slot slot, size_t min_bytes,
                                                 void **ptr)
{
    GX_RETRY_AFTER_CALLBACK(scratch_slowly(ctx, slot, min_bytes, ptr), NULL);
    GX_NAME_CALL("gpuctx_scratch");
    GX_CONTEXT_CALL(ctx);
    GX_TRY(gx_check_slot(slot));
    GX_REQUIRE(ptr);
    return gx_context_slot(ctx, slot, min_bytes, ptr);
}

GX_WARM_ENTRY gpuctx_status gpuctx_scratch(gpuctx *ctx, gpuctx_slot slot, size_t min_bytes,
                                           void **ptr)
{
    if (gx_likely(gx_context_is_plain(ctx) && (unsigned)slot <= GPUCTX_ALLOCATION && ptr &&
                  serves(&ctx->slots.ready[slot], slot, min_bytes))) {
        *ptr = ctx->slots.ready[slot].ptr;
        return GPUCTX_OK;
    }
    return scratch_slowly(ctx, slot, min_bytes, ptr);
}

gpuctx_status gpuctx_tickets(gpuctx *ctx, size_t count, unsigned **tickets)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_tickets(ctx, count, tickets), NULL);
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(tickets);
    if (count > SIZE_MAX / sizeof **tickets)
        return gx_unless_lost(
            ctx->device, gx_fail(GPUCTX_ERR_INVALID, "a count of %zu tickets overflows", count));
    void *ptr = NULL;
    GX_TRY(gx_context_slot(ctx, GX_TICKETS, count * sizeof **tickets, &ptr));
    *tickets = ptr;
    return GPUCTX_OK;
}

static gpuctx_status check_zero(gpuctx *ctx, size_t index, size_t offset, size_t bytes)
{
    gpuctx_stream exec = ctx->streams.handles[GPUCTX_EXEC];
    char *start = (char *)ctx->slots.ready[index].ptr + offset;
    unsigned words[1024];
    for (size_t done = 0; done < bytes; done += sizeof words) {
        size_t part = gx_min(bytes - done, sizeof words);
        GX_TRY(gx_debug_read(ctx->device, exec, words, start + done, part));
        for (size_t i = 0; i < part / sizeof *words; i++) {
            if (!words[i])
                continue;
            GX_TRY(gx_fill_aside(ctx->device, start, 0, bytes));
            return gx_fail(GPUCTX_ERR_STATE,
                           "a kernel left the ticket at byte %zu of the %s buffer at %u; "
                           "it must leave it at zero",
                           offset + done + i * sizeof *words, gx_slot_name(index), words[i]);
        }
    }
    return GPUCTX_OK;
}

gpuctx_status gx_context_check_tickets(gpuctx *ctx)
{
    if (!ctx->streams.handles[GPUCTX_EXEC])
        return GPUCTX_OK;
    if (ctx->slots.ready[GX_TICKETS].ptr)
        GX_TRY(check_zero(ctx, GX_TICKETS, 0, ctx->slots.ready[GX_TICKETS].bytes));
    if (ctx->slots.ready[GPUCTX_REDUCTION].bytes <
        GPUCTX_REDUCTION_TICKET_OFFSET + sizeof(unsigned))
        return GPUCTX_OK;
    return check_zero(ctx, GPUCTX_REDUCTION, GPUCTX_REDUCTION_TICKET_OFFSET, sizeof(unsigned));
}
