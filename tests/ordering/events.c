/* What an event and a timer do. */
#include "context/probes.h"

static void query_and_sync_follow_the_recorded_work(void)
{
    gpuctx *ctx = test_current();
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    test_signal done = {0};
    queue_slow_work(test_exec(ctx), &done);
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    test_hold *later = test_hold_stream(test_exec(ctx));
    CHECK_STATUS(gpuctx_event_query(event), GPUCTX_NOT_READY);
    test_release(hold);
    CHECK_OK(gpuctx_event_sync(event));
    CHECK_THAT(test_raised(&done), ==, 1);
    CHECK_OK(gpuctx_event_query(event));
    CHECK(test_is_held(later));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
}

static void check_orders(gpuctx_event *event, gpuctx_stream signaller, gpuctx_stream waiter)
{
    test_hold *hold = test_hold_stream(signaller);
    CHECK_OK(gpuctx_event_record(event, signaller));
    CHECK_OK(gpuctx_event_wait(event, waiter));
    CHECK(waits_for(waiter, hold));
}

static void any_stream_can_record_and_wait(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream foreign = test_stream_create(0);
    gpuctx_stream streams[] = {test_exec(ctx), test_special(ctx), foreign, NULL};
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    for (size_t i = 0; i < TEST_COUNT(streams); i++)
        check_orders(event, streams[i], streams[(i + 1) % TEST_COUNT(streams)]);
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    test_stream_destroy(foreign);
}

static void waiting_crosses_devices_and_recording_does_not(void)
{
    test_needs_devices(2);
    gpuctx *here = test_current();
    gpuctx *there = test_create(1);
    gpuctx_event *event = new_event(there, GPUCTX_EVENT_PLAIN);
    CHECK_STATUS(gpuctx_event_record(event, test_exec(here)), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("device");
    check_orders(event, test_exec(there), test_exec(here));
    CHECK_THAT(test_current_device(), ==, 0);

    /* It goes back to its own device's pool, through any context. */
    CHECK_OK(gpuctx_event_destroy(here, event));
    event = new_event(here, GPUCTX_EVENT_PLAIN);
    check_orders(event, test_exec(here), test_exec(there));
    CHECK_OK(gpuctx_event_destroy(there, event));
    CHECK_OK(gpuctx_destroy(there));
}

static void a_queued_wait_outlasts_the_event(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream idle = test_stream_create(0);
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK_OK(gpuctx_event_wait(event, test_special(ctx)));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    CHECK_OK(gpuctx_event_record(event, idle));
    CHECK_OK(gpuctx_event_sync(event));
    CHECK(waits_for(test_special(ctx), hold));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
    test_stream_destroy(idle);
}

static void the_native_handle_works_both_ways(void)
{
    gpuctx *ctx = test_current();
    gpuctx_event *event = new_event(ctx, GPUCTX_EVENT_PLAIN);
    gpuctx_native_event native = NULL;
    gpuctx_native_event again = NULL;
    REQUIRE_OK(gpuctx_event_native(event, &native));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_THAT(gx_driver.event_record(native, test_exec(ctx)), ==, GX_SUCCESS);
    CHECK_STATUS(gpuctx_event_query(event), GPUCTX_NOT_READY);
    CHECK_OK(gpuctx_event_wait(event, test_special(ctx)));
    CHECK(waits_for(test_special(ctx), hold));

    hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_event_record(event, test_exec(ctx)));
    CHECK_OK(gpuctx_event_native(event, &again));
    CHECK(again == native);
    CHECK_THAT(gx_driver.stream_wait(test_special(ctx), native, 0), ==, GX_SUCCESS);
    CHECK(waits_for(test_special(ctx), hold));
    CHECK_OK(gpuctx_event_destroy(ctx, event));
}

static void wait_on_shared_event(size_t index, void *event)
{
    (void)index;
    CHECK_OK(gpuctx_event_wait(event, test_exec(test_current())));
    CHECK_OK(gpuctx_event_sync(event));
    CHECK_OK(gpuctx_event_query(event));
}

static void an_event_outlives_its_context_and_serves_many_threads(void)
{
    gpuctx *maker = test_create(0);
    gpuctx_event *event = new_event(maker, GPUCTX_EVENT_PLAIN);
    CHECK_OK(gpuctx_destroy(maker));
    test_signal done = {0};
    queue_slow_work(test_exec(test_current()), &done);
    CHECK_OK(gpuctx_event_record(event, test_exec(test_current())));
    test_run_threads(4, wait_on_shared_event, event);
    CHECK_THAT(test_raised(&done), ==, 1);
    CHECK_OK(gpuctx_event_destroy(NULL, event));
}

