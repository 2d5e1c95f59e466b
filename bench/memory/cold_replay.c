#include "cold_replay.h"

#include <stdlib.h>
#include <string.h>

/* The first is the thread's own. */
static bench_lane *open_lanes(const entrant *one, size_t count)
{
    bench_lane *lanes = bench_calloc(count, sizeof(*lanes));
    lanes[0] = entrant_lane(one);
    for (size_t i = 1; i < count; i++) {
        gpuctx *ctx = NULL;
        BENCH_OK(gpuctx_create(0, &ctx));
        lanes[i] = (bench_lane){.pool = one->pool, .stream = bench_stream(ctx), .ctx = ctx};
    }
    return lanes;
}

static void close_lanes(bench_lane *lanes, size_t count)
{
    for (size_t i = 1; i < count; i++)
        BENCH_OK(gpuctx_destroy(lanes[i].ctx));
    free(lanes);
}

static void play(const bench_allocator *allocator, const bench_lane *lanes, const trace *script)
{
    bench_block *blocks = bench_calloc(script->slot_count, sizeof(*blocks));
    for (size_t i = 0; i < script->line_count; i++) {
        const trace_line *line = &script->lines[i];
        bench_block *block = &blocks[line->slot];
        block->bytes = line->bytes;
        if (line->frees)
            allocator->release(&lanes[line->context], block);
        else
            allocator->allocate(&lanes[line->context], block);
    }
    free(blocks);
}

size_t replay_cold(const bench_allocator *allocator, const trace *script)
{
    entrant one = {.allocator = allocator};
    entrant_open(&one, 0);
    bench_lane *lanes = open_lanes(&one, script->context_count);
    play(allocator, lanes, script);
    /* Ours cannot close while the contexts exist, and a peer may need their streams to close. */
    if (strcmp(allocator->name, BENCH_OURS) == 0) {
        close_lanes(lanes, script->context_count);
        entrant_close(&one);
    } else {
        entrant_close(&one);
        close_lanes(lanes, script->context_count);
    }
    return one.held_peak;
}
