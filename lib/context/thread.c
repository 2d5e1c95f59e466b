#include "context/thread.h"

#include "base/wait.h"
#include "context/affinity.h"
#include "context/capture.h"
#include "lifecycle/release.h"
#include "order/access.h"

#include <gpuctx/devices.h>
#include <stdlib.h>

GX_THREAD_LOCAL gx_thread *gx_this_thread;

static pthread_key_t exit_key;
static bool have_exit_key;

static void finish_contexts(gx_thread *thread)
{
    /* A child in its parent's capture has no work to wait for, and the capture goes on. */
    if (thread->bound && gx_context_in_parents_capture(thread->bound))
        gx_access_abandon(thread->bound);
    else if (thread->bound && thread->bound->role != GX_OF_THREAD)
        gx_context_leave_behind(thread->bound);
    if (thread->bound)
        gx_thread_unbind(thread->bound);
    /* A deleter may ask for the current context, and so make a new one. */
    for (int i = 0; i < GX_MAX_DEVICES; i++) {
        gpuctx *ctx = thread->own[i];
        if (!ctx)
            continue;
        thread->own[i] = thread->recent = NULL;
        gx_context_force_end(ctx);
        i = -1;
    }
}

void gx_thread_finish(void)
{
    gx_thread *thread = gx_this_thread;
    if (!thread)
        return;
    finish_contexts(thread);
    for (int i = 0; i < GX_MAX_DEVICES; i++)
        gx_cache_destroy(thread->pinned[i]);
    gx_this_thread = NULL;
    (void)pthread_setspecific(exit_key, NULL);
    free(thread);
}

static void at_thread_exit(void *thread)
{
    (void)thread;
    GX_NO_CANCEL();
    GX_CALL_NAMED("thread exit");
    /* In a forked child and during exit, everything is left to the system. */
    gpuctx_status status = gx_call_enter_if_running(&gx_this_call);
    if (status == GPUCTX_OK || status == GPUCTX_NOT_READY)
        gx_thread_finish();
}

static void create_exit_key(void)
{
    have_exit_key = pthread_key_create(&exit_key, at_thread_exit) == 0;
}

gpuctx_status gx_thread_need(gx_thread **thread)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    *thread = gx_this_thread;
    if (*thread)
        return GPUCTX_OK;
    pthread_once(&once, create_exit_key);
    if (!have_exit_key)
        return gx_fail(GPUCTX_ERR_NO_MEMORY, "the process has no pthread key left");
    gx_thread *made = calloc(1, sizeof *made);
    if (!made || pthread_setspecific(exit_key, made) != 0) {
        free(made);
        return gx_fail_host_memory();
    }
    *thread = gx_this_thread = made;
    return GPUCTX_OK;
}

static gpuctx_status make_current(gx_device *device)
{
    return gx_check(device, gx_driver.context_set_current(device->context), "selecting it");
}

/* With `placing`, the device becomes the thread's current one. */
static gpuctx_status own_context(gx_thread *thread, gx_device *device, bool placing, gpuctx **ctx)
{
    gpuctx **own = &thread->own[device->index];
    if (!*own)
        GX_TRY(gx_context_create(device, GX_OF_THREAD, own));
    bool made_now = !(*own)->thread;
    (*own)->thread = thread;
    gpuctx_status status = gx_context_revive(*own);
    if (status == GPUCTX_OK && placing)
        status = make_current(device);
    if (status != GPUCTX_OK) {
        if (made_now) {
            gx_context_end(*own);
            *own = NULL;
        }
        return status;
    }
    if (placing)
        thread->placed = device;
    *ctx = thread->recent = *own;
    return GPUCTX_OK;
}

static gpuctx_status place(gx_thread *thread, gpuctx **ctx)
{
    gx_device *device = thread->placed;
    if (!device || !thread->own[device->index])
        GX_TRY(gx_affinity_place(thread->own, &device));
    return own_context(thread, device, true, ctx);
}

gpuctx_status gx_thread_device(gx_device **device)
{
    GX_TRY(gx_device_current(device));
    if (*device)
        return gx_device_open(*device);
    gx_thread *thread = NULL;
    gpuctx *ctx = NULL;
    GX_TRY(gx_thread_need(&thread));
    GX_TRY(place(thread, &ctx));
    *device = ctx->device;
    return GPUCTX_OK;
}

