/* Why a held launch is as safe as any other.
 *
 * A queue holds the launches of one stream, while that is promised by one context alone. Every
 * entry of the backend that queues on that stream, waits for it or polls it hands them over first
 * (order.c). So to the rest of the library they are work that has been queued: a fence comes after
 * them, whoever records it, and no block that they use reaches another stream early. What goes past
 * those entries hands over for itself: a result wait, which spins; a wait for the whole device; and
 * a call that gives the stream to the user or to another context.
 *
 * Any thread may hand over, though only its user may otherwise touch the stream. That rule keeps
 * others off the edges of captures, and a stream with held launches is at none: our captures begin
 * by handing over, and a plain one needs a handle, which is given out after a hand-over. One that
 * begins on a kept handle all the same leaves the launches where they are, and a flush says so.
 *
 * A resident kernel (resident.h) takes bodies only while it is the last thing on the stream, and
 * nothing is held. Holding a launch stops it, and so does each hand-over but the one before a
 * result is read. So its bodies too are work that was queued at the time of their call. */
#ifndef GX_BURST_QUEUE_H
#define GX_BURST_QUEUE_H

#include "burst/chains.h"
#include "burst/kernels.h"
#include "burst/mailbox.h"
#include "context/state.h"

/* Room for the held launches. One that is larger than half of it is not held. */
enum { GX_QUEUE_BYTES = 16 << 10, GX_LARGEST_RECORD = GX_QUEUE_BYTES / 2 };

typedef struct gx_launch_queue {
    gpuctx_stream stream;
    gx_device *device;
    uint64_t generation;
    struct gx_queue_place *place; /* order.c */
    gx_lock *lock;                /* that place's */
    struct gx_calls *calls;       /* calls.c; only for the context's user */

    /* Under the lock. */
    gx_records held;
    size_t held_bytes;
    uint64_t first_held_ns, left_ns;
    size_t run;           /* launches since the stream was last needed for anything else */
    unsigned solos;       /* how many runs in a row have had one launch, up to a few */
    unsigned *last_haste; /* of the latest launch, until the user is back */
    gx_refused_launch refusal;
    gx_poster *resident; /* while that has a kernel here which has not been stopped */
    uint64_t uses;       /* counts all that would stop one */
    size_t in_graphs, in_residents, captured_calls; /* for the report */
    gx_chains chains;
    gx_kernel_notes kernels;
    _Alignas(gx_record) char room[GX_QUEUE_BYTES];
} gx_launch_queue;

static inline gx_launch_queue *gx_burst_queue_if_made(const gpuctx *ctx)
{
    const gx_owned *exec = ctx->burst.used ? ctx->streams.shares[GPUCTX_EXEC].owned : NULL;
    return exec ? exec->stream->queue : NULL;
}

/* How many contexts of each device have a burst open. */
typedef struct gx_crowd {
    _Alignas(128) _Atomic unsigned bursts;
} gx_crowd;

extern gx_crowd gx_crowds[GX_MAX_DEVICES];

/* Tests stretch this, so that no clock decides for them. */
extern uint64_t gx_burst_patience_ns;

/* For gx_chains_may_add. */
unsigned gx_queue_least_times(const gx_launch_queue *queue);

/* These need the queue's lock. One of `launch` and `captured` is NULL, and `haste` belongs to the
 * other. False if there is no room, as in a plain capture that has begun since the user's check. */
bool gx_queue_hold(gx_launch_queue *queue, const gpuctx_launch *launch,
                   const gx_captured_call *captured, unsigned *haste);

/* Whether the next launch is likely to be waited for at once, so that holding it only delays it. */
bool gx_queue_expects_a_solo(const gx_launch_queue *queue);

/* For a launch or a library call that has gone past the queue. */
void gx_queue_count_plain(gx_launch_queue *queue);

/* After how many launches it would hand over by itself, now. */
unsigned gx_queue_group_size(const gx_launch_queue *queue);

/* Starts the held launches, and lets a resident kernel stay. */
void gx_queue_start(gx_launch_queue *queue);

/* For any call that may touch the stream. */
void gx_queue_hand_over(gx_launch_queue *queue);

#endif
