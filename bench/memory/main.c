/* The benchmarks of the device pool and the pinned cache. */
#include "groups.h"
#include "harness/harness.h"

int main(int argc, char **argv)
{
    static const bench_group groups[] = {
        {"malloc", device_rows, false}, {"handoff", handoff_rows, false},
        {"pinned", pinned_rows, false}, {"population", population_rows, false},
        {"replay", replay_rows, false}, {"held", held_rows, false},
        {"limit", limit_rows, false},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
