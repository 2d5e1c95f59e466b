/* Where the op errors of a replay go. */
#include "heap/sizes.h"
#include "ordering/captures.h"

enum { RECENT_GRAPHS = 24 };

#define CHECK_RAISED(call) (CHECK_STATUS(call, GPUCTX_ERR_KERNEL), CHECK_MESSAGE("in a replay"))

GRAPH_CASE(each_replay_raises_its_error_anew)
{
    gpuctx *ctx = test_current();
    raiser op;
    capture_begin(graph, ctx);
    queue_raiser(ctx, &op, 23, "in a replay");
    capture_end(graph, ctx);
    CHECK_OK(gpuctx_sync(ctx));
    for (int replay = 0; replay < 2; replay++) {
        capture_replay(graph, ctx);
        CHECK_RAISED(gpuctx_sync(ctx));
    }

    /* The graph keeps the slot, so that no later context is blamed. */
    CHECK_OK(gpuctx_release(ctx));
    gpuctx *stranger = test_create(0);
    CHECK(errors_of(stranger) != op.slot);
    CHECK_OK(gpuctx_destroy(stranger));
    capture_destroy(graph);
}

/* A graph in which a child raises an error, and the parent then publishes. */
typedef struct failing {
    capture graph;
    raiser error;
    publisher result;
} failing;

static void capture_failing(void *arg)
{
    failing *self = arg;
    gpuctx *ctx = test_current();
    gpuctx *child = NULL;
    capture_begin(&self->graph, ctx);
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    queue_raiser(child, &self->error, 23, "in a replay");
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK(errors_of(ctx) == self->error.slot);
    queue_publisher(ctx, &self->result, 1);
    capture_end(&self->graph, ctx);
}

static void the_launcher_reports_it_and_not_the_capturing_context(void)
{
    failing ops = {0};
    gpuctx *launcher = test_create(0);
    capture_failing(&ops);
    capture_replay(&ops.graph, test_current());
    CHECK_RAISED(gpuctx_sync(test_current()));
    CHECK_OK(gpuctx_sync(test_current()));

    capture_replay(&ops.graph, launcher);
    test_stream_sync(test_exec(launcher));
    CHECK_OK(gpuctx_sync(test_current()));
    CHECK_RAISED(gpuctx_result_wait(launcher, ops.result.result, NULL, 0));
    CHECK_OK(gpuctx_sync(launcher));
    capture_destroy(&ops.graph);
    CHECK_OK(gpuctx_destroy(launcher));
}

static void it_outlasts_the_capturing_thread_and_the_graph(void)
{
    failing ops = {0};
    on_new_thread(capture_failing, &ops);
    capture_replay(&ops.graph, test_current());
    capture_destroy(&ops.graph);
    CHECK_RAISED(gpuctx_sync(test_current()));
}

static void a_released_child_passes_it_to_its_parent(void)
{
    failing ops = {0};
    gpuctx *parent = test_current();
    capture_failing(&ops);
    for (int round = 0; round < 3; round++) {
        gpuctx *child = NULL;
        REQUIRE_OK(gpuctx_fork(parent, 1, &child));
        capture_replay(&ops.graph, child);
        CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_RELEASE));
    }
    CHECK_RAISED(gpuctx_sync(parent));
    CHECK_OK(gpuctx_sync(parent));
    capture_destroy(&ops.graph);
}

static void an_error_that_release_drops_stays_dropped(void)
{
    gpuctx *ctx = test_current();
    capture graph = {0};
    capture_begin(&graph, ctx);
    gpuctx_error_slot *slot = errors_of(ctx);
    capture_end(&graph, ctx);
    capture_replay(&graph, ctx);
    CHECK_OK(gpuctx_raise(slot, 1, "unread"));
    CHECK_OK(gpuctx_release(ctx));
    capture_replay(&graph, ctx);
    CHECK_OK(gpuctx_sync(ctx));
    capture_destroy(&graph);
}

static void a_launcher_that_never_syncs_keeps_no_dead_graphs_slot(void)
{
    gpuctx *ctx = test_current();
    for (int round = 0; round < 100; round++) {
        capture graph = {0};
        publisher op;
        capture_begin(&graph, ctx);
        errors_of(ctx);
        queue_publisher(ctx, &op, 1);
        capture_end(&graph, ctx);
        capture_replay(&graph, ctx);
        CHECK_THAT(wait_value(ctx, op.result), ==, 1);
        test_stream_sync(test_exec(ctx));
        capture_destroy(&graph);
    }
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    CHECK_THAT(test_stats(0).pinned_live_bytes, <=, RECENT_GRAPHS * GX_GRANULE);
}

