/* Rows of bytes at a pitch. A plain range is one row. Offsets count the rows' own bytes, as if they
 * were packed. */
#ifndef GX_COPY_ROWS_H
#define GX_COPY_ROWS_H

#include "base/units.h"

#include <stdbool.h>

typedef struct gx_rows {
    char *start;
    size_t width, height, pitch; /* all above 0 */
} gx_rows;

static inline gx_rows gx_row(const void *start, size_t bytes)
{
    return (gx_rows){(char *)start, bytes, 1, bytes};
}

static inline size_t gx_rows_bytes(const gx_rows *rows)
{
    return rows->width * rows->height;
}

/* From the first byte to the last, gaps included. */
static inline size_t gx_rows_extent(const gx_rows *rows)
{
    return rows->pitch * (rows->height - 1) + rows->width;
}

static inline char *gx_rows_at(const gx_rows *rows, size_t offset)
{
    if (rows->pitch == rows->width)
        return rows->start + offset;
    return rows->start + offset / rows->width * rows->pitch + offset % rows->width;
}

/* How many of the `bytes` at `offset` come before the next gap. */
static inline size_t gx_rows_run(const gx_rows *rows, size_t offset, size_t bytes)
{
    return rows->pitch == rows->width ? bytes : gx_min(rows->width - offset % rows->width, bytes);
}

/* Whether they share a byte. Gaps do not count. */
bool gx_rows_overlap(const gx_rows *a, const gx_rows *b);

/* These copy `bytes` at `offset` out of the rows, or into them. With `uncached` the stores bypass
 * the cache, which saves reading what they replace. */
void gx_rows_pack(char *packed, const gx_rows *rows, size_t offset, size_t bytes, bool uncached);
void gx_rows_unpack(const gx_rows *rows, const char *packed, size_t offset, size_t bytes,
                    bool uncached);

/* Starts fetching lines that are about to be written. */
static inline void gx_prefetch_for_write(const char *start, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += 64) {
#ifdef __x86_64__
        /* The built-in asks only to read, unless the build names a CPU. */
        __asm__ volatile("prefetchw %0" ::"m"(start[at]));
#else
        __builtin_prefetch(start + at, 1);
#endif
    }
}

#endif
