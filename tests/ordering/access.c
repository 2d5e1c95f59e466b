/* Access intents. */
#include "context/probes.h"

enum { CONTEXTS = 4 };

static gpuctx *contexts[CONTEXTS];
static const char object[2];

static void create_contexts(void)
{
    for (size_t i = 0; i < CONTEXTS; i++)
        contexts[i] = test_create(0);
}

static void destroy_contexts(void)
{
    for (size_t i = 0; i < CONTEXTS; i++)
        CHECK_OK(gpuctx_destroy(contexts[i]));
}

static gpuctx_status begin(gpuctx *ctx, const void *key, gpuctx_access access)
{
    return gpuctx_access_begin(ctx, 1, &(gpuctx_intent){key, access});
}

/* An access whose work is done at once. Gives the stream that it ordered. */
static gpuctx_stream touch(gpuctx *ctx, const void *key, gpuctx_access access)
{
    CHECK_OK(begin(ctx, key, access));
    gpuctx_stream stream = test_exec(ctx);
    CHECK_OK(gpuctx_access_end(ctx));
    return stream;
}

/* An access whose work lasts until the hold is released. */
static test_hold *occupy(gpuctx *ctx, const void *key, gpuctx_access access)
{
    CHECK_OK(begin(ctx, key, access));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_access_end(ctx));
    return hold;
}

static void only_two_reads_go_side_by_side(void)
{
    create_contexts();
    for (unsigned first = GPUCTX_READ; first <= GPUCTX_READ_WRITE; first++)
        for (unsigned second = GPUCTX_READ; second <= GPUCTX_READ_WRITE; second++) {
            test_hold *hold = occupy(contexts[0], object, (gpuctx_access)first);
            gpuctx_stream stream = touch(contexts[1], object, (gpuctx_access)second);
            if (first == GPUCTX_READ && second == GPUCTX_READ)
                CHECK(stream_runs(stream));
            else if (!waits_for(stream, hold))
                FAIL("access %u did not wait for access %u", second, first);
            test_release(hold);
        }
    destroy_contexts();
}

static void every_reader_waits_for_the_last_write(void)
{
    create_contexts();
    test_hold *hold = occupy(contexts[0], object, GPUCTX_WRITE);
    touch(contexts[0], object, GPUCTX_READ);
    for (size_t i = 1; i < CONTEXTS; i++)
        CHECK(stream_is_stalled(touch(contexts[i], object, GPUCTX_READ)));
    test_release(hold);
    destroy_contexts();
}

static void a_write_waits_for_every_reader(void)
{
    create_contexts();
    for (size_t slow = 1; slow < CONTEXTS; slow++) {
        test_hold *hold = NULL;
        for (size_t i = 1; i < CONTEXTS; i++) {
            touch(contexts[i], object, GPUCTX_READ);
            if (i == slow)
                hold = occupy(contexts[i], object, GPUCTX_READ);
        }
        CHECK(waits_for(touch(contexts[0], object, GPUCTX_WRITE), hold));
    }
    destroy_contexts();
}

static void other_objects_and_later_work_hold_nobody_up(void)
{
    create_contexts();
    touch(contexts[0], &object[0], GPUCTX_WRITE);
    test_hold *hold = occupy(contexts[0], &object[1], GPUCTX_WRITE);
    CHECK(stream_runs(touch(contexts[1], &object[0], GPUCTX_WRITE)));
    test_release(hold);
    destroy_contexts();
}

static void one_begin_covers_several_objects(void)
{
    const gpuctx_intent intents[] = {
        {&object[0], GPUCTX_READ}, {&object[1], GPUCTX_READ}, {&object[1], GPUCTX_WRITE}};
    create_contexts();
    for (size_t slow = 0; slow < 2; slow++) {
        test_hold *hold = occupy(contexts[0], &object[slow], GPUCTX_WRITE);
        CHECK_OK(gpuctx_access_begin(contexts[1], TEST_COUNT(intents), intents));
        CHECK(waits_for(test_exec(contexts[1]), hold));
        hold = test_hold_stream(test_exec(contexts[1]));
        CHECK_OK(gpuctx_access_end(contexts[1]));
        CHECK(stream_runs(touch(contexts[2], &object[0], GPUCTX_READ)));
        CHECK(waits_for(touch(contexts[2], &object[1], GPUCTX_READ), hold));
    }
    destroy_contexts();
}

