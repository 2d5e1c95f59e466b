/* Blocks that a context allocates and frees, for the user or for the library. */
#ifndef GX_CONTEXT_BLOCKS_H
#define GX_CONTEXT_BLOCKS_H

#include "context/state.h"

enum {
    GX_BLOCK_PINNED = 1,
    GX_BLOCK_INTERNAL = 2,     /* the user may not free it */
    GX_BLOCK_BOTH_STREAMS = 4, /* a device block whose free also waits for the special stream */
    GX_BLOCK_NO_WAIT = 8       /* GPUCTX_NOT_READY instead of waiting for memory */
};

gpuctx_status gx_context_allocate(gpuctx *ctx, unsigned flags, size_t bytes, size_t alignment,
                                  void **ptr);
gpuctx_status gx_context_free(gpuctx *ctx, unsigned flags, void *ptr);

/* Frees a block of either kind for a caller who could do nothing about a failure: if need be, it
 * waits for the streams. NULL does nothing. */
void gx_context_free_surely(gpuctx *ctx, void *ptr);

/* An internal block that is idle, is in no cache's order and belongs to no graph. */
gpuctx_status gx_context_allocate_apart(gpuctx *ctx, bool pinned, size_t bytes, void **ptr);

/* The same, but it is freed when the scope ends. */
gpuctx_status gx_context_allocate_for_graph(gpuctx *ctx, gx_graph_memory *scope, bool pinned,
                                            size_t bytes, void **ptr);

/* As gpuctx_host_alloc, but NULL where that would wait or fail. */
void *gx_pinned_try_alloc(gpuctx *ctx, size_t bytes);

#endif
