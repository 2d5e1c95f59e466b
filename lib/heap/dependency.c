#include "heap/dependency.h"

#include "device/capture.h"
#include "device/guard.h"
#include "device/last_resort.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A prime number of locks spreads the blocks. Pruning polls every fence, so only a long list is
 * worth it. */
enum { LOCKS = 61, SHORT_LIST = 16 };

typedef struct stripe {
    _Alignas(64) gx_lock lock;
    _Atomic uint64_t lists_begun;
} stripe;

_Atomic uint64_t gx_fork_clock;

static stripe stripes[] = {[0 ... LOCKS - 1] = {.lock = GX_LOCK(GX_RANK_DEPENDENCIES)}};

static stripe *stripe_of(const gx_block *block)
{
    return &stripes[(uintptr_t)block / sizeof *block % LOCKS];
}

gx_lock *gx_block_dependencies_lock(const gx_block *block)
{
    return &stripe_of(block)->lock;
}

void gx_block_dependencies_begin(gx_block *block, gx_dependency *list)
{
    block->dependencies = list;
    stripe_of(block)->lists_begun++;
}

uint64_t gx_block_dependencies_version(const gx_block *block)
{
    return block->owner & GX_HAS_DEPENDENCIES ? stripe_of(block)->lists_begun : 0;
}

gx_dependency **gx_block_dependencies(gx_block *block)
{
    GX_ASSERT(gx_holds(gx_block_dependencies_lock(block)) && gx_state_of(block) == GX_LIVE);
    if (!(block->owner & GX_HAS_DEPENDENCIES)) {
        gx_block_dependencies_begin(block, NULL);
        block->owner |= GX_HAS_DEPENDENCIES;
    }
    return &block->dependencies;
}

static void let_go(const gx_dependency *dependency)
{
    if (dependency->kind == GX_ON_FENCE)
        gx_fence_drop(dependency->on_fence.fence);
    gx_graph_memory_drop(gx_graph_of(dependency));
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
    gx_fence *fence = gx_fence_of(dependency);
    switch (dependency->kind) {
    case GX_ON_FENCE:
        return !fence || gx_fence_poll(fence) == GPUCTX_OK;
    case GX_ON_GRAPH:
        return dependency->on_graph.graph->ended;
    case GX_ON_HOME:
        return gx_home_is_gone(dependency->on_home.id);
    default:
        return false;
    }
}

typedef struct subject {
    uint64_t words[4];
} subject;

/* A fence on an unknown stream is like no other. */
static subject subject_of(const gx_dependency *self)
{
    switch (self->kind) {
    case GX_ON_FENCE:
        return (subject){
            {self->kind, self->on_fence.stream_id, self->on_fence.stream_id ? 0 : (uintptr_t)self}};
    case GX_ON_GRAPH:
        return (subject){{self->kind, (uintptr_t)self->on_graph.graph}};
    case GX_ON_HOME:
        return (subject){{self->kind, self->on_home.id, self->on_home.lane}};
    default:
        return (subject){{self->kind, (uintptr_t)self->on_loan.stream,
                          (uintptr_t)self->on_loan.device, self->on_loan.generation}};
    }
}

static int compare_subjects(const void *a, const void *b)
{
    const subject both[] = {subject_of(a), subject_of(b)};
    return memcmp(&both[0], &both[1], sizeof(subject));
}

/* The newer one then stands for both. */
static void absorb(gx_dependency *newer, const gx_dependency *older)
{
    if (older->kind == GX_ON_LOAN && older->on_loan.capture != newer->on_loan.capture)
        newer->on_loan.capture = 0;
    if (older->kind == GX_ON_GRAPH)
        newer->on_graph.born_there |= older->on_graph.born_there;
    if (older->kind == GX_ON_HOME && newer->on_home.use == GX_HOME_MADE_IT)
        newer->on_home = older->on_home;
    let_go(older);
}

static void keep(void *dependency)
{
    (void)dependency;
}

