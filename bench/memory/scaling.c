/* Groups `malloc` and `pinned`: allocation on 1 to 16 threads, each with a stream and blocks of its
 * own. One op is a free and an allocation (churn.h), with no kernel queued, and each measurement
 * starts from fresh pools.
 *
 * A row names the fastest peer. For device memory those are cudaMallocAsync, PyTorch, and RMM's
 * pool, binning and arena. For pinned memory they are RMM's pinned pool in stream order, and
 * PyTorch's host allocator with no stream. */
#include "churn.h"
#include "groups.h"

#include <stdio.h>

#define AS_THE_BASELINE 0

/* Alone, a warm call is mostly the driver's checks for a reset and a capture, which we cannot leave
 * out: see the floor row of `lookup`. Where `target` is AS_THE_BASELINE, the ratio to the peer is
 * therefore only reported.
 *
 * Those rows can miss beside 0.2.0. A free notes how far its stream has come, so that another
 * thread need not ask the stream. That adds 6 to 14 instructions to the 200 or so of an op, by
 * `make bench-instructions`. */
static void judge_alone(const char *name, bench_figure ours, bench_figure peer, double target)
{
    if (target != AS_THE_BASELINE) {
        bench_judge(ours, BENCH_FASTER, target, peer, "%s, 1 thread", name);
        return;
    }
    bench_judge(ours, BENCH_REPORT, 0, peer, "%s, 1 thread", name);
    bench_judge(ours, BENCH_WITHIN, 1, bench_baseline_of(ours), "%s, 1 thread", name);
}

/* Prints the rows for 1 and 16 threads, with these targets. Counts between are for the chart. */
static void scale(bench_memory memory, const char *kind, const churn *work, double alone_target,
                  double crowded_target)
{
    field all = field_of(memory);
    bench_figure figures[BENCH_MAX_SIDES];
    bench_figure alone = {0};
    char name[64];
    (void)snprintf(name, sizeof(name), "%s, %s", kind, work->name);
    int stride = memory == BENCH_DEVICE ? 2 : BENCH_MAX_THREADS;
    for (int threads = 1; threads <= BENCH_MAX_THREADS; threads *= stride) {
        churn_compare(&all, work, name, threads, figures);
        bench_figure fastest = bench_fastest(figures + 1, all.count - 1);
        if (threads == 1) {
            alone = figures[0];
            judge_alone(name, alone, fastest, alone_target);
        } else if (threads == BENCH_MAX_THREADS) {
            bench_judge(figures[0], BENCH_FASTER, crowded_target, fastest, "%s, 16 threads", name);
        }
    }
    alone.name = "ours on 1 thread";
    if (memory == BENCH_DEVICE)
        bench_judge(figures[0], BENCH_WITHIN, 2, alone, "%s, 16 threads", name);
}

void device_rows(void)
{
    scale(BENCH_DEVICE, "Allocate and free", &churn_4k, AS_THE_BASELINE, 50);
    /* On 16 threads the mix is slower than in 0.2.0. Its largest blocks are shared, and the free of
     * one takes the cache's other large holes along. If it went alone, a fourteenth as many
     * requests would go to the pool, by a count on the host backend, but a server at 88% would be
     * refused. */
    scale(BENCH_DEVICE, "Allocate and free", &churn_mix, 3, 25);
}

void pinned_rows(void)
{
    scale(BENCH_PINNED_ORDERED, "Pinned, stream-ordered", &churn_4k, 2, 10);
    scale(BENCH_PINNED_ORDERED, "Pinned, stream-ordered", &churn_pinned_mix, 2, 10);
    scale(BENCH_PINNED, "Pinned, no stream", &churn_4k, AS_THE_BASELINE, 50);
    scale(BENCH_PINNED, "Pinned, no stream", &churn_pinned_mix, AS_THE_BASELINE, 50);
}
