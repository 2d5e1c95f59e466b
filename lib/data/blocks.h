/* Giving pool blocks back where no failure could be reported, and ending objects that hold them. */
#ifndef GX_BLOCKS_H
#define GX_BLOCKS_H

#include "context/context.h"

/* These free after the work queued on `ctx`, or at once if that is NULL. NULL blocks do nothing. */
void gx_device_block_free(gpuctx *ctx, void *block);
void gx_pinned_block_free(gpuctx *ctx, void *block);

/* Never starts the library. On a lost device, where queued work will not run, `ctx` becomes NULL.
 */
gpuctx_status gx_ending_enter(gx_context_call *call, gpuctx **ctx);

/* Begins a public call that ends an object, with a context or without. */
#define GX_ENDING_CALL(ctx)                                                                        \
    GX_CONTEXT_CALL_NAMED(__func__);                                                               \
    GX_TRY(gx_ending_enter(&gx_this_call, &(ctx)))

/* Begins a public call that touches only the host's side of an object. */
#define GX_OBJECT_CALL(object)                                                                     \
    GX_NAME_CALL();                                                                                \
    GX_TRY(gx_process_check());                                                                    \
    GX_REQUIRE(object)

#endif