/* Drops what is over or has a newer one before it, and gives how many are left. */
static unsigned prune(gx_dependency **list)
{
    void *seen = NULL;
    unsigned left = 0;
    for (gx_dependency *each; (each = *list);) {
        bool over = is_over(each);
        gx_dependency **first = over ? NULL : tsearch(each, &seen, compare_subjects);
        if (!over && (!first || *first == each)) {
            list = &each->next;
            left++;
            continue;
        }
        if (over)
            let_go(each);
        else
            absorb(*first, each);
        *list = each->next;
        free(each);
    }
    tdestroy(seen, keep);
    return left;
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

/* It looks only at the newest, and prunes when the list has doubled. So each call costs the same
 * however long that is. */
gpuctx_status gx_dependencies_add(gx_dependency **list, gx_dependency dependency)
{
    unsigned length = 0;
    for (gx_dependency *each = *list; each && length < SHORT_LIST; each = each->next, length++) {
        if (compare_subjects(each, &dependency))
            continue;
        absorb(&dependency, each);
        dependency.next = each->next;
        dependency.adds_until_pruning = each->adds_until_pruning;
        *each = dependency;
        return GPUCTX_OK;
    }
    if (length == SHORT_LIST)
        dependency.adds_until_pruning =
            (*list)->adds_until_pruning ? (*list)->adds_until_pruning - 1 : prune(list);
    return gx_dependencies_push(list, dependency);
}

gpuctx_status gx_dependencies_add_lanes(gx_dependency **list, gx_lane *const lanes[2])
{
    for (int i = 0; i < 2; i++)
        if (lanes[i])
            GX_TRY(gx_dependencies_push(list, gx_on_fence(gx_lane_fence(lanes[i], GX_NOW))));
    return GPUCTX_OK;
}

gpuctx_status gx_dependencies_add_work(gx_dependency **list, gx_device *device,
                                       gpuctx_stream stream)
{
    GX_ON_DEVICE(device);
    gx_graph_memory *graph = NULL;
    GX_TRY(gx_graph_memory_of(device, stream, &graph));
    if (graph)
        return gx_dependencies_add(list, gx_on_graph(graph));
    if (!gx_stream_is_usable(device, stream)) {
        GX_LANE_VARIABLE(lane);
        GX_TRY(gx_lane_if_promised(device, stream, &lane));
        return gx_dependencies_add(list,
                                   gx_on_home(lane->home.by_id.id, GPUCTX_EXEC, GX_HOME_USES_IT));
    }
    gx_dependency work = gx_on_fence(NULL);
    if (*list)
        GX_TRY(gx_check(device, gx_driver.stream_id(stream, &work.on_fence.stream_id),
                        "examining the stream"));
    GX_TRY(gx_fence_record(device, stream, &work.on_fence.fence));
    return gx_dependencies_add(list, work);
}

gx_graph_memory *gx_graph_of_home(gx_id home, size_t lane)
{
    GX_LANE_VARIABLE(found);
    found = gx_captures_seen ? gx_home_lane(home, (gpuctx_stream_kind)lane) : NULL;
    return gx_graph_memory_seen(gx_lane_capture(found));
}

static gpuctx_status close_home(gx_dependency **added, gx_id home, size_t lane)
{
    gx_graph_memory *graph = gx_graph_of_home(home, lane);
    gpuctx_status status = graph ? gx_dependencies_push(added, gx_on_graph(graph)) : GPUCTX_OK;
    gx_graph_memory_drop(graph);
    return status;
}

/* The stream may be gone as soon as the free returns, so one with no promise is fenced now. */
static gpuctx_status close_loan(gx_dependency **added, const gx_dependency *loan)
{
    gx_device *device = loan->on_loan.device;
    gpuctx_stream stream = loan->on_loan.stream;
    GX_LANE_VARIABLE(lane);
    gx_graph_memory *graph = NULL;
    gx_fence *fence = NULL;
    if (!gx_device_works(device, loan->on_loan.generation))
        return GPUCTX_OK;
    GX_TRY(gx_lane_if_promised(device, stream, &lane));
    /* On the thread that lent it, the free is as good as a call that names it. */
    if (pthread_equal(loan->on_loan.lender, pthread_self())) {
        gx_call_names(stream);
        GX_TRY(gx_graph_memory_of(device, stream, &graph));
    }
    if (graph)
        GX_TRY(gx_dependencies_push(added, gx_on_graph(graph)));
    if (graph && graph->capture == loan->on_loan.capture)
        return GPUCTX_OK;
    if (!lane) {
        GX_TRY(gx_fence_lent_stream(device, stream, &fence));
        return gx_dependencies_push(added, gx_on_fence(fence));
    }
    GX_TRY(close_home(added, lane->home.by_id.id, GPUCTX_EXEC));
    return gx_dependencies_add_lanes(added, (gx_lane *[]){lane, NULL});
}

gpuctx_status gx_dependencies_close(gx_dependency **list)
{
    gx_dependency *added = NULL;
    gpuctx_status status = GPUCTX_OK;
    for (; *list && status == GPUCTX_OK; list = &(*list)->next) {
        const gx_dependency *each = *list;
        if (each->kind == GX_ON_HOME && each->on_home.use != GX_HOME_USES_IT_OUTSIDE_GRAPHS)
            status = close_home(&added, each->on_home.id, each->on_home.lane);
        else if (each->kind == GX_ON_LOAN)
            status = close_loan(&added, each);
    }
    if (status == GPUCTX_OK)
        *list = added;
    else
        gx_dependencies_drop(added);
    return status;
}

void gx_dependencies_post(gx_dependency *list)
{
    for (gx_dependency *each = list; each; each = each->next) {
        if (each->kind != GX_ON_HOME)
            continue;
        gx_lane *lane = gx_home_lane(each->on_home.id, each->on_home.lane);
        gx_dependency message = gx_on_fence(gx_lane_fence(lane, GX_NOW));
        gx_lane_drop(lane);
        message.next = each->next;
        *each = message;
    }
}

gpuctx_status gx_dependencies_poll(const gx_dependency *list)
{
    for (; list; list = list->next) {
        GX_ASSERT(list->kind != GX_ON_HOME);
        gx_fence *fence = gx_fence_of(list);
        if (fence)
            GX_TRY(gx_fence_poll(fence));
    }
    return GPUCTX_OK;
}

bool gx_dependencies_are_stuck(const gx_dependency *list)
{
    for (; list; list = list->next) {
        const gx_fence *fence = gx_fence_of(list);
        if (fence && fence->progress == GX_FENCE_STUCK)
            return true;
    }
    return false;
}
