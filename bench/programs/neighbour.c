/* Group `resident-neighbour`: work on another stream, beside 16 threads that keep their resident
 * kernels busy with chains of five ops. One op is a large kernel, which loses the room that those
 * take, or a cudaFree, which waits for them. A kernel's peer is the same on an idle device.
 *
 * No crowd of plain launches stands beside it, since that keeps a cudaMalloc out for good. */
#include "eager.h"
#include "ops/plain.h"
#include "work.h"

#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#define SAMPLES 21
#define SIDE ((size_t)4096)
#define LONG_VECTOR ((size_t)1 << 27)

enum { MAP, PRODUCT, FREE, TASKS };

typedef struct crowd {
    pairing pair;
    atomic_int running;
    atomic_bool dismissed;
} crowd;

static void keep_busy(void *arg, int thread)
{
    crowd *all = arg;
    void *self = visit_enter(&all->pair, thread);
    visit_run(self, all->pair.what->plan.warm_ops);
    all->running++;
    while (!all->dismissed)
        visit_run(self, 1);
    visit_leave(self);
}

static void *lead(void *all)
{
    bench_on_threads(BENCH_MAX_THREADS, keep_busy, all);
    return NULL;
}

static double time_a_free(void)
{
    void *block = plain_device(1);
    double start = bench_now_ns();
    BENCH_CUDA(cudaFree(block));
    return bench_now_ns() - start;
}

/* By events, since the crowd has every core. */
static double time_a_kernel(runner *on, int task, float *data)
{
    const nd_array x = task == MAP ? nd_vector(data, LONG_VECTOR) : nd_matrix(data, SIDE, SIDE);
    cudaEvent_t start = NULL;
    cudaEvent_t stop = NULL;
    float milliseconds = 0;
    BENCH_CUDA(cudaEventCreate(&start));
    BENCH_CUDA(cudaEventCreate(&stop));
    for (int turn = 0; turn < 2; turn++) { /* the first hides the launch of the second */
        BENCH_CUDA(cudaEventRecord(start, on->stream));
        eager_drop(on, task == MAP ? eager_axpby(on, 1, x, 1, x) : eager_matmul(on, 1, x, x));
    }
    BENCH_CUDA(cudaEventRecord(stop, on->stream));
    BENCH_CUDA(cudaEventSynchronize(stop));
    BENCH_CUDA(cudaEventElapsedTime(&milliseconds, start, stop));
    BENCH_CUDA(cudaEventDestroy(start));
    BENCH_CUDA(cudaEventDestroy(stop));
    return milliseconds * 1e6;
}

static void time_tasks(runner *on, float *data, const char *name, bench_figure figures[TASKS])
{
    for (int task = 0; task < TASKS; task++) {
        double samples[SAMPLES];
        for (size_t i = 0; i < SAMPLES; i++)
            samples[i] = task == FREE ? time_a_free() : time_a_kernel(on, task, data);
        figures[task] = bench_figure_of(name, samples, SAMPLES);
    }
}

static void time_beside(const work *what, runner *on, float *data, bench_figure figures[TASKS])
{
    crowd all = {.pair = {what, &burst_runner}};
    pthread_t leader;
    BENCH_REQUIRE(pthread_create(&leader, NULL, lead, &all) == 0);
    while (all.running < BENCH_MAX_THREADS)
        nanosleep(&(struct timespec){0, 1000000}, NULL);
    time_tasks(on, data, BENCH_OURS, figures);
    all.dismissed = true;
    pthread_join(leader, NULL);
}

void neighbour_rows(const work *what)
{
    static const char *const titles[TASKS] = {"A map of 512 MiB", "A product of 4,096 × 4,096",
                                              "A cudaFree"};
    bench_figure alone[TASKS];
    bench_figure resident[TASKS];
    runner *on = plain_runner.open(0);
    float *data = random_floats(LONG_VECTOR, 1, &(double){0});
    time_tasks(on, data, "on an idle device", alone);
    time_beside(what, on, data, resident);
    plain_runner.close(on);
    for (int task = 0; task < TASKS; task++) {
        bench_row row = {resident[task], alone[task], .goal = BENCH_REPORT};
        if (task == FREE)
            row = (bench_row){resident[task], .goal = BENCH_WITHIN, .slack = 2e6};
        bench_report(&row, "%s beside 16 resident kernels", titles[task]);
    }
}
