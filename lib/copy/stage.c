#include "copy/stage.h"

#include "context/blocks.h"
#include "context/capture.h"
#include "copy/backlog.h"
#include "op/pinned.h"

#include <gpuctx/memory.h>
#include <stdlib.h>

/* One copy's staging takes at most a quarter of option `pinned_limit`. */
enum { COPIES_UNDER_LIMIT = 4, STAGES_IN_LIMIT = 4 };

size_t gx_staging_limit(void)
{
    return gx_pinned_limit() / COPIES_UNDER_LIMIT;
}

gpuctx_status gx_staging_take(const gx_queue *queue, size_t bytes, bool upload, char **block)
{
    if (upload && !queue->capturing && !queue->is_foreign)
        GX_TRY(gx_backlog_make_room(queue->ctx, bytes));
    void *taken = NULL;
    if (queue->capturing) {
        gx_graph_memory *graph = NULL;
        GX_TRY(gx_context_graph(queue->ctx, &graph));
        if (!graph)
            return gx_fail(GPUCTX_ERR_STATE, "another thread ended the capture during the copy");
        GX_TRY(gx_context_allocate_for_graph(queue->ctx, graph, true, bytes, &taken));
    } else if (!(taken = gx_pinned_try_alloc(queue->ctx, bytes))) {
        GX_TRY(gx_queue_wait(queue));
        taken = gx_pinned_try_alloc(queue->ctx, bytes);
    }
    *block = taken;
    return GPUCTX_OK;
}

/* The warm path of gpuctx_host_free puts the block in this thread's cache, where the next copy
 * finds it. */
static void free_pinned(gpuctx *ctx, char *block, size_t bytes)
{
    GX_KEEP_ERROR();
    if (gpuctx_host_free(ctx, block) != GPUCTX_OK)
        gx_context_free_surely(ctx, block);
    if (ctx)
        gx_backlog_add(ctx, bytes);
}

void gx_staging_give(const gx_queue *queue, char *block, size_t bytes, bool idle)
{
    if (!queue->capturing)
        free_pinned(idle ? NULL : queue->ctx, block, bytes);
}

/* A block from during a capture would be the graph's. */
gpuctx_status gx_stage_alloc(gpuctx *ctx, size_t bytes, gx_stage *stage)
{
    GX_CONTEXT_CALL(ctx);
    gx_id capture = 0;
    GX_TRY(gx_context_capture(ctx, &capture));
    bool may_pin = !capture && bytes <= gx_staging_limit() / STAGES_IN_LIMIT;
    if (may_pin)
        GX_TRY(gx_backlog_make_room(ctx, bytes));
    void *pinned = may_pin ? gx_pinned_try_alloc(ctx, bytes) : NULL;
    char *data = pinned ? pinned : malloc(bytes);
    if (!data)
        return gx_fail_host_memory();
    *stage = (gx_stage){data, bytes, pinned != NULL};
    return GPUCTX_OK;
}

void gx_stage_free(gpuctx *ctx, gx_stage *stage)
{
    if (stage->pinned)
        free_pinned(ctx, stage->data, stage->bytes);
    else
        free(stage->data);
    *stage = (gx_stage){0};
}
