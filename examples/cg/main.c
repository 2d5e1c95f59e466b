/* Times the solver beside its plain-CUDA twin, on one thread and on many. */
#include "cg.h"

#include "../common/example.h"

#include <stdio.h>
#include <stdlib.h>

/* Prints a row of mean times, and returns how many solutions were wrong. */
static int compare_ways(int side, int threads, int solves)
{
    static const cg_way columns[] = {CG_GPUCTX, CG_GPUCTX_GRAPH, CG_PLAIN_LAUNCHES, CG_PLAIN_GRAPH};
    const int count = threads * solves;
    double *seconds = example_calloc((size_t)count, sizeof *seconds);
    int wrong = 0;

    printf("%7d", threads);
    for (size_t column = 0; column < sizeof columns / sizeof *columns; column++) {
        double total = 0;
        wrong += cg_time(columns[column], side, threads, solves, seconds);
        for (int i = 0; i < count; i++)
            total += seconds[i];
        printf("  %15.2f", 1e3 * total / count);
    }
    putchar('\n');
    free(seconds);
    return wrong;
}

int main(int argc, char **argv)
{
    const char *usage = "[GRID_SIDE [THREADS [SOLVES]]]";
    const int side = example_argument(argc, argv, 1, 256, 16384, usage);
    const int threads = example_argument(argc, argv, 2, 16, 1024, usage);
    const int solves = example_argument(argc, argv, 3, 3, 1000, usage);

    example_needs_gpu();
    printf("Milliseconds for a solve of %d unknowns\n\n", side * side);
    printf("threads  %15s  %15s  %15s  %15s\n", "libgpuctx burst", "libgpuctx graph",
           "plain launches", "plain graph");
    int wrong = compare_ways(side, 1, solves);
    if (threads > 1)
        wrong += compare_ways(side, threads, solves);

    if (wrong)
        die("%d solutions have too large a residual.", wrong);
    puts("\nEvery residual passed its check on the CPU.");
    must(gpuctx_shutdown());
    return EXIT_SUCCESS;
}
