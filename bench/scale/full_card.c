/* Groups `full-card` and `full-card-scaled`: whether one replay of a trace completes on a card that
 * has only 1.05 × its peak live bytes free. In the first, a plain cudaMalloc has taken the rest of
 * the card. In the second, every size is scaled to fit what is free. The peer is
 * cudaMallocAsync. */
#include "groups.h"
#include "memory/refusals.h"
#include "memory/trace.h"
#include "ops/plain.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define ROOM 1.05
#define DRIVER_PAGE (2 * MIB)
#define PEER_PATIENCE_NS 2e9 /* a peer that remaps at most requests would take minutes */

typedef struct attempt {
    size_t lines; /* that were completed */
    bool refused;
    double elapsed_ns;
} attempt;

/* Stops at a refusal, or when its patience ends. */
static attempt replay(entrant *one, const trace *script, double scale, double patience_ns)
{
    bench_block *blocks = bench_calloc(script->slot_count, sizeof(*blocks));
    attempt result = {0};
    entrant_open(one, 0);
    bench_lane lane = entrant_lane(one);
    double start = bench_now_ns();
    while (result.lines < script->line_count && result.elapsed_ns < patience_ns &&
           !result.refused) {
        const trace_line *line = &script->lines[result.lines];
        bench_block *block = &blocks[line->slot];
        block->bytes = (size_t)(scale * (double)line->bytes);
        if (line->frees && block->ptr)
            one->allocator->release(&lane, block);
        if (!line->frees && block->bytes)
            result.refused = !one->allocator->try_allocate(&lane, block);
        if (line->frees || result.refused)
            block->ptr = NULL;
        result.lines += !result.refused;
        result.elapsed_ns = bench_now_ns() - start;
    }
    for (size_t slot = 0; slot < script->slot_count; slot++)
        if (blocks[slot].ptr)
            one->allocator->release(&lane, &blocks[slot]);
    entrant_close(one);
    free(blocks);
    return result;
}

static size_t describe(char *text, size_t room, const char *name, attempt result,
                       const trace *script)
{
    if (result.lines == script->line_count)
        return (size_t)snprintf(text, room, "; %s took %.0f ms", name, result.elapsed_ns / 1e6);
    return (size_t)snprintf(text, room, "; %s %s at line %zu of %zu", name,
                            result.refused ? "refused" : "out of time", result.lines + 1,
                            script->line_count);
}

static void measure(const trace *script, double scale, const char *title)
{
    field all = field_with_cuda_pool(our_allocator(BENCH_DEVICE));
    bool refused[2] = {0};
    char note[256];
    size_t used = (size_t)snprintf(note, sizeof(note), "%.3f × free",
                                   (double)plain_free_bytes() / scale / (double)script->live_peak);
    for (size_t i = 0, count = all.count; i < count; i++) {
        entrant *one = &all.entrants[i];
        attempt result = replay(one, script, scale, i == 0 ? INFINITY : PEER_PATIENCE_NS);
        used += describe(note + used, sizeof(note) - used, one->allocator->name, result, script);
        refused[i] = result.refused;
        if (!result.refused && result.lines < script->line_count)
            all.count = 1; /* the peer has no figure */
    }
    report_refusals(&all, refused, note, title);
}

/* What a replay finds, once its stream has taken its share. */
static size_t free_beside_a_context(void)
{
    bench_context();
    return plain_free_bytes();
}

static void replay_beside_ballast(const trace *script)
{
    char title[320];
    (void)snprintf(title, sizeof(title), "1.05 × peak live free, %s", script->name);
    size_t wanted = (size_t)(ROOM * (double)script->live_peak);
    size_t free_bytes = free_beside_a_context();
    if (wanted + DRIVER_PAGE > free_bytes) {
        bench_skip(title, "the card is too small");
        return;
    }
    void *ballast = plain_device((free_bytes - wanted) / DRIVER_PAGE * DRIVER_PAGE);
    measure(script, 1, title);
    BENCH_CUDA(cudaFree(ballast));
}

static void replay_scaled(const trace *script)
{
    char title[320];
    (void)snprintf(title, sizeof(title), "Scaled to fill the card, %s", script->name);
    measure(script, (double)free_beside_a_context() / ROOM / (double)script->live_peak, title);
}

void full_card_rows(void)
{
    visit_trace_files(replay_beside_ballast, "1.05 × peak live free, recorded traces");
    visit_generated_traces(replay_beside_ballast);
}

void scaled_full_card_rows(void)
{
    visit_trace_files(replay_scaled, "Scaled to fill the card, recorded traces");
    visit_generated_traces(replay_scaled);
}
