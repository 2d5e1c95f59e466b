/* Taking blocks back from local stores, as their visitor. One whose stream is capturing keeps them.
 */
#ifndef GX_POOL_RECLAIM_H
#define GX_POOL_RECLAIM_H

#include "pool/store.h"

/* Flushes the stores that can spare their blocks for a request of `size` bytes. `soon` says that
 * another could, if its fence passed. */
gpuctx_status gx_reclaim_unneeded(gx_heap *heap, const gx_store *asker, size_t size, bool *soon);

gpuctx_status gx_reclaim_all(gx_heap *heap, bool keep_gaps);

/* From every cache of one stream. */
gpuctx_status gx_reclaim_stream(gx_heap *heap, gpuctx_stream stream);

#endif
