/* A whole program: the conjugate-gradient example against its twins on plain CUDA. */
#include "groups.h"
#include "harness/harness.h"

#include "cg/cg.h"

#define WAYS 3
#define MOST_SAMPLES 64

static void compare_solvers(int grid_side, int threads, int turns, int solves)
{
    static const char *const names[WAYS] = {[CG_GPUCTX] = BENCH_OURS,
                                            [CG_PLAIN_LAUNCHES] = "plain CUDA",
                                            [CG_PLAIN_GRAPH] = "plain CUDA with a graph"};
    double times[WAYS][MOST_SAMPLES];
    size_t count = 0;
    BENCH_REQUIRE(turns * threads * solves <= MOST_SAMPLES);
    for (int turn = 0; turn < turns; turn++, count += (size_t)(threads * solves))
        for (int way = 0; way < WAYS; way++)
            BENCH_REQUIRE(cg_time((cg_way)way, grid_side, threads, solves, times[way] + count) ==
                          0);

    bench_figure figures[WAYS];
    for (int way = 0; way < WAYS; way++) {
        for (size_t i = 0; i < count; i++)
            times[way][i] *= 1e9;
        figures[way] = bench_figure_of(names[way], times[way], count);
    }
    for (int way = CG_PLAIN_LAUNCHES; way < WAYS; way++)
        bench_judge(figures[CG_GPUCTX], BENCH_FASTER, 1, figures[way],
                    "Conjugate gradients, %d × %d grid, %s", grid_side, grid_side,
                    bench_threads(threads));
}

void solver_rows(void)
{
    for (int grid_side = 128; grid_side <= 512; grid_side *= 4) {
        compare_solvers(grid_side, 1, 3, 5);
        compare_solvers(grid_side, 16, 2, 2);
    }
}
