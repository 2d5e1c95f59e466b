#include "heap/heap.h"

#include "base/lock.h"
#include "base/options.h"
#include "heap/pending.h"
#include "pool/controls.h"
#include "pool/store.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(gx_heap *) heaps[GX_MAX_DEVICES][2];
static gx_budget device_budgets[GX_MAX_DEVICES];
static gx_budget pinned_budget = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Heaps of a device that was reset. Stale caches still point to them, so they stay until shutdown.
 */
static gx_heap *dead_heaps;

static size_t host_memory(void)
{
    static _Atomic size_t bytes;
    if (!bytes)
        bytes = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    return bytes;
}

size_t gx_pinned_limit(void)
{
    return gx_option_limit(GX_OPT_PINNED_LIMIT, host_memory());
}

size_t gx_heap_limit(const gx_heap *heap)
{
    return heap->pinned ? gx_pinned_limit() : gx_option_limit(GX_OPT_DEVICE_LIMIT, heap->capacity);
}

gx_heap *gx_heap_if_made(int device, bool pinned)
{
    return heaps[device][pinned];
}

gx_heap *gx_heap_next_sharing(const gx_heap *heap, const gx_heap *previous)
{
    if (!heap->pinned)
        return previous ? NULL : heaps[heap->device->index][false];
    for (int i = previous ? previous->device->index + 1 : 0; i < gx_device_count; i++) {
        gx_heap *each = heaps[i][true];
        if (each)
            return each;
    }
    return NULL;
}

static void disown_block(gx_block *block, uintptr_t owner, void *heap)
{
    if (gx_owner_heap(owner) != heap)
        return;
    if (owner & GX_HAS_DEPENDENCIES)
        gx_dependencies_drop(block->holds);
    block->owner = 0;
}

static void close_heap(gx_heap *heap, bool handles_alive)
{
    GX_LOCKED(&heap->budget->lock);
    heap->dead = true;
    gx_stores_detach(heap);
    gx_batches_abandon(heap);
    gx_blocks_visit_live(disown_block, heap);
    heap->backing->close(heap, handles_alive);
    heap->budget->held -= heap->held;
}

static void close_heaps_of(const gx_device *device, bool handles_alive)
{
    for (int pinned = 0; pinned < 2; pinned++) {
        gx_heap *heap = atomic_exchange(&heaps[device->index][pinned], NULL);
        if (!heap)
            continue;
        close_heap(heap, handles_alive);
        GX_LOCKED(&table_lock);
        heap->next_dead = dead_heaps;
        dead_heaps = heap;
    }
}

static void after_reset(gx_device *device)
{
    close_heaps_of(device, false);
}

static void init_once(void)
{
    for (int i = 0; i < GX_MAX_DEVICES; i++)
        pthread_mutex_init(&device_budgets[i].lock, NULL);
    gx_device_reset_hook = after_reset;
    gx_limit_hook = gx_pools_obey_limits;
}

static gpuctx_status choose_backing(const gx_device *device, const gx_backing_ops **backing)
{
    uint64_t choice = gx_option_value(GX_OPT_BACKING);
    bool possible = device->properties.maps_pages;
    if (choice == GX_BACKING_PAGES && !possible)
        return gx_fail(GPUCTX_ERR_INVALID,
                       "device %d cannot map pages; set option `backing` to "
                       "slabs or auto",
                       device->index);
    size_t limit = gx_option_limit(GX_OPT_DEVICE_LIMIT, device->properties.total_bytes);
    possible &= limit == 0 || limit >= GX_PAGE_BYTES;
    /* compute-sanitizer accepts heap annotations on slabs only. */
    if (choice == GX_BACKING_PAGES ||
        (choice == GX_BACKING_AUTO && possible && !gx_option_value(GX_OPT_DEBUG)))
        *backing = &gx_page_backing;
    return GPUCTX_OK;
}

