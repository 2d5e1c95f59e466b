/* Release, destroy and thread exit, and what the next user of a recycled resource finds. */
#include "context/probes.h"

static void check_teardown_syncs(gpuctx_status (*end)(gpuctx *ctx), gpuctx *ctx,
                                 gpuctx_stream stream)
{
    test_signal done = {0};
    queue_slow_work(stream, &done);
    CHECK_OK(end(ctx));
    CHECK_THAT(test_raised(&done), ==, 1);
    test_await(&done, 1);
}

static void release_syncs_both_streams(void)
{
    gpuctx *ctx = test_current();
    check_teardown_syncs(gpuctx_release, ctx, test_exec(ctx));
    check_teardown_syncs(gpuctx_release, ctx, test_special(ctx));
}

static void destroy_syncs_both_streams(void)
{
    gpuctx *ctx = test_create(0);
    check_teardown_syncs(gpuctx_destroy, ctx, test_exec(ctx));
    ctx = test_create(0);
    check_teardown_syncs(gpuctx_destroy, ctx, test_special(ctx));
}

static void leave_work_on_exec(void *done)
{
    queue_slow_work(test_exec(test_current()), done);
}

static void leave_work_on_special(void *done)
{
    queue_slow_work(test_special(test_current()), done);
}

static void a_joined_threads_work_is_done(void)
{
    test_signal done = {0};
    on_new_thread(leave_work_on_exec, &done);
    CHECK_THAT(test_raised(&done), ==, 1);
    on_new_thread(leave_work_on_special, &done);
    CHECK_THAT(test_raised(&done), ==, 2);
    CHECK_THAT(test_stats(0).contexts, ==, 0);
}

static void leave_work_on_two_devices(void *done)
{
    for (int device = 0; device < 2; device++) {
        CHECK_OK(gpuctx_set_device(device));
        make_all_resources(test_current());
        leave_work_on_exec(done);
    }
}

static void exit_releases_the_context_of_every_device(void)
{
    test_needs_devices(2);
    test_signal done = {0};
    on_new_thread(leave_work_on_two_devices, &done);
    CHECK_THAT(test_raised(&done), ==, 2);
    for (int device = 0; device < 2; device++) {
        CHECK_THAT(test_stats(device).contexts, ==, 0);
        CHECK_THAT(test_stats(device).live_bytes, ==, 0);
    }
}

static void run_one_op(void *unused)
{
    (void)unused;
    gpuctx *ctx = test_current();
    make_all_resources(ctx);
    tickets_of(ctx, 1);
    errors_of(ctx);
    push_scratch(ctx, 1000);
    publisher op;
    queue_publisher(ctx, &op, 5);
    CHECK_THAT(wait_value(ctx, op.result), ==, 5);
}

static void release_gives_everything_back_but_blocks(void)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, 4096);
    size_t block_bytes = test_stats(0).live_bytes;
    CHECK_OK(gpuctx_fill(ctx, block, 0x17, 4096));
    for (int round = 0; round < 2; round++) {
        run_one_op(NULL);
        CHECK_OK(gpuctx_release(ctx));
        CHECK(test_current() == ctx);
        CHECK_THAT(gpuctx_is_initialized(ctx), ==, 0);
        CHECK_THAT(present_resources(ctx), ==, 0);
        CHECK_THAT(test_stats(0).live_bytes, ==, block_bytes);
    }
    CHECK(pool_avoids(ctx, block, 4096));
    CHECK(test_all_bytes(test_exec(ctx), block, 0x17, 4096));
    CHECK_OK(gpuctx_free(ctx, block));
}

static void later_threads_create_nothing(void)
{
    on_new_thread(run_one_op, NULL);
    uint64_t creations = driver_creations();
    for (int i = 0; i < 50; i++)
        on_new_thread(run_one_op, NULL);
    CHECK_THAT(driver_creations(), ==, creations);
    CHECK_THAT(test_stats(0).live_bytes, ==, 0);
}

