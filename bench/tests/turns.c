/* Checks that the harness takes turns between two libraries. turns.sh runs it. */
#include "harness/harness.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define THREADS 3
#define OUR_OP_NS 100e3
#define BASELINE_OP_NS 10e6

static char order[64]; /* of the samples: o for ours, b for the baseline, p for the peer */
static size_t order_length;

typedef struct visitor {
    gpuctx *ctx;
    char letter;
    int thread;
} visitor;

/* An option is a library's own state, so it tells which one a call has reached. */
static char letter_of_library(void)
{
    gpuctx_option_info option = {.struct_size = sizeof(option)};
    BENCH_OK(gpuctx_get_option("stream_cache", &option));
    return option.source == GPUCTX_FROM_CALL ? 'b' : 'o';
}

static void *enter(void *peer, int thread)
{
    visitor *self = bench_calloc(1, sizeof(*self));
    *self = (visitor){bench_context(), letter_of_library(), thread};
    if (peer) {
        BENCH_REQUIRE(self->letter == 'o');
        self->letter = 'p';
    }
    return self;
}

static void require_own_context(void *state)
{
    BENCH_REQUIRE(bench_context() == ((visitor *)state)->ctx);
}

static void run(void *state, size_t ops)
{
    const visitor *self = state;
    double end = bench_now_ns() + (self->letter == 'b' ? BASELINE_OP_NS : OUR_OP_NS) * (double)ops;
    while (bench_now_ns() < end)
        require_own_context(state);
}

static void settle(void *state)
{
    const visitor *self = state;
    require_own_context(state);
    if (self->thread == 0)
        order[order_length++] = self->letter;
}

static void leave(void *state)
{
    require_own_context(state);
    free(state);
}

static void sides_take_turns(void)
{
    static const bench_side sides[] = {{"ours", run, NULL, enter, settle, leave, true},
                                       {"peer", run, order, enter, settle, leave, 0}};
    bench_figure figures[2];
    bench_use_library(BENCH_BASELINE);
    BENCH_OK(gpuctx_set_option("stream_cache", "7"));
    bench_use_library(BENCH_OUR_LIBRARY);
    bench_plan plan = {"turns", THREADS, .samples = 5, .max_ops = 1, .discard = 1};
    bench_compare(&plan, sides, 2, figures);
    BENCH_REQUIRE(letter_of_library() == 'o');
    BENCH_REQUIRE(figures[0].baseline.q1 >= BASELINE_OP_NS && !figures[1].baseline.samples);
    printf("order %s\n", order);
    bench_shut_down_libraries();
}

/* Ours costs 1.25 times the baseline, whoever goes first pays double, and the machine drifts. */
static void order_and_drift_cancel(void)
{
    double ours[] = {250, 375, 500, 125, 1000};
    double baseline[] = {100, 600, 200, 200, 400};
    bench_spread ratio = bench_paired("ours", ours, baseline, BENCH_COUNT(ours)).over_baseline;
    BENCH_REQUIRE(fabs(ratio.q1 - 1.25) < 1e-9 && fabs(ratio.q3 - 1.25) < 1e-9);
}

static void burst_on_each_library(void)
{
    do {
        BENCH_OK(gpuctx_burst_begin(bench_context()));
        BENCH_OK(gpuctx_burst_end(bench_context(), GPUCTX_OK));
    } while (bench_next_library());
    printf("%d libraries\n", bench_library_count());
}

int main(int argc, char **argv)
{
    static const bench_group groups[] = {{"turns", sides_take_turns, 0},
                                         {"ratio", order_and_drift_cancel, 0},
                                         {"bursts", burst_on_each_library, BENCH_NEEDS_BURSTS},
                                         {"unmarked", burst_on_each_library, 0}};
    return bench_main(argc, argv, groups, BENCH_COUNT(groups));
}
