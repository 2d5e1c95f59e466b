/* Result tokens. */
#include "context/probes.h"

#include <string.h>
#include <time.h>

static gpuctx_status poll_value(gpuctx *ctx, gpuctx_result result, uint64_t *value)
{
    return gpuctx_result_poll(ctx, result, value, sizeof *value);
}

static void values_of_every_size_arrive_whole(void)
{
    static const char sent[] = "0123456789abcdef";
    gpuctx *ctx = test_current();
    for (size_t bytes = 1; bytes <= GPUCTX_MAX_RESULT_BYTES; bytes++) {
        char received[GPUCTX_MAX_RESULT_BYTES + 1] = {0};
        gpuctx_result result = new_result(ctx);
        CHECK_OK(gpuctx_publish(result, sent, bytes));
        CHECK_OK(gpuctx_result_wait(ctx, result, received, bytes));
        CHECK(memcmp(received, sent, bytes) == 0 && received[bytes] == 0);
    }
}

static void a_value_that_is_too_long_is_refused(void)
{
    gpuctx *ctx = test_current();
    char value[GPUCTX_MAX_RESULT_BYTES + 1] = {5};
    gpuctx_result result = new_result(ctx);
    CHECK_STATUS(gpuctx_publish(result, value, sizeof value), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_publish(result, value, 8));
    CHECK_STATUS(gpuctx_result_wait(ctx, result, value, sizeof value), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_result_poll(ctx, result, value, sizeof value), GPUCTX_ERR_INVALID);
    CHECK_THAT(wait_value(ctx, result), ==, 5);
}

static void poll_is_not_ready_until_the_op_has_run(void)
{
    gpuctx *ctx = test_current();
    test_hold *hold = test_hold_stream(test_exec(ctx));
    publisher op;
    queue_publisher(ctx, &op, 0);
    uint64_t value = 123;
    for (int i = 0; i < 100; i++)
        CHECK_STATUS(poll_value(ctx, op.result, &value), GPUCTX_NOT_READY);
    CHECK_THAT(value, ==, 123);
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(poll_value(ctx, op.result, &value));
    CHECK_THAT(value, ==, 0);
}

static void wait_does_not_wait_for_later_work(void)
{
    gpuctx *ctx = test_current();
    publisher op;
    queue_publisher(ctx, &op, 31);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_THAT(wait_value(ctx, op.result), ==, 31);
    CHECK(test_is_held(hold));
}

static void the_special_stream_can_publish(void)
{
    gpuctx *ctx = test_current();
    test_exec(ctx);
    publisher op = {new_result(ctx), 64};
    test_hold_for(test_special(ctx), 100);
    test_launch(test_special(ctx), publish_value, &op);
    CHECK_THAT(wait_value(ctx, op.result), ==, 64);
}

static double thread_cpu_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void a_long_wait_yields_the_core(void)
{
    gpuctx *ctx = test_current();
    test_hold_for(test_exec(ctx), 400);
    publisher op;
    queue_publisher(ctx, &op, 1);
    double start = thread_cpu_ms();
    CHECK_THAT(wait_value(ctx, op.result), ==, 1);
    CHECK_THAT(thread_cpu_ms() - start, <, 200);
}

static void many_are_in_flight_and_read_in_any_order(void)
{
    enum { COUNT = 3000, COPRIME_STRIDE = 7 };
    static publisher ops[COUNT];
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < COUNT; i++)
        queue_publisher(ctx, &ops[i], i * 0x100000001U);
    for (size_t i = 0; i < COUNT; i++) {
        const publisher *op = &ops[i * COPRIME_STRIDE % COUNT];
        REQUIRE(CHECK_THAT(wait_value(ctx, op->result), ==, op->value));
    }
}

static void run_ops(size_t index, void *unused)
{
    (void)unused;
    gpuctx *ctx = test_current();
    for (uint64_t i = 0; i < 200; i++) {
        publisher op;
        queue_publisher(ctx, &op, index << 32 | i);
        REQUIRE(CHECK_THAT(wait_value(ctx, op.result), ==, index << 32 | i));
    }
}

static void threads_get_their_own_values(void)
{
    test_run_threads(8, run_ops, NULL);
}

static void slots_are_used_again(void)
{
    gpuctx *ctx = test_current();
    uint64_t creations = 0;
    for (uint64_t i = 0; i < 50000; i++) {
        publisher op = {new_result(ctx), i};
        publish_value(&op);
        REQUIRE(CHECK_THAT(wait_value(ctx, op.result), ==, i));
        CHECK_OK(gpuctx_result_discard(ctx, new_result(ctx)));
        if (i == 5000)
            creations = driver_creations();
    }
    CHECK_THAT(driver_creations(), ==, creations);
}