#define NAP_MS 20

static void nap(void *unused)
{
    (void)unused;
    test_sleep_ms(NAP_MS);
}

/* No less than the work took, and no more than passed around it. */
static void check_time(double milliseconds, double started_at)
{
    CHECK_THAT(milliseconds, >=, NAP_MS - 1);
    CHECK_THAT(milliseconds, <=, test_now_ms() - started_at + 1);
}

static void elapsed_measures_the_work_in_between(void)
{
    gpuctx *ctx = test_current();
    gpuctx_event *start = new_event(ctx, GPUCTX_EVENT_TIMED);
    gpuctx_event *stop = new_event(ctx, GPUCTX_EVENT_TIMED);
    double started_at = test_now_ms();
    double milliseconds = -1;
    CHECK_OK(gpuctx_event_record(start, test_exec(ctx)));
    CHECK_OK(gpuctx_launch_host(ctx, nap, NULL));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_event_record(stop, test_exec(ctx)));
    CHECK_STATUS(gpuctx_event_elapsed(start, stop, &milliseconds), GPUCTX_NOT_READY);
    CHECK(milliseconds < 0);
    test_release(hold);
    CHECK_OK(gpuctx_event_sync(stop));
    CHECK_OK(gpuctx_event_elapsed(start, stop, &milliseconds));
    check_time(milliseconds, started_at);
    CHECK_OK(gpuctx_event_destroy(ctx, start));
    CHECK_OK(gpuctx_event_destroy(ctx, stop));
}

static void elapsed_needs_two_recorded_timed_events(void)
{
    gpuctx *ctx = test_current();
    gpuctx_event *events[] = {new_event(ctx, GPUCTX_EVENT_TIMED),
                              new_event(ctx, GPUCTX_EVENT_PLAIN),
                              new_event(ctx, GPUCTX_EVENT_TIMED)};
    double milliseconds = -1;
    CHECK_OK(gpuctx_event_record(events[0], test_exec(ctx)));
    CHECK_OK(gpuctx_event_record(events[1], test_exec(ctx)));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_STATUS(gpuctx_event_elapsed(events[0], events[1], &milliseconds), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("TIMED");
    CHECK(gpuctx_event_elapsed(events[0], events[2], &milliseconds) >= GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("recorded");
    CHECK(milliseconds < 0);
    for (size_t i = 0; i < TEST_COUNT(events); i++)
        CHECK_OK(gpuctx_event_destroy(ctx, events[i]));
}

static void a_timer_measures_the_work_queued_after_it(void)
{
    gpuctx *ctx = test_current();
    gpuctx_timer *timer = NULL;
    double milliseconds = -1;
    test_hold *earlier = test_hold_stream(test_exec(ctx));
    REQUIRE_OK(gpuctx_timer_start(ctx, &timer));
    CHECK_OK(gpuctx_launch_host(ctx, nap, NULL));
    test_sleep_ms(NAP_MS);
    double started_at = test_now_ms();
    test_release(earlier);
    CHECK_OK(gpuctx_timer_stop(ctx, timer, &milliseconds));
    check_time(milliseconds, started_at);
}

static void a_timer_can_be_dropped_without_waiting(void)
{
    gpuctx *ctx = test_current();
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (int i = 0; i < 50; i++) {
        gpuctx_timer *timer = NULL;
        REQUIRE_OK(gpuctx_timer_start(ctx, &timer));
        CHECK_OK(gpuctx_timer_stop(i % 2 ? ctx : NULL, timer, NULL));
    }
    CHECK(test_is_held(hold));
    CHECK_THAT(test_live(TEST_EVENTS), <=, 4);
}

TEST_MAIN(TEST_CASE(query_and_sync_follow_the_recorded_work),
          TEST_CASE(any_stream_can_record_and_wait),
          TEST_CASE(waiting_crosses_devices_and_recording_does_not),
          TEST_CASE(a_queued_wait_outlasts_the_event), TEST_CASE(the_native_handle_works_both_ways),
          TEST_CASE(an_event_outlives_its_context_and_serves_many_threads),
          TEST_CASE(elapsed_measures_the_work_in_between),
          TEST_CASE(elapsed_needs_two_recorded_timed_events),
          TEST_CASE(a_timer_measures_the_work_queued_after_it),
          TEST_CASE(a_timer_can_be_dropped_without_waiting))
