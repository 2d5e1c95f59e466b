#include "heap/dependency.h"

#include "base/wait.h"
#include "device/guard.h"
#include "heap/graph_memory.h"

#include <stdlib.h>

enum { LOCKS = 61, PRUNE_FROM = 16 };

static pthread_mutex_t locks[LOCKS];

static void init_locks(void)
{
    for (size_t i = 0; i < LOCKS; i++)
        pthread_mutex_init(&locks[i], NULL);
}

pthread_mutex_t *gx_block_dependencies_lock(const gx_block *block)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_locks);
    return &locks[(uintptr_t)block / sizeof *block % LOCKS];
}

gx_dependency **gx_block_dependencies(gx_block *block)
{
    if (!(block->owner & GX_HAS_DEPENDENCIES)) {
        block->holds = NULL;
        block->owner |= GX_HAS_DEPENDENCIES;
    }
    return &block->holds;
}

static void let_go(const gx_dependency *hold)
{
    gx_fence_drop(hold->fence);
    gx_graph_memory_drop(hold->scope);
}

void gx_dependencies_drop(gx_dependency *list)
{
    for (gx_dependency *next; list; list = next) {
        next = list->next;
        let_go(list);
        free(list);
    }
}

static bool is_over(const gx_dependency *hold)
{
    return hold->fence ? gx_fence_poll(hold->fence) == GPUCTX_OK
                       : hold->scope && gx_graph_memory_ended(hold->scope);
}

static void prune(gx_dependency **list)
{
    while (*list) {
        gx_dependency *hold = *list;
        if (!is_over(hold)) {
            list = &hold->next;
            continue;
        }
        *list = hold->next;
        let_go(hold);
        free(hold);
    }
}

static bool same_subject(const gx_dependency *a, const gx_dependency *b)
{
    if (a->scope || b->scope)
        return a->scope == b->scope;
    if (a->fence || b->fence)
        return a->stream_id && a->stream_id == b->stream_id;
    return a->lent == b->lent && a->device == b->device && a->generation == b->generation;
}

gpuctx_status gx_dependencies_push(gx_dependency **list, gx_dependency hold)
{
    gx_dependency *added = malloc(sizeof *added);
    if (!added) {
        let_go(&hold);
        return gx_fail_host_memory();
    }
    *added = hold;
    added->next = *list;
    *list = added;
    return GPUCTX_OK;
}

gpuctx_status gx_dependencies_add(gx_dependency **list, gx_dependency hold)
{
    size_t length = 0;
    for (gx_dependency *each = *list; each; each = each->next, length++) {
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
    return gx_dependencies_push(list, hold);
}

gpuctx_status gx_dependencies_add_stream(gx_dependency **list, gx_device *device,
                                         gpuctx_stream stream)
{
    GX_ON_DEVICE(device);
    gx_dependency hold = {.used_there = true};
    GX_TRY(gx_graph_memory_of(device, stream, &hold.scope));
    if (hold.scope) {
        gx_graph_memory_share(hold.scope);
    } else {
        if (*list)
            GX_TRY(gx_check(device, gx_driver.stream_id(stream, &hold.stream_id),
                            "examining the stream"));
        GX_TRY(gx_fence_record(device, stream, &hold.fence));
    }
    return gx_dependencies_add(list, hold);
}

/* Its owner may begin a capture at any moment, which asking for its id would break. */
static gpuctx_status add_lent_stream(gx_dependency **list, gx_device *device, gpuctx_stream stream)
{
    gx_dependency hold = {.used_there = true};
    gpuctx_status status;
    while ((status = gx_fence_record_uncaptured(device, stream, &hold.fence)) == GPUCTX_NOT_READY) {
        GX_TRY(gx_graph_memory_of(device, stream, &hold.scope));
        if (hold.scope) {
            gx_graph_memory_share(hold.scope);
            return gx_dependencies_add(list, hold);
        }
    }
    GX_TRY(status);
    return gx_dependencies_push(list, hold);
}

gpuctx_status gx_dependencies_fence_lent(gx_dependency **list)
{
    /* Adding may prune the list, so the new holds are gathered beside it. */
    gx_dependency *added = NULL;
    gpuctx_status status = GPUCTX_OK;
    for (; *list && status == GPUCTX_OK; list = &(*list)->next) {
        const gx_dependency *each = *list;
        if (each->lent && !each->device->lost &&
            gx_device_unchanged(each->device, each->generation))
            status = add_lent_stream(&added, each->device, each->lent);
    }
    if (status == GPUCTX_OK)
        *list = added;
    else
        gx_dependencies_drop(added);
    return status;
}

gpuctx_status gx_dependencies_poll(const gx_dependency *list)
{
    for (; list; list = list->next)
        if (list->fence)
            GX_TRY(gx_fence_poll(list->fence));
    return GPUCTX_OK;
}

gpuctx_status gx_dependencies_wait(const gx_dependency *list)
{
    uint64_t start = gx_now_ns();
    gpuctx_status status;
    while ((status = gx_dependencies_poll(list)) == GPUCTX_NOT_READY)
        gx_pause(gx_now_ns() - start);
    return status;
}
