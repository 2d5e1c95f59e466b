/* Mark, push and pop. */
#include "context/blocks.h"
#include "context/capture.h"
#include "context/slots.h"

#include <stdlib.h>

typedef struct gx_frame {
    gpuctx_mark mark; /* what gpuctx_scratch_mark gives while this is the top */
    void *block;      /* NULL if it was cut from the adopted buffer */
    size_t adopted_below;
} frame;

gpuctx_status gpuctx_scratch_mark(gpuctx *ctx, gpuctx_mark *mark)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(mark);
    size_t count = ctx->has.stack.count;
    *mark = count ? ctx->has.stack.frames[count - 1].mark : 0;
    return GPUCTX_OK;
}

static gpuctx_status make_room(gpuctx *ctx)
{
    if (ctx->has.stack.count < ctx->has.stack.capacity)
        return GPUCTX_OK;
    size_t capacity = gx_max(2 * ctx->has.stack.capacity, 8);
    frame *frames = realloc(ctx->has.stack.frames, capacity * sizeof *frames);
    if (!frames)
        return gx_fail_host_memory();
    ctx->has.stack.frames = frames;
    ctx->has.stack.capacity = capacity;
    return GPUCTX_OK;
}

static void set_adopted_bytes(gpuctx *ctx, size_t bytes)
{
    ctx->has.stack.adopted_bytes = bytes;
    gx_context_refresh_buffer(ctx, GPUCTX_ALLOCATION);
}

static gpuctx_status cut_from_adopted(gpuctx *ctx, size_t bytes, void **ptr)
{
    const gx_owned *buffer = ctx->has.buffers[GPUCTX_ALLOCATION].resource;
    size_t offset = gx_round_up(ctx->has.stack.adopted_bytes, GX_GRANULE);
    if (offset > buffer->bytes || bytes > buffer->bytes - offset)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%zu more bytes do not fit in the adopted allocation buffer, "
                       "which has %zu with %zu pushed; adopt a larger one, or detach it",
                       bytes, buffer->bytes, offset);
    /* So that a graph keeps the buffer. */
    gx_graph_memory *scope = NULL;
    GX_TRY(gx_context_graph(ctx, &scope));
    set_adopted_bytes(ctx, offset + bytes);
    *ptr = (char *)buffer->handle + offset;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_scratch_push(gpuctx *ctx, size_t bytes, void **ptr)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(ptr);
    if (bytes == 0) {
        *ptr = NULL;
        return GPUCTX_OK;
    }
    GX_TRY(make_room(ctx));
    frame pushed = {.adopted_below = ctx->has.stack.adopted_bytes};
    /* The lender of a buffer may be cutting its own temporaries from it. */
    const gx_held *held = &ctx->has.buffers[GPUCTX_ALLOCATION];
    if (gx_held_is_adopted(held) && !held->lent) {
        GX_TRY(cut_from_adopted(ctx, bytes, ptr));
    } else {
        GX_TRY(gx_context_allocate(ctx, GX_BLOCK_INTERNAL, bytes, 0, &pushed.block));
        *ptr = pushed.block;
    }
    /* The serial number makes another context's mark mean nothing here. */
    pushed.mark = ((gpuctx_mark)ctx->serial << 40) + ++ctx->last_mark;
    ctx->has.stack.frames[ctx->has.stack.count++] = pushed;
    return GPUCTX_OK;
}

static void pop_to(gpuctx *ctx, size_t count)
{
    while (ctx->has.stack.count > count) {
        const frame *top = &ctx->has.stack.frames[--ctx->has.stack.count];
        if (top->block)
            gx_context_free_surely(ctx, top->block);
        else
            set_adopted_bytes(ctx, top->adopted_below);
    }
}

gpuctx_status gpuctx_scratch_pop(gpuctx *ctx, gpuctx_mark mark)
{
    GX_CONTEXT_CALL(ctx);
    size_t count = ctx->has.stack.count;
    while (count && ctx->has.stack.frames[count - 1].mark != mark)
        count--;
    if (mark && !count)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "the mark is not on this context's stack: an earlier pop "
                       "went below it, or it is another context's");
    /* An invalidated capture is refused before anything is popped. */
    gx_graph_memory *scope = NULL;
    GX_TRY(gx_context_graph(ctx, &scope));
    pop_to(ctx, count);
    return GPUCTX_OK;
}

void gx_stack_unwind(gpuctx *ctx)
{
    pop_to(ctx, 0);
}

void gx_stack_clear(gpuctx *ctx, bool handles_alive)
{
    for (size_t i = 0; handles_alive && i < ctx->has.stack.count; i++)
        if (ctx->has.stack.frames[i].block)
            gx_free_internal(ctx->has.stack.frames[i].block);
    free(ctx->has.stack.frames);
}
