/* The host backend's address space. */
#ifndef GX_HOST_REGION_H
#define GX_HOST_REGION_H

#include "backend/host/handle.h"

typedef struct gx_host_mapping {
    gx_host_object *page; /* NULL where nothing is mapped */
    uint64_t allowed;     /* a bit for each device */
} gx_host_mapping;

/* An allocation, or a reserved range. */
typedef struct gx_host_region {
    char *start;
    size_t bytes;
    gx_memory_kind kind;
    gx_host_device *device;    /* NULL for a range */
    gx_host_mapping *mappings; /* one for each page of a range, else NULL */
} gx_host_region;

/* Takes address space for `region`, sets its start and registers a copy. Nothing is accessible. */
gx_code gx_host_region_add(gx_host_region *region, size_t alignment);

/* The region around an address, or NULL. Valid until one is added or removed. */
gx_host_region *gx_host_region_find(const void *ptr);

/* For a walk over all regions: NULL past the last. */
gx_host_region *gx_host_region_at(size_t index);

void gx_host_region_remove(gx_host_region *region);

/* NULL if the region is no range. */
gx_host_mapping *gx_host_region_mapping(const gx_host_region *region, const void *ptr);

/* Whether all these bytes lie in the region, which may be NULL, and are accessible. */
bool gx_host_region_covers(const gx_host_region *region, const void *ptr, size_t bytes);

#endif
