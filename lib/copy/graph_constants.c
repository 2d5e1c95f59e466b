#include "copy/graph_constants.h"

#include "base/hash.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "copy/transfers.h"

#include <string.h>

typedef struct constant {
    gx_id_link by_hash;
    bool listed;
    gx_owned *self, *block;
    _Atomic gx_id last_capture; /* whose graph has a share */
    char data[];
} constant;

static gx_lock lock = GX_LOCK(GX_RANK_LEAF);
static gx_id_table table;

static void end_constant(void *resource, void *unused)
{
    (void)unused;
    constant *gone = resource;
    if (gone->listed) {
        GX_LOCKED(&lock);
        gx_id_table_remove(&table, &gone->by_hash);
    }
    gx_owned_drop(gone->block);
    free(gone);
}

/* One whose last share has gone is listed for a moment longer. */
static bool share_unless_ending(gx_owned *owned)
{
    for (size_t seen = owned->references; seen;)
        if (atomic_compare_exchange_weak(&owned->references, &seen, seen + 1))
            return true;
    return false;
}

static gx_owned *find(const gpuctx *ctx, uint64_t hash, const void *data, size_t bytes)
{
    GX_LOCKED(&lock);
    GX_ID_TABLE_FOR_EACH (link, &table, hash) {
        const constant *each = GX_CONTAINER(link, constant, by_hash);
        const gx_owned *block = each->block;
        if (block->device == ctx->device && block->generation == ctx->generation &&
            block->bytes == bytes && memcmp(each->data, data, bytes) == 0 &&
            share_unless_ending(each->self))
            return each->self;
    }
    return NULL;
}

static gpuctx_status create(gpuctx *ctx, uint64_t hash, const void *data, size_t bytes,
                            gx_owned **owned)
{
    gx_owned model = {.device = ctx->device,
                      .ownership = GPUCTX_OWNED,
                      .deleter = {end_constant},
                      .bytes = bytes};
    GX_TRY(gx_owned_create(model, owned));
    constant *made = (*owned)->handle = calloc(1, sizeof *made + bytes);
    if (!made)
        return gx_fail_host_memory();
    made->self = *owned;
    memcpy(made->data, data, bytes);
    GX_TRY(gx_context_allocate_owned(ctx, false, bytes, &made->block));
    GX_TRY(gx_copy_aside(ctx->device, made->block->handle, made->data, bytes));
    gx_transfer_count(&(gx_queue){.ctx = ctx, .device = ctx->device}, GPUCTX_HOST_TO_DEVICE, bytes);
    GX_LOCKED(&lock);
    gx_id_table_add(&table, &made->by_hash, hash);
    made->listed = true;
    return GPUCTX_OK;
}

gpuctx_status gx_graph_constant(const gpuctx_op *op, gx_graph_memory *graph, const void *data,
                                size_t bytes, const void **address)
{
    uint64_t hash = gx_hash(data, bytes);
    gx_owned *owned __attribute__((cleanup(gx_owned_drop_variable))) =
        find(op->ctx, hash, data, bytes);
    if (!owned)
        GX_TRY(create(op->ctx, hash, data, bytes, &owned));
    constant *found = owned->handle;
    if (found->last_capture != graph->capture)
        GX_TRY(gx_keep_for_graph(graph, owned));
    found->last_capture = graph->capture;
    gx_open_op *open = NULL;
    GX_TRY(gx_open_op_find(op->ctx, op, &open));
    if (open->predates_capture)
        GX_TRY(gx_open_op_keep(open, owned, false));
    *address = found->block->handle;
    return GPUCTX_OK;
}
