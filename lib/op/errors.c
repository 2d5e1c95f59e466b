#include "op/errors.h"

#include "base/lock.h"
#include "base/wait.h"
#include "burst/burst.h"
#include "context/blocks.h"
#include "context/capture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EMPTY, BEING_WRITTEN, RAISED };
enum { WRITER_GRACE_NS = 100000000 };

typedef struct gx_watch {
    struct gx_watch *next;
    gx_owned *errors;
} watch;

/* Kernels keep what they know of a slot by the round in its `code`: see device.cuh. That changes in
 * one store with the state, or one could take the old error for the new round's. */
static void make_empty(gpuctx_error_slot *slot)
{
    typedef uint64_t __attribute__((may_alias)) state_and_code;
    static _Atomic uint32_t rounds;
    const state_and_code round = ++rounds & INT32_MAX;
    __atomic_store_n((state_and_code *)slot, round << 32 | EMPTY, __ATOMIC_RELEASE);
}

static gpuctx_status new_slot(gpuctx *ctx, gx_owned **owned)
{
    GX_TRY(gx_context_allocate_owned(ctx, true, sizeof(gpuctx_error_slot), owned));
    memset((*owned)->handle, 0, sizeof(gpuctx_error_slot));
    make_empty((*owned)->handle);
    return GPUCTX_OK;
}

/* Children on other threads may be doing the same, and the first one wins. */
static gpuctx_status make_slot(gpuctx *ctx, gpuctx *root)
{
    gx_owned *before = root->error_slot;
    gx_owned *made = NULL;
    GX_TRY(new_slot(ctx, &made));
    if (!gx_live_error_slot(root) &&
        atomic_compare_exchange_strong(&root->error_slot, &before, made))
        made = before;
    gx_owned_drop(made);
    return GPUCTX_OK;
}

/* The capture that `ctx`, or the context that forked it, began with gpuctx_graph_begin. Only such a
 * graph has its own slot: we never see the launch of any other. */
static gx_capture *our_capture(gpuctx *ctx, const gx_graph_memory *graph)
{
    for (; graph && ctx; ctx = ctx->parent)
        if (ctx->capture.begun_here && ctx->capture.graph &&
            ctx->capture.graph->capture == graph->capture)
            return &ctx->capture;
    return NULL;
}

static gpuctx_status graph_slot(gpuctx *ctx, gx_capture *capture, gpuctx_error_slot **slot)
{
    if (!capture->errors) {
        gx_owned *made = NULL;
        gx_owned *none = NULL;
        GX_TRY(new_slot(ctx, &made));
        gpuctx_status status = gx_keep_for_graph(capture->graph, made);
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
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_context_graph(ctx, &graph));
    gx_capture *capture = our_capture(ctx, graph);
    if (capture)
        return graph_slot(ctx, capture, slot);
    gx_owned *owned = NULL;
    while (!(owned = gx_live_error_slot(root)))
        GX_TRY(make_slot(ctx, root));
    if (graph && !ctx->capture.keeps_errors) {
        GX_TRY(gx_keep_for_graph(graph, owned));
        ctx->capture.keeps_errors = true;
    }
    *slot = owned->handle;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_raise(gpuctx_error_slot *slot, int code, const char *message)
{
    GX_PLAIN_CALL();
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
static uint32_t settled_state(const gpuctx_error_slot *slot, uint64_t grace_ns)
{
    uint32_t state = __atomic_load_n(&slot->state, __ATOMIC_ACQUIRE);
    if (state != BEING_WRITTEN)
        return state;
    uint64_t start = gx_now_ns();
    for (uint64_t waited = 0; state == BEING_WRITTEN && waited < grace_ns;
         waited = gx_now_ns() - start) {
        gx_pause(waited);
        state = __atomic_load_n(&slot->state, __ATOMIC_ACQUIRE);
    }
    return state;
}

static gpuctx_status take_error(const gx_owned *owned, uint64_t grace_ns)
{
    static gx_lock readers = GX_LOCK(GX_RANK_LEAF);
    gpuctx_error_slot *slot = owned ? owned->handle : NULL;
    if (gx_likely(!slot || settled_state(slot, grace_ns) != RAISED))
        return GPUCTX_OK;
    /* Not an atomic claim on `state`: a kernel's atomics need not be atomic for the host. */
    GX_LOCKED(&readers);
    if (__atomic_load_n(&slot->state, __ATOMIC_ACQUIRE) != RAISED)
        return GPUCTX_OK;
    gx_error_set(slot->code, "an op raised error %d: %.*s", slot->code, GPUCTX_MAX_ERROR_MESSAGE,
                 slot->message);
    make_empty(slot);
    return GPUCTX_ERR_KERNEL;
}

static gpuctx_status take_any_error(gpuctx *ctx, uint64_t grace_ns)
{
    GX_TRY(gx_burst_flush(ctx));
    GX_TRY(take_error(gx_live_error_slot(ctx), grace_ns));
    for (const watch *each = ctx->watched.first; each; each = each->next)
        GX_TRY(take_error(each->errors, grace_ns));
    return GPUCTX_OK;
}

gpuctx_status gx_context_take_op_error(gpuctx *ctx)
{
    return take_any_error(ctx, WRITER_GRACE_NS);
}

gpuctx_status gpuctx_errors_poll(gpuctx *ctx)
{
    GX_CONTEXT_CALL(ctx);
    return take_any_error(ctx, 0);
}

static void drop_watch(watch **link)
{
    watch *gone = *link;
    *link = gone->next;
    gx_owned_drop(gone->errors);
    free(gone);
}

/* Also lets go of graphs that ended without an error, for a context that never syncs. */
static bool watches(gpuctx *ctx, const gx_owned *errors)
{
    bool found = false;
    for (watch **link = &ctx->watched.first; *link;) {
        const gx_owned *each = (*link)->errors;
        found |= each == errors;
        if (each != errors && each->references == 1 && settled_state(each->handle, 0) == EMPTY)
            drop_watch(link);
        else
            link = &(*link)->next;
    }
    return found;
}

gpuctx_status gx_errors_watch(gpuctx *ctx, gx_owned *errors)
{
    if (!errors || watches(ctx, errors))
        return GPUCTX_OK;
    watch *added = malloc(sizeof *added);
    if (!added)
        return gx_fail_host_memory();
    *added = (watch){ctx->watched.first, gx_owned_share(errors)};
    ctx->watched.first = added;
    return GPUCTX_OK;
}

void gx_errors_hand_over(gpuctx *parent, gpuctx *child)
{
    for (watch *first; (first = child->watched.first);) {
        if (watches(parent, first->errors)) {
            drop_watch(&child->watched.first);
            continue;
        }
        child->watched.first = first->next;
        first->next = parent->watched.first;
        parent->watched.first = first;
    }
}

void gx_watched_errors_release(gx_watched_errors *watched, bool discard)
{
    GX_KEEP_ERROR();
    for (; watched->first; drop_watch(&watched->first))
        if (discard)
            (void)take_error(watched->first->errors, WRITER_GRACE_NS);
}
