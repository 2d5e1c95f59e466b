#include "backend/host/region.h"

#include "backend/host/contents.h"
#include "base/units.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static gx_host_region *regions; /* sorted by address */
static size_t count;

/* How many regions start at or before the address. */
static size_t rank_of(const void *ptr)
{
    size_t low = 0;
    size_t high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)regions[middle].start <= (uintptr_t)ptr)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* With an inaccessible page after it, so that running off the end is a crash. */
static size_t footprint(size_t bytes)
{
    return gx_round_up(bytes, gx_host_system_page()) + gx_host_system_page();
}

static char *reserve(size_t bytes, size_t alignment)
{
    char *raw = mmap(NULL, bytes + alignment, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (raw == MAP_FAILED)
        return NULL;
    size_t skipped = gx_round_up((uintptr_t)raw, alignment) - (uintptr_t)raw;
    if (skipped)
        munmap(raw, skipped);
    munmap(raw + skipped + bytes, alignment - skipped);
    return raw + skipped;
}

gx_code gx_host_region_add(gx_host_region *region, size_t alignment)
{
    if (region->bytes > SIZE_MAX / 2)
        return GX_OUT_OF_MEMORY;
    region->start = reserve(footprint(region->bytes), alignment);
    if (!region->start)
        return GX_OUT_OF_MEMORY;
    gx_host_region *grown = realloc(regions, (count + 1) * sizeof *regions);
    if (!grown) {
        munmap(region->start, footprint(region->bytes));
        return GX_OUT_OF_MEMORY;
    }
    regions = grown;
    size_t rank = rank_of(region->start);
    memmove(&regions[rank + 1], &regions[rank], (count++ - rank) * sizeof *regions);
    regions[rank] = *region;
    return GX_SUCCESS;
}

gx_host_region *gx_host_region_find(const void *ptr)
{
    size_t rank = rank_of(ptr);
    if (rank == 0)
        return NULL;
    gx_host_region *region = &regions[rank - 1];
    return (uintptr_t)ptr - (uintptr_t)region->start < region->bytes ? region : NULL;
}

gx_host_region *gx_host_region_at(size_t index)
{
    return index < count ? &regions[index] : NULL;
}

void gx_host_region_remove(gx_host_region *region)
{
    munmap(region->start, footprint(region->bytes));
    free(region->pieces);
    size_t index = (size_t)(region - regions);
    memmove(region, region + 1, (--count - index) * sizeof *regions);
    if (count == 0) {
        free(regions);
        regions = NULL;
    }
}

size_t gx_host_pieces_before(const gx_host_region *range, const void *ptr)
{
    size_t low = 0;
    size_t high = range->piece_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (range->pieces[middle]->start + range->pieces[middle]->bytes <= (const char *)ptr)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

gx_host_piece *gx_host_region_piece(const gx_host_region *region, const void *ptr)
{
    if (!region)
        return NULL;
    size_t index = gx_host_pieces_before(region, ptr);
    if (index == region->piece_count || region->pieces[index]->start > (const char *)ptr)
        return NULL;
    return region->pieces[index];
}

gx_memory_kind gx_host_kind_at(const void *ptr)
{
    const gx_host_region *region = gx_host_region_find(ptr);
    if (region && !gx_host_is_range(region))
        return region->kind;
    const gx_host_piece *piece = gx_host_region_piece(region, ptr);
    if (!piece)
        return GX_PAGEABLE;
    return piece->on_host ? GX_PINNED : GX_DEVICE;
}

static bool allows(const gx_host_piece *piece, const gx_host_device *user)
{
    return piece && piece->allowed >> gx_host_device_index(user) & 1;
}

bool gx_host_region_covers(const gx_host_region *region, const void *ptr, size_t bytes,
                           const gx_host_device *user)
{
    if (!region || bytes > region->bytes - (size_t)((const char *)ptr - region->start))
        return false;
    if (!gx_host_is_range(region))
        return true;
    for (const char *next = ptr; next < (const char *)ptr + bytes;) {
        const gx_host_piece *piece = gx_host_region_piece(region, next);
        if (!allows(piece, user) || !piece->is_open)
            return false;
        next = piece->start + piece->bytes;
    }
    return true;
}

gx_host_piece_info gx_host_piece_at(const void *ptr)
{
    GX_HOST_LOCKED();
    const gx_host_piece *piece = gx_host_region_piece(gx_host_region_find(ptr), ptr);
    if (!piece)
        return (gx_host_piece_info){0};
    return (gx_host_piece_info){piece->start, piece->bytes, piece->abilities};
}

bool gx_host_can_reach(int device, const void *ptr)
{
    GX_HOST_LOCKED();
    const gx_host_device *self = gx_host_device_at(device);
    const gx_host_region *region = gx_host_region_find(ptr);
    if (!self || !region)
        return false;
    if (gx_host_is_range(region))
        return allows(gx_host_region_piece(region, ptr), self);
    return region->kind != GX_DEVICE || region->device == self ||
           self->peers >> gx_host_device_index(region->device) & 1;
}
