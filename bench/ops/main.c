/* The benchmarks of contexts, results, ordering and graphs. */
#include "groups.h"
#include "harness/harness.h"

/* The baseline library lacks their calls. */
enum { NEW = BENCH_NEEDS_GPU | BENCH_NO_BASELINE };

int main(int argc, char **argv)
{
    static const bench_group groups[] = {
        {"lookup", lookup_rows, BENCH_NEEDS_GPU},
        {"sum", sum_rows, BENCH_NEEDS_GPU},
        {"threads", thread_rows, BENCH_NEEDS_GPU},
        {"footprint", footprint_rows, BENCH_NEEDS_GPU},
        {"events", event_rows, BENCH_NEEDS_GPU},
        {"chain", chain_rows, BENCH_NEEDS_GPU},
        {"solver", solver_rows, BENCH_NEEDS_GPU},
        {"raise", raise_rows, BENCH_NEEDS_GPU},
        {"op", op_rows, NEW},
        {"constants", constant_rows, NEW},
        {"shapes", shape_rows, NEW},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
