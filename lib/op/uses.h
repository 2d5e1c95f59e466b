/* Telling a block of the streams that use it, so that its reuse waits for them. */
#ifndef GX_OP_USES_H
#define GX_OP_USES_H

#include "context/context.h"

#include <gpuctx/memory.h>

/* gx_caller_stream for a call on a block. A default stream is the current device's, or the block's
 * on a thread that has none. Where those differ the caller may mean either, so the block is told of
 * its own device's here. */
gpuctx_status gx_stream_of_user(gx_block *block, gpuctx_use use, gpuctx_stream *stream,
                                gx_device **device);

/* gpuctx_record_use with GPUCTX_USE_QUEUED, for a stream that has been admitted. */
gpuctx_status gx_record_use(gx_device *device, gpuctx_stream stream, const void *ptr);

/* If `ptr` lies in a live block, that waits for the context's exec stream too once it is freed. */
gpuctx_status gx_context_uses(gpuctx *ctx, const void *ptr);

/* So that its next gpuctx_record_user tells each block anew. */
void gx_context_forget_uses(gpuctx *ctx);

#endif
