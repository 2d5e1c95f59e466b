/* The benchmarks of contexts, results, ordering and graphs. */
#include "groups.h"
#include "harness/harness.h"

int main(int argc, char **argv)
{
    enum { ON_NDARRAY = BENCH_NEEDS_GPU | BENCH_LAUNCHES };
    static const bench_group groups[] = {
        {"lookup", lookup_rows, BENCH_NEEDS_GPU},
        {"sum", sum_rows, ON_NDARRAY},
        {"threads", thread_rows, ON_NDARRAY},
        {"footprint", footprint_rows, ON_NDARRAY},
        {"events", event_rows, BENCH_NEEDS_GPU},
        {"chain", chain_rows, ON_NDARRAY},
        {"solver", solver_rows, BENCH_NEEDS_GPU | BENCH_NEEDS_BURSTS},
        {"raise", raise_rows, BENCH_NEEDS_GPU},
        {"op", op_rows, BENCH_NEEDS_GPU},
        {"constants", constant_rows, BENCH_NEEDS_GPU},
        {"shapes", shape_rows, BENCH_NEEDS_GPU},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
