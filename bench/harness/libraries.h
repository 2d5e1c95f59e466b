/* The builds of libgpuctx that a program measures: ours, and a baseline if there is one.
 *
 * BENCH_LIBRARY names ours, in place of the one that the program was linked with, and
 * BENCH_BASELINE the baseline. Every gpuctx_ call of the program, on any thread, goes to the
 * library in use. That is ours, except inside the loops that these calls make. Each library has its
 * own state, so a context or a block of one means nothing to the other.
 *
 * Both are in one process because two processes can differ by more than 5% on the same work. With a
 * copy of ours as the baseline, the ratios show the machine's noise. Some rows differ by a tenth
 * even then, so repeat a group before you trust it. */
#ifndef BENCH_LIBRARIES_H
#define BENCH_LIBRARIES_H

#include <gpuctx/types.h>
#include <stdbool.h>

GPUCTX_BEGIN_DECLS

enum { BENCH_OUR_LIBRARY, BENCH_BASELINE, BENCH_MAX_LIBRARIES };

/* For a group with these flags. Fails unless each library has every call that the program names,
 * apart from those that came with bursts. */
void bench_load_libraries(unsigned flags);
int bench_library_count(void);
int bench_library(void);               /* the one in use, to index state that is kept for each */
const char *bench_baseline_name(void); /* with its version */

/* No other thread may be calling a library during these two. */
void bench_use_library(int library);
/* For `do ... while (bench_next_library());`, which ends with ours in use again. */
bool bench_next_library(void);

/* Whose turn it is. The order is reversed in every other round, because whoever goes first finds
 * colder caches. */
int bench_library_at(int round, int turn);

/* How many rounds to take in place of `rounds`: a ratio to the baseline needs some for a spread. */
int bench_rounds(int rounds);

void bench_shut_down_libraries(void);

GPUCTX_END_DECLS

#endif
