#include "context/blocks.h"

#include "context/capture.h"
#include "context/defer.h"
#include "context/streams.h"
#include "context/thread.h"

#include <stdlib.h>

static void submit_batch(void *batch)
{
    gx_graphs_submit(batch);
}

static gpuctx_status postpone(void *ctx, gx_batch *batch)
{
    return gx_defer_past_capture(ctx, submit_batch, batch);
}

static gpuctx_status add_device_cache(gpuctx *ctx, gx_site *site)
{
    if (!ctx->has.cache) {
        gx_heap *heap = NULL;
        GX_TRY(gx_heap_of(ctx->device, false, &heap));
        GX_TRY(
            gx_cache_create(heap, site->streams[GPUCTX_EXEC], NULL, ctx->serial, &ctx->has.cache));
    }
    site->cache = ctx->has.cache;
    return GPUCTX_OK;
}

static gpuctx_status add_pinned_caches(gpuctx *ctx, bool freeing, gx_site *site)
{
    GX_TRY(gx_thread_pinned_cache(ctx->device, &site->cache));
    gpuctx_stream exec = site->streams[GPUCTX_EXEC];
    gpuctx_stream special = site->streams[GPUCTX_SPECIAL];
    if (!ctx->has.pinned_frees && freeing && (exec || special))
        GX_TRY(
            gx_pinned_frees_create(site->cache->store.heap, exec, special, &ctx->has.pinned_frees));
    site->pinned_frees = ctx->has.pinned_frees;
    return GPUCTX_OK;
}

static gpuctx_status describe_site(gpuctx *ctx, unsigned flags, bool freeing, gx_site *site)
{
    bool pinned = flags & GX_BLOCK_PINNED;
    gpuctx_stream exec = ctx->has.handles[GPUCTX_EXEC];
    gpuctx_stream special = ctx->has.handles[GPUCTX_SPECIAL];
    *site = (gx_site){.device = ctx->device,
                      .streams = {exec, pinned || flags & GX_BLOCK_BOTH_STREAMS ? special : NULL},
                      .stream_on_demand = !pinned && !exec,
                      .no_wait = flags & GX_BLOCK_NO_WAIT,
                      .internal = flags & GX_BLOCK_INTERNAL,
                      .context = ctx->serial,
                      .postpone = postpone,
                      .owner = ctx};
    GX_TRY(gx_context_graph(ctx, &site->scope));
    if (site->scope)
        return GPUCTX_OK;
    return pinned ? add_pinned_caches(ctx, freeing, site) : add_device_cache(ctx, site);
}

gpuctx_status gx_context_allocate(gpuctx *ctx, unsigned flags, size_t bytes, size_t alignment,
                                  void **ptr)
{
    for (;;) {
        gx_site site;
        GX_TRY(describe_site(ctx, flags, false, &site));
        gpuctx_status status = gx_allocate(&site, flags & GX_BLOCK_PINNED, bytes, alignment, ptr);
        if (status != GPUCTX_NOT_READY || !site.stream_on_demand)
            return status;
        gpuctx_stream stream = NULL;
        GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    }
}

gpuctx_status gx_context_free(gpuctx *ctx, unsigned flags, void *ptr)
{
    gx_block *block = NULL;
    gx_site site;
    GX_TRY(gx_block_to_free(ptr, flags & GX_BLOCK_PINNED, flags & GX_BLOCK_INTERNAL, &block));
    GX_TRY(describe_site(ctx, flags, true, &site));
    return gx_deallocate(&site, block);
}

typedef struct late_free {
    void *ptr;
    gx_device *device;
    uint64_t generation;
} late_free;

static void free_late(void *arg)
{
    late_free *late = arg;
    if (gx_device_unchanged(late->device, late->generation))
        gx_free_internal(late->ptr);
    free(late);
}

/* For when the driver can neither fence nor wait: this needs nothing of it. */
static void free_at_next_sync(gpuctx *ctx, void *ptr)
{
    late_free *late = malloc(sizeof *late);
    if (!late)
        return;
    *late = (late_free){ptr, ctx->device, ctx->generation};
    if (gx_defer_past_capture(ctx, free_late, late) != GPUCTX_OK)
        free(late);
}

void gx_context_free_surely(gpuctx *ctx, void *ptr)
{
    uintptr_t owner = 0;
    if (!ptr || !gx_map_find_live(ptr, &owner))
        return;
    unsigned flags = GX_BLOCK_INTERNAL | (gx_owner_heap(owner)->pinned ? GX_BLOCK_PINNED : 0);
    GX_KEEP_ERROR();
    gpuctx_status status = gx_context_free(ctx, flags, ptr);
    if (status == GPUCTX_OK || gx_context_free(ctx, flags, ptr) == GPUCTX_OK)
        return;
    status = gx_context_refuse_capture(ctx, "a sync");
    if (ctx->device->lost || (status == GPUCTX_OK && gx_context_drain(ctx) == GPUCTX_OK))
        gx_free_internal(ptr);
    else if (status != GPUCTX_ERR_STATE)
        free_at_next_sync(ctx, ptr);
}

gpuctx_status gx_context_allocate_apart(gpuctx *ctx, bool pinned, size_t bytes, void **ptr)
{
    gx_site site = {.device = ctx->device, .internal = true, .context = ctx->serial};
    return gx_allocate(&site, pinned, bytes, 0, ptr);
}

gpuctx_status gx_context_allocate_for_graph(gpuctx *ctx, gx_graph_memory *scope, bool pinned,
                                            size_t bytes, void **ptr)
{
    gx_owned *resource = NULL;
    GX_TRY(gx_owned_create(ctx->device, &resource));
    gpuctx_status status = gx_context_allocate_apart(ctx, pinned, bytes, &resource->handle);
    if (status == GPUCTX_OK) {
        resource->made = true;
        resource->ownership = GPUCTX_OWNED;
        status = gx_graph_memory_keep(scope, resource);
    }
    if (status == GPUCTX_OK)
        *ptr = resource->handle;
    gx_owned_drop(resource);
    return status;
}
