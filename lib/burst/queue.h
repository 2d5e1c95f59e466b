/* Why a held launch is as safe as any other.
 *
 * A queue holds the launches of one lane, whose stream is promised by one context alone. Every
 * entry of the backend that queues on that stream, waits for it or polls it hands them over first
 * (order.c). So to the rest of the library they are work that has been queued: a fence comes after
 * them, whoever records it, and so no block that they use reaches another stream early. Two things
 * go past the backend, and have a line of their own. A result wait spins, so it hands over first. A
 * wait for the whole device names no stream, so it counts for no lane that `holds_launches`.
 *
 * Nothing is handed over into a capture. Ours begin by handing over. A plain one that begins on a
 * kept handle leaves the launches where they are, until it is over. */
#ifndef GX_BURST_QUEUE_H
#define GX_BURST_QUEUE_H

#include "burst/chains.h"
#include "burst/kernels.h"
#include "context/state.h"

enum { GX_QUEUE_BYTES = 16 << 10, GX_LARGEST_RECORD = GX_QUEUE_BYTES / 2 };

typedef struct gx_launch_queue {
    gx_lane *lane;                /* with a reference */
    struct gx_queue_place *place; /* order.c */
    gx_lock *lock;                /* that place's */
    struct gx_calls *calls;       /* calls.c; only for the context's user */

    /* Under the lock. */
    gx_records held;
    size_t held_bytes;
    uint64_t first_held_ns, left_ns;
    unsigned *last_haste; /* of the latest launch, until the user is back */
    gx_refused_launch refusal;
    size_t in_graphs, captured_calls; /* for the report */
    gx_chains chains;
    gx_kernel_notes kernels;
    _Alignas(gx_record) char room[GX_QUEUE_BYTES];
} gx_launch_queue;

/* How many contexts of each device have a burst open. */
typedef struct gx_crowd {
    _Alignas(128) _Atomic unsigned bursts;
} gx_crowd;

extern gx_crowd gx_crowds[GX_MAX_DEVICES];

/* Tests stretch this, so that no clock decides for them. */
extern uint64_t gx_burst_patience_ns;

/* These need the queue's lock. One of `launch` and `captured` is NULL, and `haste` belongs to the
 * other. False if there is no room, as in a plain capture that has begun since the user's check. */
bool gx_queue_hold(gx_launch_queue *queue, const gpuctx_launch *launch,
                   const gx_captured_call *captured, unsigned *haste);

/* For any call that may touch the stream. */
void gx_queue_hand_over(gx_launch_queue *queue);

#endif
