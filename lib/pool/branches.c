#include "pool/branches.h"

#include "device/graph_order.h"
#include "device/guard.h"
#include "heap/heaps.h"

/* Whether the stream still comes after all that it did. The program can move it anywhere. */
static bool advance(gx_graph_memory *branch)
{
    GX_ASSERT(gx_holds(&branch->order_lock));
    GX_ON_DEVICE_IF_POSSIBLE(branch->device);
    return gx_graph_front_advance(&branch->front, branch->stream);
}

static void lose_place(gx_graph_memory *branch)
{
    gx_graph_memory_leave_behind(branch);
    branch->parent = NULL;
    branch->moved_at = gx_fork_clock;
}

static void follow(gx_graph_memory *branch, gx_heap *heap)
{
    GX_LOCKED(&branch->order_lock);
    bool in_line = advance(branch);
    GX_LOCKED(&heap->lock);
    GX_ASSERT(!branch->heap || branch->heap == heap);
    branch->heap = heap;
    if (!in_line)
        lose_place(branch);
}

/* A branch's work from before a tick. */
typedef struct past {
    gx_graph_memory *branch;
    uint64_t before;
} past;

/* Of the parent, what that work comes after. No branch if it has been forked again since. */
static past parents(past self)
{
    const gx_graph_memory *branch = self.branch;
    return (past){branch->forked_at < self.before ? branch->parent : NULL, branch->forked_at};
}

gpuctx_status gx_branch_take(gx_graph_memory *branch, gx_heap *heap, const gx_request *request,
                             gx_block **block)
{
    follow(branch, heap);
    GX_LOCKED(&heap->lock);
    GX_TRY(gx_graph_arena_take(&branch->arena, request, block));
    for (past each = {branch, UINT64_MAX}; each.branch && !*block; each = parents(each))
        if (each.branch->lent && each.branch->lent_at < each.before)
            GX_TRY(gx_graph_arena_take(each.branch->lent, request, block));
    return GPUCTX_OK;
}

/* What a branch does with a block. */
typedef struct use {
    gx_graph_memory *user;
    uint64_t at;
    bool goes_on; /* unseen until the free, or until the user's release */
} use;

static bool comes_after(gx_graph_memory *branch, use earlier)
{
    for (const gx_graph_memory *user = earlier.user; user; user = user->parent) {
        for (past each = {branch, UINT64_MAX}; each.branch; each = parents(each))
            if (each.branch == user &&
                (earlier.goes_on ? user == branch : earlier.at < each.before))
                return true;
        uint64_t joined_at = earlier.goes_on ? user->released_at : user->joined_at;
        if (joined_at <= earlier.at)
            return false;
        earlier = (use){.at = joined_at};
    }
    return false;
}

/* Its group, and the homes of its maker and of the free, add nothing to the uses by branches. */
static bool is_a_use(const gx_site *site, const gx_dependency *dependency)
{
    if (dependency->kind == GX_ON_HOME)
        return dependency->on_home.use != GX_HOME_MADE_IT &&
               !gx_is_on_exec_of(dependency, site->home);
    return !gx_graph_of(dependency) || !gx_graph_of(dependency)->is_group;
}

static use use_of(const gx_dependency *dependency, gx_id capture)
{
    if (dependency->kind == GX_ON_GRAPH)
        return (use){dependency->on_graph.graph, dependency->on_graph.at,
                     dependency->on_graph.born_there};
    GX_LANE_VARIABLE(lane);
    if (dependency->kind == GX_ON_HOME)
        lane = gx_home_lane(dependency->on_home.id, dependency->on_home.lane);
    return lane ? (use){gx_graph_memory_find(capture, lane->device, lane->stream),
                        dependency->on_home.at, true}
                : (use){0};
}

/* Only a block from this capture, that nothing outside it uses, may be reused in it. An older one
 * may be the input of every replay. */
static bool belongs_to_capture(const gx_site *site, const gx_block *block)
{
    bool born_here = false;
    for (const gx_dependency *each = block->dependencies; each; each = each->next) {
        if (!is_a_use(site, each))
            continue;
        const gx_graph_memory *user = use_of(each, site->graph->capture).user;
        if (!user || user->capture != site->graph->capture || user->device != site->device)
            return false;
        born_here |= gx_graph_of(each) && each->on_graph.born_there;
    }
    return born_here;
}

/* False if some use comes before neither of these; then `*beside` is its branch, or NULL if that
 * has just left the capture. `other` may be NULL. */
