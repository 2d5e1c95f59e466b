#include "order/access.h"

#include "base/lock.h"

#include "context/streams.h"
#include "op/uses.h"
#include "order/objects.h"
#include "order/turns.h"

#include <gpuctx/order.h>
#include <stdlib.h>

enum { PRUNE_FROM = 32, MOST_INTENTS = 65536 };

/* One context's access to one object: open until it has a fence. */
typedef struct gx_access {
    gx_link link;
    struct gx_access *next_of_context;
    gx_object *object;
    bool writes;
    pthread_t thread;
    gx_id stream, capture;
    gx_fence *fence;
} access;

/* Never held across a driver call that queues work. Taking all of an op's objects under one lock
 * is what rules out deadlock. */
static gx_lock lock = GX_LOCK(GX_RANK_FEATURE);

#define ACCESS_OF(each) GX_CONTAINER(each, access, link)

static void drop(access *gone)
{
    gx_list_remove(&gone->link);
    gx_fence_drop(gone->fence);
    free(gone);
}

static void forget(gx_object *object)
{
    GX_LIST_FOR_EACH (link, &object->accesses)
        drop(ACCESS_OF(link));
    gx_object_remove(object);
}

void gx_accesses_stop(void)
{
    GX_LOCKED(&lock);
    gx_objects_clear(forget);
}

/* An open access that these must wait for: any, or one of that thread. */
static const access *open_conflict(const gx_turn *turn, const pthread_t *thread)
{
    for (size_t i = 0; i < turn->count; i++) {
        gx_object *object = gx_object_find(turn->intents[i].object);
        if (!object)
            continue;
        GX_LIST_FOR_EACH (link, &object->accesses) {
            const access *other = ACCESS_OF(link);
            if (!other->fence && (other->writes || turn->intents[i].access != GPUCTX_READ) &&
                (!thread || pthread_equal(other->thread, *thread)))
                return other;
        }
    }
    return NULL;
}

static bool waits_for_this_thread(const gx_turn *turn)
{
    return open_conflict(turn, &(pthread_t){pthread_self()}) != NULL;
}

static void withdraw(gpuctx *ctx)
{
    while (ctx->accesses.open) {
        access *open = ctx->accesses.open;
        gx_object *object = open->object;
        ctx->accesses.open = open->next_of_context;
        drop(open);
        if (gx_list_empty(&object->accesses))
            gx_object_remove(object);
    }
    ctx->accesses.begun = false;
    gx_turns_wake();
}

void gx_access_abandon(gpuctx *ctx)
{
    if (!ctx->accesses.begun)
        return;
    GX_LOCKED(&lock);
    withdraw(ctx);
}

/* Gathers the fences that the new access must come after. Those of another capture mark no work. */
static gpuctx_status gather(const access *mine, gx_dependency **waits)
{
    GX_LIST_FOR_EACH (link, &mine->object->accesses) {
        const access *other = ACCESS_OF(link);
        if (other->fence && (other->writes || mine->writes) && other->stream != mine->stream &&
            (!other->capture || other->capture == mine->capture))
            GX_TRY(gx_dependencies_push(waits, gx_on_fence(gx_fence_share(other->fence))));
    }
    return GPUCTX_OK;
}

static gpuctx_status open_one(gpuctx *ctx, access model, gpuctx_intent intent,
                              gx_dependency **waits)
{
    access *mine = malloc(sizeof *mine);
    if (!mine || !(model.object = gx_object_need(intent.object))) {
        free(mine);
        return gx_fail_host_memory();
    }
    *mine = model;
    mine->writes = intent.access != GPUCTX_READ;
    mine->next_of_context = ctx->accesses.open;
    ctx->accesses.open = mine;
    gx_list_append(&mine->object->accesses, &mine->link);
    return gather(mine, waits);
}

/* The lock is held. */
static gpuctx_status await_turn(size_t count, const gpuctx_intent *intents)
{
    gx_turn turn __attribute__((cleanup(gx_turn_leave))) = {.count = count, .intents = intents};
    const access *own = open_conflict(&turn, &(pthread_t){pthread_self()});
    if (own)
        return gx_fail(GPUCTX_ERR_STATE,
                       "this thread has begun a conflicting access to %p on "
                       "another context; end that first",
                       own->object->key);
    while (open_conflict(&turn, NULL) || gx_turn_must_give_way(&turn, waits_for_this_thread))
        gx_turn_wait(&turn, &lock);
    return GPUCTX_OK;
}

static gpuctx_status open_all(gpuctx *ctx, access model, size_t count, const gpuctx_intent *intents,
                              gx_dependency **waits)
{
    GX_LOCKED(&lock);
    GX_TRY(await_turn(count, intents));
    ctx->accesses.begun = true;
    for (size_t i = 0; i < count; i++)
        GX_TRY(open_one(ctx, model, intents[i], waits));
    return GPUCTX_OK;
}

