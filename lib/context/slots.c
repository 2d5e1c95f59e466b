#include "context/slots.h"

#include "base/options.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "pool/debug.h"

#define REDUCTION_LEAST (GPUCTX_REDUCTION_TICKET_OFFSET + GX_GRANULE)
#define TICKETS_LEAST GX_GRANULE

gpuctx_status gx_check_slot(gpuctx_slot slot)
{
    if ((unsigned)slot > GPUCTX_ALLOCATION)
        return gx_fail(GPUCTX_ERR_INVALID, "%d is not a scratch slot", (int)slot);
    return GPUCTX_OK;
}

const char *gx_buffer_name(size_t index)
{
    static const char *const names[GX_BUFFERS] = {"reduction", "scalar", "allocation", "ticket"};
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

void gx_context_refresh_buffer(gpuctx *ctx, size_t index)
{
    const gx_held *held = &ctx->has.buffers[index];
    const gx_owned *resource = held->resource;
    bool usable = resource && (resource->zeroed || !must_be_zero(index)) &&
                  !(index == GPUCTX_ALLOCATION && ctx->has.stack.adopted_bytes);
    ctx->has.ready[index] =
        usable ? (gx_ready){resource->handle, resource->bytes, gx_held_is_adopted(held)}
               : (gx_ready){0};
}

gpuctx_status gx_context_replace_buffer(gpuctx *ctx, size_t index, gx_owned *resource)
{
    gx_owned *old = ctx->has.buffers[index].resource;
    /* A buffer that is ours alone goes back to the cache, where the next request finds it. */
    bool ours_alone = old && old->made && old->references == 1;
    if (ours_alone)
        GX_TRY(gx_context_free(ctx, GX_BLOCK_INTERNAL | GX_BLOCK_BOTH_STREAMS, old->handle));
    else if (old)
        GX_TRY(gx_context_defer(ctx, gx_owned_drop, old));
    if (ours_alone) {
        old->ownership = GPUCTX_BORROWED;
        gx_owned_drop(old);
    }
    ctx->has.buffers[index] = (gx_held){resource, false};
    gx_context_refresh_buffer(ctx, index);
    return GPUCTX_OK;
}

static gpuctx_status queue_zeroing(gpuctx *ctx, const gx_owned *resource, gpuctx_stream *exec)
{
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, exec));
    GX_ON_DEVICE(ctx->device);
    return gx_check(ctx->device, gx_driver.fill(resource->handle, 0, resource->bytes, *exec),
                    "zeroing scratch");
}

static gpuctx_status zero_for_both_streams(gpuctx *ctx, gx_owned *resource)
{
    gpuctx_stream exec = NULL;
    gx_fence *fence = NULL;
    GX_TRY(queue_zeroing(ctx, resource, &exec));
    GX_TRY(gx_fence_record(ctx->device, exec, &fence));
    gx_fence_drop(ctx->has.zeroed);
    ctx->has.zeroed = fence;
    if (ctx->has.handles[GPUCTX_SPECIAL])
        GX_TRY(gx_fence_order(fence, ctx->device, ctx->has.handles[GPUCTX_SPECIAL]));
    resource->zeroed = true;
    return GPUCTX_OK;
}

static gpuctx_status grow(gpuctx *ctx, size_t index, size_t bytes)
{
    gx_owned *resource = NULL;
    GX_TRY(gx_owned_create(ctx->device, &resource));
    resource->bytes = bytes;
    resource->made = true;
    gpuctx_status status = gx_context_allocate(ctx, GX_BLOCK_INTERNAL, bytes, 0, &resource->handle);
    if (status == GPUCTX_OK && must_be_zero(index))
        status = zero_for_both_streams(ctx, resource);
    if (status == GPUCTX_OK)
        status = gx_context_replace_buffer(ctx, index, resource);
    if (status == GPUCTX_OK) {
        resource->ownership = GPUCTX_OWNED;
        return GPUCTX_OK;
    }
    gx_context_free_surely(ctx, resource->handle);
    gx_owned_drop(resource);
    return status;
}

/* A graph has buffers of its own, so it can be replayed while the context runs other ops. They are
 * zeroed once, now: a node that did it would slow every replay. */
static gpuctx_status make_for_graph(gpuctx *ctx, gx_graph_memory *scope, size_t index, size_t bytes)
{
    void *ptr = NULL;
    GX_TRY(gx_context_allocate_for_graph(ctx, scope, false, bytes, &ptr));
    if (must_be_zero(index))
        GX_TRY(gx_fill_aside(ctx->device, ptr, 0, bytes));
    ctx->has.capture.ready[index] = (gx_ready){ptr, bytes, false};
    return GPUCTX_OK;
}

