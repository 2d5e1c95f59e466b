/* Times several sides on the same threads, in turn, so that drift in the machine hits all alike.
 *
 * A sample is all threads' time over all their ops. A median of single ops would not do: behind an
 * unfair lock, one thread makes many fast calls while the others starve. */
#include "harness.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#define BATCH_NS 10e3         /* long enough to hide the clock's own cost */
#define BATCHES_A_SAMPLE 1024 /* that a thread keeps for the 99th percentile */

typedef struct track { /* one side's progress, written by thread 0 between samples */
    double cost_ns;    /* of an op, last time; 0 at first */
    double *samples;
} track;

typedef struct worker {
    struct comparison *shared;
    pthread_t thread;
    int index;
    double elapsed_ns; /* this and the next: of the sample just taken */
    size_t ops;
    double *batches[BENCH_MAX_SIDES];
    size_t batch_count[BENCH_MAX_SIDES];
} worker;

typedef struct comparison {
    bench_plan plan;
    const bench_side *sides;
    size_t side_count;
    pthread_barrier_t barrier;
    atomic_long arrivals;
    track tracks[BENCH_MAX_SIDES];
    worker *workers[BENCH_MAX_THREADS];
} comparison;

/* Threads wake from a barrier one by one, so they then spin until all are running. */
static void start_together(comparison *shared)
{
    long threads = shared->plan.threads;
    pthread_barrier_wait(&shared->barrier);
    long all = (atomic_fetch_add(&shared->arrivals, 1) / threads + 1) * threads;
    for (unsigned spins = 1; atomic_load(&shared->arrivals) < all; spins++)
        if (spins % 4096 == 0)
            sched_yield();
}

static size_t ops_that_fit(double budget_ns, double cost_ns, size_t most)
{
    size_t ops = cost_ns > 0 && cost_ns < budget_ns ? (size_t)(budget_ns / cost_ns) : 1;
    return ops < most ? ops : most;
}

static void take_sample(worker *self, size_t side, void *state, bool keep)
{
    const bench_plan *plan = &self->shared->plan;
    void (*run)(void *, size_t) = self->shared->sides[side].run;
    double cost_ns = self->shared->tracks[side].cost_ns;
    double budget_ns = plan->sample_ms * 1e6;
    size_t most = plan->lockstep ? ops_that_fit(budget_ns, cost_ns, plan->max_ops) : plan->max_ops;
    size_t batch = ops_that_fit(BATCH_NS, cost_ns, most);
    size_t room = keep ? BATCHES_A_SAMPLE : 0;
    size_t ops = 0;
    double start = bench_now_ns();
    double now = start;
    do {
        double before = now;
        run(state, batch);
        now = bench_now_ns();
        ops += batch;
        if (room) {
            room--;
            self->batches[side][self->batch_count[side]++] = (now - before) / (double)batch;
        }
    } while (ops + batch <= most && (plan->lockstep || now - start < budget_ns));
    self->elapsed_ns = now - start;
    self->ops = ops;
}

static void pool_sample(comparison *shared, size_t side, int sample)
{
    double elapsed_ns = 0;
    double ops = 0;
    for (int i = 0; i < shared->plan.threads; i++) {
        elapsed_ns += shared->workers[i]->elapsed_ns;
        ops += (double)shared->workers[i]->ops;
    }
    shared->tracks[side].cost_ns = elapsed_ns / ops;
    if (sample >= 0)
        shared->tracks[side].samples[sample] = elapsed_ns / ops / (double)shared->plan.items;
}

