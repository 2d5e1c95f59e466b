/* One device buffer of a table, and the changes that wait for it.
 *
 * An update only appends: changed arrays go side by side after the last one, in one transfer, and
 * leave holes. It so writes nothing that a kernel can see, and can be dropped at any step. When the
 * room or the bound on waste runs out, the arrays move to a new block without the holes. */
#ifndef GX_TABLE_TABLE_BUFFER_H
#define GX_TABLE_TABLE_BUFFER_H

#include "copy/stage.h"
#include "table/names.h"

typedef struct gx_table_buffer_layout {
    char *base;
    size_t capacity;
    size_t end;  /* of the last array */
    size_t live; /* in arrays and their padding */
} gx_table_buffer_layout;

typedef struct gx_table_buffer {
    gx_table_buffer_layout now, plan; /* the same between updates */
    size_t kept;                      /* the part of now.live that no change has touched */
    gx_link placed, with_data, with_zeros;
    gx_stage stage;            /* new data, laid out as it will be on the device */
    size_t staged, superseded; /* bytes of the stage in use, and those set again or removed since */
    size_t zeros_at;           /* in the plan */
} gx_table_buffer;

/* Forgets every array. A buffer starts as all zero, and then this. */
void gx_table_buffer_clear(gx_table_buffer *buffer);

/* Notes an array's new contents: `data`, or zeros if that is NULL. */
gpuctx_status gx_table_buffer_set(gpuctx *ctx, gx_table_buffer *buffer, gx_array *array,
                                  const void *data, size_t bytes, size_t alignment);
void gx_table_buffer_remove(gx_table_buffer *buffer, gx_array *array);

/* An update: plan every buffer, send every buffer, then commit or abandon them all. */
gpuctx_status gx_table_buffer_plan(gpuctx *ctx, gx_table_buffer *buffer, gx_names *names);
gpuctx_status gx_table_buffer_send(gpuctx *ctx, const gx_table_buffer *buffer);
void gx_table_buffer_commit(gpuctx *ctx, gx_table_buffer *buffer);
void gx_table_buffer_abandon(gpuctx *ctx, gx_table_buffer *buffer);

/* The buffer's first changed array if it fits its old place exactly, else NULL. */
gx_array *gx_table_buffer_rewritable(const gx_table_buffer *buffer);

/* A whole update for a table in which only that array changed: one write, where it is. */
gpuctx_status gx_table_buffer_rewrite(gpuctx *ctx, gx_table_buffer *buffer, gx_array *array);

/* For table_buffer_update.c. */
static inline size_t gx_array_footprint(const gx_array_place *place)
{
    return place->padding + place->bytes;
}

void gx_table_buffer_squeeze_stage(gx_table_buffer *buffer);
void gx_table_buffer_drop_stage(gpuctx *ctx, gx_table_buffer *buffer);

#endif
