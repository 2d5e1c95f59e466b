/* A whole program: the conjugate-gradient example against its twins on plain CUDA. */
#include "groups.h"
#include "harness/harness.h"

#include "cg/cg.h"

#define WAYS 3
#define MOST_TURNS 5
#define MOST_SOLVES 64

/* Threads finish unevenly, so a median of single solves would flatter the less fair side. */
static double mean_solve_ns(cg_way way, int grid_side, int threads, int solves)
{
    double seconds[MOST_SOLVES];
    double total = 0;
    int count = threads * solves;
    BENCH_REQUIRE(count <= MOST_SOLVES && cg_time(way, grid_side, threads, solves, seconds) == 0);
    for (int i = 0; i < count; i++)
        total += seconds[i];
    return total * 1e9 / count;
}

static void compare_solvers(int grid_side, int threads, int turns, int solves)
{
    static const char *const names[WAYS] = {[CG_GPUCTX] = BENCH_OURS,
                                            [CG_PLAIN_LAUNCHES] = "plain CUDA",
                                            [CG_PLAIN_GRAPH] = "plain CUDA with a graph"};
    double samples[WAYS][MOST_TURNS];
    bench_figure figures[WAYS];
    BENCH_REQUIRE(turns <= MOST_TURNS);
    for (int turn = 0; turn < turns; turn++)
        for (int way = 0; way < WAYS; way++)
            samples[way][turn] = mean_solve_ns((cg_way)way, grid_side, threads, solves);
    for (int way = 0; way < WAYS; way++)
        figures[way] = bench_figure_of(names[way], samples[way], (size_t)turns);
    for (int way = CG_PLAIN_LAUNCHES; way < WAYS; way++)
        bench_judge(figures[CG_GPUCTX], BENCH_FASTER, 1, figures[way],
                    "Conjugate gradients, %d × %d grid, %s", grid_side, grid_side,
                    bench_threads(threads));
}

void solver_rows(void)
{
    for (int grid_side = 128; grid_side <= 512; grid_side *= 4) {
        compare_solvers(grid_side, 1, 5, 3);
        compare_solvers(grid_side, 16, grid_side == 128 ? 5 : 3, 3);
    }
}
