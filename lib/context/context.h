/* Making and ending contexts, and entering calls on them. */
#ifndef GX_CONTEXT_CONTEXT_H
#define GX_CONTEXT_CONTEXT_H

#include "context/state.h"
#include "device/guard.h"
#include "device/runtime.h"

extern gx_lock gx_contexts_lock;
extern gx_link gx_contexts;

/* The device must be open. */
gpuctx_status gx_context_create(gx_device *device, gx_role role, gpuctx **ctx);

/* For one whose parts are empty. */
void gx_context_end(gpuctx *ctx);

void gx_context_set_label(gpuctx *ctx, const char *label);

/* Refuses a NULL, destroyed or released-child handle. */
gpuctx_status gx_context_check(const gpuctx *ctx, const char *name);

/* Opens the device, drops what a reset has killed, and makes the context warm. */
gpuctx_status gx_context_revive(gpuctx *ctx);

/* Each follows GX_PASSIVE_CALL. The first checks the context, revives it if need be, and answers
 * for its lanes. */
gpuctx_status gx_context_enter(gx_call *call, gpuctx *ctx);

/* This one leaves the device unopened, and accepts a lost one: for queries and for release. */
gpuctx_status gx_context_enter_passively(gx_call *call, gpuctx *ctx);

/* For ending an object with a context or with none. On a lost device, where queued work will not
 * run, `ctx` becomes NULL. */
gpuctx_status gx_context_enter_if_any(gx_call *call, gpuctx **ctx);

/* Begins a public call that names a context. Calls may nest. */
#define GX_CONTEXT_CALL(ctx)                                                                       \
    GX_PASSIVE_CALL();                                                                             \
    GX_TRY(gx_context_enter(&gx_this_call, (ctx)))

#endif
