/* Part of group `pinned-held`: how much pinned memory many threads take from a cold pool, with
 * large blocks of random size. Either each thread keeps one block for a moment, or loaders put
 * blocks in a queue, and another thread uploads a little of each, frees it and syncs. */
#include "field.h"
#include "groups.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define LARGEST_MIB 64
#define ROUNDS 1000 /* on each thread that allocates */
#define LONGEST_KEEP_US 500
#define LOADERS 8
#define QUEUE 8
#define COPIED_BYTES (4 * KIB)
#define MOST_HELD (6 * GIB) /* far past the target: stop there, and spare the host */

typedef struct meter {
    atomic_size_t live, live_peak, held_peak;
} meter;

typedef struct batch_queue {
    pthread_mutex_t lock; /* between loaders */
    sem_t vacant, filled;
    size_t given, taken;
    bench_block batches[QUEUE];
} batch_queue;

typedef struct scene {
    meter bytes;
    batch_queue queue;
} scene;

static void raise_to(atomic_size_t *peak, size_t value)
{
    size_t seen = *peak;
    while (seen < value && !atomic_compare_exchange_weak(peak, &seen, value)) {
    }
}

/* The library keeps no peak of pinned memory, but only an allocation can raise it. */
static bench_block allocate(meter *bytes, gpuctx *ctx, uint64_t *random)
{
    bench_block block = {.bytes = 1 + bench_random(random) % (LARGEST_MIB * MIB)};
    BENCH_OK(gpuctx_host_alloc(ctx, block.bytes, &block.ptr));
    raise_to(&bytes->live_peak, atomic_fetch_add(&bytes->live, block.bytes) + block.bytes);
    raise_to(&bytes->held_peak, bench_stats().pinned_held_bytes);
    return block;
}

static void release_and_sync(meter *bytes, gpuctx *ctx, bench_block block)
{
    bytes->live -= block.bytes;
    BENCH_OK(gpuctx_host_free(ctx, block.ptr));
    BENCH_OK(gpuctx_sync(ctx));
}

static bool goes_on(const meter *bytes, int round)
{
    return round < ROUNDS && bytes->held_peak <= MOST_HELD;
}

static void keep_one_block(void *arg, int thread)
{
    scene *shared = arg;
    gpuctx *ctx = bench_context();
    uint64_t random = (uint64_t)thread;
    for (int round = 0; goes_on(&shared->bytes, round); round++) {
        bench_block block = allocate(&shared->bytes, ctx, &random);
        usleep((useconds_t)(bench_random(&random) % LONGEST_KEEP_US));
        release_and_sync(&shared->bytes, ctx, block);
    }
}

static size_t copied_bytes(bench_block batch)
{
    return batch.bytes < COPIED_BYTES ? batch.bytes : COPIED_BYTES;
}

static void give(batch_queue *queue, bench_block batch)
{
    BENCH_REQUIRE(sem_wait(&queue->vacant) == 0);
    pthread_mutex_lock(&queue->lock);
    queue->batches[queue->given++ % QUEUE] = batch;
    pthread_mutex_unlock(&queue->lock);
    BENCH_REQUIRE(sem_post(&queue->filled) == 0);
}

static bench_block take(batch_queue *queue)
{
    BENCH_REQUIRE(sem_wait(&queue->filled) == 0);
    bench_block batch = queue->batches[queue->taken++ % QUEUE];
    BENCH_REQUIRE(sem_post(&queue->vacant) == 0);
    return batch;
}

/* Its last batch is empty. */
static void load(scene *shared, uint64_t random)
{
    gpuctx *ctx = bench_context();
    for (int round = 0; goes_on(&shared->bytes, round); round++) {
        bench_block batch = allocate(&shared->bytes, ctx, &random);
        memset(batch.ptr, round, copied_bytes(batch));
        give(&shared->queue, batch);
    }
    give(&shared->queue, (bench_block){0});
}

static void consume(scene *shared)
{
    gpuctx *ctx = bench_context();
    void *device = NULL;
    BENCH_OK(gpuctx_malloc(ctx, COPIED_BYTES, &device));
    for (int loading = LOADERS; loading > 0;) {
        bench_block batch = take(&shared->queue);
        loading -= !batch.ptr;
        BENCH_OK(gpuctx_copy(ctx, device, batch.ptr, copied_bytes(batch)));
        release_and_sync(&shared->bytes, ctx, batch);
    }
    BENCH_OK(gpuctx_free(ctx, device));
}

static void load_or_consume(void *shared, int thread)
{
    if (thread < LOADERS)
        load(shared, (uint64_t)thread);
    else
        consume(shared);
}

static void measure(const char *who, int threads, void (*run)(void *shared, int thread))
{
    scene shared = {.queue.lock = PTHREAD_MUTEX_INITIALIZER};
    BENCH_REQUIRE(sem_init(&shared.queue.vacant, 0, QUEUE) == 0);
    BENCH_REQUIRE(sem_init(&shared.queue.filled, 0, 0) == 0);
    double start = bench_now_ns();
    bench_on_threads(threads, run, &shared);
    char note[64];
    (void)snprintf(note, sizeof(note), "%s %.0f ms",
                   shared.bytes.held_peak > MOST_HELD ? "stopped after" : "took",
                   (bench_now_ns() - start) / 1e6);
    BENCH_OK(gpuctx_shutdown());
    sem_destroy(&shared.queue.filled);
    sem_destroy(&shared.queue.vacant);
    bench_row row = {.ours = bench_exact(BENCH_OURS, (double)shared.bytes.held_peak),
                     .peer = bench_exact("peak live", (double)shared.bytes.live_peak),
                     .goal = BENCH_WITHIN,
                     .target = 1.8,
                     .unit = "bytes",
                     .note = note};
    bench_report(&row, "Peak pinned held, sizes of up to %d MiB, %s", LARGEST_MIB, who);
}

void pinned_thread_rows(void)
{
    measure("one live on each of 16 threads", BENCH_MAX_THREADS, keep_one_block);
    measure("8 threads load and another frees", LOADERS + 1, load_or_consume);
}
