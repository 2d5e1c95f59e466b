/* Group `shapes`: one chain of steps at many sizes. The rows of memory capture a graph at each size
 * from a cold pool, and compare graphs that share their temporaries with the largest alone, and
 * with graphs that do not.
 *
 * One timed op captures the chain at a new small size, updates the graph, replays it and syncs. The
 * peer makes a new graph each time. */
#include "groups.h"
#include "plain.h"

#include <stdlib.h>

#define SHAPES 11
#define STEPS 20
#define MIB ((size_t)1 << 20)

/* A chain of steps in which each makes a temporary from the last one. */
static void queue_chain(gpuctx *ctx, size_t bytes)
{
    void *last = NULL;
    for (int step = 0; step < STEPS; step++) {
        void *next = NULL;
        BENCH_OK(gpuctx_malloc(ctx, bytes, &next));
        BENCH_OK(last ? gpuctx_copy(ctx, next, last, bytes) : gpuctx_fill(ctx, next, 1, bytes));
        BENCH_OK(gpuctx_free(ctx, last));
        last = next;
    }
    BENCH_OK(gpuctx_free(ctx, last));
}

/* The shapes rise from 0.55 of the largest, which is the hard order for sharing. */
static bench_figure held_by_shapes(const char *name, size_t largest, size_t first, bool shares)
{
    gpuctx *ctx = bench_context();
    gpuctx_graph *graphs[SHAPES] = {NULL};
    for (size_t i = first; i < SHAPES; i++) {
        BENCH_OK(shares ? gpuctx_graph_begin_sharing(ctx, graphs[first]) : gpuctx_graph_begin(ctx));
        queue_chain(ctx, largest / 22 * (12 + i));
        BENCH_OK(gpuctx_graph_end(ctx, &graphs[i]));
        BENCH_OK(gpuctx_graph_launch(ctx, graphs[i]));
    }
    BENCH_OK(gpuctx_sync(ctx));
    size_t held = bench_stats().held_peak;
    for (size_t i = first; i < SHAPES; i++)
        BENCH_OK(gpuctx_graph_destroy(graphs[i]));
    BENCH_OK(gpuctx_shutdown());
    return bench_exact(name, (double)held);
}

static void memory_rows(size_t largest, const char *size)
{
    bench_row row = {held_by_shapes(BENCH_OURS, largest, 0, true),
                     held_by_shapes("the largest alone", largest, SHAPES - 1, false), BENCH_WITHIN,
                     1.2, .unit = "bytes"};
    bench_report(&row, "Peak held by graphs of eleven shapes that share, temporaries of %s", size);
    if (largest * SHAPES * 2 > bench_card_bytes())
        return;
    row.peer = held_by_shapes("graphs that do not", largest, 0, false);
    row.goal = BENCH_REPORT;
    bench_report(&row, "Peak held by graphs of eleven shapes that share, temporaries of %s", size);
}

typedef struct reshaper {
    gpuctx *ctx;
    gpuctx_graph *graph;
    bool updates;
    size_t turn;
} reshaper;

static void *enter(void *updates, int thread)
{
    (void)thread;
    reshaper *self = bench_calloc(1, sizeof *self);
    *self = (reshaper){.ctx = bench_context(), .updates = updates != NULL};
    return self;
}

static void reshape_and_replay(void *state, size_t ops)
{
    reshaper *self = state;
    for (size_t i = 0; i < ops; i++) {
        gpuctx_graph *old = self->graph;
        BENCH_OK(gpuctx_graph_begin_sharing(self->ctx, old));
        queue_chain(self->ctx, 4096 * (1 + self->turn++ % SHAPES));
        if (old && self->updates) {
            BENCH_OK(gpuctx_graph_update(self->ctx, old));
        } else {
            BENCH_OK(gpuctx_graph_end(self->ctx, &self->graph));
            BENCH_OK(gpuctx_graph_destroy(old));
        }
        BENCH_OK(gpuctx_graph_launch(self->ctx, self->graph));
        BENCH_OK(gpuctx_sync(self->ctx));
    }
}

static void leave(void *state)
{
    BENCH_OK(gpuctx_graph_destroy(((reshaper *)state)->graph));
    free(state);
}

void shape_rows(void)
{
    memory_rows(22 * MIB, "22 MiB");
    memory_rows(bench_card_bytes() / 5 * 2, "0.4 of the card");

    const bench_side sides[] = {
        {BENCH_OURS, reshape_and_replay, "updates", enter, NULL, leave, false},
        {"a new graph", reshape_and_replay, NULL, enter, NULL, leave, false}};
    const bench_plan plan = {.work = "Capture 20 steps at a new shape, update and replay"};
    bench_figure figures[BENCH_COUNT(sides)];
    bench_compare(&plan, sides, BENCH_COUNT(sides), figures);
    /* Beside 0.2.0 this is one reading, and can be up to 1.26 times the baseline. An update also
     * asks CUDA which of the launches have clusters. */
    bench_judge(figures[0], BENCH_REPORT, 0, figures[1], "%s, 1 thread", plan.work);
}
