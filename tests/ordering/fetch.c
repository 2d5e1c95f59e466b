/* Values that are fetched from device memory, and option `debug` on a second publication. */
#include "ordering/captures.h"

#include <stdlib.h>
#include <string.h>

static gpuctx_result fetch(gpuctx *ctx, const void *src, size_t bytes)
{
    gpuctx_result result;
    REQUIRE_OK(gpuctx_result_fetch(ctx, src, bytes, &result));
    return result;
}

static bool reads_as(gpuctx *ctx, gpuctx_result result, int byte, size_t bytes)
{
    unsigned char *value = calloc(bytes + 1, 1);
    REQUIRE(value);
    bool right = CHECK_OK(gpuctx_result_wait(ctx, result, value, bytes)) && value[bytes] == 0;
    for (size_t i = 0; i < bytes; i++)
        right &= value[i] == byte;
    free(value);
    return right;
}

static void values_of_any_size_arrive_with_no_sync(void)
{
    gpuctx *ctx = test_current();
    static const size_t sizes[] = {1, 4, 16, 17, 4096, 3 * GX_MIB + 1};
    char *block = test_malloc(ctx, 4 * GX_MIB);
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        const uint64_t syncs = test_calls(CALL(stream_sync));
        CHECK_OK(gpuctx_fill(ctx, block + 1, (int)i + 1, sizes[i]));
        CHECK(reads_as(ctx, fetch(ctx, block + 1, sizes[i]), (int)i + 1, sizes[i]));
        CHECK_THAT(test_calls(CALL(stream_sync)), ==, syncs);
    }
}

static void it_comes_after_earlier_work_and_before_later(void)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, 100);
    CHECK(reads_as(ctx, fetch(ctx, block, 100), 0, 0));
    test_hold *before = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_fill(ctx, block, 1, 100));
    gpuctx_result result = fetch(ctx, block, 100);
    CHECK_OK(gpuctx_fill(ctx, block, 2, 100));
    CHECK_OK(gpuctx_free(ctx, block));
    test_hold *after = test_hold_stream(test_exec(ctx));
    CHECK_STATUS(gpuctx_result_poll(ctx, result, NULL, 0), GPUCTX_NOT_READY);
    test_release(before);
    CHECK(reads_as(ctx, result, 1, 100));
    CHECK(test_is_held(after));
}

static void a_fetch_queues_one_thing_and_keeps_nothing(void)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, 4);
    CHECK_OK(gpuctx_fill(ctx, block, 3, 4));
    CHECK(reads_as(ctx, fetch(ctx, block, 4), 3, 4));
    const uint64_t copies = test_calls(CALL(copy));
    const uint64_t events = test_calls(CALL(event_create));
    for (int i = 0; i < 5; i++)
        CHECK(reads_as(ctx, fetch(ctx, block, 4), 3, 4));
    CHECK_THAT(test_calls(CALL(copy)), ==, copies + 5);
    CHECK_THAT(test_calls(CALL(signal)), ==, 0);
    CHECK_THAT(test_calls(CALL(event_create)), ==, events);
}

static void thousands_are_in_flight_and_none_leaks(void)
{
    enum { COUNT = 3000 };
    static gpuctx_result results[COUNT];
    test_option("event_cache", "0");
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, 40);
    for (int i = 0; i < COUNT; i++) {
        CHECK_OK(gpuctx_fill(ctx, block, i % 255 + 1, 40));
        results[i] = fetch(ctx, block, 40);
    }
    for (int i = COUNT; i-- > 0;) {
        if (i % 3 == 0)
            CHECK(reads_as(ctx, results[i], i % 255 + 1, 40));
        else if (i % 3 == 1)
            CHECK_OK(gpuctx_result_discard(ctx, results[i]));
    }
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
    CHECK_OK(gpuctx_trim(0, 0));
    CHECK_THAT(test_stats(0).events, ==, 0);
}

