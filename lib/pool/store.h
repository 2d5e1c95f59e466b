/* Anything that keeps free blocks of a heap to itself, and counts its own live bytes. Another
 * thread can take the blocks back at any time, even while the owner is idle. */
#ifndef GX_POOL_STORE_H
#define GX_POOL_STORE_H

#include "base/biased_lock.h"
#include "heap/pending.h"

typedef struct gx_store gx_store;

typedef struct gx_store_ops {
    /* Inside the gate: gives up the blocks as a list, or takes such a list back. */
    gx_block *(*drain)(gx_store *store, bool keep_small_pages);
    void (*restore)(gx_store *store, gx_block *list);
    /* A guess from outside the gate: the bytes held, and how many of them the owner needs. */
    size_t (*bytes)(const gx_store *store, size_t *in_use);
} gx_store_ops;

struct gx_store {
    gx_biased_lock gate;
    _Atomic long live,
        high; /* bytes allocated less bytes freed, and its top since the last sample */
    gx_heap *heap;
    const gx_store_ops *ops;

    /* The blocks are in the order of these streams, or of `last_fence`, or of nothing. */
    _Atomic(gpuctx_stream) streams[2];
    gx_fence *last_fence;

    pthread_mutex_t *shared; /* replaces the gate where several threads are the owner */
    _Atomic size_t robbed_of, needs;
    _Atomic uint64_t sent_at; /* when blocks last left for the heap */
    _Atomic uint32_t context; /* for reports */

    /* Under the stores' lock. */
    gx_link link;
    atomic_bool attached;
    long sampled;
};

void gx_store_attach(gx_store *store, gx_heap *heap, const gx_store_ops *ops);

/* Ends a store whose blocks no queued work uses, or whose heap is gone. `last_step` runs only if
 * the heap is still there. */
void gx_store_detach(gx_store *store, void (*last_step)(gx_store *store));

/* Once this returns, nobody touches the stream that it replaces. */
void gx_store_set_stream(gx_store *store, gpuctx_stream_kind kind, gpuctx_stream stream);

void gx_store_enter(gx_store *store);
void gx_store_leave(gx_store *store);

static inline void gx_store_count(gx_store *store, long bytes)
{
    gx_poke(store->live, gx_peek(store->live) + bytes);
}

static inline void gx_store_count_alloc(gx_store *store, size_t bytes)
{
    long live = gx_peek(store->live) + (long)bytes;
    gx_poke(store->live, live);
    if (gx_unlikely(live > gx_peek(store->high)))
        gx_poke(store->high, live);
}

/* The owner has run out: it did need whatever was last taken from it. */
static inline void gx_store_note_miss(gx_store *store)
{
    if (gx_peek(store->robbed_of))
        store->needs = gx_max(store->needs, atomic_exchange(&store->robbed_of, 0));
}

/* Adds a fence on each of its streams to the batch; GPUCTX_NOT_READY if one is capturing. */
gpuctx_status gx_store_fence(const gx_store *store, gx_batch *batch);

/* A shared store's stream may be gone by the time its blocks leave, so it is fenced whenever the
 * store gains memory that is only safe in that stream's order. Call it inside the store, which
 * keeps the latest fence the last one stored. */
gpuctx_status gx_store_renew_fence(gx_store *store, gpuctx_stream stream);

/* Whether blocks left so recently that another event for more would be a waste. */
bool gx_store_sent_just_now(const gx_store *store);

/* The owner sends its blocks to the heap behind one fence. They stay if that fails. With
 * `keep_small_pages`, here and in `drain`, a few gaps between live small blocks may stay too. */
gpuctx_status gx_store_flush(gx_store *store, bool keep_small_pages);

typedef enum gx_reclaim {
    GX_RECLAIM_SPARE, /* from other stores that seem not to need them */
    GX_RECLAIM_MOST,  /* all but the gaps in the pages of the asker's small blocks */
    GX_RECLAIM_ALL
} gx_reclaim;

/* Takes back free blocks. A store whose stream is capturing keeps its blocks. */
gpuctx_status gx_stores_reclaim(gx_heap *heap, const gx_store *asker, gx_reclaim how);

/* Sums the live bytes, and brings the heap's peak up to date. */
size_t gx_stores_sample(gx_heap *heap, size_t *peak);

void gx_stores_visit(gx_heap *heap, void (*visit)(uint32_t context, size_t bytes, void *arg),
                     void *arg);

void gx_stores_detach(gx_heap *heap);

#endif
