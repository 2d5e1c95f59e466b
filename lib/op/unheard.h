/* Errors that outlast their context, until a copy from its blocks reports them. */
#ifndef GX_OP_UNHEARD_H
#define GX_OP_UNHEARD_H

#include "context/context.h"

/* For a context that ends, and whose work is done. An error that no block is left to report is
 * printed, an earlier context's too. */
void gx_unheard_keep(gpuctx *ctx);

/* For one that is released, which drops what its ops have raised. */
void gx_unheard_print_raised(gpuctx *ctx);

/* Reports, once, an error of the context that allocated the block around `ptr`. */
gpuctx_status gx_unheard_report(const void *ptr);

/* At a shutdown, and at exit. */
void gx_unheard_print_all(void);

#endif
