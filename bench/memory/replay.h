#ifndef BENCH_REPLAY_H
#define BENCH_REPLAY_H

#include "trace.h"

/* Its `arg` is an entrant whose `work` is a trace. An op is one whole replay on one stream,
 * whatever contexts the trace names. */
extern const bench_side replay_side;

#endif
