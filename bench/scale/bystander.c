/* Group `bystander`: what one thread's large growth costs another thread, which meanwhile allocates
 * a small block every millisecond and keeps it. A sample is the slowest of those calls, on a fresh
 * pool. The peer is cudaMallocAsync. */
#include "groups.h"
#include "memory/refusals.h"
#include "ops/plain.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#define TITLE "Another thread's slowest cold 8 MiB during a 40 GiB growth"
#define GROWTH (40 * GIB)
#define SMALL (8 * MIB)
#define MOST_SMALL 512
#define ROUNDS 5
#define HEAD_START_US 100 /* for the growth, which may be over in a few milliseconds */
#define PAUSE_US 1000

enum { STARTING, READY, GROWING, GROWN };

typedef struct scene {
    const entrant *one;
    atomic_int stage;
    double slowest_ns;
    bool refused;
} scene;

static void *stand_by(void *arg)
{
    scene *shared = arg;
    const bench_allocator *allocator = shared->one->allocator;
    bench_block blocks[MOST_SMALL];
    size_t count = 0;
    BENCH_OK(gpuctx_set_device(0));
    BENCH_CUDA(cudaSetDevice(0));
    bench_lane lane = entrant_lane(shared->one);
    atomic_store(&shared->stage, READY);
    while (atomic_load(&shared->stage) == READY) {
    }
    usleep(HEAD_START_US);
    do {
        blocks[count].bytes = SMALL;
        double start = bench_now_ns();
        shared->refused = !allocator->try_allocate(&lane, &blocks[count]);
        double elapsed_ns = bench_now_ns() - start;
        shared->slowest_ns = elapsed_ns > shared->slowest_ns ? elapsed_ns : shared->slowest_ns;
        count += !shared->refused;
        usleep(PAUSE_US);
    } while (!shared->refused && count < MOST_SMALL && atomic_load(&shared->stage) == GROWING);
    /* Blocks that came back any earlier could serve the growth. */
    while (atomic_load(&shared->stage) == GROWING)
        usleep(PAUSE_US);
    while (count > 0)
        allocator->release(&lane, &blocks[--count]);
    entrant_sync(shared->one, &lane);
    return NULL;
}

static bool take_sample(entrant *one, double *slowest_ns)
{
    scene shared = {.one = one};
    bench_block starter = {.bytes = 256};
    bench_block large = {.bytes = GROWTH};
    pthread_t bystander;
    entrant_open(one, 0);
    bench_lane lane = entrant_lane(one);
    one->allocator->allocate(&lane, &starter);
    BENCH_REQUIRE(pthread_create(&bystander, NULL, stand_by, &shared) == 0);
    while (atomic_load(&shared.stage) == STARTING)
        usleep(PAUSE_US);
    atomic_store(&shared.stage, GROWING);
    bool served = one->allocator->try_allocate(&lane, &large);
    entrant_sync(one, &lane);
    atomic_store(&shared.stage, GROWN);
    pthread_join(bystander, NULL);
    if (served)
        one->allocator->release(&lane, &large);
    one->allocator->release(&lane, &starter);
    entrant_close(one);
    *slowest_ns = shared.slowest_ns;
    return served && !shared.refused;
}

void bystander_rows(void)
{
    if (GROWTH + MOST_SMALL * SMALL > plain_free_bytes()) {
        bench_skip(TITLE, "the card is too small");
        return;
    }
    field all = field_with_cuda_pool(our_allocator(BENCH_DEVICE));
    bench_figure figures[2] = {0};
    bool refused[2] = {0};
    for (size_t i = 0; i < all.count; i++) {
        double samples[ROUNDS];
        for (size_t round = 0; round < ROUNDS && !refused[i]; round++)
            refused[i] = !take_sample(&all.entrants[i], &samples[round]);
        if (!refused[i])
            figures[i] = bench_figure_of(all.entrants[i].allocator->name, samples, ROUNDS);
    }
    if (refused[0] || refused[1])
        report_refusals(&all, refused, NULL, TITLE);
    bench_row row = {.ours = figures[0], .peer = figures[1], .goal = BENCH_WITHIN, .slack = 10e6};
    bench_report(&row, TITLE);
}
