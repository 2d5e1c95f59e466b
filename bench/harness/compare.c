/* Times several sides on the same threads, in turn, so that drift in the machine hits all alike.
 *
 * A sample is all threads' time over all their ops. A median of single ops would not do: behind an
 * unfair lock, one thread makes many fast calls while the others starve.
 *
 * Each side has a track of samples, and a side of ours has a second one for the baseline. */
#include "harness.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#define BATCH_NS 10e3         /* long enough to hide the clock's own cost */
#define BATCHES_A_SAMPLE 1024 /* that a thread keeps for the 99th percentile */
#define MOST_TRACKS (BENCH_MAX_SIDES * BENCH_MAX_LIBRARIES)

typedef struct track { /* one side's progress on one library, written by thread 0 between samples */
    const bench_side *side;
    int library;
    double cost_ns; /* of an op, last time; 0 at first */
    double *samples;
} track;

typedef struct worker {
    struct comparison *shared;
    pthread_t thread;
    int index;
    double elapsed_ns; /* this and the next: of the sample just taken */
    size_t ops;
    double *batches[MOST_TRACKS];
    size_t batch_count[MOST_TRACKS];
} worker;

typedef struct comparison {
    bench_plan plan;
    pthread_barrier_t barrier;
    atomic_long arrivals;
    track tracks[MOST_TRACKS]; /* the baseline's follows ours */
    size_t track_count;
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

/* All threads call this, and none is inside a library while thread 0 switches. */
static void switch_together(const worker *self, int library)
{
    if (bench_library_count() == 1)
        return;
    pthread_barrier_wait(&self->shared->barrier);
    if (self->index == 0)
        bench_use_library(library);
    pthread_barrier_wait(&self->shared->barrier);
}

static size_t ops_that_fit(double budget_ns, double cost_ns, size_t most)
{
    size_t ops = cost_ns > 0 && cost_ns < budget_ns ? (size_t)(budget_ns / cost_ns) : 1;
    return ops < most ? ops : most;
}

static void take_sample(worker *self, size_t index, void *state, bool keep)
{
    const bench_plan *plan = &self->shared->plan;
    void (*run)(void *, size_t) = self->shared->tracks[index].side->run;
    double cost_ns = self->shared->tracks[index].cost_ns;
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
            self->batches[index][self->batch_count[index]++] = (now - before) / (double)batch;
        }
    } while (ops + batch <= most && (plan->lockstep || now - start < budget_ns));
    self->elapsed_ns = now - start;
    self->ops = ops;
}

static void pool_sample(comparison *shared, size_t index, int sample)
{
    double elapsed_ns = 0;
    double ops = 0;
    for (int i = 0; i < shared->plan.threads; i++) {
        elapsed_ns += shared->workers[i]->elapsed_ns;
        ops += (double)shared->workers[i]->ops;
    }
    shared->tracks[index].cost_ns = elapsed_ns / ops;
    if (sample >= 0)
        shared->tracks[index].samples[sample] = elapsed_ns / ops / (double)shared->plan.items;
}

static void *enter_track(const worker *self, const track *one)
{
    comparison *shared = self->shared;
    const bench_side *side = one->side;
    switch_together(self, one->library);
    BENCH_OK(gpuctx_set_device(0));
    void *state = side->enter ? side->enter(side->arg, self->index) : side->arg;
    pthread_barrier_wait(&shared->barrier);
    side->run(state, shared->plan.warm_ops);
    pthread_barrier_wait(&shared->barrier);
    if (side->settle)
        side->settle(state);
    return state;
}

/* The track that runs at this place of a round: ours and the baseline's take turns to go first. */
static size_t track_at(const comparison *shared, int round, size_t place)
{
    const track *listed = &shared->tracks[place];
    if (!listed->side->ours)
        return place;
    return place - (size_t)listed->library + (size_t)bench_library_at(round, listed->library);
}

