/* For rows in which running out of memory is a result, and not a failure. */
#ifndef BENCH_REFUSALS_H
#define BENCH_REFUSALS_H

#include "field.h"

/* Allocates `count` blocks of `bytes`. If one is refused, frees the others and gives false. */
bool allocate_all(const entrant *one, const bench_lane *lane, bench_block *blocks, size_t count,
                  size_t bytes);

/* Prints the row of work that stops at its first refusal, for ours and a peer if `all` has one.
 * `refused` has a flag for each. The target is no refusal of ours. */
void report_refusals(const field *all, const bool *refused, const char *note, const char *work);

#endif