static void work_on_one_context_pays_for_no_wait(void)
{
    gpuctx *ctx = test_current();
    for (unsigned i = 0; i < 300; i++)
        touch(ctx, &object[i % 2], (gpuctx_access)(GPUCTX_READ + i % 3));
    CHECK_THAT(test_calls(CALL(stream_wait)) + test_calls(ANY_WAIT), ==, 0);
    CHECK_THAT(test_live(TEST_EVENTS), <=, 8);
}

static void intents_hold_across_devices(void)
{
    test_needs_devices(2);
    gpuctx *there = test_create(1);
    test_hold *hold = occupy(there, object, GPUCTX_WRITE);
    CHECK(waits_for(touch(test_current(), object, GPUCTX_READ), hold));
    hold = occupy(test_current(), object, GPUCTX_WRITE);
    CHECK(waits_for(touch(there, object, GPUCTX_WRITE), hold));
    CHECK_OK(gpuctx_destroy(there));
}

static void a_recycled_context_is_not_taken_for_the_last_writer(void)
{
    gpuctx *parent = test_current();
    gpuctx *stranger = test_create(0);
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_fork(parent, 1, &child));
    test_hold *hold = occupy(child, object, GPUCTX_WRITE);
    CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_RELEASE));
    REQUIRE_OK(gpuctx_fork(stranger, 1, &child));
    CHECK(waits_for(touch(child, object, GPUCTX_READ), hold));
    CHECK_OK(gpuctx_join(stranger, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_OK(gpuctx_destroy(stranger));
}

static void intents_follow_the_work_when_a_context_is_moved(void)
{
    create_contexts();
    test_hold *hold = occupy(contexts[0], object, GPUCTX_WRITE);
    CHECK_OK(gpuctx_move(contexts[1], contexts[0]));
    CHECK(waits_for(touch(contexts[0], object, GPUCTX_READ), hold));
    destroy_contexts();
}

static void misplaced_calls_are_refused(void)
{
    create_contexts();
    CHECK_STATUS(gpuctx_access_end(contexts[0]), GPUCTX_ERR_STATE);
    CHECK_OK(begin(contexts[0], &object[0], GPUCTX_READ));
    CHECK_STATUS(begin(contexts[0], &object[1], GPUCTX_READ), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_access_forget(&object[0]), GPUCTX_ERR_STATE);

    /* This would wait for ever, and must claim neither object. */
    const gpuctx_intent both[] = {{&object[1], GPUCTX_WRITE}, {&object[0], GPUCTX_WRITE}};
    CHECK_STATUS(gpuctx_access_begin(contexts[1], 2, both), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_access_end(contexts[1]), GPUCTX_ERR_STATE);
    touch(contexts[2], &object[1], GPUCTX_WRITE);
    touch(contexts[2], &object[0], GPUCTX_READ);
    CHECK_OK(gpuctx_access_end(contexts[0]));
    destroy_contexts();
}

static void read_when_allowed(void *began)
{
    touch(contexts[1], object, GPUCTX_READ);
    test_raise(began);
}

static void begin_waits_for_another_threads_end(void)
{
    create_contexts();
    test_signal began = {0};
    CHECK_OK(begin(contexts[0], object, GPUCTX_WRITE));
    pthread_t reader = test_thread_start(read_when_allowed, &began);
    test_sleep_ms(30);
    CHECK_THAT(test_raised(&began), ==, 0);
    test_hold *hold = test_hold_stream(test_exec(contexts[0]));
    CHECK_OK(gpuctx_access_end(contexts[0]));
    test_thread_join(reader);
    CHECK(waits_for(test_exec(contexts[1]), hold));
    destroy_contexts();
}

static void begin_and_exit(void *arg)
{
    test_signal *steps = arg;
    CHECK_OK(begin(test_current(), object, GPUCTX_WRITE));
    test_raise(steps);
    queue_slow_work(test_exec(test_current()), steps);
}

static void a_thread_that_exits_gives_up_its_intents_after_its_work(void)
{
    test_signal steps = {0};
    pthread_t writer = test_thread_start(begin_and_exit, &steps);
    test_await(&steps, 1);
    CHECK(stream_runs(touch(test_current(), object, GPUCTX_READ)));
    CHECK_THAT(test_raised(&steps), ==, 2);
    test_thread_join(writer);
}

enum { THREADS = 4, TRANSFERS = 100 };

static void move_one(void *accounts)
{
    int *balances = accounts;
    int from = balances[0];
    test_sleep_ms(0.01);
    balances[0] = from - 1;
    balances[1]++;
}

static void audit(void *accounts)
{
    const int *balances = accounts;
    CHECK_THAT(balances[0] + balances[1], ==, 0);
}

/* Threads name the two objects in opposite orders. */
static void transfer_and_audit(size_t index, void *accounts)
{
    gpuctx *ctx = test_current();
    for (int i = 0; i < 2 * TRANSFERS; i++) {
        gpuctx_access access = i % 2 ? GPUCTX_READ : GPUCTX_READ_WRITE;
        const gpuctx_intent intents[] = {{&object[index % 2], access},
                                         {&object[1 - index % 2], access}};
        REQUIRE_OK(gpuctx_access_begin(ctx, 2, intents));
        CHECK_OK(gpuctx_launch_host(ctx, i % 2 ? audit : move_one, accounts));
        CHECK_OK(gpuctx_access_end(ctx));
    }
}

static void intents_serialise_threads_without_deadlock(void)
{
    int balances[2] = {0};
    test_run_threads(THREADS, transfer_and_audit, balances);
    CHECK_THAT(balances[0], ==, -THREADS * TRANSFERS);
    CHECK_THAT(balances[1], ==, THREADS * TRANSFERS);
}

static void forgetting_an_object_drops_its_history(void)
{
    create_contexts();
    CHECK_OK(gpuctx_access_forget(object));
    test_hold *hold = occupy(contexts[0], object, GPUCTX_WRITE);
    CHECK_OK(gpuctx_access_forget(object));
    CHECK(stream_runs(touch(contexts[1], object, GPUCTX_WRITE)));
    test_release(hold);
    destroy_contexts();
}

static void forgetting_an_object_frees_its_record(void)
{
    enum { ROUNDS = 10, BATCH = 300 };
    static const char keys[ROUNDS][BATCH];
    int64_t mallocs = 0;
    int64_t events = 0;
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < BATCH; i++)
            touch(test_current(), &keys[round][i], GPUCTX_WRITE);
        for (size_t i = 0; i < BATCH; i++)
            CHECK_OK(gpuctx_access_forget(&keys[round][i]));
        CHECK_OK(gpuctx_sync(test_current()));
        if (round == 0) {
            mallocs = test_live_mallocs();
            events = test_live(TEST_EVENTS);
        }
    }
    CHECK_THAT(test_live_mallocs(), <, mallocs + BATCH);
    CHECK_THAT(test_live(TEST_EVENTS), <=, events);
}

