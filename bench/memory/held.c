/* Groups `held` and `limit`: one replay of each recorded or generated trace on a cold pool
 * (cold_replay.h). Our figures do not depend on the backend.
 *
 * `held` compares our peak held with peak live, with the baseline's, and with the lowest of
 * cudaMallocAsync, PyTorch with and without expandable segments, and an RMM pool that grows from 0.
 * The note gives each peer's peak held over peak live. `limit` counts our refusals under a
 * `device_limit` just above peak live, and has no peer.
 *
 * The placement of blocks was tuned on these traces. Peak held depends on the order of requests, so
 * array code of other shapes can exceed its target, or be refused at that limit. */
#include "held.h"
#include "cold_replay.h"
#include "groups.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TIGHT_LIMIT 1.05

static size_t refusals;

/* Valid until the next call. */
static const char *title_of(const trace *script)
{
    static char text[sizeof(script->name) + 64];
    if (script->context_count == 1)
        return script->name;
    (void)snprintf(text, sizeof(text), "%s on %zu contexts", script->name, script->context_count);
    return text;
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

void report_peak_held(const trace *script)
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
    /* The targets were set on traces of one context. */
    bool judged = script->context_count == 1;
    bench_row row = {.ours = our_peak(script),
                     .peer = bench_exact("peak live", live),
                     .goal = judged ? BENCH_WITHIN : BENCH_REPORT,
                     .target = script->from_model ? 1.10 : 1.35,
                     .unit = "bytes",
                     .note = note};
    /* `pangu` misses this target. It holds what it does in 0.2.0, and less than on any peer. */
    bench_report(&row, "Peak held, %s", title_of(script));
    /* Array code can miss the next two, because one trace is one draw. On 20 copies of `array_ops`
     * whose sizes are each scaled by 0.8 to 1.2, we hold 1.26 to 1.42 times peak live and PyTorch
     * with expandable segments 1.24 to 1.37, and both average 1.30. First fit, finer or coarser
     * bins, cutting from either end of a hole, and several tails each move that average by 3% at
     * most. */
    row.note = NULL;
    row.peer = bench_baseline_of(row.ours);
    row.target = 1;
    if (judged || row.peer.samples)
        bench_report(&row, "Peak held, %s", title_of(script));
    row.peer = bench_fastest(peers, all.count);
    row.goal = judged && !script->from_model ? BENCH_WITHIN : BENCH_REPORT;
    if (row.peer.samples)
        bench_report(&row, "Peak held, %s", title_of(script));
}

void held_rows(void)
{
    visit_trace_files(report_peak_held, "Peak held, recorded traces");
    visit_generated_traces(report_peak_held);
}

static void allocate_or_count(const bench_lane *lane, bench_block *block)
{
    block->ptr = NULL;
    refusals += !our_allocator(BENCH_DEVICE)->try_allocate(lane, block);
}

void report_tight_limit(const trace *script)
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
    BENCH_OK(gpuctx_set_option("device_limit", NULL));
    BENCH_REQUIRE(peak <= limit);
    bench_row row = {.ours = bench_exact(BENCH_OURS, (double)refusals),
                     .goal = BENCH_WITHIN,
                     .unit = "count",
                     .note = text};
    bench_report(&row, "Allocations refused at a limit of 1.05 × peak live, %s", title_of(script));
}

void limit_rows(void)
{
    visit_trace_files(report_tight_limit, "A tight limit, recorded traces");
    visit_generated_traces(report_tight_limit);
}
