/* The two ways to get memory from the driver, for heap/growth and heap/heaps to choose between. */
#ifndef GX_HEAP_BACKINGS_H
#define GX_HEAP_BACKINGS_H

#include "heap/heap.h"

/* Memory on its way from the driver. It is planned under the budget's lock, and fetched without. */
typedef struct gx_growth {
    const gx_request *request;
    size_t room;      /* what the limit leaves */
    size_t shortfall; /* if there is too little: what must be given back first */

    gx_segment *segment;
    uintptr_t start;
    size_t size;         /* 0 if nothing is planned */
    size_t piece;        /* the size of each, but for the last */
    gx_block *neighbour; /* in transit: idle memory that it is to join */
} gx_growth;

/* Takes addresses for the growth. */
gpuctx_status gx_pages_plan(gx_heap *heap, gx_growth *growth);

/* After a failure the addresses are free again. */
gpuctx_status gx_pages_fetch(gx_heap *heap, gx_growth *growth);
void gx_pages_cancel(gx_heap *heap, gx_growth *growth);

/* Records what was fetched. The heap's lock is held. */
void gx_pages_land(gx_growth *growth);

/* Gives whole idle pieces back, until that makes `least` bytes, but no more than `most`. It waits
 * for no work. The budget's lock or the heap's `upkeep` is held. */
gpuctx_status gx_pages_release(gx_heap *heap, size_t least, size_t most);

/* Of whole idle pieces. */
size_t gx_pages_idle_bytes(gx_heap *heap);

/* The new pieces that a block of `size` would need once those had gone. */
size_t gx_pages_needed(gx_heap *heap, size_t size);

/* Gives back a retained exported block, which no queued work uses. No lock may be held. */
void gx_pages_release_exported(gx_heap *heap, gx_block *block);

void gx_pages_close(gx_heap *heap, bool handles_alive);

void gx_slabs_plan(const gx_heap *heap, gx_growth *growth);

/* It may settle for less than was planned. */
gpuctx_status gx_slabs_fetch(gx_heap *heap, gx_growth *growth);

/* Frees idle slabs until that makes `least` bytes. The driver waits for the whole device. The same
 * locks are held as for pages. */
gpuctx_status gx_slabs_release(gx_heap *heap, size_t least);

size_t gx_slabs_idle_bytes(gx_heap *heap);

gpuctx_status gx_slabs_allow_peer(gx_heap *heap, gx_device *peer);
void gx_slabs_close(gx_heap *heap, bool handles_alive);

#endif
