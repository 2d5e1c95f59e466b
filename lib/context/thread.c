#include "context/thread.h"

#include "base/lifecycle.h"
#include "context/affinity.h"
#include "device/witness.h"
#include "heap/heaps.h"
#include "stores/seats.h"

#include <gpuctx/devices.h>
#include <stdlib.h>

GX_THREAD_LOCAL gx_thread *gx_this_thread;

/* The second is apart from the thread's record, because a host function's thread may need it, and
 * may end during a shutdown. A context that another key's destructor makes sets the first again,
 * and so is released too, unless that is in the last of the PTHREAD_DESTRUCTOR_ITERATIONS. */
static pthread_key_t exit_key, next_home_key;
static bool have_keys;

void gx_thread_end(gx_thread *thread)
{
    for (int i = 0; i < GX_MAX_DEVICES; i++)
        gx_cache_drop(thread->pinned[i]);
    gx_seats_leave();
    gx_witnesses_leave();
    gx_this_thread = NULL;
    (void)pthread_setspecific(exit_key, NULL);
    free(thread);
}

static void close_next_home(void *home)
{
    if (gx_process_usable())
        gx_home_close(home);
}

static void create_keys(void)
{
    have_keys = pthread_key_create(&exit_key, gx_lifecycle.thread_exits) == 0 &&
                pthread_key_create(&next_home_key, close_next_home) == 0;
}

static gpuctx_status need_keys(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_keys);
    return have_keys ? GPUCTX_OK
                     : gx_fail(GPUCTX_ERR_NO_MEMORY, "the process has no pthread key left");
}

gpuctx_status gx_thread_next_home(gx_id *id)
{
    GX_TRY(need_keys());
    gx_home *home = pthread_getspecific(next_home_key);
    if (!home && (!(home = gx_home_open()) || pthread_setspecific(next_home_key, home) != 0)) {
        gx_home_close(home);
        return gx_fail_host_memory();
    }
    *id = home->by_id.id;
    return GPUCTX_OK;
}

static void move_into_next_home(gpuctx *made)
{
    gx_home *home = pthread_getspecific(next_home_key);
    if (!home)
        return;
    (void)pthread_setspecific(next_home_key, NULL);
    made->streams.home = home;
    made->streams.home_id = home->by_id.id;
}

gpuctx_status gx_thread_need(gx_thread **thread)
{
    *thread = gx_this_thread;
    if (*thread)
        return GPUCTX_OK;
    GX_TRY(need_keys());
    gx_thread *made = calloc(1, sizeof *made);
    if (!made || pthread_setspecific(exit_key, made) != 0) {
        free(made);
        return gx_fail_host_memory();
    }
    *thread = gx_this_thread = made;
    return GPUCTX_OK;
}

static void drop_dead_caches(gx_thread *thread)
{
    thread->recent_pinned = NULL;
    for (int i = 0; i < GX_MAX_DEVICES; i++)
        if (thread->pinned[i] && !thread->pinned[i]->store.attached) {
            gx_cache_drop(thread->pinned[i]);
            thread->pinned[i] = NULL;
        }
}

gpuctx_status gx_thread_pinned_cache(gx_device *device, gx_cache **cache)
{
    gx_thread *thread = NULL;
    GX_TRY(gx_thread_need(&thread));
    uint64_t epoch = gx_epoch_now();
    if (thread->pinned_epoch != epoch)
        drop_dead_caches(thread);
    thread->pinned_epoch = gx_debug || gx_tracing ? 0 : epoch;
    gx_cache **own = &thread->pinned[device->index];
    if (!*own) {
        gx_heap *heap = NULL;
        GX_TRY(gx_heap_of(device, true, &heap));
        GX_TRY(gx_cache_create(heap, NULL, 0, 0, own));
    }
    *cache = thread->recent_pinned = *own;
    return GPUCTX_OK;
}

static gpuctx_status make_current(gx_device *device)
{
    return gx_check(device, gx_driver.context_set_current(device->context), "selecting it");
}

/* So that the handle of an adopted stream 0 means to the thread what it means to the context. */
static gpuctx_status make_current_for(const gpuctx *ctx)
{
    gx_driver_context green = gx_green_context_of(ctx->streams.handles[GPUCTX_EXEC]);
    return gx_check(ctx->device,
                    gx_driver.context_set_current(green ? green : ctx->device->context),
                    "selecting it");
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
    if (made_now)
        move_into_next_home(*own);
    if (placing)
        thread->placed = device;
    *ctx = thread->recent = *own;
    return GPUCTX_OK;
}

gpuctx_status gx_thread_context(gx_device *device, gpuctx **ctx)
{
    gx_thread *thread = NULL;
    GX_TRY(gx_thread_need(&thread));
    *ctx = thread->own[device->index];
    return *ctx ? GPUCTX_OK : own_context(thread, device, false, ctx);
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
    GX_NAME_CALL("gpuctx_current");
    GX_LIBRARY_CALL();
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
    gpuctx *found = gx_likely(ctx) ? gx_warm_current() : NULL;
    if (gx_unlikely(!found))
        return current_slowly(ctx);
    *ctx = found;
    return GPUCTX_OK;
}

gpuctx_status gpuctx_find_current(gpuctx **ctx)
{
    GX_PASSIVE_CALL();
    GX_REQUIRE(ctx);
    const gx_thread *thread = gx_this_call.counter ? gx_this_thread : NULL;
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
    GX_PASSIVE_CALL();
    gx_thread *thread = gx_this_thread;
    if (!ctx) {
        if (thread && thread->bound)
            gx_thread_unbind(thread->bound);
        return GPUCTX_OK;
    }
    GX_TRY(gx_context_check(ctx, "ctx"));
    GX_TRY(gx_thread_need(&thread));
    gx_thread *user = NULL;
    if (!atomic_compare_exchange_strong(&ctx->thread, &user, thread) && user != thread)
        return refuse_elsewhere(ctx);
    gpuctx_status status = gx_context_is_alive(ctx) ? GPUCTX_OK : gx_context_revive(ctx);
    if (status == GPUCTX_OK)
        status = make_current_for(ctx);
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
