/* The slot in which ops raise errors. */
#include "base/lock.h"
#include "base/wait.h"
#include "context/blocks.h"
#include "context/capture.h"
#include "op/results.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EMPTY, BEING_WRITTEN, RAISED };
enum { WRITER_GRACE_NS = 100000000 };

typedef struct gx_replay {
    struct gx_replay *next;
    gx_owned *errors;
} replay;

static gx_owned *live_slot(gpuctx *root)
{
    gx_owned *resource = root->errors;
    return resource && resource->generation == root->device->generation ? resource : NULL;
}

static gpuctx_status new_slot(gpuctx *ctx, gx_owned **resource)
{
    gx_owned *made = NULL;
    GX_TRY(gx_owned_create(ctx->device, &made));
    gpuctx_status status =
        gx_context_allocate_apart(ctx, true, sizeof(gpuctx_error_slot), &made->handle);
    if (status != GPUCTX_OK) {
        gx_owned_drop(made);
        return status;
    }
    made->made = true;
    made->ownership = GPUCTX_OWNED;
    memset(made->handle, 0, sizeof(gpuctx_error_slot));
    *resource = made;
    return GPUCTX_OK;
}

/* Children on other threads may be doing the same, and the first one wins. */
static gpuctx_status make_slot(gpuctx *ctx, gpuctx *root)
{
    gx_owned *before = root->errors;
    gx_owned *made = NULL;
    GX_TRY(new_slot(ctx, &made));
    if (!live_slot(root) && atomic_compare_exchange_strong(&root->errors, &before, made))
        made = before;
    gx_owned_drop(made);
    return GPUCTX_OK;
}

/* The capture that `ctx`, or the context that forked it, began with gpuctx_graph_begin. Only such a
 * graph has its own slot: we never see the launch of any other. */
static gx_capture *our_capture(gpuctx *ctx, const gx_graph_memory *scope)
{
    for (; scope && ctx; ctx = ctx->parent)
        if (ctx->has.capture.begun_here && ctx->has.capture.scope &&
            gx_graph_memory_capture(ctx->has.capture.scope) == gx_graph_memory_capture(scope))
            return &ctx->has.capture;
    return NULL;
}

static gpuctx_status graph_slot(gpuctx *ctx, gx_capture *capture, gpuctx_error_slot **slot)
{
    if (!capture->errors) {
        gx_owned *made = NULL;
        gx_owned *none = NULL;
        GX_TRY(new_slot(ctx, &made));
        gpuctx_status status = gx_graph_memory_keep(capture->scope, made);
        if (status == GPUCTX_OK)
            atomic_compare_exchange_strong(&capture->errors, &none, made);
        gx_owned_drop(made);
        GX_TRY(status);
    }
    *slot = capture->errors->handle;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_errors(gpuctx *ctx, gpuctx_error_slot **slot)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(slot);
    gpuctx *root = gx_context_root(ctx);
    gx_graph_memory *scope = NULL;
    GX_TRY(gx_context_graph(ctx, &scope));
    gx_capture *capture = our_capture(ctx, scope);
    if (capture)
        return graph_slot(ctx, capture, slot);
    gx_owned *resource = NULL;
    while (!(resource = live_slot(root)))
        GX_TRY(make_slot(ctx, root));
    if (scope && !ctx->has.capture.keeps_errors) {
        GX_TRY(gx_graph_memory_keep(scope, resource));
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

static gpuctx_status take_error(const gx_owned *resource)
{
    static pthread_mutex_t readers = PTHREAD_MUTEX_INITIALIZER;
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

gpuctx_status gx_context_take_op_error(gpuctx *ctx)
{
    GX_TRY(take_error(live_slot(gx_context_root(ctx))));
    for (const replay *each = ctx->has.replays; each; each = each->next)
        GX_TRY(take_error(each->errors));
    return GPUCTX_OK;
}

static void drop_replay(replay **link)
{
    replay *gone = *link;
    *link = gone->next;
    gx_owned_drop(gone->errors);
    free(gone);
}

/* Also lets go of graphs that ended without an error, for a context that never syncs. */
static bool watches(gpuctx *ctx, const gx_owned *errors)
{
    bool found = false;
    for (replay **link = &ctx->has.replays; *link;) {
        const gx_owned *each = (*link)->errors;
        found |= each == errors;
        if (each != errors && each->references == 1 && settled_state(each->handle) == EMPTY)
            drop_replay(link);
        else
            link = &(*link)->next;
    }
    return found;
}

gpuctx_status gx_replays_watch(gpuctx *ctx, gx_owned *errors)
{
    if (!errors || watches(ctx, errors))
        return GPUCTX_OK;
    replay *added = malloc(sizeof *added);
    if (!added)
        return gx_fail_host_memory();
    *added = (replay){ctx->has.replays, gx_owned_share(errors)};
    ctx->has.replays = added;
    return GPUCTX_OK;
}

void gx_replays_hand_over(gpuctx *parent, gpuctx *child)
{
    for (replay *first; (first = child->has.replays);) {
        if (watches(parent, first->errors)) {
            drop_replay(&child->has.replays);
            continue;
        }
        child->has.replays = first->next;
        first->next = parent->has.replays;
        parent->has.replays = first;
    }
}

void gx_replays_forget(gpuctx *ctx, bool discard)
{
    while (ctx->has.replays) {
        if (discard) {
            GX_KEEP_ERROR();
            (void)take_error(ctx->has.replays->errors);
        }
        drop_replay(&ctx->has.replays);
    }
}
