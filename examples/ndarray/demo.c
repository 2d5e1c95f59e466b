/* Runs five ops on more and more threads across all devices, and then a whole program with and
 * without a burst. It checks every result. */
#include "balance.h"
#include "trial.h"

#include "../common/example.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_DEVICES 64

typedef struct workload {
    size_t rows, columns;
    int repeats; /* of each op in a batch, which is timed, and then checked off the clock */
    int batches; /* after one that warms up */
} workload;

typedef struct run {
    workload work;
    pthread_barrier_t barrier;
    atomic_bool device_used[MAX_DEVICES];
    atomic_long checked, wrong;
    double seconds; /* thread 0 keeps the time */
} run;

static void run_batch(run *all, gpuctx *ctx, const trial *trials, bool timed)
{
    const int count = all->work.repeats * TRIAL_OPS;
    outcome *outcomes = example_calloc((size_t)count, sizeof *outcomes);

    /* The clock starts between two barriers, so that no thread is ahead of it. */
    pthread_barrier_wait(&all->barrier);
    const double start = example_seconds();
    pthread_barrier_wait(&all->barrier);
    for (int i = 0; i < count; i++)
        outcomes[i] = trial_run(ctx, &trials[i % TRIAL_OPS]);
    must(gpuctx_sync(ctx));
    pthread_barrier_wait(&all->barrier);
    if (timed)
        all->seconds += example_seconds() - start;

    for (int i = 0; i < count; i++)
        all->wrong += !trial_check(ctx, &trials[i % TRIAL_OPS], outcomes[i]);
    all->checked += count;
    free(outcomes);
}

/* Nothing here sets up or tears down a context: the thread gets one by asking. */
static void run_thread(int index, void *arg)
{
    run *all = arg;
    const size_t rows = all->work.rows;
    const size_t columns = all->work.columns;
    gpuctx *ctx = NULL;
    trial trials[TRIAL_OPS];

    must(gpuctx_current(&ctx));
    all->device_used[gpuctx_device(ctx) % MAX_DEVICES] = true;

    const sample data = sample_create(ctx, 2 * rows * columns, (uint64_t)index);
    const nd_array x = nd_matrix(data.device, rows, columns);
    const nd_array transposed =
        nd_swap_axes(nd_matrix(data.device + rows * columns, columns, rows), 0, 1);
    for (int op = 0; op < TRIAL_OPS; op++)
        trials[op] = trial_create((trial_op)op, data, x, transposed, index % 2);

    for (int batch = 0; batch <= all->work.batches; batch++)
        run_batch(all, ctx, trials, index == 0 && batch > 0);

    for (int op = 0; op < TRIAL_OPS; op++)
        trial_destroy(&trials[op]);
    sample_destroy(ctx, data);
}

static void print_row(run *all, int threads, int device_count)
{
    const double ops = (double)threads * all->work.batches * all->work.repeats * TRIAL_OPS;
    size_t held_bytes = 0;
    int devices = 0;

    for (int device = 0; device < device_count; device++) {
        gpuctx_stats stats = {.struct_size = sizeof stats};
        must(gpuctx_get_stats(device, &stats));
        held_bytes += stats.held_bytes;
        devices += device < MAX_DEVICES && all->device_used[device];
    }
    printf("%7d  %7d  %8zu  %12.0f  %7.0f MiB\n", threads, devices,
           all->work.rows * all->work.columns, ops / all->seconds, (double)held_bytes / (1 << 20));
    fflush(stdout);
}

/* One thread for each device in turn, unless the user has chosen a policy. */
static void spread_threads(void)
{
    gpuctx_option_info affinity = {.struct_size = sizeof affinity};

    must(gpuctx_get_option("affinity", &affinity));
    if (affinity.source == GPUCTX_FROM_DEFAULT)
        must(gpuctx_set_option("affinity", "round-robin"));
}

int main(int argc, char **argv)
{
    static const workload gpu_work[] = {{64, 64, 100, 10}, {16, 65536, 4, 4}};
    static const workload host_work[] = {{64, 64, 10, 2}, {4, 16384, 1, 1}};
    const int most_threads = example_argument(argc, argv, 1, 16, 1024, "[THREADS]");
    const bool on_host = example_on_host();
    const workload *work = on_host ? host_work : gpu_work;
    int device_count = 0;
    long checked = 0;
    long wrong = 0;

    spread_threads();
    must(gpuctx_device_count(&device_count));
    printf("sum, dot, argmax, sum along an axis and softmax, %s\n\n",
           on_host ? "on the host backend (no GPU is used)" : "as CUDA kernels");
    puts("threads  devices  elements  ops a second  memory held");

    for (int size = 0; size < 2; size++) {
        for (int threads = 1, done = 0; done < most_threads; threads *= 4) {
            run all = {.work = work[size]};
            done = threads < most_threads ? threads : most_threads;
            pthread_barrier_init(&all.barrier, NULL, (unsigned)done);
            example_run_threads(done, run_thread, &all);
            pthread_barrier_destroy(&all.barrier);
            print_row(&all, done, device_count);
            checked += all.checked;
            wrong += all.wrong;
        }
    }

    printf("\n%ld of %ld results agree with the CPU's in double precision.\n", checked - wrong,
           checked);
    wrong += !balance_show(most_threads);
    must(gpuctx_shutdown());
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
