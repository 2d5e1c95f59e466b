/* The benchmarks of the device pool and the pinned cache. */
#include "groups.h"
#include "harness/harness.h"

int main(int argc, char **argv)
{
    static const bench_group groups[] = {
        {"malloc", device_rows, 0},
        {"handoff", handoff_rows, 0},
        {"pinned", pinned_rows, 0},
        {"population", population_rows, 0},
        {"replay", replay_rows, 0},
        {"held", held_rows, 0},
        {"limit", limit_rows, 0},
        {"contended", contended_rows, BENCH_NO_BASELINE},
        {"pinned-held", pinned_held_rows, 0},
        {"tiles", tiles_rows, BENCH_NO_BASELINE},
        {"turns", turn_rows, BENCH_NO_BASELINE},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
