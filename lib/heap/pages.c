/* The backing that maps pages into one large address range, so that free neighbours always merge.
 * Under pressure, free pages move: they are released where they are and made anew where needed. */
#include "base/lock.h"
#include "device/guard.h"
#include "heap/heap.h"

#include <stdlib.h>

/* Moving pages leaves holes, so the range is several times the device's memory, and has room for
 * the largest alignment besides. */
enum { RANGE_PER_CAPACITY = 8, ALIGNMENT_PAGES = 1024, ASK_DRIVER_FROM_PAGES = 32 };

typedef struct gx_page_table {
    gx_segment *segment;
    size_t count;
    uint64_t mapped[];
} page_table;

static uintptr_t page_address(const page_table *table, size_t page)
{
    return table->segment->start + page * GX_PAGE_BYTES;
}

static size_t page_at(const page_table *table, uintptr_t address)
{
    return (address - table->segment->start) / GX_PAGE_BYTES;
}

/* The first page from `page` on that is mapped, or that is not; else the count. */
static size_t next_page(const page_table *table, size_t page, bool mapped)
{
    while (page < table->count) {
        uint64_t word = table->mapped[page / 64];
        uint64_t bits = (mapped ? word : ~word) >> page % 64;
        if (bits)
            return page + (size_t)__builtin_ctzll(bits);
        page = gx_round_up(page + 1, 64);
    }
    return table->count;
}

static void mark(page_table *table, uintptr_t start, size_t size, bool mapped)
{
    size_t first = page_at(table, start);
    for (size_t page = first; page < first + size / GX_PAGE_BYTES; page++) {
        table->mapped[page / 64] &= ~((uint64_t)1 << page % 64);
        table->mapped[page / 64] |= (uint64_t)mapped << page % 64;
    }
}

static gpuctx_status reserve_range(gx_heap *heap)
{
    size_t count =
        gx_round_up(RANGE_PER_CAPACITY * heap->capacity / GX_PAGE_BYTES + ALIGNMENT_PAGES, 64);
    page_table *table = calloc(1, sizeof *table + count / 8);
    gx_segment *segment = calloc(1, sizeof *segment);
    void *base = NULL;
    gpuctx_status status =
        table && segment
            ? gx_check(heap->device, gx_driver.range_reserve(count * GX_PAGE_BYTES, &base),
                       "reserving address space (option `backing`: slabs needs none)")
            : gx_fail_host_memory();
    if (status != GPUCTX_OK) {
        free(segment);
        free(table);
        return status;
    }
    *segment = (gx_segment){.start = (uintptr_t)base, .size = count * GX_PAGE_BYTES};
    table->segment = segment;
    table->count = count;
    heap->pages = table;
    GX_LOCKED(&heap->lock);
    gx_list_append(&heap->segments, &segment->link);
    return GPUCTX_OK;
}

/* Where the free memory begins that would join new pages at `hole`. */
static uintptr_t free_before(gx_heap *heap, const gx_request *request, uintptr_t hole)
{
    if (hole == heap->pages->segment->start)
        return hole;
    GX_LOCKED(&heap->lock);
    const gx_block *idle = gx_arena_ending_at(&heap->idle, hole);
    uintptr_t start = idle ? gx_peek(idle->start) : hole;
    return start == request->tail_end ? request->tail_start : start;
}

/* The lowest hole that serves the request, and how much of it must be mapped. */
static bool place(gx_heap *heap, const gx_request *request, uintptr_t *start, size_t *size)
{
    const page_table *table = heap->pages;
    for (size_t end, first = next_page(table, 0, false); first < table->count;
         first = next_page(table, end, false)) {
        end = next_page(table, first, true);
        *start = page_address(table, first);
        uintptr_t from = gx_round_up(free_before(heap, request, *start), request->alignment);
        uintptr_t until = from + request->size;
        /* The pages that a large alignment skips stay unmapped. */
        *start = gx_max(*start, gx_round_down(from, GX_PAGE_BYTES));
        *size = until > *start ? gx_round_up(until - *start, GX_PAGE_BYTES) : 0;
        if (until <= page_address(table, end))
            return true;
    }
    return false;
}

static gx_code allow(const gx_heap *heap, uintptr_t start, size_t size)
{
    gx_code code =
        gx_driver.pages_allow((void *)start, size, (gx_place){.device = heap->device->index});
    for (uint64_t peers = heap->peers; peers && code == GX_SUCCESS; peers &= peers - 1)
        code = gx_driver.pages_allow((void *)start, size,
                                     (gx_place){.device = __builtin_ctzll(peers)});
    return code;
}

static gx_code map_pages(const gx_heap *heap, uintptr_t start, size_t size)
{
    gx_code code = GX_SUCCESS;
    size_t done = 0;
    while (done < size && code == GX_SUCCESS) {
        gx_piece page = 0;
        code = gx_driver.piece_create((gx_place){.device = heap->device->index}, GX_PAGE_BYTES, 0,
                                      &page);
        if (code != GX_SUCCESS)
            break;
        code = gx_driver.piece_map((void *)(start + done), GX_PAGE_BYTES, page);
        /* The mapping keeps the page alive, so no handle need be remembered. */
        GX_INSIST(gx_driver.piece_release(page));
        if (code == GX_SUCCESS)
            done += GX_PAGE_BYTES;
    }
    if (code == GX_SUCCESS)
        code = allow(heap, start, size);
    if (code != GX_SUCCESS && done)
        GX_INSIST(gx_driver.pages_unmap((void *)start, done));
    return code;
}

