/* The host backend's address space. */
#ifndef GX_HOST_REGION_H
#define GX_HOST_REGION_H

#include "backend/host/handle.h"

/* Physical memory, which is only a claim on the capacity of its place. */
typedef struct gx_host_piece {
    gx_host_object object; /* its handle is NULL once it is released */
    size_t bytes;
    unsigned abilities;
    bool on_host;
    int file;         /* with its contents, if it is exported or imported; else -1 */
    bool imported;    /* so it is another process that pays for it */
    char *start;      /* NULL unless it is mapped */
    uint64_t allowed; /* a bit for each device */
    bool is_open;     /* it has contents, and a thread that touches it does not crash */
} gx_host_piece;

/* An allocation, or a reserved range. */
typedef struct gx_host_region {
    char *start;
    size_t bytes;
    gx_memory_kind kind;    /* of an allocation */
    gx_host_device *device; /* NULL for a range */
    const void *unborn_in;  /* the graph whose first launch gives it contents, until then */
    gx_host_piece **pieces; /* those mapped in a range, by address */
    size_t piece_count, piece_capacity;
} gx_host_region;

static inline bool gx_host_is_range(const gx_host_region *region)
{
    return !region->device;
}

/* Takes address space for `region`, sets its start and registers a copy. Nothing is accessible. */
gx_code gx_host_region_add(gx_host_region *region, size_t alignment);

/* The region around an address, or NULL. Valid until one is added or removed. */
gx_host_region *gx_host_region_find(const void *ptr);

/* For a walk over all regions: NULL past the last. */
gx_host_region *gx_host_region_at(size_t index);

void gx_host_region_remove(gx_host_region *region);

/* How many of the range's pieces end at or before the address. */
size_t gx_host_pieces_before(const gx_host_region *range, const void *ptr);

/* The piece around an address of the region, which may be NULL; NULL if there is none. */
gx_host_piece *gx_host_region_piece(const gx_host_region *region, const void *ptr);

gx_memory_kind gx_host_kind_at(const void *ptr);

/* Whether all these bytes lie in the region, which may be NULL, and `user` can copy them. */
bool gx_host_region_covers(const gx_host_region *region, const void *ptr, size_t bytes,
                           const gx_host_device *user);

#endif
