/* Allocating and freeing in full generality: in a capture, with dependencies, traced or debugged.
 * The warm paths in cache.h are short cuts through these. */
#ifndef GX_POOL_SITE_H
#define GX_POOL_SITE_H

#include "stores/pinned_frees.h"

/* Where a call comes from. Every member but `device` may be zero. */
typedef struct gx_site {
    gx_device *device;
    gpuctx_stream streams[2]; /* the first orders an allocation, both order a free */
    gx_lane *lanes[2];        /* theirs; a passing stream has none while it captures */
    bool no_wait;             /* GPUCTX_NOT_READY instead of waiting for memory */
    bool internal;            /* the block is the library's, and the user may not free it */
    gx_graph_memory *graph;
    const gx_fresh *fresh; /* for an exported block */
    gx_cache *cache;
    gx_pinned_frees *pinned_frees;
    uint32_t context;
    gx_id home;   /* what an allocation is given, and what a free need not wait for apart */
    bool vouches; /* that the block's home has no work on it */
} gx_site;

/* A capture in which this thread's blocks will be used between replays too, so that they may not be
 * memory of its temporaries; or 0. */
extern GX_THREAD_LOCAL gx_id gx_capture_to_outlast;

/* `bytes` is above 0. An alignment of 0 asks for the usual one. */
gpuctx_status gx_allocate(const gx_site *site, bool pinned, size_t bytes, size_t alignment,
                          void **ptr);

/* The live block around `ptr`, on a device that has not been reset. */
gpuctx_status gx_block_find(const void *ptr, gx_block **block);

/* Finds the live block that starts at `ptr`, or says what is wrong with it. */
gpuctx_status gx_block_to_free(const void *ptr, bool pinned, bool internal, gx_block **block);

gpuctx_status gx_deallocate(const gx_site *site, gx_block *block);

/* Frees a block of either kind on no stream: it waits only for its home and its dependencies. */
gpuctx_status gx_deallocate_idle(void *ptr);

/* The same for a block of the library's own, whose free nobody could retry. `idle` is a home that
 * has no work left, or 0. */
void gx_free_internal(void *ptr, gx_id idle);

/* Makes the reuse of a live block wait for a home's first `lanes` too, up to the free or later. */
gpuctx_status gx_block_add_home(gx_block *block, gx_id home, size_t lanes, gx_home_use use);

/* Refuses memory in a block that the library owns. */
gpuctx_status gx_refuse_internal(const void *ptr);

/* Passes a live block between the library and the user. */
void gx_block_set_internal(const void *ptr, bool internal);

#endif
