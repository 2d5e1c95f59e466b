/* gpuctx_host_alloc and its kin. */
#ifndef GX_OP_PINNED_H
#define GX_OP_PINNED_H

#include <gpuctx/types.h>

/* As gpuctx_host_alloc, but NULL where that would wait or fail. */
void *gx_pinned_try_alloc(gpuctx *ctx, size_t bytes);

#endif
