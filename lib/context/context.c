#include "context/context.h"

#include "base/lifecycle.h"
#include "base/lock.h"
#include "base/trace.h"
#include "heap/graph_memory.h"

#include <stdlib.h>
#include <string.h>

enum { STATIC_SHELLS = 256 };

gx_lock gx_contexts_lock = GX_LOCK(GX_RANK_INNER_FEATURE);
gx_link gx_contexts = {&gx_contexts, &gx_contexts};

/* A context's memory is never freed, and is reused as late as possible, so that a stale handle gets
 * an error. Debug mode never reuses it. */
static gpuctx static_shells[STATIC_SHELLS];
static size_t static_shells_used;
static gx_link dead = {&dead, &dead};
static uint32_t last_serial;

static gpuctx *take_shell(void)
{
    if (static_shells_used < STATIC_SHELLS)
        return &static_shells[static_shells_used++];
    if (gx_list_empty(&dead) || gx_debug)
        return aligned_alloc(_Alignof(gpuctx), sizeof(gpuctx));
    gpuctx *ctx = GX_CONTAINER(dead.next, gpuctx, link);
    gx_list_remove(&ctx->link);
    return ctx;
}

gpuctx_status gx_context_create(gx_device *device, gx_role role, gpuctx **ctx)
{
    GX_LOCKED(&gx_contexts_lock);
    gpuctx *made = take_shell();
    if (!made)
        return gx_fail_host_memory();
    memset(made, 0, sizeof *made);
    made->device = device;
    made->serial = ++last_serial ? last_serial : ++last_serial;
    /* So that one context's token means nothing to the next user of its slots. */
    made->last_tag = made->serial * 0x9e3779b9U;
    made->generation = device->generation;
    made->role = role;
    gx_biased_init(&made->constants_lock, true);
    gx_list_init(&made->deferrals);
    gx_list_init(&made->children);
    gx_list_init(&made->idle_children);
    gx_list_init(&made->sibling);
    gx_list_append(&gx_contexts, &made->link);
    device->contexts++;
    *ctx = made;
    return GPUCTX_OK;
}

void gx_context_end(gpuctx *ctx)
{
    GX_ASSERT(!ctx->stores.cache && gx_list_empty(&ctx->deferrals) &&
              gx_list_empty(&ctx->children));
    if (gx_tracing)
        gx_trace_context_end(ctx->serial);
    gx_home_close(ctx->streams.home);
    ctx->streams.home = NULL;
    gx_list_remove(&ctx->sibling);
    ctx->epoch = 0;
    GX_LOCKED(&gx_contexts_lock);
    ctx->role = GX_DEAD;
    ctx->device->contexts--;
    gx_list_remove(&ctx->link);
    gx_list_append(&dead, &ctx->link);
}

static bool exists(const gpuctx *ctx)
{
    return ctx && ctx->role != GX_DEAD && ctx->role != GX_IDLE_CHILD;
}

gpuctx_status gx_context_check(const gpuctx *ctx, const char *name)
{
    if (!ctx)
        return gx_fail(GPUCTX_ERR_INVALID, "`%s` is NULL", name);
    if (!exists(ctx))
        return gx_fail(GPUCTX_ERR_INVALID,
                       "`%s` was destroyed: by gpuctx_destroy, a join, a shutdown "
                       "or its thread's exit",
                       name);
    return GPUCTX_OK;
}

static void drop_dead_handles(gpuctx *ctx)
{
    if (ctx->generation != ctx->device->generation)
        gx_lifecycle.context_is_stale(ctx);
}

gpuctx_status gx_context_revive(gpuctx *ctx)
{
    uint64_t epoch = gx_epoch_for_warming();
    GX_TRY(gx_device_open(ctx->device));
    drop_dead_handles(ctx);
    ctx->revived = true;
    ctx->driver_context = ctx->device->context;
    ctx->driver_id = ctx->device->context_id;
    gx_poke(ctx->epoch, gx_debug || gx_tracing || gx_context_is_asked(ctx) ? 0 : epoch);
    return GPUCTX_OK;
}

static gpuctx_status claim(gx_call *call, gpuctx *ctx)
{
    /* No context outlives a shutdown, so this also covers a library that is not running. */
    GX_TRY(gx_context_check(ctx, "ctx"));
    pthread_t other = 0;
    if (gx_debug && atomic_compare_exchange_strong(&ctx->inside, &other, pthread_self()))
        call->claimed = &ctx->inside;
    if (other && !pthread_equal(other, pthread_self()))
        return gx_fail(GPUCTX_ERR_STATE,
                       "two threads are using context %u at once; another thread is "
                       "inside a call on it",
                       ctx->serial);
    gx_call_names_context(ctx);
    return GPUCTX_OK;
}

gpuctx_status gx_context_enter(gx_call *call, gpuctx *ctx)
{
    GX_TRY(claim(call, ctx));
    if (!gx_context_is_alive(ctx))
        GX_TRY(gx_context_revive(ctx));
    gx_context_answer(ctx);
    return GPUCTX_OK;
}

gpuctx_status gx_context_enter_passively(gx_call *call, gpuctx *ctx)
{
    GX_TRY(claim(call, ctx));
    gpuctx_status status = gx_device_notice_reset(ctx->device);
    if (status != GPUCTX_OK && !ctx->device->lost)
        return status;
    drop_dead_handles(ctx);
    return GPUCTX_OK;
}

gpuctx_status gx_context_enter_if_any(gx_call *call, gpuctx **ctx)
{
    gpuctx_status status = *ctx ? gx_context_enter(call, *ctx) : GPUCTX_OK;
    if (status != GPUCTX_ERR_DEVICE_LOST)
        return status;
    *ctx = NULL;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_create(int device, gpuctx **ctx)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(ctx);
    gx_device *found = NULL;
    GX_TRY(gx_device_find_open(device, &found));
    return gx_context_create(found, GX_EXPLICIT, ctx);
}

int gpuctx_device(const gpuctx *ctx)
{
    return exists(ctx) ? ctx->device->index : -1;
}

int gpuctx_multiprocessors(const gpuctx *ctx)
{
    return exists(ctx) ? ctx->device->properties.multiprocessors : -1;
}

int gpuctx_is_initialized(const gpuctx *ctx)
{
    if (!exists(ctx) || !gx_process_usable() || !gx_device_unchanged(ctx->device, ctx->generation))
        return 0;
    bool any = ctx->streams.shares[GPUCTX_EXEC].owned || ctx->streams.shares[GPUCTX_SPECIAL].owned;
    for (size_t i = 0; i < GX_SLOTS; i++)
        any |= ctx->slots.shares[i].owned != NULL;
    return any;
}

void gx_context_set_label(gpuctx *ctx, const char *label)
{
    {
        GX_LOCKED(&gx_contexts_lock);
        memmove(ctx->label, label, strlen(label) + 1);
    }
    for (int kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        const gx_share *share = &ctx->streams.shares[kind];
        if (share->owned && share->owned->made && !share->lent)
            gx_stream_name(share->owned->stream, label);
    }
    if (gx_tracing)
        gx_trace_label(ctx->serial, label);
}

gpuctx_status gpuctx_set_label(gpuctx *ctx, const char *label)
{
    GX_CONTEXT_CALL(ctx);
    GX_REQUIRE(label);
    if (strlen(label) > GPUCTX_MAX_LABEL)
        return gx_fail(GPUCTX_ERR_INVALID, "the label has %zu bytes; at most %d fit", strlen(label),
                       GPUCTX_MAX_LABEL);
    gx_context_set_label(ctx, label);
    return GPUCTX_OK;
}