static gpuctx_status use_adopted(gpuctx *ctx, const gx_graph_memory *scope, size_t index,
                                 size_t min_bytes)
{
    gx_owned *resource = ctx->has.buffers[index].resource;
    if (min_bytes > resource->bytes)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%zu bytes were asked for, but the adopted %s buffer has %zu "
                       "and does not grow; adopt a larger one, or detach it",
                       min_bytes, gx_buffer_name(index), resource->bytes);
    if (index == GPUCTX_ALLOCATION && ctx->has.stack.adopted_bytes)
        return gx_fail(GPUCTX_ERR_STATE, "temporaries are pushed on the adopted allocation buffer; "
                                         "push another, or pop them first");
    if (!must_be_zero(index) || resource->zeroed || ctx->has.capture.ready[index].ptr)
        return GPUCTX_OK;
    if (!scope)
        return zero_for_both_streams(ctx, resource);
    gpuctx_stream exec = NULL;
    GX_TRY(queue_zeroing(ctx, resource, &exec));
    ctx->has.capture.ready[index].ptr = resource->handle;
    return GPUCTX_OK;
}

gpuctx_status gx_context_buffer(gpuctx *ctx, size_t index, size_t min_bytes, void **ptr)
{
    gx_graph_memory *scope = NULL;
    GX_TRY(gx_context_graph(ctx, &scope));
    if (gx_held_is_adopted(&ctx->has.buffers[index])) {
        GX_TRY(use_adopted(ctx, scope, index, min_bytes));
        gx_context_refresh_buffer(ctx, index);
        *ptr = ctx->has.buffers[index].resource->handle;
        return GPUCTX_OK;
    }
    const gx_ready *ready = scope ? &ctx->has.capture.ready[index] : &ctx->has.ready[index];
    size_t bytes = size_to_make(index, min_bytes);
    if (!serves(ready, index, min_bytes))
        GX_TRY(scope ? make_for_graph(ctx, scope, index, bytes) : grow(ctx, index, bytes));
    *ptr = ready->ptr;
    return GPUCTX_OK;
}

GX_SLOW_PATH static gpuctx_status scratch_slowly(gpuctx *ctx, gpuctx_slot slot, size_t min_bytes,
                                                 void **ptr)
{
    GX_CONTEXT_CALL_AS("gpuctx_scratch", ctx);
    GX_TRY(gx_check_slot(slot));
    GX_REQUIRE(ptr);
    return gx_context_buffer(ctx, slot, min_bytes, ptr);
}

GX_WARM_ENTRY gpuctx_status gpuctx_scratch(gpuctx *ctx, gpuctx_slot slot, size_t min_bytes,
                                           void **ptr)
{
    if (gx_likely(gx_context_is_plain(ctx) && (unsigned)slot <= GPUCTX_ALLOCATION && ptr &&
                  serves(&ctx->has.ready[slot], slot, min_bytes))) {
        *ptr = ctx->has.ready[slot].ptr;
        return GPUCTX_OK;
    }
    return scratch_slowly(ctx, slot, min_bytes, ptr);
}

gpuctx_status gpuctx_tickets(gpuctx *ctx, size_t count, unsigned **tickets)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(tickets);
    if (count > SIZE_MAX / sizeof **tickets)
        return gx_fail(GPUCTX_ERR_INVALID, "a count of %zu tickets overflows", count);
    void *ptr = NULL;
    GX_TRY(gx_context_buffer(ctx, GX_TICKETS, count * sizeof **tickets, &ptr));
    *tickets = ptr;
    return GPUCTX_OK;
}

static gpuctx_status check_zero(gpuctx *ctx, size_t index, size_t offset, size_t bytes)
{
    gpuctx_stream exec = ctx->has.handles[GPUCTX_EXEC];
    char *start = (char *)ctx->has.ready[index].ptr + offset;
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
                           offset + done + i * sizeof *words, gx_buffer_name(index), words[i]);
        }
    }
    return GPUCTX_OK;
}

gpuctx_status gx_context_check_tickets(gpuctx *ctx)
{
    if (!ctx->has.handles[GPUCTX_EXEC])
        return GPUCTX_OK;
    if (ctx->has.ready[GX_TICKETS].ptr)
        GX_TRY(check_zero(ctx, GX_TICKETS, 0, ctx->has.ready[GX_TICKETS].bytes));
    if (ctx->has.ready[GPUCTX_REDUCTION].bytes < GPUCTX_REDUCTION_TICKET_OFFSET + sizeof(unsigned))
        return GPUCTX_OK;
    return check_zero(ctx, GPUCTX_REDUCTION, GPUCTX_REDUCTION_TICKET_OFFSET, sizeof(unsigned));
}
