/* Streams and events. */
#include "common.h"

enum { STEPS = 500 };

typedef struct step {
    int *next, number;
} step;

static void take_step(void *arg)
{
    const step *self = arg;
    CHECK_THAT((*self->next)++, ==, self->number);
}

static void work_runs_in_order_across_events(void)
{
    gpuctx_stream streams[] = {start_with_stream(), test_stream_create(0)};
    gpuctx_native_event event = new_event(false);
    static step steps[STEPS];
    int next = 0;
    for (int i = 0; i < STEPS; i++) {
        gpuctx_stream stream = streams[i / 5 % 2];
        steps[i] = (step){&next, i};
        DO(stream_wait(stream, event, 0));
        DO(launch_host(stream, take_step, &steps[i]));
        DO(event_record(event, stream));
    }
    DO(event_sync(event));
    CHECK_THAT(next, ==, STEPS);
    DO(event_destroy(event));
    test_stream_destroy(streams[0]);
    test_stream_destroy(streams[1]);
}

static void a_held_stream_holds_only_itself(void)
{
    gpuctx_stream held = start_with_stream();
    gpuctx_stream other = test_stream_create(0);
    char *buffer = warm_buffer(held, 2);
    test_hold *hold = test_hold_stream(held);
    touch(held, buffer);
    touch(other, buffer + 1);
    DO(stream_sync(other));
    DO(stream_sync(NULL));
    CHECK_CODE(stream_query(held), GX_NOT_READY);
    CHECK(test_all_bytes(other, buffer, 0, 1));
    test_release(hold);
    CHECK(test_all_bytes(held, buffer, 1, 2));
    test_stream_destroy(held);
    test_stream_destroy(other);
    test_buffer_destroy(buffer);
}

static void a_wait_keeps_the_recording_that_it_saw(void)
{
    gpuctx_stream held = start_with_stream();
    gpuctx_stream waiter = test_stream_create(0);
    gpuctx_stream idle = test_stream_create(0);
    gpuctx_native_event event = new_event(false);
    char *buffer = warm_buffer(held, 1);
    CHECK_CODE(event_query(event), GX_SUCCESS);
    test_hold *hold = test_hold_stream(held);
    DO(event_record(event, held));
    CHECK_CODE(event_query(event), GX_NOT_READY);
    DO(stream_wait(waiter, event, 0));
    touch(waiter, buffer);
    DO(event_record(event, idle));
    DO(event_sync(event));
    DO(event_destroy(event));
    DO(stream_destroy(held));
    CHECK(!test_stream_finishes(waiter, SETTLE_MS));
    test_release(hold);
    CHECK(test_all_bytes(waiter, buffer, 1, 1));
    test_stream_destroy(waiter);
    test_stream_destroy(idle);
    test_buffer_destroy(buffer);
}

static void check_ordered(gpuctx_stream first, gpuctx_stream second, char *buffer, bool ordered)
{
    test_hold *hold = test_hold_stream(first);
    touch(second, buffer);
    CHECK_THAT(test_stream_finishes(second, ordered ? SETTLE_MS : TEST_PATIENCE_MS), ==, !ordered);
    test_release(hold);
    DO(stream_sync(first));
    DO(stream_sync(second));
}

static void stream_zero_is_ordered_with_blocking_streams(void)
{
    gpuctx_stream apart = start_with_stream();
    gpuctx_stream blocking = test_blocking_stream_create(0);
    char *buffer = warm_buffer(apart, 1);
    check_ordered(blocking, NULL, buffer, true);
    check_ordered(GX_STREAM_LEGACY, blocking, buffer, true);
    check_ordered(GX_STREAM_PER_THREAD, NULL, buffer, true);
    check_ordered(NULL, GX_STREAM_PER_THREAD, buffer, true);
    check_ordered(GX_STREAM_PER_THREAD, blocking, buffer, false);
    check_ordered(apart, NULL, buffer, false);
    check_ordered(NULL, apart, buffer, false);

    test_hold *hold = test_hold_for(blocking, SETTLE_MS);
    DO(stream_sync(NULL));
    CHECK(!test_is_held(hold));
    test_stream_destroy(apart);
    test_stream_destroy(blocking);
    test_buffer_destroy(buffer);
}

static void use_own_default_stream(void *id)
{
    test_use_device(0);
    DO(stream_id(GX_STREAM_PER_THREAD, id));
    CHECK_CODE(stream_query(GX_STREAM_PER_THREAD), GX_SUCCESS);
}

static void each_stream_has_an_id_of_its_own(void)
{
    gx_id ids[5] = {0};
    gx_id again;
    for (size_t i = 0; i < 2; i++) {
        gpuctx_stream stream = start_with_stream();
        DO(stream_id(stream, &ids[i]));
        test_stream_destroy(stream);
    }
    DO(stream_id(NULL, &ids[2]));
    DO(stream_id(GX_STREAM_PER_THREAD, &ids[3]));
    test_hold *hold = test_hold_stream(GX_STREAM_PER_THREAD);
    test_thread_join(test_thread_start(use_own_default_stream, &ids[4]));
    test_release(hold);
    DO(stream_sync(GX_STREAM_PER_THREAD));
    for (size_t i = 0; i < TEST_COUNT(ids); i++) {
        CHECK(ids[i] != 0);
        for (size_t j = 0; j < i; j++)
            CHECK_THAT(ids[i], !=, ids[j]);
    }
    DO(stream_id(GX_STREAM_LEGACY, &again));
    CHECK_THAT(again, ==, ids[2]);
    DO(stream_id(GX_STREAM_PER_THREAD, &again));
    CHECK_THAT(again, ==, ids[3]);
}

static void timed_events_measure_the_work_between_them(void)
{
    gpuctx_stream stream = start_with_stream();
    gpuctx_native_event start = new_event(true);
    gpuctx_native_event stop = new_event(true);
    gpuctx_native_event plain = new_event(false);
    float elapsed = 0;
    CHECK_CODE(event_elapsed(&elapsed, start, stop), GX_INVALID_HANDLE);
    DO(event_record(start, stream));
    DO(event_sync(start));
    test_hold *hold = test_hold_stream(stream);
    DO(event_record(stop, stream));
    DO(event_record(plain, stream));
    CHECK_CODE(event_elapsed(&elapsed, start, stop), GX_NOT_READY);
    test_sleep_ms(20);
    test_release(hold);
    DO(event_sync(plain));
    DO(event_elapsed(&elapsed, start, stop));
    CHECK_THAT(elapsed, >=, 19);
    CHECK_CODE(event_elapsed(&elapsed, start, plain), GX_INVALID_HANDLE);
    DO(event_destroy(start));
    DO(event_destroy(stop));
    DO(event_destroy(plain));
    test_stream_destroy(stream);
}

TEST_MAIN(TEST_CASE(work_runs_in_order_across_events), TEST_CASE(a_held_stream_holds_only_itself),
          TEST_CASE(a_wait_keeps_the_recording_that_it_saw),
          TEST_CASE(stream_zero_is_ordered_with_blocking_streams),
          TEST_CASE(each_stream_has_an_id_of_its_own),
          TEST_CASE(timed_events_measure_the_work_between_them))
