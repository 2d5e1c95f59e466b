/* A device's shared store of device memory, or of pinned memory, behind the caches.
 *
 * Locks, outermost first: a device's open_lock, a budget's, the stores', a store's gate, a
 * heap's. A heap's lock is never held across a driver call. */
#ifndef GX_HEAP_HEAP_H
#define GX_HEAP_HEAP_H

#include "base/process.h"
#include "device/fence.h"
#include "heap/arena.h"

/* What one limit covers: a device's heap, or the pinned heaps of all devices. */
typedef struct gx_budget {
    pthread_mutex_t lock; /* held to grow or shrink, and so across the driver's slow calls */
    _Atomic size_t held;
    _Atomic unsigned starving;   /* while not 0, nobody refills a cache without `lock` */
    _Atomic unsigned in_transit; /* free blocks on their way out of a cache */
} gx_budget;

typedef struct gx_request {
    size_t size, alignment;
    size_t chunk;                   /* take up to this much if it lies there anyway */
    uintptr_t tail_start, tail_end; /* the asker's free block, which need only be extended */
    gpuctx_stream stream;           /* that can wait for busy memory; NULL if it must be idle */
    bool sheds;            /* the asker passes its leftovers on, so part of a chunk will do too */
    bool stream_on_demand; /* GPUCTX_NOT_READY then asks for one */
    bool no_wait;          /* GPUCTX_NOT_READY instead of waiting or releasing */
    struct gx_store *asker;
    bool roomy; /* a new slab should hold all of `chunk` */
} gx_request;

typedef struct gx_backing_ops {
    const char *name;
    bool release_waits; /* for the whole device */
    /* Adds idle memory that serves the request, at most `room` bytes of it. With
     * GPUCTX_ERR_NO_MEMORY, `shortfall` is what would have to be released first, or 0 if that would
     * not help. */
    gpuctx_status (*grow)(gx_heap *heap, const gx_request *request, size_t room, size_t *shortfall);
    /* Gives at least `bytes` of idle memory to the driver, or all that can go. */
    gpuctx_status (*release)(gx_heap *heap, size_t bytes);
    gpuctx_status (*allow_peer)(gx_heap *heap, gx_device *peer);
    void (*close)(gx_heap *heap, bool handles_alive);
} gx_backing_ops;

extern const gx_backing_ops gx_page_backing, gx_slab_backing;

struct gx_heap {
    gx_device *device;
    uint64_t generation;
    bool pinned;
    size_t capacity; /* the device's memory, or the host's */
    gx_budget *budget;
    const gx_backing_ops *backing;
    atomic_bool dead;
    gx_heap *next_dead;

    /* Under the budget's lock. */
    uint64_t peers;
    struct gx_page_table *pages;
    _Atomic size_t held, held_peak, reserved;

    /* Under the stores' lock. */
    gx_link stores;
    size_t live_peak;
    long sampled_live;

    _Alignas(128) pthread_mutex_t lock;
    _Atomic long live; /* apart from what stores count themselves */
    gx_link segments;
    gx_link pending;
    _Atomic size_t pending_bytes;
    _Atomic size_t handoffs; /* flushes by caches that free more than they allocate */
    gx_arena idle;
};

/* Makes the heap if need be. The device must be open. */
gpuctx_status gx_heap_of(gx_device *device, bool pinned, gx_heap **heap);
gx_heap *gx_heap_if_made(int device, bool pinned);

/* Walks the heaps that share a budget with `heap`, itself included. NULL starts and ends it. */
gx_heap *gx_heap_next_sharing(const gx_heap *heap, const gx_heap *previous);

#define GX_FOR_EACH_SHARING(each, heap)                                                            \
    for (gx_heap * (each) = gx_heap_next_sharing((heap), NULL); (each);                            \
         (each) = gx_heap_next_sharing((heap), (each)))

size_t gx_heap_limit(const gx_heap *heap);
size_t gx_pinned_limit(void);

static inline const char *gx_heap_kind(const gx_heap *heap)
{
    return heap->pinned ? "pinned" : "device";
}

/* Takes a list of blocks that no queued work uses. */
void gx_heap_put_idle(gx_heap *heap, gx_block *list);

/* For a backing. Makes sure that gx_heap_add cannot fail, and gives it a record. */
gpuctx_status gx_heap_prepare(gx_heap *heap, uintptr_t start, size_t size, gx_block **record);
void gx_heap_add(gx_heap *heap, gx_block *record, gx_segment *segment, uintptr_t start,
                 size_t size);

/* For a backing: this block, cut out of the idle ones, has gone to the driver or never came. */
void gx_heap_subtract(gx_heap *heap, gx_block *block, size_t size);

/* Whether the address lies in a segment of any heap. */
bool gx_heaps_contain(const void *ptr);

void gx_heaps_stop(void);

#endif
