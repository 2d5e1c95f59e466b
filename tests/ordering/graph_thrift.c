/* A graph keeps what it uses and no more, and nobody waits for what could not help. */
#include "heap/dependency.h"
#include "ordering/captures.h"

#define SHORT (2 * GX_MIB)
#define LONG (64 * GX_MIB)

/* The loop of docs/ordering.md, with two temporaries of this size. */
static gpuctx_status capture_step(ports *io, size_t bytes, gpuctx_graph **graph)
{
    gpuctx *ctx = test_current();
    void *blocks[2] = {0};
    gpuctx_status status = GPUCTX_OK;
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, *graph));
    for (size_t i = 0; i < 2 && (status = gpuctx_malloc(ctx, bytes, &blocks[i])) == GPUCTX_OK; i++)
        relay(ctx, io, (char *)blocks[i] + bytes - PORT_BYTES);
    for (size_t i = 0; i < 2; i++)
        CHECK_OK(gpuctx_free(ctx, blocks[i]));
    if (status == GPUCTX_OK)
        return *graph ? gpuctx_graph_update(ctx, *graph) : gpuctx_graph_end(ctx, graph);
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    return status;
}

static bool relays(gpuctx_graph *graph, ports *io)
{
    return replay_relays(&(capture){.ours = graph}, test_current(), io);
}

