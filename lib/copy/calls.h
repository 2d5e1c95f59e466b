/* How this layer's calls begin, and how they give blocks back. */
#ifndef GX_COPY_CALLS_H
#define GX_COPY_CALLS_H

#include "context/context.h"

/* Frees a device or pinned block after the work queued on `ctx`, or at once if that is NULL. It
 * cannot fail. A NULL block does nothing. */
void gx_block_give_back(gpuctx *ctx, void *block);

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
