#include "op/temporaries.h"

#include "context/blocks.h"
#include "context/capture.h"
#include "context/retry.h"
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
    size_t count = ctx->temporaries.count;
    *mark = count ? ctx->temporaries.frames[count - 1].mark : 0;
    return GPUCTX_OK;
}

static gpuctx_status make_room(gpuctx *ctx)
{
    if (ctx->temporaries.count < ctx->temporaries.capacity)
        return GPUCTX_OK;
    size_t capacity = gx_max(2 * ctx->temporaries.capacity, 8);
    frame *frames = realloc(ctx->temporaries.frames, capacity * sizeof *frames);
    if (!frames)
        return gx_fail_host_memory();
    ctx->temporaries.frames = frames;
    ctx->temporaries.capacity = capacity;
    return GPUCTX_OK;
}

static void set_adopted_bytes(gpuctx *ctx, size_t bytes)
{
    ctx->slots.pushed_bytes = bytes;
    gx_context_refresh_slot(ctx, GPUCTX_ALLOCATION);
}

static gpuctx_status cut_from_adopted(gpuctx *ctx, size_t bytes, void **ptr)
{
    const gx_owned *buffer = ctx->slots.shares[GPUCTX_ALLOCATION].owned;
    size_t offset = gx_round_up(ctx->slots.pushed_bytes, GX_ADOPTED_ALIGNMENT);
    if (offset > buffer->bytes || bytes > buffer->bytes - offset)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "%zu more bytes do not fit in the adopted allocation buffer, "
                       "which has %zu with %zu pushed; adopt a larger one, or detach it",
                       bytes, buffer->bytes, offset);
    /* So that a graph keeps the buffer. */
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    set_adopted_bytes(ctx, offset + bytes);
    *ptr = (char *)buffer->handle + offset;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_scratch_push(gpuctx *ctx, size_t bytes, void **ptr)
{
    GX_RETRY_AFTER_CALLBACK(gpuctx_scratch_push(ctx, bytes, ptr), NULL);
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(ptr);
    if (bytes == 0) {
        *ptr = NULL;
        return GPUCTX_OK;
    }
    frame pushed = {.adopted_below = ctx->slots.pushed_bytes};
    /* The lender of a buffer may be cutting its own temporaries from it. */
    const gx_share *share = &ctx->slots.shares[GPUCTX_ALLOCATION];
    GX_TRY(make_room(ctx));
    if (gx_share_is_adopted(share) && !share->lent) {
        GX_TRY(cut_from_adopted(ctx, bytes, ptr));
    } else {
        GX_TRY(gx_context_allocate(ctx, GX_BLOCK_INTERNAL, bytes, 0, &pushed.block));
        *ptr = pushed.block;
    }
    pushed.mark = gx_context_next_mark(ctx);
    ctx->temporaries.frames[ctx->temporaries.count++] = pushed;
    return GPUCTX_OK;
}

static void pop_to(gpuctx *ctx, size_t count)
{
    while (ctx->temporaries.count > count) {
        const frame *top = &ctx->temporaries.frames[--ctx->temporaries.count];
        if (top->block)
            gx_context_free_surely(ctx, top->block);
        else
            set_adopted_bytes(ctx, top->adopted_below);
    }
}

gpuctx_status gpuctx_scratch_pop(gpuctx *ctx, gpuctx_mark mark)
{
    GX_CONTEXT_CALL(ctx);
    size_t count = ctx->temporaries.count;
    while (count && ctx->temporaries.frames[count - 1].mark != mark)
        count--;
    if (mark && !count)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "the mark is not on this context's stack: an earlier pop "
                       "went below it, or it is another context's");
    /* An invalidated capture is refused before anything is popped. */
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    pop_to(ctx, count);
    return GPUCTX_OK;
}

void gx_temporaries_pop_all(gpuctx *ctx)
{
    pop_to(ctx, 0);
}

void gx_temporaries_release(gx_temporaries *temporaries, bool handles_alive)
{
    for (size_t i = 0; handles_alive && i < temporaries->count; i++)
        gx_context_free_surely(NULL, temporaries->frames[i].block);
    free(temporaries->frames);
}