static void a_group_gives_back_what_a_failed_capture_took(void)
{
    test_option("device_limit", "100M");
    ports *io = ports_create(test_current());
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(capture_step(io, SHORT, &graph));
    CHECK_STATUS(capture_step(io, LONG, &graph), GPUCTX_ERR_NO_MEMORY);
    CHECK_THAT(test_stats(0).live_bytes, ==, 2 * SHORT);
    test_malloc(test_current(), 90 * GX_MIB);
    CHECK(relays(graph, io));
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void and_what_the_shape_before_an_update_needed(void)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(capture_step(io, LONG, &graph));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    REQUIRE_OK(capture_step(io, SHORT, &graph));
    CHECK_THAT(test_stats(0).live_bytes, ==, 2 * LONG);
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_stats(0).live_bytes, ==, 2 * SHORT);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK(relays(graph, io));
    REQUIRE_OK(capture_step(io, LONG, &graph));
    CHECK(relays(graph, io));
    CHECK_THAT(test_stats(0).held_bytes, <=, 2 * LONG + SHORT);
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void long_and_short_shapes_in_turn_map_nothing(void)
{
    ports *io = ports_create(test_current());
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(capture_step(io, LONG, &graph));
    uint64_t before = test_calls(ANY_ALLOCATION);
    for (size_t i = 0; i < 20; i++) {
        REQUIRE_OK(capture_step(io, i % 2 ? LONG - i * GX_MIB : SHORT, &graph));
        CHECK(relays(graph, io));
    }
    CHECK_THAT(test_calls(ANY_ALLOCATION), ==, before);
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void a_request_waits_for_no_graph_that_is_too_small(void)
{
    test_option("device_limit", "100M");
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_graph *graph = NULL;
    test_malloc(ctx, LONG);
    REQUIRE_OK(capture_step(io, SHORT, &graph));
    CHECK(relays(graph, io));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_STATUS(gpuctx_malloc(ctx, LONG, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
    CHECK(test_is_held(hold));
}

static void it_waits_for_a_block_that_is_freed_after_its_graph(void)
{
    test_option("device_limit", "100M");
    gpuctx *ctx = test_current();
    gpuctx *asker = test_create(0);
    capture graph = {0};
    void *input = test_malloc(ctx, LONG);
    capture_begin(&graph, ctx);
    CHECK_OK(gpuctx_fill(ctx, input, 1, 1));
    capture_end(&graph, ctx);
    test_hold_for(test_exec(ctx), 100);
    capture_replay(&graph, ctx);
    capture_destroy(&graph);
    CHECK_OK(gpuctx_free(ctx, input));
    test_malloc(asker, LONG);
    CHECK_OK(gpuctx_destroy(asker));
}

typedef struct updater {
    test_signal steps, stop;
    bool was_stopped;
} updater;

/* One old version always has a replay queued, and looks as if it would free the group's memory. */
static void keep_updating(void *arg)
{
    updater *self = arg;
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_graph *graph = NULL;
    test_hold *earlier = NULL;
    for (int i = 0; i < 500 && !(self->was_stopped = test_raised(&self->stop)); i++) {
        REQUIRE_OK(capture_step(io, LONG / 2, &graph));
        test_hold *hold = test_hold_stream(test_exec(ctx));
        CHECK_OK(gpuctx_graph_launch(ctx, graph));
        REQUIRE_OK(capture_step(io, LONG / 2, &graph));
        if (earlier)
            test_release(earlier);
        earlier = hold;
        test_raise(&self->steps);
        test_sleep_ms(5 * test_time_scale());
    }
    test_release(earlier);
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void it_does_not_wait_for_ever_beside_updates(void)
{
    test_option("device_limit", "100M");
    updater other = {0};
    gpuctx *ctx = test_current();
    test_exec(ctx);
    pthread_t thread = test_thread_start(keep_updating, &other);
    test_await(&other.steps, 2);
    CHECK_STATUS(gpuctx_malloc(ctx, LONG, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
    test_raise(&other.stop);
    test_thread_join(thread);
    CHECK(other.was_stopped);
}

GRAPH_CASE(memory_returns_with_no_call_on_the_context_that_freed_it)
{
    gpuctx *ctx = test_create(0);
    gpuctx *child = NULL;
    gpuctx_buffer *wrapped = NULL;
    release_log log = {0};
    const gpuctx_deleter deleter = logging_deleter(&log);
    void *foreign = test_buffer_create(GX_DEVICE, 0, PORT_BYTES);
    void *older = test_malloc(ctx, WHOLE_BLOCK);
    REQUIRE_OK(gpuctx_buffer_wrap(ctx, foreign, PORT_BYTES, GPUCTX_OWNED, &deleter, &wrapped));
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    scratch_of(child, GPUCTX_ALLOCATION, WHOLE_BLOCK);
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_KEEP));
    queue_slow_work(test_exec(ctx), &log.work);

    capture_begin(graph, ctx);
    CHECK_OK(gpuctx_wait(child, ctx));
    CHECK_OK(gpuctx_fill(child, older, 1, 1));
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_free(ctx, older));
    CHECK_OK(gpuctx_buffer_release(ctx, wrapped));
    capture_end(graph, ctx);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(log.releases, ==, 0);

    capture_destroy(graph);
    for (double start = test_now_ms();
         (!log.releases || test_stats(0).held_bytes) && test_keep_waiting(start, TEST_PATIENCE_MS);)
        CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
    CHECK(log.releases == 1 && log.work_done_at_release == 1);
    CHECK_OK(gpuctx_destroy(ctx));
    test_buffer_destroy(foreign);
}

static size_t dependencies_of(const void *ptr)
{
    size_t count = 0;
    for (const gx_dependency *each = gx_map_peek((uintptr_t)ptr)->dependencies; each;
         each = each->next)
        count++;
    return count;
}

/* Pruning polls each fence, so the polls show how much of the list the calls have walked. */
static void telling_a_block_of_many_uses_costs_the_same_for_each(void)
{
    enum { STREAMS = 40, ROUNDS = 25 };
    gpuctx_stream streams[STREAMS];
    void *block = test_malloc(test_current(), 1);
    for (size_t i = 0; i < STREAMS; i++)
        streams[i] = test_stream_create(0);
    test_hold *hold = test_hold_stream(streams[0]);
    for (size_t i = 1; i < STREAMS; i++)
        test_stream_order(streams[i], streams[0]);
    uint64_t before = test_calls(CALL(event_query));
    for (size_t i = 0; i < STREAMS; i++)
        CHECK_OK(gpuctx_record_use(streams[i], block, GPUCTX_USE_QUEUED));
    CHECK_THAT(test_calls(CALL(event_query)) - before, <=, 2 * STREAMS);
    for (size_t i = 0; i < (size_t)ROUNDS * STREAMS; i++)
        CHECK_OK(gpuctx_record_use(streams[i % STREAMS], block, GPUCTX_USE_QUEUED));
    CHECK_THAT(dependencies_of(block), <=, 3 * STREAMS);
    CHECK_OK(gpuctx_free(test_current(), block));
    CHECK(pool_avoids(test_current(), block, 512));
    test_release(hold);
    for (size_t i = 0; i < STREAMS; i++)
        test_stream_destroy(streams[i]);
}

static void a_block_waits_for_each_of_many_graphs(void)
{
    static capture graphs[100];
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, WHOLE_BLOCK);
    for (size_t i = 0; i < TEST_COUNT(graphs); i++) {
        capture_begin(&graphs[i], ctx);
        CHECK_OK(gpuctx_fill(ctx, block, 1, 1));
        capture_end(&graphs[i], ctx);
    }
    CHECK_OK(gpuctx_free(ctx, block));
    for (size_t i = 0; i < TEST_COUNT(graphs); i++) {
        CHECK_THAT(test_stats(0).live_bytes, ==, WHOLE_BLOCK);
        capture_destroy(&graphs[i * 37 % TEST_COUNT(graphs)]);
    }
    CHECK(live_bytes_return_to(0, 0));
}

static void a_failed_launch_does_not_hide_a_queued_replay(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    capture graph = {0};
    capture_begin(&graph, ctx);
    void *block = test_malloc(ctx, WHOLE_BLOCK);
    CHECK_OK(gpuctx_fill(ctx, block, 1, 1));
    CHECK_OK(gpuctx_free(ctx, block));
    capture_end(&graph, ctx);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    capture_replay(&graph, ctx);
    test_fail_call(CALL(graph_launch), 1, GX_INVALID_VALUE, TEST_ONCE);
    CHECK_STATUS(gpuctx_graph_launch(other, graph.ours), GPUCTX_ERR_CUDA);
    capture_destroy(&graph);
    CHECK_OK(gpuctx_sync(other));
    CHECK(pool_avoids(other, block, WHOLE_BLOCK));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(other));
}

static void a_group_gives_back_a_block_that_outlasted_its_capture(void)
{
    gpuctx *ctx = test_current();
    ports *io = ports_create(ctx);
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(capture_step(io, SHORT, &graph));
    REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, graph));
    void *unfreed = test_malloc(ctx, LONG);
    CHECK_STATUS(gpuctx_graph_update(ctx, graph), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_free(ctx, unfreed));
    CHECK_THAT(test_stats(0).live_bytes, ==, 2 * SHORT);
    CHECK(relays(graph, io));
    CHECK_OK(gpuctx_graph_destroy(graph));
}

TEST_MAIN(TEST_CASE(a_group_gives_back_what_a_failed_capture_took),
          TEST_CASE(and_what_the_shape_before_an_update_needed),
          TEST_CASE(long_and_short_shapes_in_turn_map_nothing),
          TEST_CASE(a_request_waits_for_no_graph_that_is_too_small),
          TEST_CASE(it_waits_for_a_block_that_is_freed_after_its_graph),
          TEST_CASE(it_does_not_wait_for_ever_beside_updates),
          BOTH_CASES(memory_returns_with_no_call_on_the_context_that_freed_it),
          TEST_CASE(telling_a_block_of_many_uses_costs_the_same_for_each),
          TEST_CASE(a_block_waits_for_each_of_many_graphs),
          TEST_CASE(a_failed_launch_does_not_hide_a_queued_replay),
          TEST_CASE(a_group_gives_back_a_block_that_outlasted_its_capture))
