/* What is held and what is launched at once, and launches that are refused. */
#include "common.h"

static gpuctx_status launch_changed(tally *t, void (*change)(gpuctx_launch *launch))
{
    const uint32_t a = 7;
    const gpuctx_argument arguments[] = {GPUCTX_ARGUMENT(t->word), GPUCTX_ARGUMENT(a)};
    gpuctx_launch launch = test_kernel(3);
    launch.arguments = arguments;
    launch.argument_count = TEST_COUNT(arguments);
    change(&launch);
    gpuctx_status status = test_op_launch(t->ctx, &launch);
    if (status == GPUCTX_OK)
        t->expected = test_folded(t->expected, 3, a);
    return status;
}

static void outside_a_burst_a_launch_is_plain(void)
{
    tally t = open_tally();
    gpuctx_op from_the_burst;
    REQUIRE_OK(gpuctx_op_begin(t.ctx, 0, 0, GPUCTX_OP_NO_STREAM, &from_the_burst));
    CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
    const uint32_t a = 1;
    const gpuctx_argument arguments[] = {GPUCTX_ARGUMENT(t.word), GPUCTX_ARGUMENT(a)};
    gpuctx_launch launch = test_kernel(0);
    launch.arguments = arguments;
    launch.argument_count = TEST_COUNT(arguments);
    CHECK_OK(gpuctx_op_launch(&from_the_burst, &launch));
    t.expected = test_folded(t.expected, 0, a);
    CHECK(arrives(&t));
    CHECK_OK(gpuctx_op_end(&from_the_burst, 0, NULL, 0));
    for (uint32_t i = 0; i < 3; i++)
        fold(&t, i % 2, i);
    CHECK(arrives(&t));
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    close_tally(&t);
}

