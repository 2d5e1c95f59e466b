/* From samples to figures. */
#include "harness.h"

#include <stdlib.h>

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static double quantile(const double *sorted, size_t count, double fraction)
{
    double position = fraction * (double)(count - 1);
    size_t below = (size_t)position;
    if (below + 1 == count)
        return sorted[below];
    return sorted[below] + (position - (double)below) * (sorted[below + 1] - sorted[below]);
}

bench_figure bench_figure_of(const char *name, double *samples, size_t count)
{
    if (count == 0)
        return (bench_figure){.name = name};
    qsort(samples, count, sizeof(*samples), ascending);
    return (bench_figure){.name = name,
                          .median = quantile(samples, count, 0.5),
                          .q1 = quantile(samples, count, 0.25),
                          .q3 = quantile(samples, count, 0.75),
                          .p99 = quantile(samples, count, 0.99),
                          .samples = count};
}

bench_figure bench_exact(const char *name, double value)
{
    return bench_figure_of(name, &value, 1);
}

bench_figure bench_fastest(const bench_figure *figures, size_t count)
{
    bench_figure best = {.name = "no peer"};
    for (size_t i = 0; i < count; i++)
        if (figures[i].samples && (!best.samples || figures[i].median < best.median))
            best = figures[i];
    return best;
}
