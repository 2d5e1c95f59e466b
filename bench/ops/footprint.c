/* Group `footprint`: the device memory that live threads take once each has run a small sum, as the
 * fall in cudaMemGetInfo's free bytes. The peer is the eager design of ways.h. */
#include "groups.h"
#include "ways.h"

#include <pthread.h>

#define LIVE_THREADS 256

static pthread_barrier_t all_there;

static void *sum_and_stay(void *way)
{
    summer *self = summer_open(way);
    summer_run(self, 1);
    pthread_barrier_wait(&all_there);
    pthread_barrier_wait(&all_there);
    summer_close(self);
    return NULL;
}

static bench_figure footprint(const sum_way *way)
{
    pthread_t threads[LIVE_THREADS];
    double before = (double)plain_free_bytes();
    BENCH_REQUIRE(pthread_barrier_init(&all_there, NULL, LIVE_THREADS + 1) == 0);
    for (size_t i = 0; i < LIVE_THREADS; i++)
        BENCH_REQUIRE(pthread_create(&threads[i], NULL, sum_and_stay, (void *)way) == 0);
    pthread_barrier_wait(&all_there);
    double taken = before - (double)plain_free_bytes();
    pthread_barrier_wait(&all_there);
    for (size_t i = 0; i < LIVE_THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&all_there);
    BENCH_OK(gpuctx_shutdown());
    return bench_exact(way->name, taken);
}

void footprint_rows(void)
{
    prepare_small_sums();
    /* The driver may keep what streams took, which favours whoever comes second. */
    bench_row row = {.goal = BENCH_FASTER, .target = 25, .unit = "bytes"};
    row.ours = footprint(&way_ours);
    row.peer = footprint(&way_eager);
    bench_report(&row, "Device memory of 256 live threads that each ran the small sum");
}
