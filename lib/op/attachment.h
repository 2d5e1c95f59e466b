/* Objects that travel with a context's exec stream. */
#ifndef GX_OP_ATTACHMENT_H
#define GX_OP_ATTACHMENT_H

#include "context/context.h"

/* gpuctx_attachment, but it starts no held launches. The context has its exec stream. */
gpuctx_status gx_attachment_of(gpuctx *ctx, const gpuctx_attachment_type *type, void **object);

#endif
