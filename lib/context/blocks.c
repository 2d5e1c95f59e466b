#include "context/blocks.h"

#include "context/capture.h"
#include "context/defer.h"
#include "context/streams.h"
#include "context/thread.h"
#include "heap/heaps.h"

static gpuctx_status add_device_cache(gpuctx *ctx, gx_site *site)
{
    if (!ctx->stores.cache) {
        gx_heap *heap = NULL;
        GX_TRY(gx_heap_of(ctx->device, false, &heap));
        GX_TRY(gx_cache_create(heap, site->lanes[GPUCTX_EXEC], site->home, ctx->serial,
                               &ctx->stores.cache));
    }
    site->cache = ctx->stores.cache;
    return GPUCTX_OK;
}

static gpuctx_status add_pinned_caches(gpuctx *ctx, bool freeing, gx_site *site)
{
    GX_TRY(gx_thread_pinned_cache(ctx->device, &site->cache));
    if (!ctx->stores.pinned_frees && freeing &&
        (site->lanes[GPUCTX_EXEC] || site->lanes[GPUCTX_SPECIAL]))
        GX_TRY(gx_pinned_frees_create(site->cache->store.heap, site->home, site->lanes,
                                      &ctx->stores.pinned_frees));
    site->pinned_frees = ctx->stores.pinned_frees;
    return GPUCTX_OK;
}

static gpuctx_status describe_site(gpuctx *ctx, unsigned flags, bool freeing, gx_site *site)
{
    bool pinned = flags & GX_BLOCK_PINNED;
    *site = (gx_site){.device = ctx->device,
                      .no_wait = flags & GX_BLOCK_NO_WAIT,
                      .internal = flags & GX_BLOCK_INTERNAL,
                      .context = ctx->serial};
    for (size_t kind = 0; kind < (pinned || flags & GX_BLOCK_BOTH_STREAMS ? 2 : 1); kind++) {
        site->streams[kind] = ctx->streams.handles[kind];
        site->lanes[kind] = ctx->streams.lanes[kind];
    }
    GX_TRY(gx_context_home(ctx, &site->home));
    GX_TRY(gx_context_graph(ctx, &site->graph));
    if (site->graph)
        return GPUCTX_OK;
    return pinned ? add_pinned_caches(ctx, freeing, site) : add_device_cache(ctx, site);
}

static gpuctx_status allocate(gpuctx *ctx, unsigned flags, size_t bytes, size_t alignment,
                              void **ptr)
{
    gx_site site;
    GX_TRY(describe_site(ctx, flags, false, &site));
    return gx_allocate(&site, flags & GX_BLOCK_PINNED, bytes, alignment, ptr);
}

gpuctx_status gx_context_allocate(gpuctx *ctx, unsigned flags, size_t bytes, size_t alignment,
                                  void **ptr)
{
    /* A stream is made only if it might do the waiting in the host's place. */
    if (!(flags & GX_BLOCK_PINNED) && !gx_debug && !ctx->streams.handles[GPUCTX_EXEC]) {
        gpuctx_status status = allocate(ctx, flags | GX_BLOCK_NO_WAIT, bytes, alignment, ptr);
        if (status != GPUCTX_NOT_READY)
            return status;
        GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &(gpuctx_stream){NULL}));
    }
    return allocate(ctx, flags, bytes, alignment, ptr);
}

gpuctx_status gx_context_free(gpuctx *ctx, unsigned flags, void *ptr)
{
    gx_block *block = NULL;
    gx_site site;
    GX_TRY(gx_block_to_free(ptr, flags & GX_BLOCK_PINNED, flags & GX_BLOCK_INTERNAL, &block));
    GX_TRY(describe_site(ctx, flags, true, &site));
    return gx_deallocate(&site, block);
}