GX_SLOW_PATH static gpuctx_status current_slowly(gpuctx **ctx)
{
    GX_CALL_NAMED("gpuctx_current");
    GX_TRY(gx_call_enter(&gx_this_call));
    GX_REQUIRE(ctx);
    gx_thread *thread = NULL;
    GX_TRY(gx_thread_need(&thread));
    if (thread->bound) {
        GX_TRY(gx_context_revive(thread->bound));
        *ctx = thread->bound;
        return GPUCTX_OK;
    }
    gx_device *device = NULL;
    GX_TRY(gx_device_current(&device));
    return device ? own_context(thread, device, false, ctx) : place(thread, ctx);
}

GX_WARM_ENTRY gpuctx_status gpuctx_current(gpuctx **ctx)
{
    const gx_thread *thread = gx_this_thread;
    if (gx_unlikely(!thread || !ctx))
        return current_slowly(ctx);
    gpuctx *found = thread->bound ? thread->bound : thread->recent;
    gx_driver_context current;
    if (gx_context_is_warm(found) &&
        (thread->bound || gx_likely(gx_driver.context_get_current(&current) == GX_SUCCESS &&
                                    current == found->driver_context))) {
        *ctx = found;
        return GPUCTX_OK;
    }
    return current_slowly(ctx);
}

gpuctx_status gpuctx_find_current(gpuctx **ctx)
{
    GX_CALL_NAMED(__func__);
    gpuctx_status status = gx_call_enter_if_running(&gx_this_call);
    if (status != GPUCTX_OK && status != GPUCTX_NOT_READY)
        return status;
    GX_REQUIRE(ctx);
    const gx_thread *thread = status == GPUCTX_OK ? gx_this_thread : NULL;
    gpuctx *found = thread ? thread->bound : NULL;
    if (thread && !found) {
        gx_device *device = NULL;
        GX_TRY(gx_device_current(&device));
        found = device ? thread->own[device->index] : NULL;
    }
    if (!found)
        return gx_fail(GPUCTX_ERR_NOT_FOUND, "this thread has no context on its device yet");
    *ctx = found;
    return GPUCTX_OK;
}

void gx_thread_unbind(gpuctx *ctx)
{
    gx_thread *thread = gx_this_thread;
    if (!thread || thread->bound != ctx)
        return;
    thread->bound = NULL;
    if (ctx->role != GX_OF_THREAD)
        ctx->thread = NULL;
}

static gpuctx_status refuse_elsewhere(const gpuctx *ctx)
{
    return gx_fail(GPUCTX_ERR_STATE, "context %u %s", ctx->serial,
                   ctx->role == GX_OF_THREAD
                       ? "is another thread's own; use gpuctx_create for one that moves"
                       : "is bound to another thread, which must unbind it first");
}

gpuctx_status gx_thread_check_not_elsewhere(const gpuctx *ctx)
{
    const gx_thread *user = ctx->thread;
    return user && user != gx_this_thread ? refuse_elsewhere(ctx) : GPUCTX_OK;
}

gpuctx_status gpuctx_bind(gpuctx *ctx)
{
    GX_CALL_NAMED(__func__);
    GX_TRY(gx_process_check());
    gx_thread *thread = gx_this_thread;
    if (!ctx) {
        if (thread && thread->bound)
            gx_thread_unbind(thread->bound);
        return GPUCTX_OK;
    }
    GX_TRY(gx_context_check(ctx, "ctx"));
    GX_TRY(gx_call_enter(&gx_this_call));
    GX_TRY(gx_thread_need(&thread));
    gx_thread *user = NULL;
    if (!atomic_compare_exchange_strong(&ctx->thread, &user, thread) && user != thread)
        return refuse_elsewhere(ctx);
    gpuctx_status status = gx_context_is_alive(ctx) ? GPUCTX_OK : gx_context_revive(ctx);
    if (status == GPUCTX_OK)
        status = make_current(ctx->device);
    if (status != GPUCTX_OK) {
        ctx->thread = user;
        return status;
    }
    if (thread->bound && thread->bound != ctx)
        gx_thread_unbind(thread->bound);
    thread->bound = ctx;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_set_device(int device)
{
    GX_LIBRARY_CALL();
    gx_device *found = NULL;
    GX_TRY(gx_device_find(device, &found));
    const gpuctx *bound = gx_this_thread ? gx_this_thread->bound : NULL;
    if (bound && bound->device != found)
        return gx_fail(GPUCTX_ERR_STATE,
                       "this thread has bound a context of device %d; unbind it first",
                       bound->device->index);
    GX_TRY(gx_device_open(found));
    return make_current(found);
}
