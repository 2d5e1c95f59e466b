/* The warm paths through a context. Each runs `ops` times, for the clock or for callgrind. */
#ifndef BENCH_PATHS_H
#define BENCH_PATHS_H

#include "harness/harness.h"

#define FORK_CHILDREN 4

void path_lookup(void *unused, size_t ops); /* context, exec stream and reduction buffer */
void path_event_with_handle(void *ctx, size_t ops);
void path_event_recorded(void *ctx, size_t ops);
void path_wait(void *two_contexts, size_t ops);
void path_fork_and_join(void *ctx, size_t ops);

#endif
