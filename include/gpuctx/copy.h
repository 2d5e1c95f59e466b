/* Copies between any two kinds of memory. */
#ifndef GPUCTX_COPY_H
#define GPUCTX_COPY_H

#include <gpuctx/types.h>

GPUCTX_BEGIN_DECLS

/* Copies on the exec stream. When it returns, a pageable source may be reused and a pageable
 * destination is filled; with device and pinned memory it does not wait. */
GPUCTX_API gpuctx_status gpuctx_copy(gpuctx *ctx, void *dst, const void *src, size_t bytes);

GPUCTX_END_DECLS

#endif