static bool follow_every_use(const gx_site *site, gx_heap *heap, const gx_block *block,
                             gx_graph_memory *one, gx_graph_memory *other, gx_graph_memory **beside)
{
    for (const gx_dependency *each = block->dependencies; each; each = each->next) {
        if (!is_a_use(site, each))
            continue;
        const use earlier = use_of(each, site->graph->capture);
        *beside = earlier.user;
        GX_LOCKED(&heap->lock);
        if (!comes_after(one, earlier) && !comes_after(other, earlier))
            return false;
    }
    return true;
}

static gx_graph_memory *parent_of(gx_heap *heap, const gx_graph_memory *branch)
{
    GX_LOCKED(&heap->lock);
    return branch ? branch->parent : NULL;
}

gx_reuse gx_branch_reuse(const gx_site *site, gx_heap *heap, const gx_block *block)
{
    /* The host writes a pinned block before any replay. */
    if (heap->pinned || heap->device != site->device || site->streams[1] ||
        !belongs_to_capture(site, block))
        return (gx_reuse){0};
    gx_graph_memory *beside = NULL;
    if (follow_every_use(site, heap, block, site->graph, NULL, &beside))
        return (gx_reuse){true, NULL};
    gx_graph_memory *child = parent_of(heap, beside) == site->graph ? beside : site->graph;
    gx_graph_memory *parent = parent_of(heap, child);
    return (gx_reuse){parent && follow_every_use(site, heap, block, child, parent, &beside), child};
}

void gx_branch_put(gx_graph_memory *branch, gx_heap *heap, gx_reuse reuse, gx_block *block)
{
    GX_LOCKED(&branch->order_lock);
    bool in_line = advance(branch);
    GX_LOCKED(&heap->lock);
    GX_ASSERT(reuse.possible && gx_state_of(block) == GX_RETAINED && !block->next);
    branch->heap = heap;
    if (reuse.after_join_of && in_line)
        gx_graph_blocks_add(&reuse.after_join_of->until_join, block);
    else
        gx_arena_put(&branch->arena, block);
    if (!in_line)
        lose_place(branch);
}

typedef struct family {
    gx_heap *heap;
    gx_graph_memory *parent, *child;
} family;

static bool find_family(gx_device *device, gpuctx_stream parent, gpuctx_stream child, family *found)
{
    GX_KEEP_ERROR();
    if (gx_heap_of(device, false, &found->heap) != GPUCTX_OK ||
        gx_graph_memory_to_use(device, parent, &found->parent) != GPUCTX_OK || !found->parent ||
        gx_graph_memory_beside(found->parent, child, &found->child) != GPUCTX_OK || !found->child ||
        found->parent == found->child)
        return false;
    follow(found->parent, found->heap);
    follow(found->child, found->heap);
    return true;
}

static void pour(gx_arena *to, gx_arena *from)
{
    if (from)
        gx_arena_put_list(to, gx_arena_take_all(from));
}

static void lend(gx_graph_memory *parent)
{
    if (!gx_peek(parent->arena.bytes))
        return;
    if (!parent->lent && (parent->lent = calloc(1, sizeof *parent->lent)))
        gx_arena_init(parent->lent, GX_RETAINED);
    if (!parent->lent)
        return;
    pour(parent->lent, &parent->arena);
    parent->lent_at = gx_fork_clock;
}

void gx_branch_fork(gx_device *device, gpuctx_stream parent, gpuctx_stream child)
{
    family f;
    if (!find_family(device, parent, child, &f))
        return;
    GX_LOCKED(&f.heap->lock);
    lend(f.parent);
    if (f.child->parent != f.parent)
        f.child->joined_at = f.child->released_at = 0;
    f.child->parent = f.parent;
    f.child->forked_at = ++gx_fork_clock;
}

void gx_branch_join(gx_device *device, gpuctx_stream parent, gpuctx_stream child,
                    gx_child_fate fate)
{
    family f;
    if (!find_family(device, parent, child, &f))
        return;
    GX_LOCKED(&f.heap->lock);
    if (f.child->parent != f.parent)
        return;
    if (f.parent->moved_at >= f.child->forked_at)
        gx_graph_blocks_add(&f.child->left_behind, f.child->until_join);
    else
        gx_arena_put_list(&f.parent->arena, f.child->until_join);
    f.child->until_join = NULL;
    f.child->joined_at = ++gx_fork_clock;
    if (fate == GX_CHILD_ENDS)
        f.child->released_at = f.child->joined_at;
    if (fate == GX_CHILD_GOES_ON)
        return;
    pour(&f.parent->arena, f.parent->lent);
    pour(&f.parent->arena, &f.child->arena);
    pour(&f.parent->arena, f.child->lent);
}
