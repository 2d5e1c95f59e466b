/* Where events come from and go back to. */
#include "context/probes.h"

static gpuctx_event *recorded_event(gpuctx *ctx, gpuctx_event_kind kind)
{
    gpuctx_event *event = new_event(ctx, kind);
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    return event;
}

static void check_acts_as_never_recorded(gpuctx *ctx, gpuctx_event *event)
{
    CHECK_OK(gpuctx_event_query(event));
    CHECK_OK(gpuctx_event_sync(event));
    CHECK_OK(gpuctx_event_wait(event, test_special(ctx)));
    CHECK(stream_runs(test_special(ctx)));
}

static void an_event_takes_its_handle_on_first_use(void)
{
    gpuctx *ctx = test_current();
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    CHECK_THAT(driver_creations(), ==, 0);
    check_acts_as_never_recorded(ctx, event);
    CHECK_THAT(test_live(TEST_EVENTS), ==, 0);
    CHECK_OK(gpuctx_event_record(event, test_special(ctx)));
    CHECK_THAT(test_live(TEST_EVENTS), ==, 1);
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    CHECK_OK(gpuctx_event_destroy(ctx, NULL));
}

static void a_pooled_event_forgets_its_last_user(void)
{
    gpuctx *ctx = test_current();
    test_hold_stream(test_exec(ctx));
    gpuctx *const routes[] = {ctx, NULL};
    for (size_t i = 0; i < TEST_COUNT(routes); i++) {
        CHECK_OK(gpuctx_event_destroy(routes[i], recorded_event(ctx, GPUCTX_EVENT_TIMED)));
        gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_TIMED);
        check_acts_as_never_recorded(ctx, event);
        double milliseconds = 0;
        CHECK(gpuctx_event_elapsed(event, event, &milliseconds) >= GPUCTX_ERR_INVALID);
        CHECK_OK(gpuctx_event_destroy(routes[i], event));
    }
}

static void a_pooled_events_native_handle_forgets_too(void)
{
    gpuctx *ctx = test_current();
    test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_event_destroy(ctx, recorded_event(ctx, GPUCTX_EVENT_PLAIN)));
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    gpuctx_native_event native = NULL;
    REQUIRE_OK(gpuctx_event_native(event, &native));
    CHECK_THAT(gx_driver.event_query(native), ==, GX_SUCCESS);
    CHECK_OK(gpuctx_event_query(event));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
}

static void a_pooled_event_forgets_a_capture(void)
{
    gpuctx *ctx = test_current();
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_event_destroy(ctx, recorded_event(ctx, GPUCTX_EVENT_PLAIN)));
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    check_acts_as_never_recorded(ctx, event);
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK_OK(gpuctx_event_sync(event));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
}

static void the_two_kinds_are_pooled_apart(void)
{
    gpuctx *ctx = test_current();
    for (int round = 0; round < 3; round++) {
        CHECK_OK(gpuctx_event_destroy(ctx, recorded_event(ctx, GPUCTX_EVENT_PLAIN)));
        gpuctx_event *timed = recorded_event(ctx, GPUCTX_EVENT_TIMED);
        double milliseconds = -1;
        CHECK_OK(gpuctx_event_sync(timed));
        CHECK_OK(gpuctx_event_elapsed(timed, timed, &milliseconds));
        CHECK_OK(gpuctx_event_destroy(ctx, timed));
    }
    CHECK_THAT(test_calls(CALL(event_create)), ==, 2);
}

static void a_warm_take_and_return_calls_nothing(void)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_event_destroy(ctx, recorded_event(ctx, GPUCTX_EVENT_PLAIN)));
    uint64_t calls = test_calls(ANY_CALL);
    uint64_t mallocs = test_mallocs();
    for (int i = 0; i < 1000; i++)
        CHECK_OK(gpuctx_event_destroy(ctx, new_event(ctx, GPUCTX_EVENT_PLAIN)));
    CHECK_THAT(test_calls(ANY_CALL), ==, calls);
    CHECK_THAT(test_mallocs(), ==, mallocs);
}

