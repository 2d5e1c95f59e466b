/* Giving back what destroyed graphs kept: what it costs among many, and doing it for others. */
#include "context/probes.h"
#include "heap/deferral.h"
#include "heap/heaps.h"

#include <time.h>

static gpuctx_graph *launched_graph(gpuctx *ctx)
{
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    void *block = test_malloc(ctx, 4096);
    CHECK_OK(gpuctx_fill(ctx, block, 1, 16));
    CHECK_OK(gpuctx_free(ctx, block));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    return graph;
}

static void destroying_behind_a_kernel_takes_a_few_calls_each(void)
{
    enum { GRAPHS = 100 };
    gpuctx *ctx = test_current();
    gpuctx_graph *graphs[GRAPHS];
    for (size_t i = 0; i < GRAPHS; i++)
        graphs[i] = launched_graph(ctx);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (size_t i = 0; i < GRAPHS; i++)
        CHECK_OK(gpuctx_graph_launch(ctx, graphs[i]));
    uint64_t before = test_calls(CALL(event_query));
    for (size_t i = 0; i < GRAPHS; i++)
        CHECK_OK(gpuctx_graph_destroy(graphs[i]));
    CHECK_THAT(test_calls(CALL(event_query)) - before, <=, 3 * GRAPHS);
    CHECK_THAT(test_live(TEST_EXECS), ==, GRAPHS);
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_live(TEST_EXECS), ==, 0);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void a_stuck_context_keeps_only_its_own_graphs(void)
{
    gpuctx *stuck = test_create(0);
    gpuctx *ctx = test_current();
    gpuctx_graph *late = launched_graph(stuck);
    gpuctx_graph *early = launched_graph(ctx);
    test_hold *hold = test_hold_stream(test_exec(stuck));
    CHECK_OK(gpuctx_graph_destroy(late));
    CHECK_OK(gpuctx_graph_destroy(early));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_live(TEST_EXECS), ==, 1);
    test_release(hold);
    CHECK_OK(gpuctx_destroy(stuck));
}

static double cpu_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A walk over records makes no driver call, so only time shows it: the thread's own, at its best.
 */
static double cost_of_a_graph(gpuctx *ctx)
{
    double best = 1e9;
    for (int round = 0; round < 100; round++) {
        double start = cpu_seconds();
        CHECK_OK(gpuctx_graph_destroy(launched_graph(ctx)));
        CHECK_OK(gpuctx_sync(ctx));
        double cost = cpu_seconds() - start;
        best = cost < best ? cost : best;
    }
    return best;
}

static void a_graph_costs_the_same_among_many(void)
{
    test_needs_host("the driver's own costs would count");
    enum { GRAPHS = 10000 };
    static gpuctx_graph *graphs[GRAPHS];
    gpuctx *ctx = test_current();
    double alone = cost_of_a_graph(ctx);
    for (size_t i = 0; i < GRAPHS; i++)
        graphs[i] = launched_graph(ctx);
    CHECK(cost_of_a_graph(ctx) < 5 * alone);
    for (size_t i = 0; i < GRAPHS; i++)
        CHECK_OK(gpuctx_graph_destroy(graphs[i]));
}

/* True while a graph still waits for its last replay. */
static bool reap_memory(void)
{
    gx_deferrals_reap(GX_REAP_MEMORY);
    return gx_chores_exist();
}

static void reaping_memory_leaves_deleters_for_later(void)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, WHOLE_BLOCK);
    void *scratch = test_buffer_create(GX_DEVICE, 0, 4096);
    release_log log = {0};
    gpuctx_deleter deleter = logging_deleter(&log);
    gpuctx_graph *graph = NULL;
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, scratch, 4096, GPUCTX_OWNED, &deleter));
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_fill(ctx, scratch_of(ctx, GPUCTX_ALLOCATION, 16), 1, 16));
    CHECK_OK(gpuctx_free(ctx, block));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    CHECK_OK(gpuctx_release(ctx));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_OK(gpuctx_fill(ctx, NULL, 0, 0)); /* answers */
    CHECK(reap_memory());
    const gx_heap *heap = gx_heap_if_made(0, false);
    CHECK_THAT(heap->pending + heap->idle.bytes, <, WHOLE_BLOCK);

    test_release(hold);
    for (double start = test_now_ms(); reap_memory();)
        REQUIRE(test_keep_waiting(start, TEST_PATIENCE_MS));
    CHECK_THAT(heap->pending + heap->idle.bytes, >=, WHOLE_BLOCK);
    CHECK_THAT(log.releases, ==, 0);
    gx_deferrals_reap(GX_REAP_ALL);
    CHECK_THAT(log.releases, ==, 1);
    test_buffer_destroy(scratch);
}

TEST_MAIN(TEST_CASE(destroying_behind_a_kernel_takes_a_few_calls_each),
          TEST_CASE(a_stuck_context_keeps_only_its_own_graphs),
          TEST_CASE(a_graph_costs_the_same_among_many),
          TEST_CASE(reaping_memory_leaves_deleters_for_later))
