/* The allocators that take part in a row: ours first, then each peer that is present. */
#ifndef BENCH_FIELD_H
#define BENCH_FIELD_H

#include "harness/harness.h"
#include "peers/allocator.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

typedef struct entrant {
    const bench_allocator *allocator;
    void *pool;
    void *work; /* what this entrant's threads share */
} entrant;

typedef struct field {
    entrant entrants[BENCH_MAX_SIDES];
    size_t count;
} field;

const bench_allocator *our_allocator(bench_memory memory);

/* Peers come from the folder that BENCH_PEERS names. The host backend has none. */
field field_of(bench_memory memory);

/* bench_compare, on fresh pools that are closed afterwards. `side.arg` is set to the entrant, and
 * `side.ours` holds for ours alone, if it is set. */
void field_compare(field *all, size_t live_bytes, const bench_plan *plan, bench_side side,
                   bench_figure *figures);

/* For the calling thread. Every allocator gets the stream of the thread's context. */
bench_lane entrant_lane(const entrant *one);

gpuctx_stats our_stats(void);

#endif
