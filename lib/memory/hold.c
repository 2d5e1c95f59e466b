#include "memory/hold.h"

#include "base/wait.h"
#include "device/guard.h"
#include "memory/scope.h"

#include <stdlib.h>

enum { LOCKS = 61, PRUNE_FROM = 16 };

static pthread_mutex_t locks[LOCKS];

static void init_locks(void)
{
    for (size_t i = 0; i < LOCKS; i++)
        pthread_mutex_init(&locks[i], NULL);
}

pthread_mutex_t *gx_block_holds_lock(const gx_block *block)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_locks);
    return &locks[(uintptr_t)block / sizeof *block % LOCKS];
}

gx_hold **gx_block_holds(gx_block *block)
{
    if (!(block->owner & GX_HAS_HOLDS)) {
        block->holds = NULL;
        block->owner |= GX_HAS_HOLDS;
    }
    return &block->holds;
}

static void let_go(const gx_hold *hold)
{
    gx_fence_drop(hold->fence);
    gx_scope_drop(hold->scope);
}

void gx_holds_drop(gx_hold *list)
{
    for (gx_hold *next; list; list = next) {
        next = list->next;
        let_go(list);
        free(list);
    }
}

static bool is_over(const gx_hold *hold)
{
    return hold->fence ? gx_fence_poll(hold->fence) == GPUCTX_OK
                       : hold->scope && gx_scope_ended(hold->scope);
}

static void prune(gx_hold **list)
{
    while (*list) {
        gx_hold *hold = *list;
        if (!is_over(hold)) {
            list = &hold->next;
            continue;
        }
        *list = hold->next;
        let_go(hold);
        free(hold);
    }
}

static bool same_subject(const gx_hold *a, const gx_hold *b)
{
    if (a->scope || b->scope)
        return a->scope == b->scope;
    if (a->fence || b->fence)
        return a->stream_id && a->stream_id == b->stream_id;
    return a->lent == b->lent && a->device == b->device && a->generation == b->generation;
}

gpuctx_status gx_holds_push(gx_hold **list, gx_hold hold)
{
    gx_hold *added = malloc(sizeof *added);
    if (!added) {
        let_go(&hold);
        return gx_fail_host_memory();
    }
    *added = hold;
    added->next = *list;
    *list = added;
    return GPUCTX_OK;
}

gpuctx_status gx_holds_add(gx_hold **list, gx_hold hold)
{
    size_t length = 0;
    for (gx_hold *each = *list; each; each = each->next, length++) {
        if (!same_subject(each, &hold))
            continue;
        let_go(each);
        hold.next = each->next;
        hold.born_there |= each->born_there;
        hold.used_there |= each->used_there;
        *each = hold;
        return GPUCTX_OK;
    }
    if (length >= PRUNE_FROM)
        prune(list);
    return gx_holds_push(list, hold);
}

gpuctx_status gx_holds_add_stream(gx_hold **list, gx_device *device, gpuctx_stream stream)
{
    GX_ON_DEVICE(device);
    gx_hold hold = {.used_there = true};
    GX_TRY(gx_scope_of(device, stream, &hold.scope));
    if (hold.scope) {
        gx_scope_share(hold.scope);
    } else {
        if (*list)
            GX_TRY(gx_check(device, gx_driver.stream_id(stream, &hold.stream_id),
                            "examining the stream"));
        GX_TRY(gx_fence_record(device, stream, &hold.fence));
    }
    return gx_holds_add(list, hold);
}

/* Its owner may begin a capture at any moment, which asking for its id would break. */
static gpuctx_status add_lent_stream(gx_hold **list, gx_device *device, gpuctx_stream stream)
{
    gx_hold hold = {.used_there = true};
    gpuctx_status status;
    while ((status = gx_fence_record_uncaptured(device, stream, &hold.fence)) == GPUCTX_NOT_READY) {
        GX_TRY(gx_scope_of(device, stream, &hold.scope));
        if (hold.scope) {
            gx_scope_share(hold.scope);
            return gx_holds_add(list, hold);
        }
    }
    GX_TRY(status);
    return gx_holds_push(list, hold);
}

gpuctx_status gx_holds_fence_lent(gx_hold **list)
{
    /* Adding may prune the list, so the new holds are gathered beside it. */
    gx_hold *added = NULL;
    gpuctx_status status = GPUCTX_OK;
    for (; *list && status == GPUCTX_OK; list = &(*list)->next) {
        const gx_hold *each = *list;
        if (each->lent && !each->device->lost &&
            gx_device_unchanged(each->device, each->generation))
            status = add_lent_stream(&added, each->device, each->lent);
    }
    if (status == GPUCTX_OK)
        *list = added;
    else
        gx_holds_drop(added);
    return status;
}

gpuctx_status gx_holds_poll(const gx_hold *list)
{
    for (; list; list = list->next)
        if (list->fence)
            GX_TRY(gx_fence_poll(list->fence));
    return GPUCTX_OK;
}

gpuctx_status gx_holds_wait(const gx_hold *list)
{
    uint64_t start = gx_now_ns();
    gpuctx_status status;
    while ((status = gx_holds_poll(list)) == GPUCTX_NOT_READY)
        gx_pause(gx_now_ns() - start);
    return status;
}
