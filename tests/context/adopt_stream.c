/* The caller's streams in a context. */
#include "context/probes.h"

static gpuctx_stream stream_of(gpuctx *ctx, unsigned kind)
{
    return kind == GPUCTX_EXEC ? test_exec(ctx) : test_special(ctx);
}

static void lend(gpuctx *ctx, unsigned kind, gpuctx_stream stream)
{
    REQUIRE_OK(gpuctx_adopt_stream(ctx, (gpuctx_stream_kind)kind, stream, GPUCTX_BORROWED, NULL));
}

static void a_borrowed_stream_is_used_synced_and_never_recycled(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    for (unsigned kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        lend(ctx, kind, stream);
        make_all_resources(ctx);
        CHECK(stream_of(ctx, kind) == stream);
        gpuctx_resource_info info = resource_of(ctx, GPUCTX_RESOURCE_EXEC_STREAM + kind);
        CHECK(info.adopted && info.ownership == GPUCTX_BORROWED && info.handle == stream);

        test_signal done = {0};
        queue_slow_work(stream, &done);
        CHECK_OK(gpuctx_release(ctx));
        CHECK_THAT(test_raised(&done), ==, 1);
        CHECK(stream_of(ctx, kind) != stream);
        CHECK(stream_runs(stream));
    }
    test_stream_destroy(stream);
}

static void the_librarys_work_goes_to_the_adopted_stream(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    lend(ctx, GPUCTX_EXEC, stream);
    test_hold *hold = test_hold_stream(stream);
    publisher op;
    queue_publisher(ctx, &op, 8);
    CHECK(stream_is_stalled(stream));
    uint64_t value = 0;
    CHECK_STATUS(gpuctx_result_poll(ctx, op.result, &value, sizeof value), GPUCTX_NOT_READY);
    test_release(hold);
    CHECK_THAT(wait_value(ctx, op.result), ==, 8);
    CHECK_OK(gpuctx_release(ctx));
    test_stream_destroy(stream);
}

static void an_adopted_stream_is_ordered_after_the_one_it_replaces(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    for (unsigned kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        test_hold *hold = test_hold_stream(stream_of(ctx, kind));
        lend(ctx, kind, stream);
        CHECK(waits_for(stream, hold));
        CHECK_OK(gpuctx_release(ctx));
    }
    test_stream_destroy(stream);
}

static void a_replaced_stream_reaches_no_stranger_while_busy(void)
{
    gpuctx *ctx = test_current();
    gpuctx *stranger = test_create(0);
    gpuctx_stream stream = test_stream_create(0);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    lend(ctx, GPUCTX_EXEC, stream);
    CHECK(stream_runs(test_exec(stranger)));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(stranger));
    CHECK_OK(gpuctx_release(ctx));
    test_stream_destroy(stream);
}

static void a_replaced_stream_is_released_once_after_its_work(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream first = test_stream_create(0);
    gpuctx_stream second = test_stream_create(0);
    for (unsigned kind = GPUCTX_EXEC; kind <= GPUCTX_SPECIAL; kind++) {
        release_log log = {0};
        gpuctx_deleter deleter = logging_deleter(&log);
        CHECK_OK(gpuctx_adopt_stream(ctx, (gpuctx_stream_kind)kind, first, GPUCTX_OWNED, &deleter));
        test_hold *hold = test_hold_stream(first);
        test_launch(first, test_raise, &log.work);
        lend(ctx, kind, second);
        CHECK_THAT(log.releases, ==, 0);
        test_release(hold);
        CHECK_OK(gpuctx_sync(ctx));
        CHECK(log.releases == 1 && log.resource == first && log.work_done_at_release == 1);
        CHECK_OK(gpuctx_release(ctx));
        CHECK_THAT(log.releases, ==, 1);
    }
    test_stream_destroy(first);
    test_stream_destroy(second);
}

static void a_replaced_borrowed_stream_may_be_destroyed_at_once(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream first = test_stream_create(0);
    gpuctx_stream second = test_stream_create(0);
    lend(ctx, GPUCTX_EXEC, first);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, GX_MIB)));
    CHECK_OK(gpuctx_host_free(ctx, pinned_block(ctx, 4096)));
    lend(ctx, GPUCTX_EXEC, second);
    test_stream_destroy(first);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_OK(gpuctx_release(ctx));
    test_stream_destroy(second);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_take_dead_uses(), ==, 0);
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
}

