#include "heap/dependency.h"

#include "device/guard.h"

#include <stdlib.h>

/* A prime number of locks spreads the blocks. Pruning polls every fence, so only a long list is
 * worth it. */
enum { LOCKS = 61, PRUNE_FROM = 16 };

static pthread_mutex_t locks[] = {[0 ... LOCKS - 1] = PTHREAD_MUTEX_INITIALIZER};

pthread_mutex_t *gx_block_dependencies_lock(const gx_block *block)
{
    return &locks[(uintptr_t)block / sizeof *block % LOCKS];
}

gx_dependency **gx_block_dependencies(gx_block *block)
{
    if (!(block->owner & GX_HAS_DEPENDENCIES)) {
        block->dependencies = NULL;
        block->owner |= GX_HAS_DEPENDENCIES;
    }
    return &block->dependencies;
}

static void let_go(const gx_dependency *dependency)
{
    gx_fence_drop(dependency->fence);
    gx_graph_memory_drop(dependency->graph);
}

void gx_dependencies_drop(gx_dependency *list)
{
    for (gx_dependency *next; list; list = next) {
        next = list->next;
        let_go(list);
        free(list);
    }
}

static bool is_over(const gx_dependency *dependency)
{
    if (dependency->use.origin)
        return gx_origin_is_gone(dependency->use.origin);
    return dependency->fence ? gx_fence_poll(dependency->fence) == GPUCTX_OK
                             : dependency->graph && dependency->graph->ended;
}

static void prune(gx_dependency **list)
{
    while (*list) {
        gx_dependency *dependency = *list;
        if (!is_over(dependency)) {
            list = &dependency->next;
            continue;
        }
        *list = dependency->next;
        let_go(dependency);
        free(dependency);
    }
}

static bool same_subject(const gx_dependency *a, const gx_dependency *b)
{
    if (a->graph || b->graph)
        return a->graph == b->graph;
    if (a->use.origin || b->use.origin)
        return a->use.origin == b->use.origin && a->use.both_streams == b->use.both_streams &&
               a->use.blocking_streams == b->use.blocking_streams;
    if (a->fence || b->fence)
        return a->stream_id && a->stream_id == b->stream_id;
    return a->stream == b->stream && a->device == b->device && a->generation == b->generation;
}

gpuctx_status gx_dependencies_push(gx_dependency **list, gx_dependency dependency)
{
    gx_dependency *added = malloc(sizeof *added);
    if (!added) {
        let_go(&dependency);
        return gx_fail_host_memory();
    }
    *added = dependency;
    added->next = *list;
    *list = added;
    return GPUCTX_OK;
}

gpuctx_status gx_dependencies_add(gx_dependency **list, gx_dependency dependency)
{
    size_t length = 0;
    for (gx_dependency *each = *list; each; each = each->next, length++) {
        if (!same_subject(each, &dependency))
            continue;
        let_go(each);
        dependency.next = each->next;
        dependency.born_there |= each->born_there;

        *each = dependency;
        return GPUCTX_OK;
    }
    if (length >= PRUNE_FROM)
        prune(list);
    return gx_dependencies_push(list, dependency);
}

gpuctx_status gx_dependencies_add_work(gx_dependency **list, gx_device *device,
                                       gpuctx_stream stream)
{
    GX_ON_DEVICE(device);
    gx_dependency dependency = {0};
    GX_TRY(gx_graph_memory_of(device, stream, &dependency.graph));
    if (dependency.graph) {
        gx_graph_memory_share(dependency.graph);
    } else if (!gx_stream_is_usable(device, stream)) {
        dependency.use = gx_use_of_stream_zero(device);
    } else {
        if (*list)
            GX_TRY(gx_check(device, gx_driver.stream_id(stream, &dependency.stream_id),
                            "examining the stream"));
        GX_TRY(gx_fence_record(device, stream, &dependency.fence));
    }
    return gx_dependencies_add(list, dependency);
}

/* Its owner may begin a capture at any moment, which asking for its id would break. */
static gpuctx_status add_named_stream(gx_dependency **list, gx_device *device, gpuctx_stream stream)
{
    gx_dependency dependency = {0};
    gpuctx_status status;
    while ((status = gx_fence_record_uncaptured(device, stream, &dependency.fence)) ==
           GPUCTX_NOT_READY) {
        GX_TRY(gx_graph_memory_of(device, stream, &dependency.graph));
        if (dependency.graph) {
            gx_graph_memory_share(dependency.graph);
            return gx_dependencies_add(list, dependency);
        }
    }
    GX_TRY(status);
    return gx_dependencies_push(list, dependency);
}

static gpuctx_status add_origins_graph(gx_dependency **list, gx_origin_use use)
{
    gx_graph_memory *graph = gx_graph_memory_seen(gx_origin_capture(use));
    return graph ? gx_dependencies_push(list, (gx_dependency){.graph = graph}) : GPUCTX_OK;
}

gpuctx_status gx_dependencies_close(gx_dependency **list)
{
    /* Adding may prune the list, so the new ones are gathered beside it. */
    gx_dependency *added = NULL;
    gpuctx_status status = GPUCTX_OK;
    for (; *list && status == GPUCTX_OK; list = &(*list)->next) {
        const gx_dependency *each = *list;
        if (each->use.origin)
            status = add_origins_graph(&added, each->use);
        else if (each->stream && !each->device->lost &&
                 gx_device_unchanged(each->device, each->generation))
            status = add_named_stream(&added, each->device, each->stream);
    }
    if (status == GPUCTX_OK)
        *list = added;
    else
        gx_dependencies_drop(added);
    return status;
}

static bool fence_origin(gx_dependency *self)
{
    gx_fence *fences[2];
    if (!gx_origin_fence(self->use, fences))
        return false;
    if (fences[1] &&
        gx_dependencies_push(&self->next, (gx_dependency){.fence = fences[1]}) != GPUCTX_OK) {
        gx_fence_drop(fences[0]);
        return false;
    }
    *self = (gx_dependency){.next = self->next, .fence = fences[0]};
    return true;
}

bool gx_dependencies_fence_origins(gx_dependency *list)
{
    GX_KEEP_ERROR();
    bool all = true;
    for (gx_dependency *each = list; each; each = each->next)
        if (each->use.origin)
            all &= fence_origin(each);
    return all;
}

gpuctx_status gx_dependencies_poll(const gx_dependency *list)
{
    for (; list; list = list->next)
        if (list->fence)
            GX_TRY(gx_fence_poll(list->fence));
    return GPUCTX_OK;
}