void gx_context_free_surely(gpuctx *ctx, void *ptr)
{
    uintptr_t owner = 0;
    if (!ptr || !gx_map_find_live(ptr, &owner))
        return;
    bool pinned = gx_owner_heap(owner)->pinned;
    unsigned flags = GX_BLOCK_INTERNAL | (pinned ? GX_BLOCK_PINNED : 0);
    GX_KEEP_ERROR();
    for (int tries = 0; ctx && tries < 2; tries++)
        if (gx_context_free(ctx, flags, ptr) == GPUCTX_OK)
            return;
    gx_id capture = 0;
    bool plain = ctx && gx_context_capture(ctx, &capture) == GPUCTX_OK && !capture;
    if (!ctx || ctx->device->lost || (plain && gx_context_drain(ctx) == GPUCTX_OK)) {
        gx_free_internal(ptr, ctx ? ctx->streams.home_id : 0);
        return;
    }
    /* The driver can neither fence nor wait, as in a capture that has been invalidated, so the
     * block is left for the next sync. In a valid one its graph may be using it. */
    gx_owned *late = NULL;
    if (!capture &&
        gx_owned_create(gx_owned_block(ctx->device, pinned, ptr, 0), &late) == GPUCTX_OK &&
        gx_context_defer_unfenced(ctx, late) != GPUCTX_OK)
        free(late);
}

void gx_context_drop(gpuctx *ctx, gx_owned *owned)
{
    if (--owned->references)
        return;
    if (gx_owned_returns_to_pool(owned) && gx_owned_needs_release(owned)) {
        gx_context_free_surely(ctx, owned->handle);
        gx_owned_disown(owned);
    }
    gx_owned_drop(gx_owned_share(owned));
}

static gpuctx_status allocate_apart(const gpuctx *ctx, gx_device *device, unsigned flags,
                                    size_t bytes, void **ptr)
{
    gx_site site = {.device = device,
                    .no_wait = flags & GX_BLOCK_NO_WAIT,
                    .internal = true,
                    .context = ctx->serial};
    return gx_allocate(&site, flags & GX_BLOCK_PINNED, bytes, 0, ptr);
}

gpuctx_status gx_context_allocate_apart(gpuctx *ctx, unsigned flags, size_t bytes, void **ptr)
{
    return allocate_apart(ctx, ctx->device, flags, bytes, ptr);
}

static gpuctx_status allocate_owned(const gpuctx *ctx, gx_device *device, bool pinned, size_t bytes,
                                    gx_owned **owned)
{
    gx_owned *made __attribute__((cleanup(gx_owned_drop_variable))) = NULL;
    GX_TRY(gx_owned_create(gx_owned_block(device, pinned, NULL, bytes), &made));
    GX_TRY(allocate_apart(ctx, device, pinned ? GX_BLOCK_PINNED : 0, bytes, &made->handle));
    GX_MOVE(*owned, made);
    return GPUCTX_OK;
}

gpuctx_status gx_context_allocate_owned(gpuctx *ctx, bool pinned, size_t bytes, gx_owned **owned)
{
    return allocate_owned(ctx, ctx->device, pinned, bytes, owned);
}

gpuctx_status gx_graph_allocate(gpuctx *ctx, gx_graph_memory *graph, bool pinned, size_t bytes,
                                gx_owned **kept)
{
    /* The host reads it for as long as the graph's own device has not been reset. */
    gx_device *device = pinned ? graph->origin->device : ctx->device;
    gx_owned *made __attribute__((cleanup(gx_owned_drop_variable))) = NULL;
    GX_TRY(allocate_owned(ctx, device, pinned, bytes, &made));
    GX_TRY(gx_keep_for_graph(graph, made));
    *kept = made;
    return GPUCTX_OK;
}

gpuctx_status gx_context_allocate_for_graph(gpuctx *ctx, gx_graph_memory *graph, bool pinned,
                                            size_t bytes, void **ptr)
{
    gx_owned *kept = NULL;
    GX_TRY(gx_graph_allocate(ctx, graph, pinned, bytes, &kept));
    *ptr = kept->handle;
    return GPUCTX_OK;
}

void gx_context_stores_release(gx_context_stores *stores, bool idle)
{
    gx_pinned_frees_destroy(stores->pinned_frees, idle);
    gx_cache_drop(stores->cache);
}
