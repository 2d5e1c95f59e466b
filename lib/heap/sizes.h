/* What a request is rounded up to. */
#ifndef GX_HEAP_SIZES_H
#define GX_HEAP_SIZES_H

#include "base/units.h"

#include <stdbool.h>

/* As in CUDA's own allocators, because textures need it. */
#define GX_GRANULE ((size_t)512)

/* Blocks above the size classes are multiples of this, which keeps the address map small. With 4
 * KiB, clearing the map takes almost as long as the driver does to grow the pool. */
#define GX_LARGE_UNIT (16 * GX_KIB)

/* Blocks above this size start on a page of the host, which is all that a slab is sure to do. */
#define GX_SMALL_BLOCK (64 * GX_KIB)
#define GX_LARGE_ALIGNMENT (4 * GX_KIB)

#define GX_MAX_BLOCK ((size_t)1 << 45)

/* Up to these sizes, blocks come in classes, eight to each doubling, and are kept in plain lists.
 * That trades memory for speed, so the scarcer device memory does less of it. */
static inline size_t gx_largest_class(bool pinned)
{
    return pinned ? GX_MIB : 128 * GX_KIB;
}

/* Whether a local store may have it. Pinning is slow and for good, so larger pinned blocks are
 * always everyone's. */
static inline bool gx_is_cacheable(bool pinned, size_t size)
{
    return !pinned || size <= gx_largest_class(true);
}

enum { GX_CLASS_BITS = 3, GX_CLASSES = 72 };

typedef struct gx_class {
    size_t index, size;
} gx_class;

static inline gx_class gx_class_of(size_t bytes)
{
    size_t granules = (bytes - 1) / GX_GRANULE;
    size_t shift = (size_t)(63 ^ __builtin_clzll(granules | 1U << GX_CLASS_BITS)) - GX_CLASS_BITS;
    size_t steps = granules >> shift;
    return (gx_class){(shift << GX_CLASS_BITS) + steps, (steps + 1) * GX_GRANULE << shift};
}

static inline size_t gx_block_size(bool pinned, size_t bytes)
{
    return bytes <= gx_largest_class(pinned) ? gx_class_of(bytes).size
                                             : gx_round_up(bytes, GX_LARGE_UNIT);
}

static inline size_t gx_block_alignment(size_t size)
{
    return size <= GX_SMALL_BLOCK ? GX_GRANULE : GX_LARGE_ALIGNMENT;
}

#endif