static void use_some_events(void *unused)
{
    (void)unused;
    gpuctx_event *events[8];
    for (size_t i = 0; i < TEST_COUNT(events); i++)
        events[i] = recorded_event(test_current(), GPUCTX_EVENT_PLAIN);
    for (size_t i = 0; i < TEST_COUNT(events); i++)
        CHECK_OK(gpuctx_event_destroy(test_current(), events[i]));
}

static void an_exiting_thread_leaves_its_events_to_the_next(void)
{
    for (int i = 0; i < 10; i++)
        on_new_thread(use_some_events, NULL);
    /* A stream's lane keeps one at hand. */
    CHECK_THAT(test_calls(CALL(event_create)), ==, 8 + 1);
}

static void the_pool_is_bounded(void)
{
    enum { COUNT = 1000, LIMIT = 10 };
    static gpuctx_event *events[COUNT];
    test_option("event_cache", "%d", LIMIT);
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < COUNT; i++)
        events[i] = recorded_event(ctx, GPUCTX_EVENT_TIMED);
    CHECK_THAT(test_stats(0).events, ==, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(gpuctx_event_destroy(ctx, events[i]));
    CHECK_THAT(test_live(TEST_EVENTS), <, COUNT / 5);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_live(TEST_EVENTS), ==, LIMIT);
    CHECK_THAT(test_stats(0).events, ==, LIMIT);
}

/* Each thread leaves an event in the tray, and returns the one that it finds there. */
static void trade_events(size_t index, void *tray)
{
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < 500; i++) {
        gpuctx_event *mine = recorded_event(ctx, (gpuctx_event_kind)(i % 2));
        gpuctx_event *theirs = __atomic_exchange_n((gpuctx_event **)tray, mine, __ATOMIC_ACQ_REL);
        if (theirs)
            CHECK_OK(gpuctx_event_sync(theirs));
        CHECK_OK(gpuctx_event_destroy(index % 2 ? ctx : NULL, theirs));
    }
}

static void events_pass_between_threads(void)
{
    gpuctx_event *tray = NULL;
    test_run_threads(6, trade_events, &tray);
    CHECK_OK(gpuctx_event_destroy(NULL, tray));
    CHECK_THAT(test_stats(0).events, ==, test_live(TEST_EVENTS));
}

static void an_event_can_be_returned_after_shutdown(void)
{
    gpuctx *ctx = test_current();
    gpuctx_event *events[] = {recorded_event(ctx, GPUCTX_EVENT_PLAIN),
                              recorded_event(ctx, GPUCTX_EVENT_PLAIN)};
    gpuctx_timer *timer = NULL;
    CHECK_OK(gpuctx_timer_start(ctx, &timer));
    REQUIRE_OK(gpuctx_shutdown());
    CHECK_THAT(test_live(TEST_EVENTS), ==, 0);
    uint64_t calls = test_calls(ANY_CALL);
    CHECK_OK(gpuctx_event_destroy(NULL, events[0]));
    CHECK_OK(gpuctx_timer_stop(NULL, timer, NULL));
    CHECK_THAT(test_calls(ANY_CALL), ==, calls);

    /* The other is left over into the next run, and must stay out of its pool. */
    ctx = test_current();
    CHECK_STATUS(gpuctx_event_record(events[1], test_exec(ctx)), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_event_query(events[1]), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_event_destroy(ctx, events[1]));
    use_some_events(NULL);
    CHECK_THAT(test_live(TEST_EVENTS), ==, 8);
}

TEST_MAIN(TEST_CASE(an_event_takes_its_handle_on_first_use),
          TEST_CASE(a_pooled_event_forgets_its_last_user),
          TEST_CASE(a_pooled_events_native_handle_forgets_too),
          TEST_CASE(a_pooled_event_forgets_a_capture), TEST_CASE(the_two_kinds_are_pooled_apart),
          TEST_CASE(a_warm_take_and_return_calls_nothing),
          TEST_CASE(an_exiting_thread_leaves_its_events_to_the_next),
          TEST_CASE(the_pool_is_bounded), TEST_CASE(events_pass_between_threads),
          TEST_CASE(an_event_can_be_returned_after_shutdown))
