/* A context's two streams, and the work that the library queues on them. */
#include "context/probes.h"

#include <string.h>

static void streams_do_not_wait_for_stream_zero(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream exec = test_exec(ctx);
    gpuctx_stream special = test_special(ctx);
    test_hold_stream(GX_STREAM_LEGACY);
    CHECK(stream_runs(exec));
    CHECK(stream_runs(special));
}

static void an_option_makes_them_blocking(void)
{
    test_option("blocking_streams", "on");
    gpuctx *ctx = test_current();
    gpuctx_stream exec = test_exec(ctx);
    gpuctx_stream special = test_special(ctx);
    CHECK(waits_for(exec, test_hold_stream(GX_STREAM_LEGACY)));
    CHECK(waits_for(special, test_hold_stream(GX_STREAM_LEGACY)));
}

static void a_recycled_stream_follows_the_option_of_today(void)
{
    gpuctx *ctx = test_current();
    test_exec(ctx);
    CHECK_OK(gpuctx_release(ctx));

    test_option("blocking_streams", "on");
    gpuctx_stream blocking = test_exec(ctx);
    CHECK(waits_for(blocking, test_hold_stream(GX_STREAM_LEGACY)));
    CHECK_OK(gpuctx_release(ctx));

    test_option("blocking_streams", "off");
    gpuctx_stream independent = test_exec(ctx);
    test_hold_stream(GX_STREAM_LEGACY);
    CHECK(stream_runs(independent));
}

static gx_code (*real_stream_create)(bool blocking, bool high_priority, gpuctx_stream *stream);
static gpuctx_stream urgent_stream;

static gx_code note_priority(bool blocking, bool high_priority, gpuctx_stream *stream)
{
    gx_code code = real_stream_create(blocking, high_priority, stream);
    if (code == GX_SUCCESS && high_priority)
        urgent_stream = *stream;
    return code;
}

static void only_the_special_stream_has_high_priority(void)
{
    gpuctx *ctx = test_current();
    real_stream_create = gx_driver.stream_create;
    gx_driver.stream_create = note_priority;
    /* The second round takes them from the cache, in the other order. */
    gpuctx_stream special = test_special(ctx);
    gpuctx_stream exec = test_exec(ctx);
    CHECK(special == urgent_stream && exec != urgent_stream);
    CHECK_OK(gpuctx_release(ctx));
    CHECK(test_exec(ctx) != urgent_stream);
    CHECK(test_special(ctx) == urgent_stream);
    gx_driver.stream_create = real_stream_create;
}

static void the_two_streams_are_independent(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream exec = test_exec(ctx);
    gpuctx_stream special = test_special(ctx);
    test_hold *hold = test_hold_stream(exec);
    CHECK(stream_runs(special));
    test_release(hold);
    test_hold_stream(special);
    CHECK(stream_runs(exec));
}

static void sync_waits_for_both_streams(void)
{
    gpuctx *ctx = test_current();
    test_signal done = {0};
    queue_slow_work(test_exec(ctx), &done);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_raised(&done), ==, 1);
    queue_slow_work(test_special(ctx), &done);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_raised(&done), ==, 2);
}

static void sync_waits_for_no_other_context(void)
{
    gpuctx *ctx = test_current();
    gpuctx *other = test_create(0);
    make_all_resources(ctx);
    test_hold *hold = test_hold_stream(test_exec(other));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(test_is_held(hold));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(other));
}

static void fill_sets_exactly_the_range_in_each_kind_of_memory(void)
{
    static const gx_memory_kind kinds[] = {GX_DEVICE, GX_PINNED, GX_MANAGED};
    gpuctx *ctx = test_current();
    gpuctx_stream exec = test_exec(ctx);
    for (size_t i = 0; i < TEST_COUNT(kinds); i++) {
        char *buffer = test_buffer_create(kinds[i], 0, 1000);
        CHECK_OK(gpuctx_fill(ctx, buffer, 1, 1000));
        CHECK_OK(gpuctx_fill(ctx, buffer + 3, 0xFE, 990));
        CHECK_OK(gpuctx_fill(ctx, buffer, 9, 0));
        CHECK(test_all_bytes(exec, buffer, 1, 3));
        CHECK(test_all_bytes(exec, buffer + 3, 0xFE, 990));
        CHECK(test_all_bytes(exec, buffer + 993, 1, 7));
        test_buffer_destroy(buffer);
    }
}

