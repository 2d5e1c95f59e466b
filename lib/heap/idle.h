/* A heap's idle memory: taking from it, and keeping it within bounds. */
#ifndef GX_HEAP_IDLE_H
#define GX_HEAP_IDLE_H

#include "heap/heap.h"

/* A block in transit that serves the request, alone or joined to its tail; NULL if no idle one
 * does. The budget's lock is held. */
gpuctx_status gx_heap_take_idle(gx_heap *heap, const gx_request *request, gx_block **block);

/* The same with the heap's lock held. Unless `thorough`, it may miss a block that just fits. */
gpuctx_status gx_heap_cut_idle(gx_heap *heap, const gx_request *request, bool thorough,
                               gx_block **block);

/* The same with neither lock: a quick look, which stands back while memory is short. */
gpuctx_status gx_heap_try_idle(gx_heap *heap, const gx_request *request, gx_block **block);

/* Whether much is idle, and none of it in a long run. */
bool gx_heap_is_in_fragments(gx_heap *heap);

/* A list in transit of short idle blocks, one of about every size. It stands back as well. */
gx_block *gx_heap_take_fragments(gx_heap *heap);

static inline bool gx_heap_over_limit(const gx_heap *heap)
{
    return gx_peek(heap->budget->held) > gx_heap_limit(heap);
}

/* Option `idle_limit`, or what is reserved if that is more; SIZE_MAX where it does not apply. */
size_t gx_heap_idle_limit(const gx_heap *heap);

/* gx_pages_release, which leaves what is reserved. */
gpuctx_status gx_heap_release_spare(gx_heap *heap, size_t least, size_t most);

/* Gives idle pieces above that limit to the driver. It waits for nothing, and leaves the caches. */
void gx_heap_settle(gx_heap *heap);

#endif