static void check_ended(gpuctx *ctx, gpuctx_result result)
{
    uint64_t value = 7;
    CHECK_STATUS(gpuctx_result_wait(ctx, result, &value, sizeof value), GPUCTX_ERR_INVALID);
    CHECK_STATUS(poll_value(ctx, result, &value), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_result_discard(ctx, result), GPUCTX_ERR_INVALID);
    CHECK_THAT(value, ==, 7);
}

static void a_token_ends_when_read_discarded_or_released(void)
{
    gpuctx *ctx = test_current();
    publisher ops[4];
    for (size_t i = 0; i < 3; i++)
        queue_publisher(ctx, &ops[i], i);
    wait_value(ctx, ops[0].result);
    check_ended(ctx, ops[0].result);
    CHECK_OK(gpuctx_result_discard(ctx, ops[1].result));
    check_ended(ctx, ops[1].result);
    CHECK_OK(gpuctx_release(ctx));

    queue_publisher(ctx, &ops[3], 3);
    for (size_t i = 0; i < 3; i++)
        check_ended(ctx, ops[i].result);
    check_ended(ctx, (gpuctx_result){0});
    CHECK_THAT(wait_value(ctx, ops[3].result), ==, 3);
}

static void another_contexts_token_is_refused(void)
{
    gpuctx *other = test_create(0);
    publisher ours;
    publisher theirs;
    queue_publisher(test_current(), &ours, 1);
    queue_publisher(other, &theirs, 2);
    check_ended(test_current(), theirs.result);
    CHECK_THAT(wait_value(test_current(), ours.result), ==, 1);
    CHECK_THAT(wait_value(other, theirs.result), ==, 2);
    CHECK_OK(gpuctx_destroy(other));
}

static void a_late_publish_to_a_discarded_token_harms_no_other(void)
{
    enum { COUNT = 1000 };
    static publisher later[COUNT];
    gpuctx *ctx = test_current();
    publisher late = {new_result(ctx), 666};
    test_hold *hold = test_hold_stream(test_special(ctx));
    test_launch(test_special(ctx), publish_value, &late);
    CHECK_OK(gpuctx_result_discard(ctx, late.result));
    for (size_t i = 0; i < COUNT; i++) {
        later[i] = (publisher){new_result(ctx), i};
        publish_value(&later[i]);
    }
    test_release(hold);
    CHECK_OK(gpuctx_sync(ctx));
    for (size_t i = 0; i < COUNT; i++)
        REQUIRE(CHECK_THAT(wait_value(ctx, later[i].result), ==, i));
}

static void an_op_that_never_publishes_is_an_error(void)
{
    gpuctx *ctx = test_current();
    uint64_t value = 7;
    gpuctx_result waited = new_result(ctx);
    gpuctx_result polled = new_result(ctx);
    test_signal done = {0};
    queue_slow_work(test_exec(ctx), &done);
    CHECK_STATUS(gpuctx_result_wait(ctx, waited, &value, sizeof value), GPUCTX_ERR_KERNEL);
    CHECK_MESSAGE("publish");
    CHECK_THAT(test_raised(&done), ==, 1);
    CHECK_STATUS(poll_value(ctx, polled, &value), GPUCTX_ERR_KERNEL);
    CHECK_THAT(value, ==, 7);
    check_ended(ctx, waited);
    check_ended(ctx, polled);
}

static void fault_device(void *unused)
{
    (void)unused;
    gx_host_inject_fault(0, GX_ILLEGAL_ADDRESS);
}

static void a_fault_ends_the_wait(void)
{
    test_needs_host("it injects a fault");
    gpuctx *ctx = test_current();
    gpuctx_result result = new_result(ctx);
    test_hold_for(test_exec(ctx), 20);
    CHECK_OK(gpuctx_launch_host(ctx, fault_device, NULL));
    uint64_t value = 0;
    CHECK_STATUS(gpuctx_result_wait(ctx, result, &value, sizeof value), GPUCTX_ERR_DEVICE_LOST);
    CHECK_THAT(gpuctx_last_code(), ==, GX_ILLEGAL_ADDRESS);
}

TEST_MAIN(TEST_CASE(values_of_every_size_arrive_whole),
          TEST_CASE(a_value_that_is_too_long_is_refused),
          TEST_CASE(poll_is_not_ready_until_the_op_has_run),
          TEST_CASE(wait_does_not_wait_for_later_work), TEST_CASE(the_special_stream_can_publish),
          TEST_CASE(a_long_wait_yields_the_core),
          TEST_CASE(many_are_in_flight_and_read_in_any_order),
          TEST_CASE(threads_get_their_own_values), TEST_CASE(slots_are_used_again),
          TEST_CASE(a_token_ends_when_read_discarded_or_released),
          TEST_CASE(another_contexts_token_is_refused),
          TEST_CASE(a_late_publish_to_a_discarded_token_harms_no_other),
          TEST_CASE(an_op_that_never_publishes_is_an_error), TEST_ISOLATED(a_fault_ends_the_wait))
