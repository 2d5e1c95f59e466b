/* A device's shared store of device memory, or of pinned memory, behind the local stores.
 * docs/architecture.md has the order of the locks. */
#ifndef GX_HEAP_HEAP_H
#define GX_HEAP_HEAP_H

#include "device/device.h"
#include "heap/arena.h"

/* What one limit covers: a device's heap, or the pinned heaps of all devices. */
typedef struct gx_budget {
    gx_lock lock;         /* taken by a request that finds nothing idle */
    _Atomic size_t held;  /* with what is arriving */
    atomic_bool shortage; /* one request is recovering memory, and only it may take what is idle */
    pthread_cond_t shortage_over;
} gx_budget;

/* How much of some free memory has gone unused, and since when. See lifecycle/ageing.c. */
typedef struct gx_disuse {
    uint64_t since;
    size_t least, most;
} gx_disuse;

/* Asks for new pieces in a private range, so no idle memory can serve the request. Its size is
 * whole pages. */
typedef struct gx_fresh {
    gx_segment *range;     /* to go on in, if there is one and it has room */
    size_t size_elsewhere; /* what a new range is to get, if that is more than the request's size */
    bool exported;         /* one piece, in a range that it fills */
    gx_piece imported;     /* that piece, if another process has made it; else 0 */
} gx_fresh;

typedef struct gx_request {
    size_t size, alignment;
    size_t refill;   /* take up to this much if it lies there anyway */
    bool takes_part; /* or else the longest run, rather than the one that fits best */
    bool fills;      /* the asker uses up all that it gets, so more requests are likely to follow */
    uintptr_t tail_start, tail_end; /* the asker's tail, which need only be lengthened */
    gpuctx_stream stream;           /* that can wait for pending memory; NULL if it must be idle */
    struct gx_lane *named[2];       /* of the call, whose messages it may answer; or NULL */
    const gx_fresh *fresh;          /* or NULL */
    bool optional;                  /* no block rather than a failure */
    bool no_wait; /* GPUCTX_NOT_READY rather than wait for freed memory, or for another request */
} gx_request;

/* A shortfall that only ranges falling empty could make up. */
#define GX_SHORT_OF_ADDRESSES SIZE_MAX

/* Memory from the driver with no hole in it. */
typedef struct gx_extent {
    const gx_segment *segment;
    uintptr_t start, end;
} gx_extent;

/* Deferrals that wait for fences. See heap/pending.h. */
typedef struct gx_waitlist {
    gx_lock *lock;
    gx_link deferrals; /* oldest first */
    gx_link queues;
    size_t queue_count;
    uint64_t answers_seen; /* gx_answers at the last gx_waitlist_collect */
} gx_waitlist;

#define GX_WAITLIST(self, its_lock)                                                                \
    {                                                                                              \
        (its_lock), {&(self).deferrals, &(self).deferrals}, {&(self).queues, &(self).queues}, 0, 0 \
    }

struct gx_heap {
    gx_device *device;
    uint64_t generation;
    bool pinned;
    bool maps_pieces, may_use_slabs; /* with both, slabs are the fallback */
    size_t capacity;                 /* the device's memory, or the host's */
    gx_budget *budget;
    atomic_bool dead;
    gx_heap *next_dead;

    _Atomic uint64_t peers; /* other users of its memory; changed only while nothing is arriving */
    _Atomic uint64_t reached_by; /* those, and any that can reach only some of it */
    /* The device has refused every piece, or a framework would copy them between devices that
     * cannot peer. */
    atomic_bool prefers_slabs;
    _Atomic unsigned abilities;  /* of its pieces: what the device claims, until that is known */
    atomic_bool abilities_known; /* a piece with them has been mapped */
    _Atomic unsigned short_jobs; /* heap/pieces.c */

    _Atomic size_t may_hold;  /* `held` plus what the driver had free, when it last said */
    unsigned unasked_growths; /* that this answer still serves for; under the budget's lock */
    _Atomic size_t reserved;  /* idle bytes that only a trim gives back */

    /* For giving memory back without the budget's lock, which would hold requests up. Closing the
     * heap takes both. */
    gx_lock upkeep;
    gx_disuse disuse;
    size_t overdue; /* free bytes that are old enough to go */