/* An op that raises the next of its codes, unless that is 0, and then publishes. */
typedef struct scripted {
    capture graph;
    gpuctx_error_slot *slot;
    gpuctx_result result;
    int codes[4];
    size_t replays;
} scripted;

static void play_script(void *arg)
{
    scripted *self = arg;
    int code = self->codes[self->replays++];
    if (code)
        CHECK_OK(gpuctx_raise(self->slot, code, "in a replay"));
    CHECK_OK(gpuctx_publish(self->result, &code, sizeof code));
}

static void capture_script(scripted *self, bool shares)
{
    gpuctx *ctx = test_current();
    REQUIRE_OK(shares ? gpuctx_graph_begin_sharing(ctx, NULL) : gpuctx_graph_begin(ctx));
    self->slot = errors_of(ctx);
    self->result = new_result(ctx);
    CHECK_OK(gpuctx_launch_host(ctx, play_script, self));
    capture_end(&self->graph, ctx);
}

static int code_at_sync(gpuctx *ctx)
{
    return gpuctx_sync(ctx) == GPUCTX_ERR_KERNEL ? gpuctx_last_code() : 0;
}

static void an_earlier_launcher_neither_takes_nor_drops_it(void)
{
    for (int ends = 0; ends < 2; ends++) {
        scripted op = {.codes = {0, 7}};
        gpuctx *earlier = test_create(0);
        gpuctx *later = test_current();
        capture_script(&op, false);
        capture_replay(&op.graph, earlier);
        CHECK_OK(gpuctx_result_wait(earlier, op.result, NULL, 0));
        capture_replay(&op.graph, later);
        test_stream_sync(test_exec(later));
        CHECK_OK((ends ? gpuctx_release : gpuctx_errors_poll)(earlier));
        CHECK_RAISED(gpuctx_result_wait(later, op.result, NULL, 0));
        CHECK_OK(gpuctx_destroy(earlier));
        capture_destroy(&op.graph);
    }
}

static void check_queued_replays(unsigned failing, bool shares, bool backwards)
{
    enum { LAUNCHERS = 3 };
    gpuctx *launchers[LAUNCHERS];
    scripted op = {0};
    capture_script(&op, shares);
    for (int i = 0; i < LAUNCHERS; i++) {
        launchers[i] = test_create(0);
        test_exec(launchers[i]);
        op.codes[i] = failing >> i & 1 ? i + 1 : 0;
    }
    test_hold *hold = test_hold_stream(test_exec(launchers[0]));
    for (int i = 0; i < LAUNCHERS; i++)
        capture_replay(&op.graph, launchers[i]);
    test_release(hold);
    for (int step = 0; step < LAUNCHERS; step++) {
        int i = backwards ? LAUNCHERS - 1 - step : step;
        CHECK_THAT(code_at_sync(launchers[i]), ==, op.codes[i]);
        CHECK_OK(gpuctx_destroy(launchers[i]));
    }
    capture_destroy(&op.graph);
}

static void replays_that_are_queued_together_keep_theirs_apart(void)
{
    for (unsigned failing = 0; failing < 8; failing++)
        for (unsigned way = 0; way < 4; way++)
            check_queued_replays(failing, way & 1, way & 2);
}

static void a_launcher_with_plain_captures_is_followed_without_a_wait(void)
{
    scripted op = {.codes = {0, 7}};
    gpuctx *first = test_create(0);
    capture plain = {.plain = true};
    capture_script(&op, false);
    capture_begin(&plain, first);
    CHECK_OK(gpuctx_is_capturing(first, &(int){0}));
    capture_end(&plain, first);
    capture_destroy(&plain);
    test_hold *hold = test_hold_stream(test_exec(first));
    capture_replay(&op.graph, first);
    capture_replay(&op.graph, test_current());
    test_release(hold);
    test_stream_sync(test_exec(test_current()));
    CHECK_OK(gpuctx_destroy(first));
    CHECK_THAT(code_at_sync(test_current()), ==, 7);
    capture_destroy(&op.graph);
}

