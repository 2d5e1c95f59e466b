/* What must be over before memory is reused, beyond the work of the stream that frees it. */
#ifndef GX_HEAP_DEPENDENCY_H
#define GX_HEAP_DEPENDENCY_H

#include "device/lanes.h"
#include "heap/graph_memory.h"

/* The last two stand for work up to the block's free, which turns them into the first two. */
typedef enum gx_dependency_kind {
    GX_ON_FENCE,
    GX_ON_GRAPH,
    GX_ON_HOME, /* one lane of a home, whichever that is by then */
    GX_ON_LOAN  /* a stream that the user has lent until then */
} gx_dependency_kind;

/* A fence's place in a waitlist. See heap/pending.c. */
typedef struct gx_awaited {
    struct gx_deferral *deferral; /* NULL while it is in none */
    gx_link in_queue, as_front;
    bool apart; /* it was owed as it came, and so has no place in its stream's order */
    bool being_polled;
} gx_awaited;

/* Why a block waits for a home. */
typedef enum gx_home_use {
    GX_HOME_MADE_IT,
    GX_HOME_USES_IT,
    GX_HOME_USES_IT_OUTSIDE_GRAPHS
} gx_home_use;

struct gx_dependency {
    gx_dependency *next;
    gx_dependency_kind kind;
    unsigned adds_until_pruning; /* in the first of a long list */
    union {
        struct {
            gx_fence *fence; /* NULL for no work */
            gx_id stream_id; /* where known: a later fence on that stream replaces this one */
            gx_awaited awaited;
        } on_fence;
        struct {
            gx_graph_memory *graph;
            bool born_there; /* the block was allocated in that graph's capture */
            uint64_t at;     /* gx_fork_clock at the use */
        } on_graph;
        struct {
            gx_id id;
            gpuctx_stream_kind lane;
            gx_home_use use;
            uint64_t at; /* gx_fork_clock when the block was told of that */
        } on_home;
        struct {
            gpuctx_stream stream;
            gx_device *device;
            uint64_t generation;
            pthread_t lender;
            gx_id capture; /* that it was lent in, or 0 */
        } on_loan;
    };
};

/* Takes over the reference. */
static inline gx_dependency gx_on_fence(gx_fence *fence)
{
    return (gx_dependency){.kind = GX_ON_FENCE, .on_fence = {.fence = fence}};
}

/* Ticks at each fork and join in any capture. See pool/branches.h. */
extern _Atomic uint64_t gx_fork_clock;

/* Takes a reference of its own. */
static inline gx_dependency gx_on_graph(gx_graph_memory *graph)
{
    return (gx_dependency){.kind = GX_ON_GRAPH,
                           .on_graph = {gx_graph_memory_share(graph), false, gx_fork_clock}};
}

static inline gx_dependency gx_on_home(gx_id home, size_t lane, gx_home_use use)
{
    return (gx_dependency){.kind = GX_ON_HOME,
                           .on_home = {home, (gpuctx_stream_kind)lane, use, gx_fork_clock}};
}

/* Each gives NULL for another kind. The first also does for a fence that has passed. */
static inline gx_fence *gx_fence_of(const gx_dependency *dependency)
{
    gx_fence *fence = dependency->kind == GX_ON_FENCE ? dependency->on_fence.fence : NULL;
    return gx_fence_has_passed(fence) ? NULL : fence;
}

static inline gx_graph_memory *gx_graph_of(const gx_dependency *dependency)
{
    return dependency->kind == GX_ON_GRAPH ? dependency->on_graph.graph : NULL;
}

static inline bool gx_is_on_exec_of(const gx_dependency *dependency, gx_id home)
{
    return dependency->kind == GX_ON_HOME && dependency->on_home.id == home &&
           dependency->on_home.lane == GPUCTX_EXEC;
}

/* How many of a context's streams may use a block of the heap with no further order. */
static inline size_t gx_lanes_using(const gx_heap *heap)
{
    return heap->pinned ? 2 : 1;
}

/* Adds a copy to a list, taking over its references even after a failure. It calls no driver. */
gpuctx_status gx_dependencies_push(gx_dependency **list, gx_dependency dependency);

/* The same, but it replaces one on the same thing, and keeps the list short. */
gpuctx_status gx_dependencies_add(gx_dependency **list, gx_dependency dependency);

/* Adds the work queued so far on a stream that the call names: a fence, or the graph that it is
 * capturing. */
gpuctx_status gx_dependencies_add_work(gx_dependency **list, gx_device *device,
                                       gpuctx_stream stream);

/* Adds a message to each lane that is not NULL. */
gpuctx_status gx_dependencies_add_lanes(gx_dependency **list, gx_lane *const lanes[2]);

/* A reference to the graph that a home's lane is known to be capturing, or NULL. */
gx_graph_memory *gx_graph_of_home(gx_id home, size_t lane);

/* For a free, which may yet fail: adds the work so far on each loan, and the graph of each home. */
gpuctx_status gx_dependencies_close(gx_dependency **list);

/* Then turns each home into a message, which cannot fail. */
void gx_dependencies_post(gx_dependency *list);

/* GPUCTX_OK once every fence has passed. */
gpuctx_status gx_dependencies_poll(const gx_dependency *list);

bool gx_dependencies_are_stuck(const gx_dependency *list);

void gx_dependencies_drop(gx_dependency *list);

/* A live block's list. Threads may add to it at the same time, so each use takes this lock. */
gx_lock *gx_block_dependencies_lock(const gx_block *block);
gx_dependency **gx_block_dependencies(gx_block *block);

/* For a block that is about to get GX_HAS_DEPENDENCIES. */
void gx_block_dependencies_begin(gx_block *block, gx_dependency *list);

/* 0 if it has no list. While it gives another number again, the list is the same. No lock. */
uint64_t gx_block_dependencies_version(const gx_block *block);

#endif
