/* A table's descriptors on the device.
 *
 * There are two copies in one block. An update patches the one that kernels are not given, and
 * swaps them once nothing can fail. When many slots are stale it fills a new block instead. */
#ifndef GX_TABLE_DIRECTORY_H
#define GX_TABLE_DIRECTORY_H

#include "copy/stage.h"
#include "table/names.h"

typedef struct gx_directory_layout {
    gpuctx_descriptor *block;
    size_t slots; /* in each copy */
    size_t front; /* the copy that kernels are given */
} gx_directory_layout;

/* Starts as all zero. */
typedef struct gx_directory {
    gx_directory_layout now, plan; /* the same between updates */
    gx_stage stage;                /* during an update */
} gx_directory;

static inline gpuctx_descriptor *gx_directory_front(const gx_directory_layout *layout)
{
    return layout->block ? layout->block + layout->front * layout->slots : NULL;
}

/* An array as the update in hand will leave it. */
static inline gpuctx_descriptor gx_array_descriptor(const gx_array *array)
{
    return (gpuctx_descriptor){array->key, array->plan.offset, array->plan.bytes, array->buffer,
                               array->plan.alignment};
}

/* The steps of an update, each after the same step of the buffers. */
gpuctx_status gx_directory_plan(gpuctx *ctx, gx_directory *directory, gx_names *names);
gpuctx_status gx_directory_send(gpuctx *ctx, const gx_directory *directory, const gx_names *names);
void gx_directory_commit(gpuctx *ctx, gx_directory *directory, gx_names *names);
void gx_directory_abandon(gpuctx *ctx, gx_directory *directory);

#endif
