/* Sizes: rounding them, and writing them for people. */
#ifndef GX_BASE_UNITS_H
#define GX_BASE_UNITS_H

#include <stddef.h>
#include <stdint.h>

#define GX_KIB ((size_t)1 << 10)
#define GX_MIB ((size_t)1 << 20)
#define GX_GIB ((size_t)1 << 30)

/* `unit` is a power of two. */
static inline size_t gx_round_up(size_t value, size_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}

static inline size_t gx_round_down(size_t value, size_t unit)
{
    return value & ~(unit - 1);
}

static inline size_t gx_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t gx_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline long gx_lesser(long a, long b)
{
    return a < b ? a : b;
}

static inline long gx_greater(long a, long b)
{
    return a > b ? a : b;
}

/* How far `bytes` is above `bound`; 0 if it is not. */
static inline size_t gx_excess(size_t bytes, size_t bound)
{
    return bytes - gx_min(bytes, bound);
}

typedef struct gx_size_text {
    char text[32];
} gx_size_text;

/* "512 B", "1.50 MiB". Use it as gx_size(bytes).text within one expression. */
gx_size_text gx_size(size_t bytes);

#endif
