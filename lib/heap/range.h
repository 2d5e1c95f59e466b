/* What is where in one range of address space, as a bit for each page.
 *
 * The heap's lock is held to change it. The thread that has a stretch in transit may read that
 * stretch's edges without. */
#ifndef GX_HEAP_RANGE_H
#define GX_HEAP_RANGE_H

#include "backend/backend.h"
#include "heap/block.h"

#include <stdlib.h>

typedef enum gx_page_mark {
    GX_TAKEN,  /* mapped, or about to be */
    GX_MAPPED, /* and tiled by blocks */
    GX_EDGE,   /* a piece starts here or has just ended; stale inside a hole */
    GX_PAGE_MARKS
} gx_page_mark;

typedef struct gx_range {
    gx_segment segment;
    size_t taken_bytes;
    _Atomic uint64_t words[][GX_PAGE_MARKS];
} gx_range;

/* NULL for a slab. */
static inline gx_range *gx_range_of(const gx_segment *segment)
{
    return segment->is_range ? GX_CONTAINER(segment, gx_range, segment) : NULL;
}

/* It ends with free. */
static inline gx_range *gx_range_create(uintptr_t start, size_t size)
{
    gx_range *range =
        calloc(1, sizeof *range + (size / GX_PAGE_BYTES / 64 + 1) * sizeof *range->words);
    if (range)
        range->segment = (gx_segment){.start = start, .size = size, .is_range = true};
    return range;
}

static inline bool gx_range_has(const gx_range *range, gx_page_mark mark, uintptr_t address)
{
    size_t page = (address - range->segment.start) / GX_PAGE_BYTES;
    return gx_peek(range->words[page / 64][mark]) >> page % 64 & 1;
}

static inline void gx_range_set(gx_range *range, gx_page_mark mark, uintptr_t start, size_t size,
                                bool value)
{
    size_t first = (start - range->segment.start) / GX_PAGE_BYTES;
    for (size_t page = first; page < first + size / GX_PAGE_BYTES; page++) {
        _Atomic uint64_t *word = &range->words[page / 64][mark];
        uint64_t others = gx_peek(*word) & ~((uint64_t)1 << page % 64);
        gx_poke(*word, others | (uint64_t)value << page % 64);
    }
}

/* The first page from `address` on whose mark is `value`; else the range's end. */
static inline uintptr_t gx_range_next(const gx_range *range, gx_page_mark mark, uintptr_t address,
                                      bool value)
{
    size_t count = range->segment.size / GX_PAGE_BYTES;
    size_t page = (address - range->segment.start) / GX_PAGE_BYTES;
    for (; page < count; page = gx_round_up(page + 1, 64)) {
        uint64_t word = gx_peek(range->words[page / 64][mark]);
        uint64_t bits = (value ? word : ~word) >> page % 64;
        if (bits) {
            page += (size_t)__builtin_ctzll(bits);
            break;
        }
    }
    return range->segment.start + gx_min(page, count) * GX_PAGE_BYTES;
}

/* The last edge at or before a mapped address, or the end of one. */
static inline uintptr_t gx_range_edge_before(const gx_range *range, uintptr_t address)
{
    address = gx_round_down(address, GX_PAGE_BYTES);
    while (!gx_range_has(range, GX_EDGE, address))
        address -= GX_PAGE_BYTES;
    return address;
}

/* The first edge at or after an address; else the range's end. */
static inline uintptr_t gx_range_edge_after(const gx_range *range, uintptr_t address)
{
    return gx_range_next(range, GX_EDGE, gx_round_up(address, GX_PAGE_BYTES), true);
}

/* The bytes of the pieces that lie wholly within a mapped stretch. */
static inline size_t gx_range_whole_bytes(const gx_range *range, uintptr_t start, uintptr_t end)
{
    return gx_excess(gx_range_edge_before(range, end), gx_range_edge_after(range, start));
}

#endif
