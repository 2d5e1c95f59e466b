/* The host's records of one table's arrays. They are cut from sheets, because a malloc and a free
 * for each would cost as much as uploading a small one. */
#ifndef GX_TABLE_ARRAY_POOL_H
#define GX_TABLE_ARRAY_POOL_H

#include "table/names.h"

enum { GX_ARRAY_UNIT = 32 };

/* Starts as all zero. */
typedef struct gx_array_pool {
    struct gx_array_sheet *newest;
    size_t used;                                               /* of that sheet */
    gx_link *spare[GPUCTX_MAX_TABLE_NAME / GX_ARRAY_UNIT + 1]; /* by the length of the name */
} gx_array_pool;

/* A record with this name, in no list and otherwise zero; NULL if the host has no memory. */
gx_array *gx_array_take(gx_array_pool *pool, const char *name, size_t length);

/* The record must be in no list. */
void gx_array_give(gx_array_pool *pool, gx_array *array);

/* Ends every record. */
void gx_array_pool_clear(gx_array_pool *pool);

#endif
