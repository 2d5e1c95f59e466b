/* The host backend's virtual memory. A page is only a claim on its device's capacity: its contents
 * belong to the mapping, so it is mapped in one place at a time, and is poisoned each time. */
#include "backend/host/capture.h"
#include "backend/host/entries.h"
#include "backend/host/poison.h"
#include "backend/host/region.h"

#include <stdlib.h>

/* All of a process's address space on x86-64. */
#define LARGEST_RANGE ((size_t)1 << 47)

typedef struct host_page {
    gx_host_object object; /* its handle is NULL once it is released */
    bool mapped;
} host_page;

static gx_code allow_call(void)
{
    return gx_host_has_feature(GX_HOST_PAGE_MAPPING) ? gx_host_allow_unsafe() : GX_NOT_SUPPORTED;
}

static gx_code range_reserve(size_t bytes, void **base)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(allow_call());
    if (bytes == 0 || bytes % GX_PAGE_BYTES != 0)
        return GX_INVALID_VALUE;
    if (bytes > LARGEST_RANGE)
        return GX_OUT_OF_MEMORY;
    gx_host_region range = {.bytes = bytes, .kind = GX_DEVICE};
    range.mappings = calloc(bytes / GX_PAGE_BYTES, sizeof *range.mappings);
    if (!range.mappings || gx_host_region_add(&range, GX_PAGE_BYTES) != GX_SUCCESS) {
        free(range.mappings);
        return GX_OUT_OF_MEMORY;
    }
    *base = range.start;
    return GX_SUCCESS;
}

/* The first of these whole pages of one range, if they are all mapped, or all not. */
static gx_code find_mappings(const char *address, size_t bytes, bool mapped,
                             gx_host_mapping **first)
{
    GX_HOST_TRY(allow_call());
    const gx_host_region *range = gx_host_region_find(address);
    if (!range || !range->mappings || bytes == 0 ||
        ((uintptr_t)address | bytes) % GX_PAGE_BYTES != 0 ||
        bytes > range->bytes - (size_t)(address - range->start))
        return GX_INVALID_VALUE;
    *first = gx_host_region_mapping(range, address);
    for (size_t i = 0; i < bytes / GX_PAGE_BYTES; i++)
        if (((*first)[i].page != NULL) != mapped)
            return GX_INVALID_VALUE;
    return GX_SUCCESS;
}

static gx_code range_free(void *base, size_t bytes)
{
    GX_HOST_LOCKED();
    gx_host_mapping *first;
    GX_HOST_TRY(find_mappings(base, bytes, false, &first));
    gx_host_region *range = gx_host_region_find(base);
    if (range->bytes != bytes)
        return GX_INVALID_VALUE;
    gx_host_region_remove(range);
    return GX_SUCCESS;
}

static gx_code page_create(int index, gx_page *handle)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(allow_call());
    gx_host_device *device = gx_host_device_at(index);
    if (!device)
        return GX_INVALID_DEVICE;
    GX_HOST_TRY(device->fault);
    if (gx_host_device_room(device) < GX_PAGE_BYTES)
        return GX_OUT_OF_MEMORY;
    const host_page *page = gx_host_object_create(GX_HOST_PAGE, device, sizeof *page);
    if (!page)
        return GX_OUT_OF_MEMORY;
    device->used_bytes += GX_PAGE_BYTES;
    *handle = (uintptr_t)page->object.handle;
    return GX_SUCCESS;
}

static void end_if_unused(host_page *page)
{
    if (page->mapped || page->object.handle)
        return;
    page->object.device->used_bytes -= GX_PAGE_BYTES;
    free(page);
}

static gx_code page_release(gx_page handle)
{
    GX_HOST_LOCKED();
    GX_HOST_TRY(allow_call());
    host_page *page = gx_host_object_find(GX_HOST_PAGE, (void *)(uintptr_t)handle);
    if (!page)
        return GX_INVALID_VALUE;
    gx_host_object_close(&page->object);
    end_if_unused(page);
    return GX_SUCCESS;
}

static gx_code page_map(void *address, gx_page handle)
{
    GX_HOST_LOCKED();
    gx_host_mapping *mapping;
    GX_HOST_TRY(find_mappings(address, GX_PAGE_BYTES, false, &mapping));
    host_page *page = gx_host_object_find(GX_HOST_PAGE, (void *)(uintptr_t)handle);
    if (!page)
        return GX_INVALID_VALUE;
    if (page->mapped)
        return GX_NOT_SUPPORTED;
    page->mapped = true;
    mapping->page = &page->object;
    return GX_SUCCESS;
}

static gx_code pages_unmap(void *address, size_t bytes)
{
    GX_HOST_LOCKED();
    gx_host_mapping *first;
    GX_HOST_TRY(find_mappings(address, bytes, true, &first));
    gx_host_map_nothing(address, bytes);
    for (gx_host_mapping *each = first; each < first + bytes / GX_PAGE_BYTES; each++) {
        host_page *page = (host_page *)each->page;
        *each = (gx_host_mapping){0};
        page->mapped = false;
        end_if_unused(page);
    }
    return GX_SUCCESS;
}

/* Gives contents to the pages that nobody could reach so far, a run of them at a time. */
static bool open_pages(char *address, const gx_host_mapping *first, size_t count)
{
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && !first[end].allowed)
            end++;
        if (!gx_host_map_poison(address + start * GX_PAGE_BYTES, (end - start) * GX_PAGE_BYTES))
            return false;
    }
    return true;
}

static gx_code pages_allow(void *address, size_t bytes, int index)
{
    GX_HOST_LOCKED();
    gx_host_mapping *first;
    GX_HOST_TRY(find_mappings(address, bytes, true, &first));
    const gx_host_device *device = gx_host_device_at(index);
    size_t count = bytes / GX_PAGE_BYTES;
    for (size_t i = 0; i < count; i++)
        if (!device || (first[i].page->device != device && !gx_host_has_feature(GX_HOST_PEERS)))
            return GX_INVALID_DEVICE;
    if (!open_pages(address, first, count))
        return GX_OUT_OF_MEMORY;
    for (size_t i = 0; i < count; i++)
        first[i].allowed |= (uint64_t)1 << index;
    return GX_SUCCESS;
}

void gx_host_add_pages(gx_backend *table)
{
    table->range_reserve = range_reserve;
    table->range_free = range_free;
    table->page_create = page_create;
    table->page_release = page_release;
    table->page_map = page_map;
    table->pages_unmap = pages_unmap;
    table->pages_allow = pages_allow;
}
