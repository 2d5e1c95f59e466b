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

/* A block's maker may use it unseen until the free, unless it has ended. Any other use is told. */
static bool comes_after(gx_graph_memory *branch, const gx_dependency *use)
{
    const gx_graph_memory *user = use->on_graph.graph;
    uint64_t at = use->on_graph.at;
    for (bool goes_on = use->on_graph.born_there; user; goes_on = false) {
        for (past each = {branch, UINT64_MAX}; each.branch; each = parents(each))
            if (each.branch == user && (goes_on ? user == branch : at < each.before))
                return true;
        uint64_t joined_at = goes_on ? user->released_at : user->joined_at;
        if (joined_at <= at)
            return false;
        at = joined_at;
        user = user->parent;
    }
    return false;
}

/* Its group, and the homes of its maker and of the free, add nothing to the uses by branches. */
static bool is_a_use(const gx_site *site, const gx_block *block, const gx_dependency *dependency)
{
    const gx_graph_memory *graph = gx_graph_of(dependency);
    return graph ? !graph->is_group
                 : !gx_is_on_exec_of(dependency, site->home) &&
                       !gx_is_on_exec_of(dependency, block->home);
}

/* Only a block from this capture, that nothing outside it uses, may be reused in it. An older one
 * may be the input of every replay. */
static bool belongs_to_capture(const gx_site *site, const gx_block *block)
{
    bool born_here = false;
    for (const gx_dependency *each = block->dependencies; each; each = each->next) {
        const gx_graph_memory *graph = gx_graph_of(each);
        if (!is_a_use(site, block, each))
            continue;
        if (!graph || graph->capture != site->graph->capture || graph->device != site->device)
            return false;
        born_here |= each->on_graph.born_there;
    }
    return born_here;
}

/* A branch with a use that neither of these comes after; or NULL. The second may be NULL. */
static gx_graph_memory *user_beside(const gx_site *site, const gx_block *block,
                                    gx_graph_memory *one, gx_graph_memory *other)
{
    for (const gx_dependency *each = block->dependencies; each; each = each->next)
        if (is_a_use(site, block, each) && !comes_after(one, each) && !comes_after(other, each))
            return gx_graph_of(each);
    return NULL;
}

gx_reuse gx_branch_reuse(const gx_site *site, gx_heap *heap, const gx_block *block)
{
    /* The host writes a pinned block before any replay. */
    if (heap->pinned || heap->device != site->device || site->streams[1] ||
        !belongs_to_capture(site, block))
        return (gx_reuse){0};
    GX_LOCKED(&heap->lock);
    gx_graph_memory *beside = user_beside(site, block, site->graph, NULL);
    if (!beside)
        return (gx_reuse){true, NULL};
    gx_graph_memory *child = beside->parent == site->graph ? beside : site->graph;
    return (gx_reuse){child->parent && !user_beside(site, block, child, child->parent), child};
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
        gx_graph_memory_to_use(device, parent, &found->parent) != GPUCTX_OK ||
        gx_graph_memory_to_use(device, child, &found->child) != GPUCTX_OK || !found->parent ||
        !found->child || found->parent == found->child)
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
