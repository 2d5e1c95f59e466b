/* How much a cache may keep to itself.
 *
 * Private caches are private heaps: a hole in one fits only its owner's requests, and merges only
 * with its owner's holes. That costs nothing while one cache is all that wants memory, so such a
 * cache is unbounded. Once several do, each keeps a small share of what is still free, and no large
 * block. Those go back as they are freed, and the one heap places them by best fit. The share
 * shrinks as the device fills, so near the top nearly every block is everyone's. */
#ifndef GX_STORES_SHARE_H
#define GX_STORES_SHARE_H

#include "stores/store.h"

/* A kernel's pass over so much takes longer than an event and a trip to the heap. */
#define GX_LARGE_BLOCK (16 * GX_MIB)

/* The most free bytes that the store may keep, whatever the options say: whole MiB, and
 * GX_MAX_BLOCK if it is unbounded. */
size_t gx_share_bytes(const gx_store *store);

/* The size from which a block is large for a store with that share. */
size_t gx_share_large_block(size_t share);

/* For a store that goes to the heap for more than a small block. It may become unbounded, or cease
 * to be. */
void gx_share_note_request(gx_store *store);

void gx_share_forget(gx_store *store);

#endif
