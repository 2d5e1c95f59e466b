/* The benchmarks of whole programs, and of chains of ops. */
#include "work.h"

int main(int argc, char **argv)
{
    enum { NEEDS = BENCH_NEEDS_GPU | BENCH_NEEDS_BURSTS };
    static const bench_group groups[] = {
        {"burst-programs", program_rows, NEEDS},
        {"burst-chains", chain_rows, NEEDS},
        {"burst-large", large_program_rows, NEEDS},
        {"resident-chains", resident_chain_rows, NEEDS},
        {"resident-programs", resident_program_rows, NEEDS},
        {"resident-neighbour", resident_neighbour_rows, NEEDS},
        {"burst-first", first_solve_rows, BENCH_NEEDS_GPU | BENCH_NO_BASELINE},
        {"programs-held", placement_rows, BENCH_NO_BASELINE},
    };
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