static gpuctx_status grow(gx_heap *heap, const gx_request *request, size_t room, size_t *shortfall)
{
    GX_ON_DEVICE(heap->device);
    if (!heap->pages)
        GX_TRY(reserve_range(heap));
    uintptr_t start = 0;
    size_t size = 0;
    if (!place(heap, request, &start, &size)) {
        *shortfall = SIZE_MAX;
        return GPUCTX_ERR_NO_MEMORY;
    }
    if (size == 0)
        return GPUCTX_OK;
    /* Finding out page by page that a large request cannot be met would take seconds. */
    if (size <= room && size >= ASK_DRIVER_FROM_PAGES * GX_PAGE_BYTES) {
        size_t total = 0;
        GX_TRY(
            gx_check(heap->device, gx_driver.device_memory(&room, &total), "asking what is free"));
    }
    if (size > room) {
        *shortfall = size - room;
        return GPUCTX_ERR_NO_MEMORY;
    }
    gx_block *record = NULL;
    GX_TRY(gx_heap_prepare(heap, start, size, &record));
    gx_code code = map_pages(heap, start, size);
    if (code != GX_SUCCESS) {
        gx_heap_subtract(heap, record, 0);
        *shortfall = size;
        return gx_check(heap->device, code, "mapping memory");
    }
    mark(heap->pages, start, size, true);
    gx_heap_add(heap, record, heap->pages->segment, start, size);
    return GPUCTX_OK;
}

/* Small holes go first: they are the least use where they are. */
static gpuctx_status cut_whole_pages(gx_heap *heap, size_t most, gx_block **pages)
{
    GX_LOCKED(&heap->lock);
    if (!gx_spares_ready(&heap->idle.spares))
        return gx_fail_host_memory();
    gx_block *from = gx_arena_find(&heap->idle, GX_PAGE_BYTES, GX_PAGE_BYTES, true);
    if (from) {
        uintptr_t end = gx_round_down(gx_block_end(from), GX_PAGE_BYTES);
        size_t size = gx_min(end - gx_round_up(gx_peek(from->start), GX_PAGE_BYTES), most);
        *pages = gx_heap_cut(heap, from, end - size, size);
    }
    return GPUCTX_OK;
}

static gpuctx_status release(gx_heap *heap, size_t bytes)
{
    GX_ON_DEVICE(heap->device);
    for (bytes = gx_round_up(gx_min(bytes, heap->held), GX_PAGE_BYTES); bytes;) {
        gx_block *pages = NULL;
        GX_TRY(cut_whole_pages(heap, bytes, &pages));
        if (!pages)
            break;
        size_t size = gx_peek(pages->size);
        gx_code code = gx_driver.pages_unmap(gx_block_ptr(pages), size);
        if (code != GX_SUCCESS) {
            gx_heap_put_idle(heap, pages);
            return gx_check(heap->device, code, "unmapping memory");
        }
        mark(heap->pages, gx_peek(pages->start), size, false);
        gx_heap_subtract(heap, pages, size);
        bytes -= size;
    }
    return GPUCTX_OK;
}

static bool next_extent(const gx_heap *heap, gx_extent *extent)
{
    const page_table *table = heap->pages;
    if (!table)
        return false;
    size_t first = next_page(table, extent->end ? page_at(table, extent->end) : 0, true);
    *extent = (gx_extent){table->segment, page_address(table, first),
                          page_address(table, next_page(table, first, false))};
    return first < table->count;
}

static gpuctx_status allow_peer(gx_heap *heap, gx_device *peer)
{
    GX_ON_DEVICE(heap->device);
    for (gx_extent extent = {0}; next_extent(heap, &extent);)
        GX_TRY(gx_check(heap->device,
                        gx_driver.pages_allow((void *)extent.start, extent.end - extent.start,
                                              (gx_place){.device = peer->index}),
                        "giving a peer access"));
    return GPUCTX_OK;
}

/* Mapped pages belong to no CUDA context, so they outlive a reset and must be given back. */
static void close_range(gx_heap *heap, bool handles_alive)
{
    if (!heap->pages)
        return;
    gx_guard guard __attribute__((cleanup(gx_guard_leave))) = {0};
    (void)gx_guard_enter_context(&guard, heap->device,
                                 handles_alive ? heap->device->context : NULL);
    for (gx_extent extent = {0}; next_extent(heap, &extent);)
        GX_INSIST(gx_driver.pages_unmap((void *)extent.start, extent.end - extent.start));
    const gx_segment *segment = heap->pages->segment;
    GX_INSIST(gx_driver.range_free((void *)segment->start, segment->size));
    free(heap->pages);
    heap->pages = NULL;
}

const gx_backing_ops gx_page_backing = {false, grow, release, next_extent, allow_peer, close_range};
