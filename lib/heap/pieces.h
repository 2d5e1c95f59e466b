/* The driver's calls for pieces: physical memory that is mapped, and given back, only whole. */
#ifndef GX_HEAP_PIECES_H
#define GX_HEAP_PIECES_H

#include "heap/heap.h"
#include "heap/range.h"

/* The driver keeps a little of what it calls free for its own tables. */
#define GX_DOUBTFUL_BYTES (4 * GX_MIB)

/* The largest piece, for what the heap may come to hold. */
size_t gx_piece_size(const gx_heap *heap);

/* What the driver could still give; SIZE_MAX for the host. It is less than `wanted` only if the
 * driver has refused that much. */
gpuctx_status gx_pieces_room(gx_heap *heap, size_t wanted, size_t *room);

/* All or nothing. The last piece may be shorter than the others. `fresh` may be NULL. */
gx_code gx_pieces_map(gx_heap *heap, uintptr_t start, size_t size, size_t piece,
                      const gx_fresh *fresh);

/* Unmaps from the top down, and lowers `end` as far as it got. It stops when the process exits. */
gx_code gx_pieces_unmap(gx_heap *heap, const gx_range *range, uintptr_t start, uintptr_t *end);

gx_code gx_pieces_allow(uintptr_t start, size_t size, gx_place user);

/* Unless the heap's abilities are known, lowers them until a page of its own can be mapped. A
 * failure changes nothing; if it may be a refusal, the plainest piece has been refused twice. The
 * budget's lock is held. */
gx_code gx_pieces_find_abilities(gx_heap *heap);

/* Finds out, on a page of its own, whether the peer can be given access. */
gx_code gx_pieces_try_peer(gx_heap *heap, const gx_device *peer);

#endif
