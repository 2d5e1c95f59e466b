/* A server's book of its live blocks. It keeps their bytes within a budget, by ending the blocks
 * whose time comes first. Any thread may call it. It never calls an allocator. */
#ifndef BENCH_LEDGER_H
#define BENCH_LEDGER_H

#include "peers/allocator.h"

typedef struct ledger ledger;

typedef struct tenant {
    bench_block block;
    int freer; /* the thread that is to free it, or WHOEVER_ENDS_IT */
    double death;
    uint64_t serial;
    struct tenant *next; /* in a list of those that have ended */
} tenant;

enum { WHOEVER_ENDS_IT = -1 };

ledger *ledger_create(size_t budget, int threads);
/* Gives a list of all the tenants that were left. */
tenant *ledger_destroy(ledger *self);

/* Ends tenants until `bytes` will fit once they are freed. Gives the list of those that `thread` is
 * to free. Whoever gets a list frees each block, and each tenant too. */
tenant *ledger_make_room(ledger *self, size_t bytes, int thread);

/* Takes back the `freed_bytes` of such a list, and sets `bytes` of the budget aside. Gives false if
 * they do not fit, because other threads have yet to free. */
bool ledger_admit(ledger *self, size_t freed_bytes, size_t bytes);
void ledger_cancel(ledger *self, size_t bytes); /* that were admitted, and then refused */

/* For a block that was admitted. The ledger's clock stands at the last death, so only the
 * ratios of lifetimes matter, and equal ones end in the order of their entry. */
void ledger_enter(ledger *self, bench_block block, double lifetime, int freer);

#endif
