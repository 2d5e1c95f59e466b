/* From samples to figures. */
#include "harness.h"

#include <math.h>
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

static bench_spread spread_of(double *samples, size_t count)
{
    bench_figure figure = bench_figure_of(NULL, samples, count);
    return (bench_spread){figure.median, figure.q1, figure.q3, count};
}

/* Each ratio is the geometric mean of two rounds in a row. Those have opposite orders, so the order
 * cancels. */
static bench_spread ratios_of(const double *ours, const double *baseline, size_t rounds)
{
    double *ratios = bench_calloc(rounds, sizeof(*ratios));
    for (size_t i = 1; i < rounds; i++)
        ratios[i - 1] = sqrt(ours[i - 1] / baseline[i - 1] * ours[i] / baseline[i]);
    bench_spread spread = spread_of(ratios, rounds - 1);
    free(ratios);
    return spread;
}

bench_figure bench_paired(const char *name, double *ours, double *baseline, size_t rounds)
{
    if (bench_library_count() == 1 || rounds == 0)
        return bench_figure_of(name, ours, rounds);
    bench_spread ratios = ratios_of(ours, baseline, rounds); /* before the samples are sorted */
    bench_figure figure = bench_figure_of(name, ours, rounds);
    figure.baseline = spread_of(baseline, rounds);
    figure.over_baseline = ratios;
    return figure;
}

bench_figure bench_baseline_of(bench_figure ours)
{
    return (bench_figure){.name = bench_baseline_name(),
                          .median = ours.baseline.median,
                          .q1 = ours.baseline.q1,
                          .q3 = ours.baseline.q3,
                          .samples = ours.baseline.samples};
}

bench_figure bench_fastest(const bench_figure *figures, size_t count)
{
    bench_figure best = {.name = "no peer"};
    for (size_t i = 0; i < count; i++)
        if (figures[i].samples && (!best.samples || figures[i].median < best.median))
            best = figures[i];
    return best;
}
