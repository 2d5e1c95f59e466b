/* A device's shared store of device memory, or of pinned memory, behind the local stores.
 * docs/architecture.md has the order of the locks. */
#ifndef GX_HEAP_HEAP_H
#define GX_HEAP_HEAP_H

#include "device/device.h"
#include "heap/arena.h"

/* What one limit covers: a device's heap, or the pinned heaps of all devices. */
typedef struct gx_budget {
    pthread_mutex_t lock; /* taken to grow or shrink, and so across the driver's slow calls */
    _Atomic size_t held;
    atomic_bool shortage; /* only the thread that has `lock` may take idle memory */
} gx_budget;

typedef struct gx_request {
    size_t size, alignment;
    size_t refill;                  /* take up to this much if it lies there anyway */
    bool takes_part;                /* or a half or a quarter of that, rather than only `size` */
    bool roomy;                     /* a new slab is to have room for all of the refill */
    uintptr_t tail_start, tail_end; /* the asker's tail, which need only be lengthened */
    gpuctx_stream stream;           /* that can wait for pending memory; NULL if it must be idle */
    bool no_wait; /* GPUCTX_NOT_READY rather than wait for freed memory, or free pinned slabs */
} gx_request;

/* Memory from the driver with no hole in it. */
typedef struct gx_extent {
    const gx_segment *segment;
    uintptr_t start, end;
} gx_extent;

/* A way to get memory from the driver. The budget's lock is held for each call. */
typedef struct gx_backing_ops {
    bool release_waits; /* for the whole device */
    /* Adds idle memory that serves the request, at most `room` bytes of it. With
     * GPUCTX_ERR_NO_MEMORY, `shortfall` is what would have to be released first, or 0 if that would
     * not help. */
    gpuctx_status (*grow)(gx_heap *heap, const gx_request *request, size_t room, size_t *shortfall);
    /* Gives at least `bytes` of idle memory to the driver, or all that can go. */
    gpuctx_status (*release)(gx_heap *heap, size_t bytes);
    /* Steps to the next extent, from one that is all zero. False after the last. */
    bool (*next_extent)(const gx_heap *heap, gx_extent *extent);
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
    _Atomic size_t held, held_peak;

    _Atomic size_t reserved; /* idle bytes that option `idle_limit` leaves alone */

    /* Under the stores' lock. */
    gx_link stores;
    size_t live_peak;
    long sampled_live;

    /* Never held across a driver call. A block's state and its count change together, under this
     * lock, the stores' or one store's, so whoever has them all finds that the equation of block.h
     * holds. */
    _Alignas(128) pthread_mutex_t lock;
    _Atomic long live; /* apart from what local stores count; below 0 if they made what was freed */
    _Atomic size_t pending, in_transit;
    _Atomic size_t handoffs; /* flushes by caches that free more than they allocate */
    gx_link segments;
    gx_link deferrals; /* of the pending blocks, oldest first */
    gx_arena idle;
};

static inline const char *gx_heap_kind(const gx_heap *heap)
{
    return heap->pinned ? "pinned" : "device";
}

/* The `owner` of a plain live block. */
static inline uintptr_t gx_live_owner(const gx_heap *heap)
{
    return (uintptr_t)heap | GX_LIVE;
}

size_t gx_host_memory(void);
size_t gx_heap_limit(const gx_heap *heap);
size_t gx_pinned_limit(void);

/* Idle to in transit, as gx_arena_cut. The heap's lock is held. */
gx_block *gx_heap_cut(gx_heap *heap, gx_block *from, uintptr_t start, size_t size);

/* Takes a list of retained blocks, or of blocks in transit, out of that count, and gives its bytes.
 * The heap's lock is held. */
size_t gx_heap_uncount(gx_heap *heap, const gx_block *list);

/* Makes such a list idle. No queued work uses it. */
void gx_heap_put_idle(gx_heap *heap, gx_block *list);

/* In transit to retained, on the way to being live. */
void gx_heap_retain(gx_heap *heap, gx_block *block);

/* For a backing. Makes sure that gx_heap_add cannot fail, and gives it a record. */
gpuctx_status gx_heap_prepare(gx_heap *heap, uintptr_t start, size_t size, gx_block **record);
void gx_heap_add(gx_heap *heap, gx_block *record, gx_segment *segment, uintptr_t start,
                 size_t size);

/* For a backing: this block in transit has gone to the driver, or, with a size of 0, never came. */
void gx_heap_subtract(gx_heap *heap, gx_block *block, size_t size);

#endif
