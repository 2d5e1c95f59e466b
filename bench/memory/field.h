/* The allocators that take part in a row: ours first, then each peer that is present. */
#ifndef BENCH_FIELD_H
#define BENCH_FIELD_H

#include "harness/harness.h"
#include "peers/allocator.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

/* Where a thread gets a stream other than its context's. */
typedef struct stream_source {
    gpuctx_stream (*take)(void);
    void (*sync)(gpuctx_stream stream);
    void (*give_back)(gpuctx_stream stream); /* may be NULL */
} stream_source;

typedef struct entrant {
    const bench_allocator *allocator;
    void *pool;
    void *work;                   /* what this entrant's threads share */
    const stream_source *streams; /* NULL for the stream of the thread's context */
    size_t held_peak;             /* of its last pool, once that is closed; 0 if it cannot tell */
} entrant;

typedef struct field {
    entrant entrants[BENCH_MAX_SIDES];
    size_t count;
} field;

const bench_allocator *our_allocator(bench_memory memory); /* on the lane's context */
extern const bench_allocator our_async_allocator;          /* on the lane's stream */

/* Peers come from the folder that BENCH_PEERS names. The host backend has none. */
field field_of(bench_memory memory);
field field_for_traces(void); /* with the exclusive peers too: open one peer at a time */
field field_with_cuda_pool(const bench_allocator *ours);
const bench_allocator *peer_allocator(const char *module, const char *name); /* or NULL */

/* bench_compare, on fresh pools that are closed afterwards. `side.arg` is set to the entrant, and
 * `side.ours` holds for ours alone, if it is set. */
void field_compare(field *all, size_t live_bytes, const bench_plan *plan, bench_side side,
                   bench_figure *figures);

/* Closing ours shuts the library down, which ends the lanes of every entrant. */
void entrant_open(entrant *one, size_t live_bytes);
void entrant_close(entrant *one);

/* For the calling thread. Only a lane with a stream from `streams` has to be left. */
bench_lane entrant_lane(const entrant *one);
void entrant_sync(const entrant *one, const bench_lane *lane);
void entrant_leave(const entrant *one, const bench_lane *lane);

#endif
