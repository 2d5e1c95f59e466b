/* What a capture allows, and what breaks it. */
#include "common.h"

#include "device/stream_zero.h"

typedef struct fixture {
    gpuctx_stream stream, other;
    gpuctx_native_event event;
    char *buffer;
} fixture;

static fixture begin(int mode)
{
    fixture f = {.stream = start_with_stream()};
    f.other = test_stream_create(0);
    f.event = new_event(false);
    f.buffer = warm_buffer(f.stream, 2);
    DO(event_record(f.event, f.other));
    DO(event_sync(f.event));
    DO(capture_begin(f.stream, mode));
    touch(f.stream, f.buffer);
    return f;
}

static void clean_up(const fixture *f)
{
    CHECK_THAT(test_capture_status(f->stream), ==, GX_CAPTURE_NONE);
    CHECK_THAT(test_capture_status(f->other), ==, GX_CAPTURE_NONE);
    CHECK(test_all_bytes(f->stream, f->buffer, 0, 2));
    DO(event_destroy(f->event));
    test_stream_destroy(f->stream);
    test_stream_destroy(f->other);
    test_buffer_destroy(f->buffer);
}

/* A macro, so that a failure names the case's own line. */
#define END(f, code) (CHECK_THAT(test_capture_end((f).stream, NULL), ==, code), clean_up(&(f)))

static void a_capture_has_an_id_and_runs_nothing(void)
{
    gx_id ids[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        fixture f = begin(GX_MODE_GLOBAL);
        int status;
        gx_native_graph graph = NULL;
        DO(capture_info(f.stream, &status, &ids[i], &graph));
        CHECK(status == GX_CAPTURE_ACTIVE && graph != NULL);
        CHECK_CODE(capture_begin(f.stream, GX_MODE_GLOBAL), GX_ILLEGAL_STATE);
        END(f, GX_SUCCESS);
    }
    CHECK(ids[0] != 0 && ids[0] != ids[1]);
    gx_native_graph graph;
    CHECK_CODE(capture_begin(NULL, GX_MODE_GLOBAL), GX_CAPTURE_UNSUPPORTED);
    CHECK_CODE(capture_end(GX_STREAM_PER_THREAD, &graph), GX_ILLEGAL_STATE);
}

static void safe_calls_leave_it_whole(void)
{
    fixture f = begin(GX_MODE_GLOBAL);
    gpuctx_stream stream;
    gx_driver_context context;
    gx_pointer_info info;
    gx_id id;
    DO(stream_create(false, false, &stream));
    DO(event_record(f.event, stream));
    DO(stream_wait(f.other, f.event, 0));
    DO(stream_destroy(stream));
    DO(event_destroy(new_event(false)));
    CHECK_CODE(pointer_info(f.buffer, &info), GX_SUCCESS);
    CHECK_CODE(stream_id(f.other, &id), GX_SUCCESS);
    CHECK_CODE(stream_context(f.stream, &context), GX_SUCCESS);
    END(f, GX_SUCCESS);
}

static void asking_for_the_streams_id_breaks_it(void)
{
    fixture f = begin(GX_MODE_RELAXED);
    gx_id id;
    CHECK_CODE(stream_id(f.stream, &id), GX_CAPTURE_UNSUPPORTED);
    END(f, GX_CAPTURE_INVALIDATED);
}

static void polling_the_stream_breaks_it(void)
{
    fixture f = begin(GX_MODE_RELAXED);
    CHECK_CODE(stream_query(f.stream), GX_CAPTURE_UNSUPPORTED);
    CHECK_THAT(test_capture_status(f.stream), ==, GX_CAPTURE_BROKEN);
    CHECK_CODE(fill(f.buffer, 1, 1, f.stream), GX_CAPTURE_INVALIDATED);
    END(f, GX_CAPTURE_INVALIDATED);
    f = begin(GX_MODE_RELAXED);
    CHECK_CODE(stream_sync(f.stream), GX_CAPTURE_UNSUPPORTED);
    END(f, GX_CAPTURE_INVALIDATED);
}

static void syncing_the_device_breaks_it(void)
{
    fixture f = begin(GX_MODE_RELAXED);
    CHECK_CODE(context_sync(), GX_CAPTURE_UNSUPPORTED);
    END(f, GX_CAPTURE_INVALIDATED);
}

static void polling_a_captured_event_breaks_it(void)
{
    fixture f = begin(GX_MODE_RELAXED);
    DO(event_record(f.event, f.stream));
    CHECK_CODE(event_query(f.event), GX_CAPTURED_EVENT);
    END(f, GX_CAPTURE_INVALIDATED);
}

static void a_captured_event_is_useless_until_recorded_again(void)
{
    fixture f = begin(GX_MODE_RELAXED);
    DO(event_record(f.event, f.stream));
    CHECK_THAT(test_capture_end(f.stream, NULL), ==, GX_SUCCESS);
    CHECK_CODE(event_query(f.event), GX_INVALID_VALUE);
    CHECK_CODE(stream_wait(f.other, f.event, 0), GX_INVALID_VALUE);
    DO(event_record(f.event, f.stream));
    DO(event_sync(f.event));
    clean_up(&f);
}