static gpuctx_status make_heap(gx_device *device, bool pinned)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_once);
    const gx_backing_ops *backing = &gx_slab_backing;
    if (!pinned)
        GX_TRY(choose_backing(device, &backing));
    GX_LOCKED(&table_lock);
    if (heaps[device->index][pinned])
        return GPUCTX_OK;
    gx_heap *heap = aligned_alloc(_Alignof(gx_heap), sizeof *heap);
    if (!heap)
        return gx_fail_host_memory();
    *heap = (gx_heap){.device = device,
                      .generation = device->generation,
                      .pinned = pinned,
                      .capacity = pinned ? host_memory() : device->properties.total_bytes,
                      .budget = pinned ? &pinned_budget : &device_budgets[device->index],
                      .backing = backing};
    /* It is held for less time than going to sleep takes. */
    heap->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    gx_list_init(&heap->stores);
    gx_list_init(&heap->segments);
    gx_list_init(&heap->pending);
    heaps[device->index][pinned] = heap;
    return GPUCTX_OK;
}

gpuctx_status gx_heap_of(gx_device *device, bool pinned, gx_heap **heap)
{
    while (!(*heap = heaps[device->index][pinned]))
        GX_TRY(make_heap(device, pinned));
    return GPUCTX_OK;
}

void gx_heap_put_idle(gx_heap *heap, gx_block *list)
{
    if (!list)
        return;
    GX_LOCKED(&heap->lock);
    for (gx_block *next; list; list = next) {
        next = list->next;
        gx_arena_put(&heap->idle, list);
    }
}

gpuctx_status gx_heap_prepare(gx_heap *heap, uintptr_t start, size_t size, gx_block **record)
{
    if (!gx_map_cover(start, size))
        return gx_fail_host_memory();
    GX_LOCKED(&heap->lock);
    if (!gx_spares_ready(&heap->idle.spares))
        return gx_fail_host_memory();
    *record = gx_spares_pop(&heap->idle.spares);
    return GPUCTX_OK;
}

void gx_heap_add(gx_heap *heap, gx_block *record, gx_segment *segment, uintptr_t start, size_t size)
{
    gx_poke(record->start, start);
    gx_poke(record->size, size);
    record->segment = segment;
    record->next = NULL;
    heap->budget->held += size;
    heap->held += size;
    heap->held_peak = gx_max(heap->held_peak, heap->held);
    heap->device->driver_allocations++;
    gx_heap_put_idle(heap, record);
}

void gx_heap_subtract(gx_heap *heap, gx_block *block, size_t size)
{
    heap->budget->held -= size;
    heap->held -= size;
    GX_LOCKED(&heap->lock);
    gx_spares_push(&heap->idle.spares, block);
}

static bool heap_contains(gx_heap *heap, uintptr_t address)
{
    GX_LOCKED(&heap->lock);
    GX_LIST_FOR_EACH (link, &heap->segments) {
        const gx_segment *segment = GX_CONTAINER(link, gx_segment, link);
        if (address - segment->start < segment->size)
            return true;
    }
    return false;
}

bool gx_heaps_contain(const void *ptr)
{
    for (int i = 0; i < 2 * gx_device_count; i++) {
        gx_heap *heap = heaps[i / 2][i % 2];
        if (heap && heap_contains(heap, (uintptr_t)ptr))
            return true;
    }
    return false;
}

void gx_heaps_stop(void)
{
    for (int i = 0; i < gx_device_count; i++)
        close_heaps_of(&gx_devices[i], true);
    while (dead_heaps) {
        gx_heap *heap = dead_heaps;
        dead_heaps = heap->next_dead;
        GX_LIST_FOR_EACH (link, &heap->segments)
            free(GX_CONTAINER(link, gx_segment, link));
        pthread_mutex_destroy(&heap->lock);
        free(heap);
    }
    gx_map_stop();
    gx_blocks_stop();
}
