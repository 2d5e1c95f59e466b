/* What the table tests share. Arrays hold patterns, and are read as a kernel would read them. */
#ifndef TEST_DATA_TABLES_H
#define TEST_DATA_TABLES_H

#include "memory.h"

#include <gpuctx/table.cuh>
#include <stdio.h>

typedef struct array_name {
    char text[32];
} array_name;

static inline array_name name_of(size_t index)
{
    array_name name;
    snprintf(name.text, sizeof name.text, "array/%zu", index);
    return name;
}

static inline gpuctx_table *new_table(gpuctx *ctx, size_t buffers)
{
    gpuctx_table *table = NULL;
    REQUIRE_OK(gpuctx_table_create(ctx, buffers, &table));
    return table;
}

static inline void set_pattern(gpuctx *ctx, gpuctx_table *table, const char *name, uint64_t seed,
                               size_t bytes)
{
    unsigned char *data = pattern(seed, bytes);
    CHECK_OK(gpuctx_table_set(ctx, table, name, data, bytes, 0));
    free(data);
}

/* Array i holds pattern i. */
static inline gpuctx_table *filled_table(gpuctx *ctx, size_t buffers, size_t count, size_t bytes)
{
    gpuctx_table *table = new_table(ctx, buffers);
    for (size_t i = 0; i < count; i++)
        set_pattern(ctx, table, name_of(i).text, i, bytes);
    REQUIRE_OK(gpuctx_table_update(ctx, table));
    return table;
}

static inline gpuctx_table_info table_info(const gpuctx_table *table)
{
    gpuctx_table_info info = {.struct_size = sizeof info};
    REQUIRE_OK(gpuctx_table_get_info(table, &info));
    return info;
}

static inline gpuctx_table_args table_args(gpuctx *ctx, gpuctx_table *table)
{
    gpuctx_table_args args;
    REQUIRE_OK(gpuctx_table_get_args(ctx, table, &args));
    return args;
}

static inline void *array_address(gpuctx *ctx, gpuctx_table *table, const char *name)
{
    gpuctx_descriptor descriptor;
    REQUIRE_OK(gpuctx_table_find(ctx, table, name, &descriptor));
    gpuctx_table_args args = table_args(ctx, table);
    return gpuctx_table_data(&args, &descriptor);
}

/* The same arguments with the device's descriptors copied to the host; the caller frees those. */
static inline gpuctx_table_args fetch_descriptors(gpuctx *ctx, gpuctx_table_args args)
{
    size_t bytes = args.slots * sizeof(gpuctx_descriptor);
    void *copy = calloc(1, bytes + 1);
    REQUIRE(copy);
    if (bytes)
        test_read(test_exec(ctx), copy, args.descriptors, bytes);
    args.descriptors = copy;
    return args;
}

/* Whether a kernel with these arguments finds the name with this pattern. */
static inline bool kernel_sees(gpuctx *ctx, gpuctx_table_args args, const char *name, uint64_t seed,
                               size_t bytes)
{
    args = fetch_descriptors(ctx, args);
    const gpuctx_descriptor *found = gpuctx_table_lookup(&args, gpuctx_table_key(name));
    bool seen = found && found->bytes == bytes &&
                holds_pattern(ctx, gpuctx_table_data(&args, found), seed, bytes);
    free((void *)args.descriptors);
    return seen;
}

#endif