static void a_graph_that_stays_on_its_stream_records_no_event(void)
{
    scripted op = {0};
    capture_script(&op, false);
    uint64_t before = test_calls(CALL(event_record));
    for (size_t i = 0; i < TEST_COUNT(op.codes); i++) {
        capture_replay(&op.graph, test_current());
        CHECK_OK(gpuctx_result_wait(test_current(), op.result, NULL, 0));
    }
    CHECK_THAT(test_calls(CALL(event_record)), ==, before);
    capture_destroy(&op.graph);
}

static void an_error_outlasts_the_replays_of_many_other_graphs(void)
{
    static scripted ops[500];
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < TEST_COUNT(ops); i++) {
        ops[i] = (scripted){.codes = {i == 3 ? 7 : 0}};
        capture_script(&ops[i], false);
        capture_replay(&ops[i].graph, ctx);
        test_stream_sync(test_exec(ctx));
    }
    CHECK_RAISED(gpuctx_errors_poll(ctx));
    ops[0].codes[1] = 8;
    capture_replay(&ops[0].graph, ctx);
    CHECK_THAT(code_at_sync(ctx), ==, 8);
    for (size_t i = 0; i < TEST_COUNT(ops); i++)
        capture_destroy(&ops[i].graph);
}

/* No replay could have raised the planted error, so a poll that finds it has read too far. */
static void a_poll_reads_no_slot_of_replays_that_are_far_back_in_the_queue(void)
{
    static scripted ops[100];
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < TEST_COUNT(ops); i++)
        capture_script(&ops[i], false);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (size_t i = 0; i < TEST_COUNT(ops); i++)
        capture_replay(&ops[i].graph, ctx);
    CHECK_OK(gpuctx_raise(ops[RECENT_GRAPHS].slot, 7, "planted"));
    CHECK_OK(gpuctx_errors_poll(ctx));
    test_release(hold);
    CHECK_THAT(code_at_sync(ctx), ==, 7);
    for (size_t i = 0; i < TEST_COUNT(ops); i++)
        capture_destroy(&ops[i].graph);
}

static void a_childs_error_is_seen_while_its_parents_replays_wait(void)
{
    static scripted ops[RECENT_GRAPHS] = {{.codes = {7}}};
    gpuctx *ctx = test_current();
    gpuctx *child = NULL;
    for (size_t i = 0; i < TEST_COUNT(ops); i++)
        capture_script(&ops[i], false);
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    capture_replay(&ops[0].graph, child);
    test_stream_sync(test_exec(child));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (size_t i = 1; i < TEST_COUNT(ops); i++)
        capture_replay(&ops[i].graph, ctx);
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_RAISED(gpuctx_errors_poll(ctx));
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    for (size_t i = 0; i < TEST_COUNT(ops); i++)
        capture_destroy(&ops[i].graph);
}

enum { THREADS = 16, TURNS = 50 };

/* A graph that threads take turns to launch. Replay i raises `codes[i]`, unless that is 0. */
typedef struct relay_race {
    capture graph;
    gpuctx_error_slot *slot;
    pthread_mutex_t baton;
    int codes[THREADS * TURNS];
    size_t launches, replays;
} relay_race;

static void raise_in_turn(void *arg)
{
    relay_race *race = arg;
    int code = race->codes[race->replays++];
    if (code)
        CHECK_OK(gpuctx_raise(race->slot, code, "in a replay"));
}

static void launch_in_turns(size_t thread, void *arg)
{
    relay_race *race = arg;
    gpuctx *ctx = test_current();
    test_random random = test_random_start(thread);
    int first_unread = 0;
    for (int turn = 1; turn <= TURNS; turn++) {
        int code = test_random_below(&random, 4) ? 0 : (int)thread * TURNS + turn;
        pthread_mutex_lock(&race->baton);
        race->codes[race->launches++] = code;
        capture_replay(&race->graph, ctx);
        pthread_mutex_unlock(&race->baton);
        first_unread = first_unread ? first_unread : code;
        if (turn < TURNS && test_random_below(&random, 3))
            continue;
        CHECK_THAT(code_at_sync(ctx), ==, first_unread);
        first_unread = 0;
    }
}

