/* The table of heaps, two for each device: making, finding and closing them. */
#ifndef GX_HEAP_HEAPS_H
#define GX_HEAP_HEAPS_H

#include "heap/heap.h"

/* Makes the heap if need be. The device must be open. */
gpuctx_status gx_heap_of(gx_device *device, bool pinned, gx_heap **heap);
gx_heap *gx_heap_if_made(int device, bool pinned);

/* Walks the heaps that share a budget with `heap`, itself included. NULL starts and ends it. */
gx_heap *gx_heap_next_sharing(const gx_heap *heap, const gx_heap *previous);

#define GX_FOR_EACH_SHARING(each, heap)                                                            \
    for (gx_heap * (each) = gx_heap_next_sharing((heap), NULL); (each);                            \
         (each) = gx_heap_next_sharing((heap), (each)))

#define GX_FOR_EACH_HEAP(each)                                                                     \
    for (int gx_index = 0; gx_index < 2 * gx_device_count; gx_index++)                             \
        for (gx_heap * (each) = gx_heap_if_made(gx_index / 2, gx_index % 2); (each); (each) = NULL)

/* Whether the address lies in a segment of any heap. */
bool gx_heaps_contain(const void *ptr);

/* Takes the heap out of the table, forgets its blocks and gives its memory back. The budget's lock
 * and its `upkeep` are held, and it has no local stores. */
void gx_heap_close(gx_heap *heap, bool handles_alive);

/* Frees the closed heaps, the map and the records. */
void gx_heaps_stop(void);

#endif
