/* What a trace takes from a cold pool, with a context and its stream for each that it names. */
#ifndef BENCH_COLD_REPLAY_H
#define BENCH_COLD_REPLAY_H

#include "trace.h"

/* One thread plays the lines in their order. A trace has no kernels and no syncs, and the replay
 * adds none: a freed block is idle at once, but no allocator is told so. Every context lasts until
 * the end. Gives the peak held. */
size_t replay_cold(const bench_allocator *allocator, const trace *script);

#endif
