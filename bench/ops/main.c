/* The benchmarks of contexts, results, ordering and graphs. */
#include "groups.h"
#include "harness/harness.h"

enum { USES_OPS = BENCH_NEEDS_GPU | BENCH_USES_OPS };

int main(int argc, char **argv)
{
    static const bench_group groups[] = {
        {"lookup", lookup_rows, BENCH_NEEDS_GPU},
        {"sum", sum_rows, USES_OPS},
        {"threads", thread_rows, USES_OPS},
        {"footprint", footprint_rows, USES_OPS},
        {"events", event_rows, BENCH_NEEDS_GPU},
        {"chain", chain_rows, USES_OPS},
        {"solver", solver_rows, BENCH_NEEDS_GPU},
        {"raise", raise_rows, BENCH_NEEDS_GPU},
        {"op", op_rows, USES_OPS},
        {"constants", constant_rows, USES_OPS},
        {"shapes", shape_rows, USES_OPS},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