static void *work(void *arg)
{
    worker *self = arg;
    comparison *shared = self->shared;
    const track *tracks = shared->tracks;
    size_t count = shared->track_count;
    void *states[MOST_TRACKS] = {0};
    for (size_t i = 0; i < count; i++)
        states[i] = enter_track(self, &tracks[i]);
    for (int round = 0; round < shared->plan.discard + shared->plan.samples; round++) {
        int sample = round - shared->plan.discard;
        for (size_t place = 0; place < count; place++) {
            size_t i = track_at(shared, round, place);
            switch_together(self, tracks[i].library);
            start_together(shared);
            take_sample(self, i, states[i], sample >= 0);
            pthread_barrier_wait(&shared->barrier);
            if (self->index == 0)
                pool_sample(shared, i, sample);
            if (tracks[i].side->settle)
                tracks[i].side->settle(states[i]);
        }
    }
    pthread_barrier_wait(&shared->barrier);
    for (size_t i = 0; i < count; i++) {
        switch_together(self, tracks[i].library);
        if (tracks[i].side->leave)
            tracks[i].side->leave(states[i]);
    }
    switch_together(self, BENCH_OUR_LIBRARY);
    return NULL;
}

static bench_plan with_defaults(bench_plan plan)
{
    plan.threads = plan.threads ? plan.threads : 1;
    plan.samples = bench_rounds(plan.samples ? plan.samples : 15);
    plan.sample_ms = plan.sample_ms > 0 ? plan.sample_ms : 6;
    plan.warm_ops = plan.warm_ops ? plan.warm_ops : 1;
    plan.max_ops = plan.max_ops ? plan.max_ops : SIZE_MAX / 2;
    plan.items = plan.items ? plan.items : 1;
    plan.discard = plan.discard ? plan.discard : 3;
    return plan;
}

static bench_figure conclude(const comparison *shared, size_t index)
{
    const bench_plan *plan = &shared->plan;
    const track *own = &shared->tracks[index];
    size_t samples = (size_t)plan->samples;
    double *all = bench_calloc((size_t)plan->threads * samples * BATCHES_A_SAMPLE, sizeof(*all));
    size_t count = 0;
    for (int i = 0; i < plan->threads; i++) {
        const worker *one = shared->workers[i];
        for (size_t batch = 0; batch < one->batch_count[index]; batch++)
            all[count++] = one->batches[index][batch] / (double)plan->items;
    }
    bench_figure figure = own->side->ours ? bench_paired(own->side->name, own->samples,
                                                         own[BENCH_BASELINE].samples, samples)
                                          : bench_figure_of(own->side->name, own->samples, samples);
    figure.p99 = bench_figure_of(NULL, all, count).p99;
    free(all);
    bench_record(plan->work, plan->threads, NULL, figure);
    return figure;
}

static void add_tracks(comparison *shared, const bench_side *side)
{
    for (int library = 0; library < (side->ours ? bench_library_count() : 1); library++) {
        double *samples = bench_calloc((size_t)shared->plan.samples, sizeof(double));
        shared->tracks[shared->track_count++] = (track){side, library, .samples = samples};
    }
}

static void free_samples(comparison *shared)
{
    for (size_t index = 0; index < shared->track_count; index++) {
        free(shared->tracks[index].samples);
        for (int i = 0; i < shared->plan.threads; i++)
            free(shared->workers[i]->batches[index]);
    }
}

void bench_compare(const bench_plan *plan, const bench_side *sides, size_t count,
                   bench_figure *figures)
{
    comparison shared = {.plan = with_defaults(*plan)};
    int threads = shared.plan.threads;
    size_t samples = (size_t)shared.plan.samples;
    BENCH_REQUIRE(count <= BENCH_MAX_SIDES && threads > 0 && threads <= BENCH_MAX_THREADS);
    BENCH_REQUIRE(pthread_barrier_init(&shared.barrier, NULL, (unsigned)threads) == 0);
    for (size_t side = 0; side < count; side++)
        add_tracks(&shared, &sides[side]);
    for (int i = 0; i < threads; i++) {
        worker *one = shared.workers[i] = bench_calloc(1, sizeof(*one));
        one->shared = &shared;
        one->index = i;
        for (size_t index = 0; index < shared.track_count; index++)
            one->batches[index] = bench_calloc(samples * BATCHES_A_SAMPLE, sizeof(double));
        BENCH_REQUIRE(pthread_create(&one->thread, NULL, work, one) == 0);
    }
    for (int i = 0; i < threads; i++)
        pthread_join(shared.workers[i]->thread, NULL);
    for (size_t side = 0, index = 0; side < count; side++) {
        figures[side] = conclude(&shared, index);
        index += sides[side].ours ? (size_t)bench_library_count() : 1;
    }
    free_samples(&shared);
    for (int i = 0; i < threads; i++)
        free(shared.workers[i]);
    pthread_barrier_destroy(&shared.barrier);
}
