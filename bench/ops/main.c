/* The benchmarks of contexts, results, ordering and graphs. */
#include "groups.h"
#include "harness/harness.h"

int main(int argc, char **argv)
{
    static const bench_group groups[] = {
        {"lookup", lookup_rows, true},  {"sum", sum_rows, true},
        {"threads", thread_rows, true}, {"footprint", footprint_rows, true},
        {"events", event_rows, true},   {"chain", chain_rows, true},
        {"solver", solver_rows, true},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
