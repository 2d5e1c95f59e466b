/* Getting memory out of a heap, however short it is. */
#ifndef GX_POOL_SEARCH_H
#define GX_POOL_SEARCH_H

#include "heap/idle.h"

/* Refuses a size that no heap could serve, before anything rounds it. */
gpuctx_status gx_check_size(size_t bytes);

/* A block by any means: idle memory, then new, then busy, then waiting, then the user's callback.
 * No lock may be held. */
gpuctx_status gx_heap_supply(gx_heap *heap, const gx_request *request, gx_block **block);

#endif