static gpuctx_status order_after(gpuctx *ctx, gx_id capture, const gx_dependency *waits)
{
    for (; waits; waits = waits->next) {
        gx_fence *fence = waits->on_fence.fence;
        if (fence->capture == capture) {
            GX_TRY(gx_fence_order(fence, ctx->device, ctx->streams.handles[GPUCTX_EXEC]));
            continue;
        }
        gpuctx_status status = gx_fence_poll(fence);
        if (status == GPUCTX_NOT_READY)
            return gx_fail(GPUCTX_ERR_STATE,
                           "the context is capturing, and an access from outside "
                           "the capture is not finished; sync that context before the capture");
        GX_TRY(status);
    }
    return GPUCTX_OK;
}

static gpuctx_status check_intents(size_t count, const gpuctx_intent *intents)
{
    if (count > MOST_INTENTS)
        return gx_fail(GPUCTX_ERR_INVALID, "`count` is %zu; an op has at most %d intents", count,
                       MOST_INTENTS);
    GX_REQUIRE(intents || !count);
    for (size_t i = 0; i < count; i++) {
        GX_REQUIRE(intents[i].object);
        if (intents[i].access < GPUCTX_READ || intents[i].access > GPUCTX_READ_WRITE)
            return gx_fail(GPUCTX_ERR_INVALID,
                           "intents[%zu].access is %d, which is not a gpuctx_access", i,
                           (int)intents[i].access);
    }
    return GPUCTX_OK;
}

gpuctx_status gpuctx_access_begin(gpuctx *ctx, size_t count, const gpuctx_intent *intents)
{
    GX_CONTEXT_CALL(ctx);
    GX_TRY(check_intents(count, intents));
    if (ctx->accesses.begun)
        return gx_fail(GPUCTX_ERR_STATE,
                       "the context has already begun an access; declare all of an "
                       "op's objects in one call");
    gpuctx_stream stream = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    access model = {.thread = pthread_self(),
                    .stream = ctx->streams.shares[GPUCTX_EXEC].owned->stream->serial};
    GX_TRY(gx_stream_capture(ctx->device, stream, &model.capture));
    for (size_t i = 0; i < count; i++)
        GX_TRY(gx_context_uses(ctx, intents[i].object));
    gx_dependency *waits = NULL;
    gpuctx_status status = open_all(ctx, model, count, intents, &waits);
    if (status == GPUCTX_OK)
        status = order_after(ctx, model.capture, waits);
    gx_dependencies_drop(waits);
    if (status != GPUCTX_OK)
        gx_access_abandon(ctx);
    return status;
}

/* Whether whoever waits for `mine` need not wait for `other` too. Work in a capture has not run, so
 * it replaces no real access; real work makes those of captures moot. */
static bool supersedes(const access *mine, const access *other)
{
    if (other->capture != mine->capture)
        return other->capture && mine->writes && !mine->capture;
    return mine->writes || (!other->writes && other->stream == mine->stream);
}

static void close_one(access *mine, gx_fence *fence)
{
    size_t seen = 0;
    GX_LIST_FOR_EACH (link, &mine->object->accesses) {
        access *other = ACCESS_OF(link);
        if (other->fence &&
            (supersedes(mine, other) ||
             (++seen > PRUNE_FROM && (other->capture ? other->capture != mine->capture
                                                     : gx_fence_poll(other->fence) == GPUCTX_OK))))
            drop(other);
    }
    mine->fence = gx_fence_share(fence);
    mine->capture = fence->capture;
}

gpuctx_status gpuctx_access_end(gpuctx *ctx)
{
    GX_PASSIVE_CALL();
    gpuctx_status status = gx_context_enter(&gx_this_call, ctx);
    /* Others may be waiting for this end, and must hear of the fault themselves. */
    if (status == GPUCTX_ERR_DEVICE_LOST)
        gx_access_abandon(ctx);
    GX_TRY(status);
    if (!ctx->accesses.begun)
        return gx_fail(GPUCTX_ERR_STATE, "the context has not begun an access");
    gpuctx_stream stream = NULL;
    gx_id capture = 0;
    gx_fence *fence = NULL;
    GX_TRY(gx_context_stream(ctx, GPUCTX_EXEC, &stream));
    GX_TRY(gx_stream_capture(ctx->device, stream, &capture));
    GX_TRY(gx_fence_record(ctx->device, stream, &fence));
    fence->capture = capture;
    {
        GX_LOCKED(&lock);
        for (access *next, *open = ctx->accesses.open; open; open = next) {
            next = open->next_of_context;
            close_one(open, fence);
        }
        ctx->accesses.open = NULL;
        withdraw(ctx);
    }
    gx_fence_drop(fence);
    return GPUCTX_OK;
}

gpuctx_status gpuctx_access_forget(const void *object)
{
    GX_LIBRARY_CALL();
    GX_REQUIRE(object);
    GX_LOCKED(&lock);
    if (open_conflict(&(gx_turn){.count = 1, .intents = &(gpuctx_intent){object, GPUCTX_WRITE}},
                      NULL))
        return gx_fail(GPUCTX_ERR_STATE, "a context has begun an access to %p; end that first",
                       object);
    gx_object *found = gx_object_find(object);
    if (found)
        forget(found);
    return GPUCTX_OK;
}
