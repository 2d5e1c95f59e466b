/* Blocks that were freed into a local store, but whose origin is elsewhere. The store may not reuse
 * them, since that origin's work may not be done. They gather here, in one deferral for each
 * origin, so that one fence on it serves many. All these calls are made inside the store's lock. */
#ifndef GX_POOL_FOREIGN_FREES_H
#define GX_POOL_FOREIGN_FREES_H

#include "heap/deferral.h"

typedef struct gx_foreign_frees {
    gx_link groups; /* the last used comes first */
    gx_id_table by_origin;
    _Atomic size_t bytes, group_count;
} gx_foreign_frees;

/* The group that may take a live block as it is, or NULL. It calls nothing. */
static inline gx_deferral *gx_foreign_frees_recent(gx_foreign_frees *frees, gx_origin origin)
{
    if (gx_list_empty(&frees->groups))
        return NULL;
    gx_deferral *group = GX_DEFERRAL_OF(frees->groups.next);
    bool fits = group->by_origin.id == origin && group->captures_seen == gx_peek(gx_captures_seen);
    return fits ? group : NULL;
}

/* Finds or makes that group. NULL if the origin is capturing a graph that must keep the block, or
 * the host is out of memory. */
gx_deferral *gx_foreign_frees_group(gx_foreign_frees *frees, gx_heap *heap, gx_origin origin);

static inline void gx_foreign_frees_put(gx_foreign_frees *frees, gx_deferral *group,
                                        gx_block *block)
{
    gx_poke(block->owner, GX_CACHED);
    block->next = group->blocks;
    group->blocks = block;
    gx_poke(frees->bytes, gx_peek(frees->bytes) + gx_peek(block->size));
}

/* Moves every group to `groups`, with its neighbouring blocks merged. */
void gx_foreign_frees_take(gx_foreign_frees *frees, gx_link *groups);

/* Undoes that. */
void gx_foreign_frees_restore(gx_foreign_frees *frees, gx_link *groups);

/* For a heap that is gone. */
void gx_foreign_frees_forget(gx_foreign_frees *frees);

size_t gx_foreign_frees_listed_bytes(const gx_foreign_frees *frees);

#endif
