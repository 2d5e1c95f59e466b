/* How a pageable copy is cut up, and how it writes memory. */
#ifndef GX_COPY_RING_H
#define GX_COPY_RING_H

#include <stdbool.h>
#include <stddef.h>

enum { GX_MOST_SLOTS = 8 };

typedef struct gx_ring_shape {
    size_t chunk_bytes; /* one transfer; a power of two */
    size_t piece_bytes; /* one thread's memcpy; divides a chunk */
    size_t chunks, slots;
} gx_ring_shape;

/* Whether it is cheapest as one block, with no ring. */
bool gx_ring_is_needless(size_t bytes, bool upload);

/* Whether it outlasts the waking of helpers. */
bool gx_ring_wants_helpers(size_t bytes);

/* Whether its stores should bypass the cache. */
bool gx_ring_is_uncached(size_t bytes, bool upload);

/* False if the pinned limit leaves too little to be worth it. */
bool gx_ring_choose(size_t bytes, bool upload, bool helped, gx_ring_shape *shape);

#endif