static void fill_is_queued_on_the_exec_stream(void)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, 256);
    CHECK_OK(gpuctx_fill(ctx, block, 1, 256));
    CHECK_OK(gpuctx_sync(ctx));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_fill(ctx, block, 2, 256));
    CHECK(test_all_bytes(test_special(ctx), block, 1, 256));
    test_release(hold);
    CHECK(test_all_bytes(test_exec(ctx), block, 2, 256));
}

static void fill_refuses_pageable_memory_and_overruns(void)
{
    gpuctx *ctx = test_current();
    char pageable[64] = {0};
    CHECK_STATUS(gpuctx_fill(ctx, pageable, 1, sizeof pageable), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("pageable");

    char *blocks[] = {test_malloc(ctx, 4096), (char *)pinned_block(ctx, 4096)};
    for (size_t i = 0; i < TEST_COUNT(blocks); i++) {
        CHECK_OK(gpuctx_fill(ctx, blocks[i], 5, 4096));
        CHECK_STATUS(gpuctx_fill(ctx, blocks[i], 6, 4097), GPUCTX_ERR_INVALID);
        CHECK_MESSAGE("past the end");
        CHECK_STATUS(gpuctx_fill(ctx, blocks[i] + 4000, 6, 97), GPUCTX_ERR_INVALID);
        CHECK_STATUS(gpuctx_fill(ctx, blocks[i] + 1, 6, SIZE_MAX), GPUCTX_ERR_INVALID);
        CHECK(test_all_bytes(test_exec(ctx), blocks[i], 5, 4096));
    }
    CHECK_THAT(pageable[0], ==, 0);
}

typedef struct journal {
    char text[4];
    pthread_t thread;
} journal;

static void write_a(void *arg)
{
    journal *self = arg;
    self->text[strlen(self->text)] = 'a';
    self->thread = pthread_self();
}

static void write_b(void *arg)
{
    journal *self = arg;
    self->text[strlen(self->text)] = 'b';
}

static void host_functions_run_in_stream_order_on_another_thread(void)
{
    gpuctx *ctx = test_current();
    journal written = {0};
    test_signal started = {0};
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_launch_host(ctx, test_raise, &started));
    CHECK_OK(gpuctx_launch_host(ctx, write_a, &written));
    CHECK_OK(gpuctx_launch_host(ctx, write_b, &written));
    CHECK_OK(gpuctx_launch_host(ctx, write_a, &written));
    CHECK(stream_is_stalled(test_exec(ctx)));
    CHECK_THAT(test_raised(&started), ==, 0);
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(strcmp(written.text, "aba") == 0);
    CHECK(!pthread_equal(written.thread, pthread_self()));
}

static void fill_refuses_another_devices_memory(void)
{
    test_needs_devices(2);
    gpuctx *other = test_create(1);
    CHECK_STATUS(gpuctx_fill(test_current(), test_malloc(other, 256), 1, 256), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("device 1");
    CHECK_OK(gpuctx_sync(test_current()));
    CHECK_OK(gpuctx_destroy(other));
}

static void a_host_function_can_have_its_own_copy_of_the_arguments(void)
{
    gpuctx *ctx = test_current();
    gpuctx_result results[100];
    CHECK_OK(gpuctx_launch_host_copy(ctx, do_nothing, NULL, 0));
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (size_t i = 0; i < TEST_COUNT(results); i++) {
        publisher op = {results[i] = new_result(ctx), i};
        CHECK_OK(gpuctx_launch_host_copy(ctx, publish_value, &op, sizeof op));
    }
    test_release(hold);
    for (size_t i = 0; i < TEST_COUNT(results); i++)
        CHECK_THAT(wait_value(ctx, results[i]), ==, i);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
}

TEST_MAIN(TEST_CASE(streams_do_not_wait_for_stream_zero), TEST_CASE(an_option_makes_them_blocking),
          TEST_CASE(a_recycled_stream_follows_the_option_of_today),
          TEST_CASE(only_the_special_stream_has_high_priority),
          TEST_CASE(the_two_streams_are_independent), TEST_CASE(sync_waits_for_both_streams),
          TEST_CASE(sync_waits_for_no_other_context),
          TEST_CASE(fill_sets_exactly_the_range_in_each_kind_of_memory),
          TEST_CASE(fill_is_queued_on_the_exec_stream),
          TEST_CASE(fill_refuses_pageable_memory_and_overruns),
          TEST_CASE(host_functions_run_in_stream_order_on_another_thread),
          TEST_CASE(fill_refuses_another_devices_memory),
          TEST_CASE(a_host_function_can_have_its_own_copy_of_the_arguments))