static void an_ops_end_waits_for_a_value_from_its_workspace(void)
{
    gpuctx_op op = begin_op(NULL, 64, 0, 0);
    char value[65];
    CHECK_OK(gpuctx_fill(op.ctx, op.workspace, 'x', 64));
    op.result = fetch(op.ctx, op.workspace, 64);
    CHECK_STATUS(gpuctx_result_wait(op.ctx, op.result, value, 65), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("64 bytes were fetched");
    CHECK_OK(gpuctx_op_end(&op, 0, value, 64));
    CHECK(value[0] == 'x' && value[63] == 'x');
}

GRAPH_CASE(a_captured_fetch_gives_each_replays_value)
{
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, 100);
    capture_begin(graph, ctx);
    gpuctx_result result = fetch(ctx, block, 100);
    capture_end(graph, ctx);
    for (int byte = 1; byte < 5; byte++) {
        CHECK_OK(gpuctx_fill(ctx, block, byte, 100));
        capture_replay(graph, ctx);
        if (byte != 2)
            CHECK(reads_as(ctx, result, byte, 100));
    }
    capture_destroy(graph);
}

static void debug_catches_a_second_publication_at_the_wait(void)
{
    test_option("debug", "on");
    gpuctx *ctx = test_current();
    publisher op;
    queue_publisher(ctx, &op, 1);
    CHECK_THAT(wait_value(ctx, op.result), ==, 1);
    queue_publisher(ctx, &op, 2);
    test_launch(test_exec(ctx), publish_value, &op);
    test_stream_sync(test_exec(ctx));
    CHECK_STATUS(gpuctx_result_wait(ctx, op.result, NULL, 0), GPUCTX_ERR_KERNEL);
    CHECK_MESSAGE("published twice");
    CHECK_OK(gpuctx_sync(ctx));
}

static void debug_catches_a_late_one_at_the_sync(void)
{
    test_option("debug", "on");
    gpuctx *ctx = test_current();
    publisher op;
    queue_publisher(ctx, &op, 1);
    test_hold *hold = test_hold_stream(test_exec(ctx));
    test_launch(test_exec(ctx), publish_value, &op);
    CHECK_THAT(wait_value(ctx, op.result), ==, 1);
    CHECK(new_result(ctx).slot != op.result.slot);
    test_release(hold);
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_KERNEL);
    CHECK_MESSAGE("published twice");
    CHECK_OK(gpuctx_sync(ctx));
}

GRAPH_CASE(debug_takes_replays_for_no_second_publication)
{
    test_option("debug", "on");
    gpuctx *ctx = test_current();
    publisher op;
    capture_begin(graph, ctx);
    queue_publisher(ctx, &op, 9);
    capture_end(graph, ctx);
    for (int replay = 0; replay < 6; replay++) {
        capture_replay(graph, ctx);
        if (replay % 3)
            CHECK_THAT(wait_value(ctx, op.result), ==, 9);
    }
    capture_destroy(graph);
}

static void a_childs_second_publication_is_not_the_next_users(void)
{
    test_option("debug", "on");
    gpuctx *ctx = test_current();
    gpuctx *child = NULL;
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    gpuctx_result result = new_result(child);
    CHECK_OK(gpuctx_publish(result, "a", 1));
    CHECK_OK(gpuctx_publish(result, "b", 1));
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_KERNEL);
    REQUIRE_OK(gpuctx_fork(ctx, 1, &child));
    CHECK_OK(gpuctx_sync(child));
    CHECK_OK(gpuctx_join(ctx, 1, &child, GPUCTX_JOIN_RELEASE));
}

static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(values_of_any_size_arrive_with_no_sync),
                   TEST_CASE(it_comes_after_earlier_work_and_before_later),
                   TEST_CASE(a_fetch_queues_one_thing_and_keeps_nothing),
                   TEST_CASE(thousands_are_in_flight_and_none_leaks),
                   TEST_CASE(an_ops_end_waits_for_a_value_from_its_workspace),
                   BOTH_CASES(a_captured_fetch_gives_each_replays_value),
                   TEST_CASE(debug_catches_a_second_publication_at_the_wait),
                   TEST_CASE(debug_catches_a_late_one_at_the_sync),
                   BOTH_CASES(debug_takes_replays_for_no_second_publication),
                   TEST_CASE(a_childs_second_publication_is_not_the_next_users))
