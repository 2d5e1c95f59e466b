/* A server on a nearly full card. Each request allocates a block, runs a short kernel and syncs.
 * The block then lives until later requests need its room. */
#ifndef BENCH_SERVER_H
#define BENCH_SERVER_H

#include "memory/churn.h"

typedef struct server_load {
    size_t percent; /* of the card, which live bytes stay within */
    int threads;
    const churn *sizes;
    double foreign_share; /* of the blocks, freed by the thread that needs their room */
    bool equal_lifetimes; /* else exponential, with a few that are much longer */
} server_load;

typedef struct server_outcome {
    size_t requests, refusals; /* since the pool was empty */
    /* In the steady state. They are not measured if it was never reached. */
    bench_figure request_time; /* of the whole server, for each request served */
    bench_figure allocation_p99;
} server_outcome;

size_t server_budget(const server_load *load);

/* From an empty pool, which it closes afterwards. */
server_outcome server_run(entrant *one, const server_load *load);

#endif
