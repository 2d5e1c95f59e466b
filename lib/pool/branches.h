/* Reusing blocks within a capture.
 *
 * Each stream of a capture is a branch, with a record that keeps what was freed there for its later
 * work. Forks and joins order the branches, so blocks follow them: children may take what their
 * parent had at the fork, and a join brings theirs back. A clock that ticks at each says which of a
 * block's uses a branch already comes after. */
#ifndef GX_POOL_BRANCHES_H
#define GX_POOL_BRANCHES_H

#include "pool/site.h"

/* A retained block, or NULL if none fits. */
gpuctx_status gx_branch_take(gx_graph_memory *branch, gx_heap *heap, const gx_request *request,
                             gx_block **block);

/* Where a block can serve again: at once in the branch that frees it, or after the join of one. */
typedef struct gx_reuse {
    bool possible;
    gx_graph_memory *after_join_of;
} gx_reuse;

/* For a block that a capturing site frees. The lock of its list of dependencies is held. */
gx_reuse gx_branch_reuse(const gx_site *site, gx_heap *heap, const gx_block *block);

/* For that block, once it is retained. */
void gx_branch_put(gx_graph_memory *branch, gx_heap *heap, gx_reuse reuse, gx_block *block);

/* For a call that names both streams, and has ordered them. Without these two, less is reused. */
void gx_branch_fork(gx_device *device, gpuctx_stream parent, gpuctx_stream child);

typedef enum gx_child_fate {
    GX_CHILD_GOES_ON,
    GX_CHILD_FOLLOWS_PARENT, /* all its later work comes after the next fork */
    GX_CHILD_ENDS            /* and none of that uses the blocks that it has allocated */
} gx_child_fate;

void gx_branch_join(gx_device *device, gpuctx_stream parent, gpuctx_stream child,
                    gx_child_fate fate);

#endif
