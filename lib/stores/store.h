/* A local store keeps freed blocks of a heap to itself, and counts its own live bytes, so that its
 * owner shares nothing. Another thread can take the blocks back at any time, as a visitor. */
#ifndef GX_STORES_STORE_H
#define GX_STORES_STORE_H

#include "base/biased_lock.h"
#include "stores/parcels.h"

typedef struct gx_store gx_store;

/* How much a store gives up, each more than the one before. The gaps are a few between live small
 * blocks. Its owner keeps its spare records, which are slow to get again. */
typedef enum gx_giving {
    GX_ALL_BUT_SMALL,
    GX_ALL_BUT_GAPS,
    GX_ALL_BLOCKS,
    GX_RECORDS_TOO
} gx_giving;

/* Each is called inside the store's lock, or by its owner with visitors kept out. */
typedef struct gx_store_ops {
    gx_block *(*give_up)(gx_store *store, gx_giving how); /* with gx_store_send */
    size_t (*listed_bytes)(const gx_store *store);        /* by walking its lists */
    /* Its blocks wait for work, and then go on to a cache, whose lock its owner takes inside this
     * one's. */
    bool feeds_a_cache;
} gx_store_ops;

struct gx_store {
    gx_biased_lock lock;
    _Atomic long live;    /* bytes allocated here, less bytes freed here */
    _Atomic long high;    /* the top of `live` since the last sample */
    uintptr_t live_owner; /* the heap's gx_live_owner */
    gx_id home;           /* of the blocks that it may take back with no question; may be 0 */

    /* The blocks are in the order of `lanes`, up to the turn `last_free`, which `clock` gives. */
    const _Atomic uint64_t *clock;
    _Atomic uint64_t last_free;

    /* Live plus cached: what it has had from the heap, less what it has sent back. A warm call
     * moves bytes between the two, and so leaves this alone. */
    _Atomic long total;
    _Atomic long baseline; /* `live` when it last sent blocks back */
    _Atomic long low;      /* about the bottom of `live` since the housekeeper last looked */
    gx_heap *heap;
    const gx_store_ops *ops;

    gx_lane *lanes[2];  /* each may be NULL; changed under the stores' lock */
    gx_parcels parcels; /* these count as cached too */
    gx_deferral *spare; /* for its last flush, which may not fail */

    atomic_bool unbounded; /* no other store has lately wanted memory; see stores/share.h */
    bool common;           /* threads take turns as its owner */
    gx_lock turns;
    _Atomic uint32_t context; /* for reports */

    /* Under the stores' lock. */
    gx_link link;
    atomic_bool attached;
    long sampled;
    size_t asked_for; /* what it had when last asked while busy; 0 after a trim or ageing */
    long aged_total, aged_high; /* at the housekeeper's last look, and since */
    gx_disuse disuse;
};

#define GX_STORE_OF(each) GX_CONTAINER(each, gx_store, link)

/* The stores' lock: for every heap's list of them, and so that a store has one visitor at a time.
 */
extern gx_lock gx_stores_lock;

/* The next three are called with that lock held. The first is for a store that is all zero, but for
 * its home, lanes and context, and `common`. It takes references to the lanes. */
gpuctx_status gx_store_attach(gx_store *store, gx_heap *heap, const gx_store_ops *ops);

/* Ends a store that has no owner left. Its blocks go to the heap, behind their work. */
void gx_store_detach(gx_store *store);

/* For the owner. The new lane, which may be NULL, comes after the old one's work. */
void gx_store_set_lane(gx_store *store, gpuctx_stream_kind kind, gx_lane *lane);

/* For the owner. */
static inline void gx_store_enter(gx_store *store)
{
    if (store->common)
        gx_lock_take(&store->turns);
    gx_biased_enter(&store->lock);
}

static inline void gx_store_leave(gx_store *store)
{
    GX_ASSERT(gx_biased_is_held(&store->lock));
    gx_biased_leave(&store->lock);
    if (gx_unlikely(store->common))
        gx_lock_drop(&store->turns);
}

/* Exact inside the lock, and a guess outside. */
static inline size_t gx_store_cached(const gx_store *store)
{
    long cached = gx_peek(store->total) - gx_peek(store->live);
    return cached > 0 ? (size_t)cached : 0;
}

/* How much more it has allocated than freed since it last sent blocks back. */
static inline size_t gx_store_in_use(const gx_store *store)
{
    long balance = gx_peek(store->live) - gx_peek(store->baseline);
    return balance > 0 ? (size_t)balance : 0;
}

/* Those down to gx_store_receive are called inside the lock. */
static inline void gx_store_note_turn(gx_store *store)
{
    GX_ASSERT(gx_biased_is_held(&store->lock));
    gx_poke(store->last_free, gx_peek(*store->clock));
}

static inline void gx_store_count(gx_store *store, long bytes)
{
    GX_ASSERT(gx_biased_is_held(&store->lock));
    gx_poke(store->live, gx_peek(store->live) + bytes);
}

static inline void gx_store_count_alloc(gx_store *store, size_t bytes)
{
    long live = gx_peek(store->live) + (long)bytes;
    GX_ASSERT(gx_biased_is_held(&store->lock) && live <= gx_peek(store->total));
    gx_poke(store->live, live);
    if (gx_unlikely(live > gx_peek(store->high)))
        gx_poke(store->high, live);
}

/* For a live block of its heap that is freed on the store's lanes. It is to join `parcel` or, if
 * that stays NULL, is the store's to reuse. False if it needs the general path. */
bool gx_store_welcomes_stranger(gx_store *store, gx_id home, gx_parcel **parcel);

static inline bool gx_store_welcomes(gx_store *store, gx_id home, gx_parcel **parcel)
{
    return gx_likely(home == store->home) || !home ||
           (*parcel = gx_parcel_at_hand(&store->parcels, home)) ||
           gx_store_welcomes_stranger(store, home, parcel);
}

/* A list goes from cached to in transit, and is returned; or from in transit to cached. */
gx_block *gx_store_send(gx_store *store, gx_block *list);
void gx_store_receive(gx_store *store, gx_block *list);

/* Sends its blocks to the heap behind one fence. False, and all stay, if the host is out of memory.
 * A visitor has the stores' lock, and touches no stream, so its fence may be owed. */
typedef enum gx_flusher { GX_BY_OWNER, GX_BY_VISITOR } gx_flusher;
bool gx_store_flush(gx_store *store, gx_giving how, gx_flusher by);

/* Sums the live bytes, and brings the heap's peak up to date. */
size_t gx_stores_sample(gx_heap *heap, size_t *peak);

void gx_stores_reset_peaks(gx_heap *heap);

/* Stops every thread that uses the heap, for gx_heap_check. No lock may be held. */
gpuctx_status gx_stores_check(gx_heap *heap);

/* For a heap that closes: its stores' blocks are forgotten with it. */
void gx_stores_abandon(gx_heap *heap);

#endif
