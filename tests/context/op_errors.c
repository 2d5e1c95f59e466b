/* The error slot that ops raise. */
#include "context/probes.h"

#include <stdio.h>
#include <string.h>

static void check_reported(gpuctx_status status, int code, const char *message)
{
    CHECK_STATUS(status, GPUCTX_ERR_KERNEL);
    CHECK_THAT(gpuctx_last_code(), ==, code);
    CHECK_MESSAGE(message);
}

static void the_next_sync_reports_it_once(void)
{
    gpuctx *ctx = test_current();
    raiser op;
    test_hold_for(test_exec(ctx), 20);
    queue_raiser(ctx, &op, -42, "index 100% out of range %s");
    check_reported(gpuctx_sync(ctx), -42, "index 100% out of range %s");
    CHECK_OK(gpuctx_sync(ctx));
    CHECK(errors_of(ctx) == op.slot);

    CHECK_OK(gpuctx_raise(op.slot, 2, "short"));
    check_reported(gpuctx_sync(ctx), 2, "short");
    CHECK(!strstr(gpuctx_last_error(), "range"));
}

static void a_context_with_no_stream_reports_it_too(void)
{
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_raise(errors_of(ctx), 0, "bad shape"));
    check_reported(gpuctx_sync(ctx), 0, "bad shape");
}

static void the_first_error_stays(void)
{
    gpuctx *ctx = test_current();
    raiser ops[2];
    queue_raiser(ctx, &ops[0], 1, "the cause");
    queue_raiser(ctx, &ops[1], 2, "a consequence");
    check_reported(gpuctx_sync(ctx), 1, "the cause");
    CHECK_OK(gpuctx_sync(ctx));
}

static void a_result_wait_reports_it_in_place_of_the_value(void)
{
    gpuctx *ctx = test_current();
    raiser failing;
    publisher op;
    queue_raiser(ctx, &failing, 5, "division by zero");
    queue_publisher(ctx, &op, 1);
    uint64_t value = 7;
    check_reported(gpuctx_result_wait(ctx, op.result, &value, sizeof value), 5, "division by zero");
    CHECK_THAT(value, ==, 7);
    CHECK_STATUS(gpuctx_result_discard(ctx, op.result), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_sync(ctx));
}

static void an_op_that_raises_need_not_publish(void)
{
    gpuctx *ctx = test_current();
    uint64_t value = 0;
    raiser op;
    gpuctx_result result = new_result(ctx);
    queue_raiser(ctx, &op, 6, "gave up");
    check_reported(gpuctx_result_wait(ctx, result, &value, sizeof value), 6, "gave up");

    result = new_result(ctx);
    queue_raiser(ctx, &op, 7, "gave up again");
    test_stream_sync(test_exec(ctx));
    check_reported(gpuctx_result_poll(ctx, result, &value, sizeof value), 7, "gave up again");
}

static void each_context_has_its_own_slot(void)
{
    gpuctx *other = test_create(0);
    CHECK(errors_of(other) != errors_of(test_current()));
    CHECK_OK(gpuctx_raise(errors_of(other), 9, "elsewhere"));
    CHECK_OK(gpuctx_sync(test_current()));
    check_reported(gpuctx_sync(other), 9, "elsewhere");
    CHECK_OK(gpuctx_destroy(other));
}

static void a_long_message_is_cut(void)
{
    gpuctx *ctx = test_current();
    char message[1000] = {0};
    memset(message, 'x', sizeof message - 1);
    CHECK_OK(gpuctx_raise(errors_of(ctx), 1, message));
    message[GPUCTX_MAX_ERROR_MESSAGE] = '\0';
    check_reported(gpuctx_sync(ctx), 1, message);
    message[GPUCTX_MAX_ERROR_MESSAGE] = 'x';
    message[GPUCTX_MAX_ERROR_MESSAGE + 1] = '\0';
    CHECK(!strstr(gpuctx_last_error(), message));
}

static void describe(int code, char text[32])
{
    (void)snprintf(text, 32, "<raised by %d>", code);
}

static void raise_own_code(size_t index, void *slot)
{
    char text[32];
    describe((int)index + 1, text);
    CHECK_OK(gpuctx_raise(slot, (int)index + 1, text));
}

static void racing_errors_are_not_mixed(void)
{
    gpuctx *ctx = test_current();
    for (int round = 0; round < 20; round++) {
        test_run_threads(4, raise_own_code, errors_of(ctx));
        CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_KERNEL);
        char text[32];
        describe(gpuctx_last_code(), text);
        CHECK_MESSAGE(text);
    }
}

static void release_drops_it(void)
{
    gpuctx *ctx = test_current();
    raiser op;
    queue_raiser(ctx, &op, 1, "unread");
    CHECK_OK(gpuctx_release(ctx));
    errors_of(ctx);
    CHECK_OK(gpuctx_sync(ctx));
}

TEST_MAIN(TEST_CASE(the_next_sync_reports_it_once),
          TEST_CASE(a_context_with_no_stream_reports_it_too), TEST_CASE(the_first_error_stays),
          TEST_CASE(a_result_wait_reports_it_in_place_of_the_value),
          TEST_CASE(an_op_that_raises_need_not_publish), TEST_CASE(each_context_has_its_own_slot),
          TEST_CASE(a_long_message_is_cut), TEST_CASE(racing_errors_are_not_mixed),
          TEST_CASE(release_drops_it))
