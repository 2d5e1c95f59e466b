/* Access intents. */
#ifndef GX_ORDER_ACCESS_H
#define GX_ORDER_ACCESS_H

#include "context/context.h"

/* Withdraws the intents of a context that will not say that its work is queued. */
void gx_access_abandon(gpuctx *ctx);

/* Forgets every object. */
void gx_accesses_stop(void);

#endif