static void finished_readers_are_dropped_and_a_busy_one_is_not(void)
{
    enum { READERS = 200 };
    test_needs_host("so many streams would share a hardware queue with the held one");
    test_option("stream_cache", "0");
    gpuctx *slow = test_create(0);
    test_hold *hold = occupy(slow, object, GPUCTX_READ);
    for (int i = 0; i < READERS; i++) {
        touch(test_current(), object, GPUCTX_READ);
        CHECK_OK(gpuctx_release(test_current()));
    }
    CHECK_THAT(test_live(TEST_EVENTS), <, READERS / 4);
    CHECK(waits_for(touch(test_current(), object, GPUCTX_WRITE), hold));
    CHECK_OK(gpuctx_destroy(slow));
}

TEST_MAIN(TEST_CASE(only_two_reads_go_side_by_side),
          TEST_CASE(every_reader_waits_for_the_last_write),
          TEST_CASE(a_write_waits_for_every_reader),
          TEST_CASE(other_objects_and_later_work_hold_nobody_up),
          TEST_CASE(one_begin_covers_several_objects),
          TEST_CASE(work_on_one_context_pays_for_no_wait), TEST_CASE(intents_hold_across_devices),
          TEST_CASE(a_recycled_context_is_not_taken_for_the_last_writer),
          TEST_CASE(intents_follow_the_work_when_a_context_is_moved),
          TEST_CASE(misplaced_calls_are_refused), TEST_CASE(begin_waits_for_another_threads_end),
          TEST_CASE(a_thread_that_exits_gives_up_its_intents_after_its_work),
          TEST_CASE(intents_serialise_threads_without_deadlock),
          TEST_CASE(forgetting_an_object_drops_its_history),
          TEST_CASE(forgetting_an_object_frees_its_record),
          TEST_CASE(finished_readers_are_dropped_and_a_busy_one_is_not))
