/* The allocation workloads: keep some blocks live, and replace one at random. "4K" has one block,
 * of 4 KiB. A "mix" has 64, of log-uniform size. Live blocks are checked for overlap after each
 * sample. */
#ifndef BENCH_CHURN_H
#define BENCH_CHURN_H

#include "field.h"

typedef struct churn {
    const char *name;
    size_t live_blocks;       /* on each thread */
    size_t smallest, largest; /* sizes are log-uniform between these */
} churn;

extern const churn churn_4k;
extern const churn churn_mix;
extern const churn churn_pinned_mix;

size_t churn_size(const churn *work, uint64_t *random);
size_t churn_mean_size(const churn *work);

/* Its `arg` is an entrant whose `work` is a churn. An op is one free and one allocation. */
extern const bench_side churn_side;

void churn_compare(field *all, const churn *work, const char *name, int threads,
                   bench_figure *figures);

#endif
