/* Group `replay`: the time that a warm pool takes for a line of a recorded trace, on one stream. A
 * sample is a whole replay. The peer is the fastest of those of `malloc` and PyTorch with
 * expandable segments. */
#include "replay.h"
#include "groups.h"

#include <stdio.h>
#include <stdlib.h>

#define PAIRED_REPLAYS 31

typedef struct player {
    const bench_allocator *allocator;
    bench_lane lane;
    const trace *script;
    bench_block blocks[];
} player;

static void *enter(void *arg, int thread)
{
    (void)thread;
    const entrant *one = arg;
    const trace *script = one->work;
    player *self = bench_calloc(1, sizeof(*self) + script->slot_count * sizeof(bench_block));
    self->allocator = one->allocator;
    self->lane = entrant_lane(one);
    self->script = script;
    return self;
}

static void run(void *state, size_t ops)
{
    player *self = state;
    const bench_allocator allocator = *self->allocator;
    const trace_line *end = self->script->lines + self->script->line_count;
    for (size_t i = 0; i < ops; i++) {
        for (const trace_line *line = self->script->lines; line < end; line++) {
            bench_block *block = &self->blocks[line->slot];
            if (line->frees) {
                allocator.release(&self->lane, block);
            } else {
                block->bytes = line->bytes;
                allocator.allocate(&self->lane, block);
            }
        }
    }
}

const bench_side replay_side = {.enter = enter, .run = run, .leave = free};

/* With no peer, for which two of our pools would leave too little of the device. */
static void add_baseline(bench_figure *ours, const trace *script, bench_plan plan)
{
    field alone = {.entrants = {{our_allocator(BENCH_DEVICE), .work = (void *)script}}, .count = 1};
    bench_side side = replay_side;
    bench_figure paired;
    side.ours = true;
    plan.samples = PAIRED_REPLAYS;
    field_compare(&alone, script->live_peak, &plan, side, &paired);
    ours->baseline = paired.baseline;
    ours->over_baseline = paired.over_baseline;
}

/* Ours meets one peer at a time, because all the pools together would not fit on the device. */
static void time_trace(const trace *script)
{
    field all = field_for_traces();
    char name[320];
    (void)snprintf(name, sizeof(name), "Warm replay of %s, a line", script->name);
    bench_plan plan = {
        .work = name, .samples = 5, .discard = 2, .max_ops = 1, .items = script->line_count};
    bench_row best = {.goal = BENCH_FASTER, .target = 2.5};
    for (size_t peer = all.count > 1; peer < all.count; peer++) {
        field pair = {.entrants = {all.entrants[0], all.entrants[peer]}, .count = peer ? 2 : 1};
        bench_figure figures[2];
        pair.entrants[0].work = pair.entrants[1].work = (void *)script;
        field_compare(&pair, script->live_peak, &plan, replay_side, figures);
        bench_figure theirs = bench_fastest(figures + 1, pair.count - 1);
        if (!best.peer.samples || theirs.median < best.peer.median) {
            best.ours = figures[0];
            best.peer = theirs;
        }
    }
    if (bench_library_count() > 1)
        add_baseline(&best.ours, script, plan);
    bench_report(&best, "%s", name);
}

void replay_rows(void)
{
    visit_trace_files(time_trace, "Warm replay of recorded traces");
}
