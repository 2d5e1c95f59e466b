/* A lease is what a framework lets us do with one of its streams. Each block keeps the lease that
 * it was allocated under, so it can be freed whatever has become of the stream. */
#ifndef GX_NATIVE_LEASES_H
#define GX_NATIVE_LEASES_H

#include <gpuctx/types.h>
#include <stdbool.h>

GPUCTX_BEGIN_DECLS

typedef struct gx_lease gx_lease;

/* Gives a reference to the stream's lease. `lasting` promises that the stream lives until
 * gx_lease_revoke. A stream that nobody has promised that for is touched only while it allocates:
 * its freed blocks are parked until it next does, or until the library reclaims them. A default
 * stream that is `lasting` is the primary context's. Otherwise it is the current one's, which lasts
 * unless that is green. */
GPUCTX_API gpuctx_status gx_lease_begin(gpuctx_stream stream, bool lasting, gx_lease **lease);
GPUCTX_API void gx_lease_drop(gx_lease *lease);

/* 0 for a lasting stream. */
GPUCTX_API uint64_t gx_lease_id(const gx_lease *lease);

/* The stream is about to be destroyed. GPUCTX_ERR_STATE, and no change, while it is capturing. */
GPUCTX_API gpuctx_status gx_lease_revoke(gpuctx_stream stream);

GPUCTX_API gpuctx_status gx_lease_malloc(gx_lease *lease, int device, size_t bytes, void **ptr);

/* For a caller that holds the interpreter's lock: NULL unless a cache has the block. */
void *gx_lease_take_cached(gx_lease *lease, size_t bytes, int device);

GPUCTX_API void gx_lease_free(gx_lease *lease, void *ptr, int device);

/* Counts a framework's captures as they begin (1) and end (-1). A graph may use the blocks that are
 * parked meanwhile, so none is reclaimed. */
GPUCTX_API void gx_leases_count_capture(int change);

/* For just before such a capture ends: those blocks will last as long as its graph. */
GPUCTX_API void gx_leases_keep_for_graph(gpuctx_stream capturing);

GPUCTX_END_DECLS

#endif
