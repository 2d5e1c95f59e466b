/* Group `solver`: one op is a solve of examples/cg, in a burst. The peers are its twins on plain
 * CUDA: launches, and a graph that is built for each solve. A sample is the mean of a few solves on
 * each thread, and p99 is over samples. */
#include "groups.h"
#include "harness/harness.h"

#include "cg/cg.h"

#define WAYS 3
#define MOST_ROUNDS 5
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

static void compare_solvers(int grid_side, int threads, int rounds, int solves)
{
    static const char *const names[WAYS] = {[CG_GPUCTX] = BENCH_OURS,
                                            [CG_PLAIN_LAUNCHES] = "plain CUDA",
                                            [CG_PLAIN_GRAPH] = "plain CUDA with a graph"};
    double ours[BENCH_MAX_LIBRARIES][MOST_ROUNDS];
    double plain[WAYS][MOST_ROUNDS];
    bench_figure figures[WAYS];
    BENCH_REQUIRE(rounds <= MOST_ROUNDS);
    for (int round = 0; round < rounds; round++) {
        for (int turn = 0; turn < bench_library_count(); turn++) {
            int library = bench_library_at(round, turn);
            bench_use_library(library);
            ours[library][round] = mean_solve_ns(CG_GPUCTX, grid_side, threads, solves);
        }
        bench_use_library(BENCH_OUR_LIBRARY);
        for (int way = CG_PLAIN_LAUNCHES; way < WAYS; way++)
            plain[way][round] = mean_solve_ns((cg_way)way, grid_side, threads, solves);
    }
    figures[CG_GPUCTX] = bench_paired(names[CG_GPUCTX], ours[BENCH_OUR_LIBRARY],
                                      ours[BENCH_BASELINE], (size_t)rounds);
    for (int way = CG_PLAIN_LAUNCHES; way < WAYS; way++)
        figures[way] = bench_figure_of(names[way], plain[way], (size_t)rounds);
    for (int way = CG_PLAIN_GRAPH; way >= CG_PLAIN_LAUNCHES; way--) /* the stronger peer first */
        bench_judge(figures[CG_GPUCTX], BENCH_FASTER, 1, figures[way],
                    "Conjugate gradients, %d × %d grid, %s", grid_side, grid_side,
                    bench_threads(threads));
}

void solver_rows(void)
{
    for (int grid_side = 128; grid_side <= 512; grid_side *= 4) {
        compare_solvers(grid_side, 1, 5, 3);
        /* The larger grid can miss by a few percent: every way of queueing the same kernels takes
         * about the same time there. */
        compare_solvers(grid_side, 16, bench_rounds(grid_side == 128 ? 5 : 3), 3);
    }
}