static void each_of_many_threads_hears_of_its_own_alone(void)
{
    static relay_race race = {.baton = PTHREAD_MUTEX_INITIALIZER};
    gpuctx *ctx = test_current();
    capture_begin(&race.graph, ctx);
    race.slot = errors_of(ctx);
    CHECK_OK(gpuctx_launch_host(ctx, raise_in_turn, &race));
    capture_end(&race.graph, ctx);
    test_run_threads(THREADS, launch_in_turns, &race);
    capture_destroy(&race.graph);
}

static void a_context_that_has_joined_the_capture_raises_in_the_graphs_slot(void)
{
    gpuctx *ctx = test_current();
    gpuctx *joiner = test_create(0);
    capture graph = {0};
    raiser op;
    capture_begin(&graph, ctx);
    CHECK_OK(gpuctx_wait(joiner, ctx));
    queue_raiser(joiner, &op, 23, "in a replay");
    CHECK_OK(gpuctx_wait(ctx, joiner));
    capture_end(&graph, ctx);
    capture_replay(&graph, ctx);
    CHECK_RAISED(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_destroy(joiner));
    capture_destroy(&graph);
}

static void the_slot_and_the_results_outlast_a_reset_of_a_joiners_device(void)
{
    test_needs_host("it resets a device");
    test_needs_devices(2);
    gpuctx *ctx = test_create(0);
    gpuctx *joiner = test_create(1);
    capture graph = {0};
    capture_begin(&graph, ctx);
    CHECK_OK(gpuctx_wait(joiner, ctx));
    errors_of(joiner);
    new_result(joiner);
    CHECK_OK(gpuctx_wait(ctx, joiner));
    capture_end(&graph, ctx);
    capture_replay(&graph, ctx);
    test_stream_sync(test_exec(ctx));
    test_reset_device(1);
    CHECK_OK(gpuctx_destroy(joiner));
    CHECK_OK(gpuctx_sync(ctx));
    capture_replay(&graph, ctx);
    capture_destroy(&graph);
    CHECK_OK(gpuctx_destroy(ctx));
}

typedef struct left_behind {
    scripted op;
    void *output;
} left_behind;

static void replay_on_a_child_and_exit(void *arg)
{
    left_behind *self = arg;
    gpuctx *child = NULL;
    self->output = test_malloc(test_current(), 1);
    REQUIRE_OK(gpuctx_fork(test_current(), 1, &child));
    capture_replay(&self->op.graph, child);
}

static void one_on_a_child_that_is_never_joined_reaches_its_parents_blocks(void)
{
    left_behind job = {.op = {.codes = {7}}};
    capture_script(&job.op, false);
    on_new_thread(replay_on_a_child_and_exit, &job);
    CHECK_RAISED(gpuctx_copy(test_current(), &(char){0}, job.output, 1));
    capture_destroy(&job.op.graph);
}

TEST_MAIN(BOTH_CASES(each_replay_raises_its_error_anew),
          TEST_CASE(the_launcher_reports_it_and_not_the_capturing_context),
          TEST_CASE(it_outlasts_the_capturing_thread_and_the_graph),
          TEST_CASE(a_released_child_passes_it_to_its_parent),
          TEST_CASE(an_error_that_release_drops_stays_dropped),
          TEST_CASE(a_launcher_that_never_syncs_keeps_no_dead_graphs_slot),
          TEST_CASE(an_earlier_launcher_neither_takes_nor_drops_it),
          TEST_CASE(replays_that_are_queued_together_keep_theirs_apart),
          TEST_CASE(a_launcher_with_plain_captures_is_followed_without_a_wait),
          TEST_CASE(a_graph_that_stays_on_its_stream_records_no_event),
          TEST_CASE(an_error_outlasts_the_replays_of_many_other_graphs),
          TEST_CASE(a_poll_reads_no_slot_of_replays_that_are_far_back_in_the_queue),
          TEST_CASE(a_childs_error_is_seen_while_its_parents_replays_wait),
          TEST_CASE(each_of_many_threads_hears_of_its_own_alone),
          TEST_CASE(a_context_that_has_joined_the_capture_raises_in_the_graphs_slot),
          TEST_CASE(the_slot_and_the_results_outlast_a_reset_of_a_joiners_device),
          TEST_CASE(one_on_a_child_that_is_never_joined_reaches_its_parents_blocks))