static void *work(void *arg)
{
    worker *self = arg;
    comparison *shared = self->shared;
    const bench_side *sides = shared->sides;
    size_t count = shared->side_count;
    void *states[BENCH_MAX_SIDES];
    BENCH_OK(gpuctx_set_device(0));
    for (size_t i = 0; i < count; i++) {
        states[i] = sides[i].enter ? sides[i].enter(sides[i].arg, self->index) : sides[i].arg;
        pthread_barrier_wait(&shared->barrier);
        sides[i].run(states[i], shared->plan.warm_ops);
        pthread_barrier_wait(&shared->barrier);
        if (sides[i].settle)
            sides[i].settle(states[i]);
    }
    for (int sample = -shared->plan.discard; sample < shared->plan.samples; sample++) {
        for (size_t i = 0; i < count; i++) {
            start_together(shared);
            take_sample(self, i, states[i], sample >= 0);
            pthread_barrier_wait(&shared->barrier);
            if (self->index == 0)
                pool_sample(shared, i, sample);
            if (sides[i].settle)
                sides[i].settle(states[i]);
        }
    }
    pthread_barrier_wait(&shared->barrier);
    for (size_t i = 0; i < count; i++)
        if (sides[i].leave)
            sides[i].leave(states[i]);
    return NULL;
}

static bench_plan with_defaults(bench_plan plan)
{
    plan.threads = plan.threads ? plan.threads : 1;
    plan.samples = plan.samples ? plan.samples : 15;
    plan.sample_ms = plan.sample_ms > 0 ? plan.sample_ms : 6;
    plan.warm_ops = plan.warm_ops ? plan.warm_ops : 1;
    plan.max_ops = plan.max_ops ? plan.max_ops : SIZE_MAX / 2;
    plan.items = plan.items ? plan.items : 1;
    plan.discard = plan.discard ? plan.discard : 3;
    return plan;
}

static bench_figure conclude(comparison *shared, size_t side)
{
    const bench_plan *plan = &shared->plan;
    size_t samples = (size_t)plan->samples;
    double *all = bench_calloc((size_t)plan->threads * samples * BATCHES_A_SAMPLE, sizeof(*all));
    size_t count = 0;
    for (int i = 0; i < plan->threads; i++) {
        worker *one = shared->workers[i];
        for (size_t batch = 0; batch < one->batch_count[side]; batch++)
            all[count++] = one->batches[side][batch] / (double)plan->items;
        free(one->batches[side]);
    }
    bench_figure figure =
        bench_figure_of(shared->sides[side].name, shared->tracks[side].samples, samples);
    figure.p99 = bench_figure_of(NULL, all, count).p99;
    free(all);
    free(shared->tracks[side].samples);
    bench_record(plan->work, plan->threads, NULL, figure);
    return figure;
}

void bench_compare(const bench_plan *plan, const bench_side *sides, size_t count,
                   bench_figure *figures)
{
    comparison shared = {.plan = with_defaults(*plan), .sides = sides, .side_count = count};
    int threads = shared.plan.threads;
    size_t samples = (size_t)shared.plan.samples;
    BENCH_REQUIRE(count <= BENCH_MAX_SIDES && threads > 0 && threads <= BENCH_MAX_THREADS);
    BENCH_REQUIRE(pthread_barrier_init(&shared.barrier, NULL, (unsigned)threads) == 0);
    for (size_t side = 0; side < count; side++)
        shared.tracks[side].samples = bench_calloc(samples, sizeof(double));
    for (int i = 0; i < threads; i++) {
        worker *one = shared.workers[i] = bench_calloc(1, sizeof(*one));
        one->shared = &shared;
        one->index = i;
        for (size_t side = 0; side < count; side++)
            one->batches[side] = bench_calloc(samples * BATCHES_A_SAMPLE, sizeof(double));
        BENCH_REQUIRE(pthread_create(&one->thread, NULL, work, one) == 0);
    }
    for (int i = 0; i < threads; i++)
        pthread_join(shared.workers[i]->thread, NULL);
    for (size_t side = 0; side < count; side++)
        figures[side] = conclude(&shared, side);
    for (int i = 0; i < threads; i++)
        free(shared.workers[i]);
    pthread_barrier_destroy(&shared.barrier);
}
