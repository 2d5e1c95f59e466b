/* A packed table: its names, its buffers, and the descriptors on the device. */
#ifndef GX_TABLE_TABLE_H
#define GX_TABLE_TABLE_H

#include "table/array_pool.h"
#include "table/directory.h"
#include "table/table_buffer.h"

struct gpuctx_table {
    gx_device *device;
    uint64_t device_generation;
    uint64_t generation;

    gx_array_pool arrays;
    gx_names names;
    gx_link by_age;
    gx_directory directory;

    size_t changed_arrays;
    bool removed;        /* since the last update */
    uintptr_t host_page; /* one that is known to hold no device memory; 0 after an update */

    size_t count;
    size_t loads[GPUCTX_MAX_TABLE_BUFFERS]; /* each buffer's bytes, with the changes */
    gx_table_buffer buffers[];
};

/* Refuses a table that is stale, or of another device than `ctx`. */
gpuctx_status gx_table_check(const gpuctx *ctx, const gpuctx_table *table);

/* Refuses what is no name. Gives its array, or NULL if it has none. */
gpuctx_status gx_table_array(const gpuctx_table *table, const char *name, gx_array **array);

static inline bool gx_table_changed(const gpuctx_table *table)
{
    return table->changed_arrays || table->removed;
}

#endif