    /* Under the stores' lock. */
    gx_link stores;
    _Atomic size_t store_count;
    size_t live_peak;
    long sampled_live;

    /* Never held across a driver call. A block's state and its count change together, under this
     * lock, the stores' or one store's, so whoever has them all finds that the equation of block.h
     * holds. */
    _Alignas(128) gx_lock lock;
    _Atomic long live; /* apart from what local stores count; below 0 if they made what was freed */
    _Atomic size_t pending, in_transit;
    _Atomic size_t handoffs;          /* flushes by caches that free more than they allocate */
    _Atomic(const void *) last_asker; /* stores/share.c */
    _Atomic size_t requests_in_a_row;
    size_t least_free; /* of idle plus pending, since the housekeeper last looked */
    _Atomic size_t held, held_peak;
    _Atomic size_t arriving; /* asked of the driver, and not held yet */
    gx_link segments;        /* the private ones, which may be thousands, come last */
    void *segment_tree;      /* of tsearch, by address */
    size_t group_ranges;
    gx_waitlist waiting; /* the pending blocks */
    _Atomic uint64_t last_serial;
    gx_arena idle;
};

/* What is idle, or will be without anyone's help. */
static inline size_t gx_heap_free(const gx_heap *heap)
{
    return gx_peek(heap->idle.bytes) + gx_peek(heap->pending);
}

static inline bool gx_heap_grows_by_slabs(const gx_heap *heap)
{
    return !heap->maps_pieces || heap->prefers_slabs;
}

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

/* The most that it could grow to, by its limit and the driver's last word. */
static inline size_t gx_heap_may_hold(const gx_heap *heap)
{
    return gx_min(gx_peek(heap->may_hold), gx_heap_limit(heap));
}

/* Idle to in transit, as gx_arena_cut. The heap's lock is held. */
gx_block *gx_heap_cut(gx_heap *heap, gx_block *from, uintptr_t start, size_t size);

/* Takes a list of retained blocks, or of blocks in transit, out of that count, and gives its bytes.
 * The heap's lock is held. */
size_t gx_heap_uncount(gx_heap *heap, const gx_block *list);

/* Makes such a list idle. No queued work uses it. */
void gx_heap_put_idle(gx_heap *heap, gx_block *list);

/* In transit to retained. */
void gx_heap_retain(gx_heap *heap, gx_block *list);

/* The top `size` bytes of a block in transit have gone to the driver, and the rest becomes idle.
 * The heap's lock is held. */
void gx_heap_subtract(gx_heap *heap, gx_block *block, size_t size);

/* Has `release` give each block of a list in transit to the driver. After the first failure, whose
 * code it gives, the rest becomes idle again. */
gx_code gx_heap_release_each(gx_heap *heap, gx_block *list,
                             gx_code (*release)(gx_heap *heap, gx_block *block));

/* Whether a pool goes on without a peer whose access to new memory has given this code twice.
 * Others may have taken its place among the few that a device can have, or it may have been reset.
 * A shortage passes, so that fails the growth; and pinned memory is promised to every device. */
static inline bool gx_heap_drops_peer(const gx_heap *heap, gx_code code)
{
    return !heap->pinned && (gx_may_be_refusal(code) || code == GX_CONTEXT_DESTROYED);
}

/* The heap's lock is held for these three. */
void gx_heap_add_segment(gx_heap *heap, gx_segment *segment);
void gx_heap_remove_segment(gx_heap *heap, gx_segment *segment);
bool gx_heap_has_address(const gx_heap *heap, uintptr_t address);

/* Frees the records of its segments. */
void gx_heap_forget_segments(gx_heap *heap);

/* Steps to the next segment that is not private. NULL starts and ends it. */
static inline gx_segment *gx_heap_next_shared(const gx_heap *heap, const gx_segment *segment)
{
    gx_link *next = segment ? segment->link.next : heap->segments.next;
    return next == &heap->segments || GX_SEGMENT_OF(next)->is_private ? NULL : GX_SEGMENT_OF(next);
}

/* Steps to the next extent, from one that is all zero. False after the last. */
bool gx_heap_next_extent(const gx_heap *heap, gx_extent *extent);

#endif
