/* Taking blocks back from local stores, as their visitor. It touches no stream, so blocks that were
 * freed since a lane's last sync or answer wait in the heap for an owed fence. */
#ifndef GX_STORES_RECLAIM_H
#define GX_STORES_RECLAIM_H

#include "stores/store.h"

/* Flushes the stores that can spare their blocks for a request of `size` bytes. */
void gx_reclaim_unneeded(gx_heap *heap, const gx_store *asker, size_t size);

/* From every store of the lane or, if that is NULL, of the heap. */
void gx_reclaim(gx_heap *heap, const gx_lane *lane, bool keep_gaps);

#endif
