#include "context/defer.h"

#include "context/capture.h"

#include <stdlib.h>

typedef struct gx_deferred {
    struct gx_deferred *next;
    gx_dependency *fences;
    bool fenced;
    void (*release)(void *arg);
    void *arg;
} deferred;

/* A release that waits for both the graph and the work from before its capture. */
typedef struct countdown {
    _Atomic int left;
    void (*release)(void *arg);
    void *arg;
} countdown;

static void count_down(void *arg)
{
    countdown *self = arg;
    if (--self->left)
        return;
    if (self->release)
        self->release(self->arg);
    free(self);
}

static void append(gpuctx *ctx, deferred *entry)
{
    *(ctx->has.deferred.first ? &ctx->has.deferred.last->next : &ctx->has.deferred.first) = entry;
    ctx->has.deferred.last = entry;
    ctx->has.deferred.any_unfenced |= !entry->fenced;
}

static gpuctx_status create(void (*release)(void *arg), void *arg, deferred **entry)
{
    *entry = malloc(sizeof **entry);
    if (!*entry)
        return gx_fail_host_memory();
    **entry = (deferred){.release = release, .arg = arg};
    return GPUCTX_OK;
}

static gpuctx_status fence(gpuctx *ctx, deferred *entry)
{
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        gx_dependency hold = {0};
        if (!ctx->has.handles[kind])
            continue;
        GX_TRY(gx_fence_record(ctx->device, ctx->has.handles[kind], &hold.fence));
        GX_TRY(gx_dependencies_add(&entry->fences, hold));
    }
    entry->fenced = true;
    return GPUCTX_OK;
}

void gx_defer_run_list(deferred *list)
{
    for (deferred *next; list; list = next) {
        next = list->next;
        gx_dependencies_drop(list->fences);
        list->release(list->arg);
        free(list);
    }
}

gpuctx_status gx_defer_past_capture(gpuctx *ctx, void (*release)(void *arg), void *arg)
{
    deferred *entry = NULL;
    GX_TRY(create(release, arg, &entry));
    append(ctx, entry);
    return GPUCTX_OK;
}

static gpuctx_status defer_in_capture(gpuctx *ctx, gx_graph_memory *scope,
                                      void (*release)(void *arg), void *arg)
{
    countdown *both = malloc(sizeof *both);
    if (!both)
        return gx_fail_host_memory();
    *both = (countdown){.left = 1};
    gpuctx_status status = gx_defer_past_capture(ctx, count_down, both);
    if (status != GPUCTX_OK) {
        free(both);
        return status;
    }
    GX_TRY(gx_graph_memory_on_end(scope, count_down, both));
    both->left++;
    both->release = release;
    both->arg = arg;
    return GPUCTX_OK;
}

void gx_defer_advance(gpuctx *ctx)
{
    if (ctx->has.deferred.any_unfenced) {
        for (deferred *each = ctx->has.deferred.first; each; each = each->next)
            if (!each->fenced && fence(ctx, each) != GPUCTX_OK)
                return;
        ctx->has.deferred.any_unfenced = false;
    }
    /* An entry leaves the list first, because its release may call back into this context. */
    for (deferred *first; (first = ctx->has.deferred.first) && first->fenced &&
                          gx_dependencies_poll(first->fences) == GPUCTX_OK;) {
        ctx->has.deferred.first = first->next;
        first->next = NULL;
        gx_defer_run_list(first);
    }
}

gpuctx_status gx_context_defer(gpuctx *ctx, void (*release)(void *arg), void *arg)
{
    gx_graph_memory *scope = NULL;
    GX_TRY(gx_context_graph(ctx, &scope));
    if (scope)
        return defer_in_capture(ctx, scope, release, arg);
    gx_defer_advance(ctx);
    deferred *entry = NULL;
    GX_TRY(create(release, arg, &entry));
    gpuctx_status status = fence(ctx, entry);
    if (status == GPUCTX_OK && entry->fences) {
        append(ctx, entry);
        return GPUCTX_OK;
    }
    gx_dependencies_drop(entry->fences);
    free(entry);
    if (status == GPUCTX_OK)
        release(arg);
    return status;
}

void gx_defer_run_all(gpuctx *ctx)
{
    deferred *list = ctx->has.deferred.first;
    ctx->has.deferred.first = NULL;
    gx_defer_run_list(list);
}
