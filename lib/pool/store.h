/* A local store keeps freed blocks of a heap to itself, and counts its own live bytes, so that its
 * owner shares nothing. Another thread can take the blocks back at any time, as a visitor. */
#ifndef GX_POOL_STORE_H
#define GX_POOL_STORE_H

#include "base/biased_lock.h"
#include "pool/foreign_frees.h"

typedef struct gx_store gx_store;

/* How much a store gives up. Its owner keeps its spare records, which are slow to get again. */
typedef enum gx_giving { GX_ALL_BUT_GAPS, GX_ALL_BLOCKS, GX_RECORDS_TOO } gx_giving;

/* Each is called inside the store's lock, or by its owner with visitors kept out. */
typedef struct gx_store_ops {
    gx_block *(*give_up)(gx_store *store, gx_giving how); /* with gx_store_send */
    void (*restore)(gx_store *store, gx_block *list);     /* undoes that */
    size_t (*listed_bytes)(const gx_store *store);        /* by walking its lists */
    bool locks_first; /* its owner takes a cache's lock inside this one's */
} gx_store_ops;

struct gx_store {
    gx_biased_lock lock;
    _Atomic long live;    /* bytes allocated here, less bytes freed here */
    _Atomic long high;    /* the top of `live` since the last sample */
    uintptr_t live_owner; /* the heap's gx_live_owner */
    gx_origin origin;     /* of the blocks that it may take back with no question; may be 0 */

    /* Live plus cached: what it has had from the heap, less what it has sent back. A warm call
     * moves bytes between the two, and so leaves this alone. */
    _Atomic long total;
    _Atomic long baseline; /* `live` when it last sent blocks back */
    _Atomic long low;      /* about the bottom of `live` since the housekeeper last looked */
    gx_heap *heap;
    const gx_store_ops *ops;

    /* The blocks are in the order of these streams, or of `last_fence`, or of nothing. */
    _Atomic(gpuctx_stream) streams[2];
    gx_fence *last_fence;

    gx_foreign_frees foreign; /* these count as cached too */

    pthread_mutex_t *user_lock; /* where several threads take turns as the owner; else NULL */
    _Atomic uint32_t context;   /* for reports */

    /* Under the stores' lock. */
    gx_link link;
    atomic_bool attached;
    long sampled;
    size_t last_taken;          /* the bytes last taken from it as unneeded */
    long aged_total, aged_high; /* at the housekeeper's last look, and since */
    gx_disuse disuse;
};

#define GX_STORE_OF(each) GX_CONTAINER(each, gx_store, link)

/* The stores' lock: for every heap's list of them, and so that a store has one visitor at a time.
 */
extern pthread_mutex_t gx_stores_lock;

/* Above 0, this thread is making a fence for a store, and may have its lock or the stores'. */
extern GX_THREAD_LOCAL unsigned gx_stores_fencing;

/* For a store that is all zero, but for its origin, streams, user lock and context. */
void gx_store_attach(gx_store *store, gx_heap *heap, const gx_store_ops *ops);

/* Ends a store whose own streams have no work left on its blocks. False if its heap was gone. */
bool gx_store_detach(gx_store *store);

/* Ends a store from any thread, behind the work on its stream. Its owner finds it empty. */
void gx_store_close(gx_store *store);

/* Once this returns, no visitor touches the stream that it replaces. */
void gx_store_set_stream(gx_store *store, gpuctx_stream_kind kind, gpuctx_stream stream);

/* For the owner, off the warm path. */
void gx_store_enter(gx_store *store);
void gx_store_leave(gx_store *store);

/* Whether it may not keep its stream, and so fences each free. */
static inline bool gx_store_is_stream_cache(const gx_store *store)
{
    return store->user_lock && !gx_peek(store->streams[0]);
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
static inline void gx_store_count(gx_store *store, long bytes)
{
    gx_poke(store->live, gx_peek(store->live) + bytes);
}

static inline void gx_store_count_alloc(gx_store *store, size_t bytes)
{
    long live = gx_peek(store->live) + (long)bytes;
    GX_ASSERT(live <= gx_peek(store->total));
    gx_poke(store->live, live);
    if (gx_unlikely(live > gx_peek(store->high)))
        gx_poke(store->high, live);
}

/* What is to become of a live block of its heap that is freed on the store's streams: it is the
 * store's to reuse, it joins `group`, or it needs the general path. */
typedef enum gx_welcome { GX_AS_OWN, GX_AS_FOREIGN, GX_NOT_HERE } gx_welcome;
gx_welcome gx_store_welcome_stranger(gx_store *store, gx_origin origin, gx_deferral **group);

static inline gx_welcome gx_store_welcome(gx_store *store, gx_origin origin, gx_deferral **group)
{
    if (gx_likely(origin == store->origin) || !origin)
        return GX_AS_OWN;
    return (*group = gx_foreign_frees_recent(&store->foreign, origin))
               ? GX_AS_FOREIGN
               : gx_store_welcome_stranger(store, origin, group);
}

/* A list goes from cached to in transit, and is returned; or from in transit to cached. */
gx_block *gx_store_send(gx_store *store, gx_block *list);
void gx_store_receive(gx_store *store, gx_block *list);

/* A stream cache's stream may be gone by the time its blocks leave, so it is fenced whenever the
 * store gains memory that is only safe in that stream's order. Call it inside the lock, which keeps
 * the latest fence the last one stored. */
gpuctx_status gx_store_renew_fence(gx_store *store, gpuctx_stream stream);

/* The owner sends its blocks to the heap behind one fence. They stay if that fails. With
 * `keep_gaps`, a few between live small blocks may stay. */
gpuctx_status gx_store_flush(gx_store *store, bool keep_gaps);

/* The same with the stores' lock held. GPUCTX_NOT_READY if its stream is capturing. */
gpuctx_status gx_store_flush_as_visitor(gx_store *store, bool keep_gaps);

/* Whether no queued work uses the blocks of a stream cache. */
bool gx_store_is_done(gx_store *store, bool visitor);

/* Sums the live bytes, and brings the heap's peak up to date. */
size_t gx_stores_sample(gx_heap *heap, size_t *peak);

void gx_stores_visit(gx_heap *heap, void (*visit)(const gx_store *store, void *arg), void *arg);

/* Stops every thread that uses the heap, for gx_heap_check. No lock may be held. */
gpuctx_status gx_stores_check(gx_heap *heap);

/* For a heap that closes: its stores' blocks are forgotten with it. */
void gx_stores_abandon(gx_heap *heap);

#endif