static void teardown_waits_for_no_other_thread(void)
{
    on_new_thread(run_one_op, NULL);
    gpuctx *busy = test_create(0);
    make_all_resources(busy);
    void *block = test_malloc(busy, 4096);
    test_hold *hold = test_hold_stream(test_exec(busy));
    CHECK_OK(gpuctx_free(busy, block));

    on_new_thread(run_one_op, NULL);
    run_one_op(NULL);
    CHECK_OK(gpuctx_release(test_current()));
    CHECK(test_is_held(hold));
    CHECK_THAT(test_calls(CALL(device_free)) + test_calls(CALL(pinned_free)), ==, 0);
    test_release(hold);
    CHECK_OK(gpuctx_destroy(busy));
}

static void the_stream_cache_is_bounded(void)
{
    test_option("stream_cache", "2");
    gpuctx *contexts[8];
    for (size_t i = 0; i < TEST_COUNT(contexts); i++) {
        contexts[i] = test_create(0);
        test_exec(contexts[i]);
        test_special(contexts[i]);
    }
    CHECK_THAT(test_stats(0).streams, ==, 16);
    for (size_t i = 0; i < TEST_COUNT(contexts); i++)
        CHECK_OK(gpuctx_destroy(contexts[i]));
    CHECK_THAT(test_stats(0).streams, ==, 4);
    CHECK_THAT(test_live(TEST_STREAMS), ==, 4);
}

static void leave_a_mess(void *foreign)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, foreign, 256, GPUCTX_BORROWED, NULL));
    scratch_of(ctx, GPUCTX_ALLOCATION, 32 * GX_MIB);
    CHECK_OK(gpuctx_fill(ctx, tickets_of(ctx, 4), 0xFF, 4 * sizeof(unsigned)));
    CHECK_OK(gpuctx_publish(new_result(ctx), "old", 3));
    CHECK_OK(gpuctx_raise(errors_of(ctx), 13, "left behind"));
}

static void find_nothing(void *foreign)
{
    gpuctx *ctx = test_current();
    CHECK_THAT(present_resources(ctx), ==, 0);
    CHECK_THAT(errors_of(ctx)->state, ==, 0);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(scratch_of(ctx, GPUCTX_SCALAR, 0) != foreign);
    CHECK(!resource_of(ctx, GPUCTX_RESOURCE_SCALAR).adopted);
    CHECK(pool_avoids(ctx, foreign, 256));
    scratch_of(ctx, GPUCTX_ALLOCATION, 0);
    CHECK_THAT(resource_of(ctx, GPUCTX_RESOURCE_ALLOCATION).bytes, <, 32 * GX_MIB);
    CHECK(test_all_bytes(test_exec(ctx), tickets_of(ctx, 4), 0, 4 * sizeof(unsigned)));

    char value[3];
    CHECK_STATUS(gpuctx_result_wait(ctx, new_result(ctx), value, sizeof value), GPUCTX_ERR_KERNEL);
}

static void the_next_user_inherits_nothing(void)
{
    void *foreign = test_buffer_create(GX_DEVICE, 0, 256);
    on_new_thread(leave_a_mess, foreign);
    on_new_thread(find_nothing, foreign);

    leave_a_mess(foreign);
    CHECK_OK(gpuctx_release(test_current()));
    find_nothing(foreign);
    test_buffer_destroy(foreign);
}

TEST_MAIN(TEST_CASE(release_syncs_both_streams), TEST_CASE(destroy_syncs_both_streams),
          TEST_CASE(a_joined_threads_work_is_done),
          TEST_CASE(exit_releases_the_context_of_every_device),
          TEST_CASE(release_gives_everything_back_but_blocks),
          TEST_CASE(later_threads_create_nothing), TEST_CASE(teardown_waits_for_no_other_thread),
          TEST_CASE(the_stream_cache_is_bounded), TEST_CASE(the_next_user_inherits_nothing))
