/* The benchmarks of contexts, results, ordering and graphs. */
#include "groups.h"
#include "harness/harness.h"

int main(int argc, char **argv)
{
    static const bench_group groups[] = {
        {"lookup", lookup_rows, BENCH_NEEDS_GPU},  {"sum", sum_rows, BENCH_NEEDS_GPU},
        {"threads", thread_rows, BENCH_NEEDS_GPU}, {"footprint", footprint_rows, BENCH_NEEDS_GPU},
        {"events", event_rows, BENCH_NEEDS_GPU},   {"chain", chain_rows, BENCH_NEEDS_GPU},
        {"solver", solver_rows, BENCH_NEEDS_GPU},  {"raise", raise_rows, BENCH_NEEDS_GPU},
        {"op", op_rows, BENCH_NEEDS_GPU},          {"constants", constant_rows, BENCH_NEEDS_GPU},
        {"shapes", shape_rows, BENCH_NEEDS_GPU},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
