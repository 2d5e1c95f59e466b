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
    entrant one = {allocator, allocator->open(0), (void *)script};
    void *player = replay_side.enter(&one, 0);
    replay_side.run(player, 1);
    replay_side.leave(player);
    size_t peak = allocator->held_peak(one.pool);
    allocator->close(one.pool);
    return peak;
}

static void measure_peak(const trace *script)
{
    field all = field_of(BENCH_DEVICE);
    double live = (double)script->live_peak;
    char peers[256] = "";
    for (size_t i = 1; i < all.count; i++) {
        const bench_allocator *peer = all.entrants[i].allocator;
        size_t used = strlen(peers);
        if (peer->held_peak)
            (void)snprintf(peers + used, sizeof(peers) - used, "%s%s %.3f", used ? ", " : "",
                           peer->name, (double)replay_cold(peer, script) / live);
    }
    double held = (double)replay_cold(our_allocator(BENCH_DEVICE), script);
    bench_row row = {.ours = bench_exact(BENCH_OURS, held),
                     .peer = bench_exact("peak live", live),
                     .goal = BENCH_WITHIN,
                     .target = script->from_model ? 1.10 : 1.35,
                     .unit = "bytes",
                     .note = peers};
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
    gpuctx_status status = gpuctx_malloc(lane->ctx, block->bytes, &block->ptr);
    if (status == GPUCTX_ERR_NO_MEMORY)
        refusals++;
    else
        BENCH_OK(status);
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
