/* The benchmarks of copies and tables. */
#include "data.h"

void fill_random(void *data, size_t bytes, uint64_t seed)
{
    uint64_t *words = data;
    for (size_t i = 0; i < bytes / sizeof *words; i++)
        words[i] = bench_random(&seed);
}

int main(int argc, char **argv)
{
    static const bench_group groups[] = {{"copies", copies_by_one_caller, BENCH_NEEDS_GPU},
                                         {"copies-8", copies_by_eight_callers, BENCH_NEEDS_GPU},
                                         {"uploads", small_uploads, BENCH_NEEDS_GPU},
                                         {"tables", tables, BENCH_NEEDS_GPU}};
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