static void only_the_outermost_end_hands_over(void)
{
    tally t = open_tally();
    const uint32_t before = t.expected;
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    fold(&t, 0, 5);
    CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
    test_sleep_ms(SETTLE_MS);
    CHECK_THAT(word_now(&t), ==, before);
    CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
    CHECK(arrives(&t));
    CHECK_STATUS(gpuctx_burst_end(t.ctx, GPUCTX_OK), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("no burst is open");
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    close_tally(&t);
}

static void an_end_gives_the_callers_failure_back(void)
{
    tally t = open_tally();
    fold(&t, 0, 5);
    CHECK_STATUS(gpuctx_burst_end(t.ctx, gpuctx_fail(GPUCTX_ERR_INVALID, 0, "mine")),
                 GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("mine");
    CHECK(arrives(&t));
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    close_tally(&t);
}

static void a_long_run_starts_by_itself(void)
{
    tally t = open_tally();
    const uint32_t before = t.expected;
    for (uint32_t i = 0; i < GX_LONGEST_CHAIN; i++)
        fold(&t, 0, i);
    for (double start = test_now_ms(); word_now(&t) == before;)
        REQUIRE(test_keep_waiting(start, TEST_PATIENCE_MS));
    close_tally(&t);
}

static void a_large_grid_starts_at_once(void)
{
    tally t = open_tally();
    void *block = test_malloc(t.ctx, 1);
    const size_t none = 0;
    const int byte = 0;
    const gpuctx_argument arguments[] = {GPUCTX_ARGUMENT(block), GPUCTX_ARGUMENT(byte),
                                         GPUCTX_ARGUMENT(none)};
    gpuctx_launch launch = test_kernel(TEST_SET);
    launch.arguments = arguments;
    launch.argument_count = TEST_COUNT(arguments);
    for (int i = 0; i < 2; i++)
        CHECK_OK(test_op_launch(t.ctx, &launch));
    CHECK(is_held(&t));
    launch.grid[0] = 1 << 14;
    CHECK_OK(test_op_launch(t.ctx, &launch));
    CHECK(!is_held(&t));
    CHECK_OK(gpuctx_free(t.ctx, block));
    close_tally(&t);
}

static void a_kernel_that_host_work_follows_is_not_kept_waiting(void)
{
    tally t = open_tally();
    gx_burst_patience_ns = 1000000;
    for (int i = 0; i < 2; i++) {
        fold(&t, 5, 1);
        test_sleep_ms(5);
        CHECK_OK(gpuctx_burst_flush(t.ctx));
    }
    be_patient();
    fold(&t, 4, 1);
    CHECK(is_held(&t));
    fold(&t, 5, 1);
    CHECK(!is_held(&t));
    for (int i = 0; i < 200; i++)
        fold(&t, 5, 1);
    CHECK_OK(gpuctx_burst_flush(t.ctx));
    fold(&t, 5, 1);
    CHECK(is_held(&t));
    close_tally(&t);
}

static void a_launch_that_has_waited_long_starts_with_the_next(void)
{
    tally t = open_tally();
    gx_burst_patience_ns = 1000000;
    fold(&t, 0, 1);
    test_sleep_ms(5);
    fold(&t, 1, 1);
    CHECK(!is_held(&t));
    close_tally(&t);
}

static void launches_that_keep_coming_alone_are_not_held(void)
{
    tally t = open_tally();
    for (int i = 0; i < 20; i++)
        step(&t, 1, 1);
    fold(&t, 0, 1);
    CHECK(!is_held(&t));
    step(&t, 2, 1);
    fold(&t, 0, 1);
    CHECK(is_held(&t));
    close_tally(&t);
}

static void add_attribute(gpuctx_launch *launch)
{
    static const uint64_t ignored[16]; /* CU_LAUNCH_ATTRIBUTE_IGNORE */
    launch->attributes = ignored;
    launch->attribute_count = 1;
}

static void add_shared_memory(gpuctx_launch *launch)
{
    launch->shared_bytes = 1024;
}

static void attributes_go_plainly_and_shared_memory_is_held(void)
{
    tally t = open_tally();
    for (int i = 0; i < 2; i++) {
        fold(&t, 0, 1);
        CHECK_OK(launch_changed(&t, add_attribute));
        CHECK(arrives(&t));
    }
    for (int i = 0; i < 2; i++)
        CHECK_OK(launch_changed(&t, add_shared_memory));
    CHECK(is_held(&t));
    close_tally(&t);
}

/* A new module may have put another kernel behind the handle. */
static void each_burst_asks_whether_a_kernel_has_a_cluster(void)
{
    tally t = open_tally();
    CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    test_fail_call(CALL(kernel_cluster), 1, GX_UNKNOWN, TEST_ONCE);
    fold(&t, 0, 1);
    CHECK(!is_held(&t));
    const uint64_t asked = test_calls(CALL(kernel_cluster));
    step(&t, 1, 1);
    step(&t, 1, 1);
    CHECK_THAT(test_calls(CALL(kernel_cluster)), ==, asked + 1);
    close_tally(&t);
}

static void too_many_threads(gpuctx_launch *launch)
{
    launch->block[0] = 2048;
}

static void too_much_shared_memory(gpuctx_launch *launch)
{
    launch->shared_bytes = (size_t)1 << 32;
}

static void no_blocks(gpuctx_launch *launch)
{
    launch->grid[0] = 0;
}

static void too_high_a_grid(gpuctx_launch *launch)
{
    launch->grid[2] = 1 << 16;
}

static void a_bad_shape_is_refused_at_once_by_name(void)
{
    void (*const changes[])(gpuctx_launch *) = {too_many_threads, too_much_shared_memory, no_blocks,
                                                too_high_a_grid};
    tally t = open_tally();
    for (size_t i = 0; i < TEST_COUNT(changes); i++) {
        fold(&t, 0, 1);
        CHECK_STATUS(launch_changed(&t, changes[i]), GPUCTX_ERR_CUDA);
        CHECK_MESSAGE("the launch of fold3");
        CHECK_THAT(gpuctx_last_code(), ==, GX_INVALID_VALUE);
    }
    close_tally(&t);
}

static gpuctx_status by_copy(gpuctx *ctx)
{
    char byte = 0;
    void *block = test_malloc(ctx, 1);
    gpuctx_status status = gpuctx_copy(ctx, &byte, block, 1);
    CHECK_OK(gpuctx_free(ctx, block));
    return status;
}

static gpuctx_status by_result(gpuctx *ctx)
{
    gpuctx_result result;
    REQUIRE_OK(gpuctx_result_create(ctx, &result));
    return gpuctx_result_wait(ctx, result, NULL, 0);
}

static gpuctx_status by_end(gpuctx *ctx)
{
    gpuctx_status status = gpuctx_burst_end(ctx, GPUCTX_OK);
    CHECK_OK(gpuctx_burst_begin(ctx));
    return status;
}

static gpuctx_status by_sync_after_a_failed_end(gpuctx *ctx)
{
    CHECK_STATUS(gpuctx_burst_end(ctx, GPUCTX_NOT_READY), GPUCTX_NOT_READY);
    CHECK_OK(gpuctx_burst_begin(ctx));
    return gpuctx_sync(ctx);
}

static gpuctx_status by_end_after_a_release(gpuctx *ctx)
{
    CHECK_OK(gpuctx_release(ctx));
    return by_end(ctx);
}

static void a_held_launch_that_is_refused_is_reported_once(void)
{
    gpuctx_status (*const ways[])(gpuctx *) = {
        gpuctx_burst_flush, gpuctx_sync, gpuctx_errors_poll,         by_copy,
        by_result,          by_end,      by_sync_after_a_failed_end, by_end_after_a_release};
    tally t = open_tally();
    for (unsigned i = 0; i < TEST_COUNT(ways); i++) {
        fold(&t, i, 1);
        CHECK_OK(test_op_fold(t.ctx, 12, t.word, 1));
        fold(&t, 1, 1);
        test_fail_call(CALL(launch), 2, GX_INVALID_VALUE, TEST_ONCE);
        CHECK_STATUS(ways[i](t.ctx), GPUCTX_ERR_CUDA);
        CHECK_MESSAGE("the launch of fold12");
        check_tally(&t);
    }
    close_tally(&t);
}

static void no_kernel(gpuctx_launch *launch)
{
    *launch = (gpuctx_launch){.grid = {1, 1, 1}, .block = {1, 1, 1}};
}

static void no_argument_list(gpuctx_launch *launch)
{
    launch->arguments = NULL;
}

static void too_many_arguments(gpuctx_launch *launch)
{
    launch->argument_count = GPUCTX_MAX_ARGUMENTS + 1;
}

static void an_empty_argument(gpuctx_launch *launch)
{
    static const gpuctx_argument empty[] = {{"", 1}, {"", 0}};
    launch->arguments = empty;
}

static void no_attribute_list(gpuctx_launch *launch)
{
    launch->attribute_count = 1;
}

static void bad_input_is_named(void)
{
    static const struct {
        void (*change)(gpuctx_launch *launch);
        const char *message;
    } cases[] = {{no_kernel, "set "},
                 {no_argument_list, "launch->arguments"},
                 {too_many_arguments, "at most 256"},
                 {an_empty_argument, "argument 1"},
                 {no_attribute_list, "launch->attributes"}};
    tally t = open_tally();
    for (size_t i = 0; i < TEST_COUNT(cases); i++) {
        CHECK_STATUS(launch_changed(&t, cases[i].change), GPUCTX_ERR_INVALID);
        CHECK_MESSAGE(cases[i].message);
    }
    close_tally(&t);
}

static void add_last_byte(void *const *arguments)
{
    uint32_t *word = *(uint32_t *const *)arguments[0];
    size_t bytes = *(const size_t *)arguments[1];
    *word = test_folded(*word, 0, ((const unsigned char *)arguments[2])[bytes - 1]);
}

static void arguments_of_any_size_are_copied(void)
{
    static const gpuctx_host_kernel kernel = {"add_last_byte", add_last_byte};
    static unsigned char value[32000];
    test_needs_host("one kernel takes arguments of many sizes");
    tally t = open_tally();
    test_random random = test_random_start(1);
    for (int i = 0; i < 500; i++) {
        size_t bytes = test_random_size(&random, 1, sizeof value);
        const gpuctx_argument arguments[] = {
            GPUCTX_ARGUMENT(t.word), GPUCTX_ARGUMENT(bytes), {value, bytes}};
        value[bytes - 1] = (unsigned char)i;
        CHECK_OK(test_op_launch(t.ctx, &(gpuctx_launch){.host = &kernel,
                                                        .grid = {1, 1, 1},
                                                        .block = {1, 1, 1},
                                                        .arguments = arguments,
                                                        .argument_count = TEST_COUNT(arguments)}));
        t.expected = test_folded(t.expected, 0, value[bytes - 1]--);
    }
    check_tally(&t);
    CHECK_THAT(counts().in_graphs, >, 0);
    close_tally(&t);
}

TEST_MAIN(TEST_CASE(outside_a_burst_a_launch_is_plain),
          TEST_CASE(only_the_outermost_end_hands_over),
          TEST_CASE(an_end_gives_the_callers_failure_back), TEST_CASE(a_long_run_starts_by_itself),
          TEST_CASE(a_large_grid_starts_at_once),
          TEST_CASE(launches_that_keep_coming_alone_are_not_held),
          TEST_CASE(a_kernel_that_host_work_follows_is_not_kept_waiting),
          TEST_CASE(a_launch_that_has_waited_long_starts_with_the_next),
          TEST_CASE(attributes_go_plainly_and_shared_memory_is_held),
          TEST_CASE(each_burst_asks_whether_a_kernel_has_a_cluster),
          TEST_CASE(a_bad_shape_is_refused_at_once_by_name),
          TEST_CASE(a_held_launch_that_is_refused_is_reported_once), TEST_CASE(bad_input_is_named),
          TEST_CASE(arguments_of_any_size_are_copied))
