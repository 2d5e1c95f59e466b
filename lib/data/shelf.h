/* One device buffer of a table, and the changes that wait for it.
 *
 * An update only appends: changed arrays go side by side after the last one, in one transfer, and
 * leave holes. It so writes nothing that a kernel can see, and can be dropped at any step. When the
 * room or the bound on waste runs out, the arrays move to a new block without the holes. */
#ifndef GX_DATA_SHELF_H
#define GX_DATA_SHELF_H

#include "data/names.h"
#include "data/stage.h"

typedef struct gx_shelf_layout {
    char *base;
    size_t capacity;
    size_t end;  /* of the last array */
    size_t live; /* in arrays and their padding */
} gx_shelf_layout;

typedef struct gx_shelf {
    gx_shelf_layout now, plan; /* the same between updates */
    size_t kept;               /* the part of now.live that no change has touched */
    gx_link placed, with_data, with_zeros;
    gx_stage stage;            /* new data, laid out as it will be on the device */
    size_t staged, superseded; /* bytes of the stage in use, and those set again or removed since */
    size_t zeros_at;           /* in the plan */
} gx_shelf;

/* Forgets every array. A shelf starts as all zero, and then this. */
void gx_shelf_clear(gx_shelf *shelf);

/* Notes an array's new contents: `data`, or zeros if that is NULL. */
gpuctx_status gx_shelf_set(gpuctx *ctx, gx_shelf *shelf, gx_array *array, const void *data,
                           size_t bytes, size_t alignment);
void gx_shelf_remove(gx_shelf *shelf, gx_array *array);

/* An update: plan every shelf, send every shelf, then commit or abandon them all. */
gpuctx_status gx_shelf_plan(gpuctx *ctx, gx_shelf *shelf, gx_names *names);
gpuctx_status gx_shelf_send(gpuctx *ctx, const gx_shelf *shelf);
void gx_shelf_commit(gpuctx *ctx, gx_shelf *shelf);
void gx_shelf_abandon(gpuctx *ctx, gx_shelf *shelf);

/* The shelf's first changed array if it fits its old place exactly, else NULL. */
gx_array *gx_shelf_rewritable(const gx_shelf *shelf);

/* A whole update for a table in which only that array changed: one write, where it is. */
gpuctx_status gx_shelf_rewrite(gpuctx *ctx, gx_shelf *shelf, gx_array *array);

/* For shelf_update.c. */
static inline size_t gx_place_footprint(const gx_place *place)
{
    return place->padding + place->bytes;
}

void gx_shelf_squeeze_stage(gx_shelf *shelf);
void gx_shelf_drop_stage(gpuctx *ctx, gx_shelf *shelf);

#endif
