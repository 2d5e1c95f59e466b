/* Ordering one stream after another, within a context and between two. */
#include "context/probes.h"

static void either_stream_can_wait_for_the_other(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream streams[] = {test_exec(ctx), test_special(ctx)};
    for (unsigned waiter = GPUCTX_EXEC; waiter <= GPUCTX_SPECIAL; waiter++) {
        test_hold *hold = test_hold_stream(streams[!waiter]);
        CHECK_OK(gpuctx_order_streams(ctx, (gpuctx_stream_kind)waiter));
        CHECK(waits_for(streams[waiter], hold));
    }
}

static void a_stream_made_after_the_call_waits_too(void)
{
    gpuctx *ctx = test_current();
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    CHECK(waits_for(test_special(ctx), hold));
}

static void order_goes_one_way_and_covers_only_earlier_work(void)
{
    gpuctx *ctx = test_current();
    test_hold *hold = test_hold_stream(test_special(ctx));
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    CHECK(stream_runs(test_exec(ctx)));
    test_release(hold);

    hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    test_hold_stream(test_exec(ctx));
    CHECK(waits_for(test_special(ctx), hold));
}

static void check_wait(gpuctx *waiter, gpuctx *signaller)
{
    int device = test_current_device();
    test_hold *hold = test_hold_stream(test_exec(signaller));
    CHECK_OK(gpuctx_wait(waiter, signaller));
    test_hold *later = test_hold_stream(test_exec(signaller));
    CHECK(waits_for(test_exec(waiter), hold));
    CHECK_THAT(test_current_device(), ==, device);
    test_release(later);
}

static void a_context_waits_for_anothers_earlier_work(void)
{
    gpuctx *other = test_create(0);
    check_wait(test_current(), other);
    check_wait(other, test_current());
    CHECK_OK(gpuctx_destroy(other));
}

static void wait_works_across_devices(void)
{
    test_needs_devices(2);
    gpuctx *other = test_create(1);
    check_wait(test_current(), other);
    check_wait(other, test_current());
    CHECK_OK(gpuctx_destroy(other));
}

static void wait_works_between_the_default_streams_of_two_devices(void)
{
    test_needs_devices(2);
    gpuctx *contexts[] = {test_create(0), test_create(1)};
    for (size_t i = 0; i < 2; i++)
        CHECK_OK(gpuctx_adopt_stream(contexts[i], GPUCTX_EXEC, NULL, GPUCTX_BORROWED, NULL));
    test_use_device(1);
    test_hold *hold = test_hold_stream(GX_STREAM_LEGACY);
    CHECK_OK(gpuctx_wait(contexts[0], contexts[1]));
    test_use_device(0);
    CHECK(waits_for(GX_STREAM_LEGACY, hold));
    for (size_t i = 0; i < 2; i++)
        CHECK_OK(gpuctx_destroy(contexts[i]));
}

static void each_waiter_keeps_its_own_point(void)
{
    gpuctx *signaller = test_current();
    gpuctx *early = test_create(0);
    gpuctx *late = test_create(0);
    test_hold *first = test_hold_stream(test_exec(signaller));
    CHECK_OK(gpuctx_wait(early, signaller));
    test_hold *second = test_hold_stream(test_exec(signaller));
    CHECK_OK(gpuctx_wait(late, signaller));
    CHECK(waits_for(test_exec(early), first));
    CHECK(waits_for(test_exec(late), second));
    CHECK_OK(gpuctx_destroy(early));
    CHECK_OK(gpuctx_destroy(late));
}

static void waiting_for_itself_or_an_unused_context_is_free(void)
{
    gpuctx *ctx = test_current();
    gpuctx *unused = test_create(0);
    test_exec(ctx);
    CHECK_OK(gpuctx_wait(ctx, ctx));
    CHECK_OK(gpuctx_wait(ctx, unused));
    CHECK_THAT(test_calls(CALL(stream_wait)), ==, 0);
    CHECK_THAT(gpuctx_is_initialized(unused), ==, 0);
    CHECK_OK(gpuctx_destroy(unused));
}

static void a_warm_wait_is_one_record_and_one_wait(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    test_exec(other);
    CHECK_OK(gpuctx_wait(ctx, other));
    uint64_t creations = driver_creations();
    uint64_t records = test_calls(CALL(event_record));
    uint64_t waits = test_calls(CALL(stream_wait));
    for (int i = 0; i < 100; i++)
        CHECK_OK(gpuctx_wait(ctx, other));
    CHECK_THAT(driver_creations(), ==, creations);
    CHECK_THAT(test_calls(CALL(event_record)) - records, ==, 100);
    CHECK_THAT(test_calls(CALL(stream_wait)) - waits, ==, 100);
    CHECK_THAT(test_calls(ANY_WAIT), ==, 0);
    CHECK_OK(gpuctx_destroy(other));
}

enum { ITEMS = 200 };

typedef struct pipeline {
    gpuctx *producer;
    test_signal queued, produced;
} pipeline;

static void produce_or_consume(size_t index, void *arg)
{
    pipeline *line = arg;
    for (unsigned item = 1; item <= ITEMS; item++) {
        if (index == 0) {
            CHECK_OK(gpuctx_launch_host(line->producer, test_raise, &line->produced));
            CHECK_OK(gpuctx_order_streams(line->producer, GPUCTX_SPECIAL));
            test_raise(&line->queued);
            continue;
        }
        unsigned queued = test_raised(&line->queued);
        CHECK_OK(gpuctx_wait(test_current(), line->producer));
        CHECK_OK(gpuctx_sync(test_current()));
        CHECK_THAT(test_raised(&line->produced), >=, queued);
    }
}

static void several_threads_wait_for_a_context_that_is_at_work(void)
{
    pipeline line = {.producer = test_create(0)};
    test_run_threads(4, produce_or_consume, &line);
    CHECK_OK(gpuctx_destroy(line.producer));
}

TEST_MAIN(TEST_CASE(either_stream_can_wait_for_the_other),
          TEST_CASE(a_stream_made_after_the_call_waits_too),
          TEST_CASE(order_goes_one_way_and_covers_only_earlier_work),
          TEST_CASE(a_context_waits_for_anothers_earlier_work),
          TEST_CASE(wait_works_across_devices),
          TEST_CASE(wait_works_between_the_default_streams_of_two_devices),
          TEST_CASE(each_waiter_keeps_its_own_point),
          TEST_CASE(waiting_for_itself_or_an_unused_context_is_free),
          TEST_CASE(a_warm_wait_is_one_record_and_one_wait),
          TEST_CASE(several_threads_wait_for_a_context_that_is_at_work))
