/* How much memory a trace takes from a cold pool, and whether it completes under a tight limit. */
#include "groups.h"
#include "replay.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIGHT_LIMIT 1.05

static size_t refusals;

/* Gives the peak held. */
static size_t replay_cold(const bench_allocator *allocator, const trace *script)
{
    entrant one = {.allocator = allocator, .work = (void *)script};
    entrant_open(&one, 0);
    void *player = replay_side.enter(&one, 0);
    replay_side.run(player, 1);
    replay_side.leave(player);
    entrant_close(&one);
    return one.held_peak;
}

static bench_figure our_peak(const trace *script)
{
    bench_figure ours = {0};
    do {
        double held = (double)replay_cold(our_allocator(BENCH_DEVICE), script);
        if (bench_library() == BENCH_OUR_LIBRARY)
            ours = bench_exact(BENCH_OURS, held);
        else
            ours.baseline = (bench_spread){held, held, held, 1};
    } while (bench_next_library());
    return ours;
}

static void measure_peak(const trace *script)
{
    field all = field_for_traces();
    double live = (double)script->live_peak;
    bench_figure peers[BENCH_MAX_SIDES] = {0};
    char note[256] = "";
    for (size_t i = 1; i < all.count; i++) {
        const bench_allocator *peer = all.entrants[i].allocator;
        if (!peer->held_peak)
            continue;
        peers[i] = bench_exact(peer->name, (double)replay_cold(peer, script));
        size_t used = strlen(note);
        (void)snprintf(note + used, sizeof(note) - used, "%s%s %.3f", used ? ", " : "", peer->name,
                       peers[i].median / live);
    }
    bench_row row = {.ours = our_peak(script),
                     .peer = bench_exact("peak live", live),
                     .goal = BENCH_WITHIN,
                     .target = script->from_model ? 1.10 : 1.35,
                     .unit = "bytes",
                     .note = note};
    bench_report(&row, "Peak held, %s", script->name);
    row.note = NULL;
    row.peer = bench_baseline_of(row.ours);
    row.target = 1;
    bench_report(&row, "Peak held, %s", script->name);
    row.peer = bench_fastest(peers, all.count);
    row.goal = BENCH_REPORT;
    if (row.peer.samples)
        bench_report(&row, "Peak held, %s", script->name);
}

void held_rows(void)
{
    visit_trace_files(measure_peak, "Peak held, recorded traces");
    visit_generated_traces(measure_peak);
}

static void allocate_or_count(const bench_lane *lane, bench_block *block)
{
    block->ptr = NULL;
    refusals += !our_allocator(BENCH_DEVICE)->try_allocate(lane, block);
}

static void replay_under_limit(const trace *script)
{
    bench_allocator counting = *our_allocator(BENCH_DEVICE);
    counting.allocate = allocate_or_count;
    size_t limit = (size_t)(TIGHT_LIMIT * (double)script->live_peak);
    char text[64];
    (void)snprintf(text, sizeof(text), "%zu", limit);
    BENCH_OK(gpuctx_set_option("device_limit", text));
    refusals = 0;
    bench_context();
    double start = bench_now_ns();
    size_t peak = replay_cold(&counting, script);
    (void)snprintf(text, sizeof(text), "took %.0f ms", (bench_now_ns() - start) / 1e6);
    BENCH_REQUIRE(peak <= limit);
    bench_row row = {.ours = bench_exact(BENCH_OURS, (double)refusals),
                     .goal = BENCH_WITHIN,
                     .unit = "count",
                     .note = text};
    bench_report(&row, "Allocations refused at a limit of 1.05 × peak live, %s", script->name);
}

void limit_rows(void)
{
    visit_trace_files(replay_under_limit, "A tight limit, recorded traces");
    visit_generated_traces(replay_under_limit);
}
