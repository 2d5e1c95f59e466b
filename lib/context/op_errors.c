/* The slot in which ops raise errors. */
#include "base/lock.h"
#include "base/wait.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "context/results.h"

#include <stdio.h>
#include <string.h>

enum { EMPTY, BEING_WRITTEN, RAISED };
enum { WRITER_GRACE_NS = 100000000 };

static gx_resource *live_slot(gpuctx *root)
{
    gx_resource *resource = root->errors;
    return resource && resource->generation == root->device->generation ? resource : NULL;
}

/* Children on other threads may be doing the same, and the first one wins. */
static gpuctx_status make_slot(gpuctx *ctx, gpuctx *root)
{
    gx_resource *before = root->errors;
    gx_resource *made = NULL;
    GX_TRY(gx_resource_create(ctx->device, &made));
    gpuctx_status status =
        gx_context_allocate_apart(ctx, true, sizeof(gpuctx_error_slot), &made->handle);
    if (status == GPUCTX_OK) {
        made->made = true;
        made->ownership = GPUCTX_OWNED;
        memset(made->handle, 0, sizeof(gpuctx_error_slot));
        if (!live_slot(root) && atomic_compare_exchange_strong(&root->errors, &before, made))
            made = before;
    }
    gx_resource_drop(made);
    return status;
}

gpuctx_status gpuctx_errors(gpuctx *ctx, gpuctx_error_slot **slot)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(slot);
    gpuctx *root = gx_context_root(ctx);
    gx_scope *scope = NULL;
    GX_TRY(gx_context_scope(ctx, &scope));
    gx_resource *resource = NULL;
    while (!(resource = live_slot(root)))
        GX_TRY(make_slot(ctx, root));
    if (scope && !ctx->has.capture.keeps_errors) {
        GX_TRY(gx_scope_keep(scope, resource));
        ctx->has.capture.keeps_errors = true;
    }
    *slot = resource->handle;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_raise(gpuctx_error_slot *slot, int code, const char *message)
{
    GX_NAME_CALL();
    GX_TRY(gx_process_check());
    GX_REQUIRE(slot);
    GX_REQUIRE(message);
    uint32_t state = EMPTY;
    if (!__atomic_compare_exchange_n(&slot->state, &state, BEING_WRITTEN, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
        return GPUCTX_OK;
    slot->code = code;
    (void)snprintf(slot->message, sizeof slot->message, "%s", message);
    __atomic_store_n(&slot->state, RAISED, __ATOMIC_RELEASE);
    return GPUCTX_OK;
}

/* A second raiser returns at once, and may publish while the first is still writing. */
static uint32_t settled_state(const gpuctx_error_slot *slot)
{
    uint32_t state = __atomic_load_n(&slot->state, __ATOMIC_ACQUIRE);
    if (state != BEING_WRITTEN)
        return state;
    uint64_t start = gx_now_ns();
    for (uint64_t waited = 0; state == BEING_WRITTEN && waited < WRITER_GRACE_NS;
         waited = gx_now_ns() - start) {
        gx_pause(waited);
        state = __atomic_load_n(&slot->state, __ATOMIC_ACQUIRE);
    }
    return state;
}

gpuctx_status gx_context_take_op_error(gpuctx *ctx)
{
    static pthread_mutex_t readers = PTHREAD_MUTEX_INITIALIZER;
    const gx_resource *resource = live_slot(gx_context_root(ctx));
    gpuctx_error_slot *slot = resource ? resource->handle : NULL;
    if (gx_likely(!slot || settled_state(slot) != RAISED))
        return GPUCTX_OK;
    /* Not an atomic claim on `state`: a kernel's atomics need not be atomic for the host. */
    GX_LOCKED(&readers);
    if (__atomic_load_n(&slot->state, __ATOMIC_ACQUIRE) != RAISED)
        return GPUCTX_OK;
    gx_error_set(slot->code, "an op raised error %d: %.*s", slot->code, GPUCTX_MAX_ERROR_MESSAGE,
                 slot->message);
    __atomic_store_n(&slot->state, EMPTY, __ATOMIC_RELEASE);
    return GPUCTX_ERR_KERNEL;
}
