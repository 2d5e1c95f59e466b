/* Mark, push and pop. */
#ifndef GX_OP_TEMPORARIES_H
#define GX_OP_TEMPORARIES_H

#include "context/context.h"

void gx_temporaries_pop_all(gpuctx *ctx);

/* The streams are idle or dead. */
void gx_temporaries_release(gx_temporaries *temporaries, bool handles_alive);

#endif
