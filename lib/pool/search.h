/* The slow path of allocation: getting memory out of a heap, however short it is. */
#ifndef GX_POOL_SEARCH_H
#define GX_POOL_SEARCH_H

#include "stores/store.h"

/* Refuses a size that no heap could serve, before anything rounds it. */
gpuctx_status gx_check_size(size_t bytes);

/* A block in transit, by any means. `asker` is the store that it is for, or NULL. No lock may be
 * held. Only an optional request can succeed with no block. */
gpuctx_status gx_search(gx_heap *heap, gx_store *asker, const gx_request *request,
                        gx_block **block);

#endif
