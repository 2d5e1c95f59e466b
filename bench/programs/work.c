#include "work.h"

#include "eager.h"

#include <stdlib.h>

#define MOST_LIVE_ARRAYS 8

void *visit_enter(void *arg, int thread)
{
    const pairing *pair = arg;
    visit *self = bench_calloc(1, sizeof(*self));
    *self = (visit){.what = pair->what,
                    .on = pair->kind->open(pair->what->most_bytes),
                    .seed = (uint64_t)thread,
                    .answer = malloc(pair->what->most_bytes)};
    BENCH_REQUIRE(self->answer);
    return self;
}

void visit_run(void *state, size_t ops)
{
    visit *self = state;
    if (self->what->one_burst && !self->in_burst)
        eager_begin(self->on);
    self->in_burst = self->what->one_burst;
    for (size_t i = 0; i < ops; i++, self->turn++)
        self->what->run(self);
}

static void visit_settle(void *state)
{
    visit *self = state;
    if (self->in_burst)
        eager_end(self->on);
    self->in_burst = false;
}

void visit_leave(void *state)
{
    visit *self = state;
    visit_settle(self);
    self->on->kind->close(self->on);
    free(self->answer);
    free(self);
}

static void report(const work *what, int threads, const bench_figure *figures, size_t count)
{
    double target = what->targets[threads > 1];
    for (size_t peer = 1; peer < count; peer++) {
        bench_row row = {.ours = figures[0], .peer = figures[peer]};
        if (figures[peer].name == launches_runner.name) {
            row.goal = BENCH_FASTER;
            row.target = 0.95;
        } else if (peer == 1) {
            row.goal = target ? BENCH_FASTER : BENCH_REPORT;
            row.target = target;
            row.note = what->note;
        }
        bench_report(&row, "%s, %s", what->title, bench_threads(threads));
    }
}

static void compare(const work *what, int threads)
{
    bool with_rmm =
        what->with_rmm && rmm_open((size_t)threads * MOST_LIVE_ARRAYS * what->most_bytes);
    pairing pairs[BENCH_MAX_SIDES] = {{what, &burst_runner}};
    size_t count = 1;
    if (what->beside != ONLY_LAUNCHES)
        pairs[count++] = (pairing){what, &plain_runner};
    pairs[count++] =
        (pairing){what, what->beside == PLAIN_AND_NO_BURST ? &no_burst_runner : &launches_runner};
    if (with_rmm)
        pairs[count++] = (pairing){what, &rmm_runner};
    if (what->with_graph)
        pairs[count++] = (pairing){what, &captured_runner};

    bench_side sides[BENCH_MAX_SIDES];
    bench_figure figures[BENCH_MAX_SIDES];
    for (size_t i = 0; i < count; i++)
        sides[i] = (bench_side){pairs[i].kind->name, visit_run,   &pairs[i],     visit_enter,
                                visit_settle,        visit_leave, .ours = i == 0};
    bench_plan plan = what->plan;
    plan.work = what->title;
    plan.threads = threads;
    bench_compare(&plan, sides, count, figures);
    if (with_rmm)
        rmm_close();
    bench_shut_down_libraries(); /* so that every side's streams are new, and spread alike */

    if (threads == 1 || threads == BENCH_MAX_THREADS)
        report(what, threads, figures, count);
    if (what->with_rmm && !with_rmm && threads == BENCH_MAX_THREADS)
        bench_skip(what->title, "its rows beside RMM need RMM");
}

void work_rows(const work *what)
{
    for (int threads = 1; threads <= BENCH_MAX_THREADS;
         threads *= what->charted ? 2 : BENCH_MAX_THREADS)
        compare(what, threads);
}
