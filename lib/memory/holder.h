/* Anything that keeps free blocks of a heap to itself, and counts its own live bytes. Another
 * thread can take the blocks back at any time, even while the owner is idle. */
#ifndef GX_HOLDER_H
#define GX_HOLDER_H

#include "base/gate.h"
#include "memory/batch.h"

typedef struct gx_holder gx_holder;

typedef struct gx_holder_ops {
    /* Inside the gate: gives up the blocks as a list, or takes such a list back. */
    gx_block *(*drain)(gx_holder *holder, bool keep_small_pages);
    void (*restore)(gx_holder *holder, gx_block *list);
    /* A guess from outside the gate: the bytes held, and how many of them the owner needs. */
    size_t (*bytes)(const gx_holder *holder, size_t *in_use);
} gx_holder_ops;

struct gx_holder {
    gx_gate gate;
    _Atomic long live,
        high; /* bytes allocated less bytes freed, and its top since the last sample */
    gx_heap *heap;
    const gx_holder_ops *ops;

    /* The blocks are in the order of these streams, or of `last_fence`, or of nothing. */
    _Atomic(gpuctx_stream) streams[2];
    gx_fence *last_fence;

    pthread_mutex_t *shared; /* replaces the gate where several threads are the owner */
    _Atomic size_t robbed_of, needs;
    _Atomic uint64_t sent_at; /* when blocks last left for the heap */
    _Atomic uint32_t context; /* for reports */

    /* Under the holders' lock. */
    gx_link link;
    atomic_bool attached;
    long sampled;
};

void gx_holder_attach(gx_holder *holder, gx_heap *heap, const gx_holder_ops *ops);

/* Ends a holder whose blocks no queued work uses, or whose heap is gone. `last_step` runs only if
 * the heap is still there. */
void gx_holder_detach(gx_holder *holder, void (*last_step)(gx_holder *holder));

/* Once this returns, nobody touches the stream that it replaces. */
void gx_holder_set_stream(gx_holder *holder, gpuctx_stream_kind kind, gpuctx_stream stream);

void gx_holder_enter(gx_holder *holder);
void gx_holder_leave(gx_holder *holder);

static inline void gx_holder_count(gx_holder *holder, long bytes)
{
    gx_poke(holder->live, gx_peek(holder->live) + bytes);
}

static inline void gx_holder_count_alloc(gx_holder *holder, size_t bytes)
{
    long live = gx_peek(holder->live) + (long)bytes;
    gx_poke(holder->live, live);
    if (gx_unlikely(live > gx_peek(holder->high)))
        gx_poke(holder->high, live);
}

/* The owner has run out: it did need whatever was last taken from it. */
static inline void gx_holder_note_miss(gx_holder *holder)
{
    if (gx_peek(holder->robbed_of))
        holder->needs = gx_max(holder->needs, atomic_exchange(&holder->robbed_of, 0));
}

/* Adds a fence on each of its streams to the batch; GPUCTX_NOT_READY if one is capturing. */
gpuctx_status gx_holder_fence(const gx_holder *holder, gx_batch *batch);

/* A shared holder's stream may be gone by the time its blocks leave, so it is fenced whenever the
 * holder gains memory that is only safe in that stream's order. Call it inside the holder, which
 * keeps the latest fence the last one stored. */
gpuctx_status gx_holder_renew_fence(gx_holder *holder, gpuctx_stream stream);

/* Whether blocks left so recently that another event for more would be a waste. */
bool gx_holder_sent_just_now(const gx_holder *holder);

/* The owner sends its blocks to the heap behind one fence. They stay if that fails. With
 * `keep_small_pages`, here and in `drain`, a few gaps between live small blocks may stay too. */
gpuctx_status gx_holder_flush(gx_holder *holder, bool keep_small_pages);

typedef enum gx_reclaim {
    GX_RECLAIM_SPARE, /* from other holders that seem not to need them */
    GX_RECLAIM_MOST,  /* all but the gaps in the pages of the asker's small blocks */
    GX_RECLAIM_ALL
} gx_reclaim;

/* Takes back free blocks. A holder whose stream is capturing keeps its blocks. */
gpuctx_status gx_holders_reclaim(gx_heap *heap, const gx_holder *asker, gx_reclaim how);

/* Sums the live bytes, and brings the heap's peak up to date. */
size_t gx_holders_sample(gx_heap *heap, size_t *peak);

void gx_holders_visit(gx_heap *heap, void (*visit)(uint32_t context, size_t bytes, void *arg),
                      void *arg);

void gx_holders_detach(gx_heap *heap);

#endif