static void waiting_for_uncaptured_work_breaks_it(void)
{
    fixture f = begin(GX_MODE_RELAXED);
    CHECK_CODE(stream_wait(f.stream, f.event, 0), GX_CAPTURE_ISOLATION);
    END(f, GX_CAPTURE_INVALIDATED);
}

static void a_branch_with_work_must_rejoin(void)
{
    for (int works = 0; works < 2; works++) {
        fixture f = begin(GX_MODE_GLOBAL);
        test_stream_order(f.other, f.stream);
        CHECK_THAT(test_capture_status(f.other), ==, GX_CAPTURE_ACTIVE);
        if (works)
            touch(f.other, f.buffer + 1);
        END(f, works ? GX_CAPTURE_UNJOINED : GX_SUCCESS);
    }
}

static void two_captures_cannot_merge(void)
{
    fixture f = begin(GX_MODE_RELAXED);
    DO(capture_begin(f.other, GX_MODE_RELAXED));
    DO(event_record(f.event, f.stream));
    CHECK_CODE(stream_wait(f.other, f.event, 0), GX_CAPTURE_MERGE);
    CHECK_THAT(test_capture_end(f.other, NULL), ==, GX_CAPTURE_INVALIDATED);
    END(f, GX_CAPTURE_INVALIDATED);
}

static void stream_zero_breaks_a_blocking_capture(void)
{
    test_use_device(0);
    gpuctx_stream blocking = test_blocking_stream_create(0);
    char *buffer = warm_buffer(blocking, 1);
    int status;
    DO(capture_begin(blocking, GX_MODE_RELAXED));
    CHECK_CODE(capture_status(NULL, &status), GX_CAPTURE_IMPLICIT);
    CHECK_THAT(test_capture_status(GX_STREAM_PER_THREAD), ==, GX_CAPTURE_NONE);
    CHECK_THAT(test_capture_status(blocking), ==, GX_CAPTURE_ACTIVE);
    CHECK_CODE(fill(buffer, 1, 1, NULL), GX_CAPTURE_IMPLICIT);
    CHECK_THAT(test_capture_status(blocking), ==, GX_CAPTURE_ACTIVE);
    CHECK_THAT(gx_bare_driver.fill(buffer, 1, 1, NULL), ==, GX_CAPTURE_IMPLICIT);
    CHECK_THAT(test_capture_end(blocking, NULL), ==, GX_CAPTURE_INVALIDATED);
    test_stream_destroy(blocking);
    test_buffer_destroy(buffer);
}

typedef struct attempt {
    gpuctx_native_event event;
    int mode;
    gx_code code;
} attempt;

static void query_in_mode(void *arg)
{
    attempt *self = arg;
    int mode = self->mode;
    test_use_device(0);
    DO(capture_mode_exchange(&mode));
    CHECK_THAT(mode, ==, GX_MODE_GLOBAL);
    self->code = gx_driver.event_query(self->event);
    DO(capture_mode_exchange(&mode));
}

static void unsafe_calls_break_it_by_mode(void)
{
    for (int combination = 0; combination < 18; combination++) {
        int capture_mode = combination % 3;
        int caller_mode = combination / 3 % 3;
        bool elsewhere = combination >= 9;
        bool breaks = elsewhere ? capture_mode == GX_MODE_GLOBAL && caller_mode == GX_MODE_GLOBAL
                                : capture_mode != GX_MODE_RELAXED && caller_mode != GX_MODE_RELAXED;
        fixture f = begin(capture_mode);
        attempt query = {.event = f.event, .mode = caller_mode};
        if (elsewhere)
            test_thread_join(test_thread_start(query_in_mode, &query));
        else
            query_in_mode(&query);
        if (query.code != (breaks ? GX_CAPTURE_UNSUPPORTED : GX_SUCCESS))
            FAIL("combination %d gave %d", combination, query.code);
        END(f, breaks ? GX_CAPTURE_INVALIDATED : GX_SUCCESS);
    }
}

static void end_elsewhere(void *arg)
{
    const fixture *f = arg;
    CHECK_THAT(test_capture_end(f->stream, NULL), ==, GX_SUCCESS);
}

static void a_relaxed_capture_ends_on_any_thread(void)
{
    fixture f = begin(GX_MODE_RELAXED);
    test_thread_join(test_thread_start(end_elsewhere, &f));
    clean_up(&f);
}

TEST_MAIN(TEST_CASE(a_capture_has_an_id_and_runs_nothing), TEST_CASE(safe_calls_leave_it_whole),
          TEST_CASE(asking_for_the_streams_id_breaks_it), TEST_CASE(polling_the_stream_breaks_it),
          TEST_CASE(syncing_the_device_breaks_it), TEST_CASE(polling_a_captured_event_breaks_it),
          TEST_CASE(a_captured_event_is_useless_until_recorded_again),
          TEST_CASE(waiting_for_uncaptured_work_breaks_it),
          TEST_CASE(a_branch_with_work_must_rejoin), TEST_CASE(two_captures_cannot_merge),
          TEST_CASE(stream_zero_breaks_a_blocking_capture),
          TEST_CASE(unsafe_calls_break_it_by_mode), TEST_CASE(a_relaxed_capture_ends_on_any_thread))
