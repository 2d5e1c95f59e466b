/* The benchmarks of contexts, results, ordering and graphs. */
#include "groups.h"
#include "harness/harness.h"

enum {
    NDARRAY = BENCH_NEEDS_GPU | BENCH_USES_OPS, /* they run examples/ndarray */
    NEW = BENCH_NEEDS_GPU | BENCH_NO_BASELINE   /* 0.1.0 lacks their calls */
};

int main(int argc, char **argv)
{
    static const bench_group groups[] = {
        {"lookup", lookup_rows, BENCH_NEEDS_GPU},
        {"sum", sum_rows, NDARRAY},
        {"threads", thread_rows, NDARRAY},
        {"footprint", footprint_rows, NDARRAY},
        {"events", event_rows, BENCH_NEEDS_GPU},
        {"chain", chain_rows, NDARRAY},
        {"solver", solver_rows, BENCH_NEEDS_GPU},
        {"raise", raise_rows, BENCH_NEEDS_GPU},
        {"op", op_rows, NEW},
        {"constants", constant_rows, NEW},
        {"shapes", shape_rows, NEW},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
