#include "refusals.h"

bool allocate_all(const entrant *one, const bench_lane *lane, bench_block *blocks, size_t count,
                  size_t bytes)
{
    for (size_t i = 0; i < count; i++) {
        blocks[i].bytes = bytes;
        if (!one->allocator->try_allocate(lane, &blocks[i])) {
            while (i > 0)
                one->allocator->release(lane, &blocks[--i]);
            return false;
        }
    }
    return true;
}

void report_refusals(const field *all, const bool *refused, const char *note, const char *work)
{
    bench_row row = {.ours = bench_exact(BENCH_OURS, refused[0]),
                     .goal = BENCH_WITHIN,
                     .unit = "count",
                     .note = note};
    if (all->count > 1)
        row.peer = bench_exact(all->entrants[1].allocator->name, refused[1]);
    bench_report(&row, "%s: refusals", work);
}