static void an_owned_stream_is_destroyed_and_not_recycled(void)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, test_stream_create(0), GPUCTX_OWNED, NULL));
    CHECK_THAT(resource_of(ctx, GPUCTX_RESOURCE_EXEC_STREAM).ownership, ==, GPUCTX_OWNED);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_live(TEST_STREAMS), ==, 0);
    CHECK_THAT(test_stats(0).streams, ==, 0);
}

static void adopting_the_same_stream_again_does_not_release_it(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream stream = test_stream_create(0);
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, stream, GPUCTX_OWNED, NULL));
    /* Taking it and refusing it are both sound. */
    (void)gpuctx_adopt_stream(ctx, GPUCTX_EXEC, stream, GPUCTX_OWNED, NULL);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_calls(CALL(stream_destroy)), ==, 0);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_calls(CALL(stream_destroy)), ==, 1);
}

static void stream_zero_can_only_be_borrowed(void)
{
    const gpuctx_stream spellings[] = {NULL, GX_STREAM_LEGACY};
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < TEST_COUNT(spellings); i++) {
        CHECK_STATUS(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, spellings[i], GPUCTX_OWNED, NULL),
                     GPUCTX_ERR_INVALID);
        CHECK_MESSAGE("borrow");
        lend(ctx, GPUCTX_EXEC, spellings[i]);
        CHECK_STATUS(gpuctx_set_ownership(ctx, GPUCTX_RESOURCE_EXEC_STREAM, GPUCTX_OWNED, NULL),
                     GPUCTX_ERR_INVALID);
        CHECK(waits_for(test_exec(ctx), test_hold_stream(GX_STREAM_LEGACY)));
        CHECK_OK(gpuctx_release(ctx));
    }
    CHECK_THAT(test_calls(CALL(stream_create)), ==, 0);
}

static void stream_zero_is_that_of_the_contexts_device(void)
{
    test_needs_devices(2);
    gpuctx *ctx = test_create(1);
    test_use_device(1);
    test_signal done = {0};
    queue_slow_work(GX_STREAM_LEGACY, &done);
    test_use_device(0);
    test_hold_stream(GX_STREAM_LEGACY);
    lend(ctx, GPUCTX_EXEC, NULL);
    CHECK_OK(gpuctx_fill(ctx, scratch_of(ctx, GPUCTX_REDUCTION, 1), 1, 16));
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_raised(&done), ==, 1);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void check_refused(gpuctx_stream stream, const char *cause)
{
    gpuctx *ctx = test_current();
    gpuctx_stream before = test_exec(ctx);
    CHECK_STATUS(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, stream, GPUCTX_BORROWED, NULL),
                 GPUCTX_ERR_INVALID);
    CHECK_MESSAGE(cause);
    CHECK(test_exec(ctx) == before);
}

static void the_per_thread_stream_is_refused(void)
{
    check_refused(GX_STREAM_PER_THREAD, "cudaStreamPerThread");
}

static void a_stream_of_another_device_is_refused(void)
{
    test_needs_devices(2);
    gpuctx_stream stream = test_stream_create(1);
    check_refused(stream, "device 1");
    test_stream_destroy(stream);
}

TEST_MAIN(TEST_CASE(a_borrowed_stream_is_used_synced_and_never_recycled),
          TEST_CASE(the_librarys_work_goes_to_the_adopted_stream),
          TEST_CASE(an_adopted_stream_is_ordered_after_the_one_it_replaces),
          TEST_CASE(a_replaced_stream_reaches_no_stranger_while_busy),
          TEST_CASE(a_replaced_stream_is_released_once_after_its_work),
          TEST_CASE(a_replaced_borrowed_stream_may_be_destroyed_at_once),
          TEST_CASE(an_owned_stream_is_destroyed_and_not_recycled),
          TEST_CASE(adopting_the_same_stream_again_does_not_release_it),
          TEST_CASE(stream_zero_can_only_be_borrowed),
          TEST_CASE(stream_zero_is_that_of_the_contexts_device),
          TEST_CASE(the_per_thread_stream_is_refused),
          TEST_CASE(a_stream_of_another_device_is_refused))
