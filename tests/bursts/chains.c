/* The kept graphs: when they are made, what is patched, and how many there are. */
#include "common.h"

#include <stdlib.h>

static void a_step_that_repeats_is_one_graph_launch(void)
{
    tally t = open_tally();
    step(&t, 4, 1);
    CHECK_THAT(test_live(TEST_EXECS), ==, 0);
    const uint64_t launches = test_calls(CALL(launch));
    for (int i = 0; i < 10; i++)
        step(&t, 4, 1);
    CHECK_THAT(test_calls(CALL(launch)), ==, launches);
    CHECK_THAT(test_calls(CALL(graph_launch)), ==, 10);
    CHECK_THAT(test_calls(CALL(exec_set_launch)), ==, 0);
    CHECK_THAT(test_live(TEST_EXECS), ==, 1);
    close_tally(&t);
}

static void only_what_changes_is_patched_also_behind_queued_launches(void)
{
    tally t = open_tally();
    step(&t, 3, 0);
    step(&t, 3, 0);
    test_hold *hold = test_hold_stream(test_exec(t.ctx));
    for (uint32_t i = 1; i <= 10; i++) {
        fold(&t, 0, 0);
        fold(&t, 1, i);
        fold(&t, 2, 0);
        CHECK_OK(gpuctx_burst_flush(t.ctx));
    }
    CHECK_THAT(test_calls(CALL(exec_set_launch)), ==, 10);
    test_release(hold);
    close_tally(&t);
}

/* By then the same handle may be another kernel's. */
static void the_next_burst_patches_every_node_once(void)
{
    tally t = open_tally();
    step(&t, 3, 0);
    step(&t, 3, 0);
    CHECK_OK(gpuctx_burst_end(t.ctx, GPUCTX_OK));
    CHECK_OK(gpuctx_burst_begin(t.ctx));
    step(&t, 3, 0);
    step(&t, 3, 0);
    CHECK_THAT(test_calls(CALL(exec_set_launch)), ==, 3);
    CHECK_THAT(test_calls(CALL(graph_instantiate)), ==, 1);
    close_tally(&t);
}

static void run_at_random(tally *t, test_random *random, int steps, size_t least, size_t most)
{
    for (int i = 0; i < steps; i++) {
        for (size_t left = least + test_random_below(random, most - least + 1); left > 0; left--)
            fold(t, (unsigned)test_random_below(random, TEST_FOLDS),
                 (uint32_t)test_random_below(random, 2));
        CHECK_OK(gpuctx_burst_flush(t->ctx));
    }
    check_tally(t);
}

static void kernels_in_any_order_share_a_graph(void)
{
    tally t = open_tally();
    test_random random = test_random_start(1);
    run_at_random(&t, &random, 50, GX_LONGEST_CHAIN, GX_LONGEST_CHAIN);
    CHECK_THAT(counts().in_graphs, >=, 50 * GX_LONGEST_CHAIN * 2 / 3);
    CHECK_THAT(counts().graphs, <=, 8);
    close_tally(&t);
}

static void few_kernels_share_one_only_in_a_crowd(void)
{
    tally t = open_tally();
    gpuctx *others[] = {test_create(0), test_create(0)};
    test_random random = test_random_start(2);
    run_at_random(&t, &random, 10, 4, 4);
    CHECK_THAT(counts().in_graphs, ==, 0);
    for (size_t i = 0; i < TEST_COUNT(others); i++)
        CHECK_OK(gpuctx_burst_begin(others[i]));
    run_at_random(&t, &random, 11, 4, 4);
    CHECK_THAT(counts().in_graphs, ==, 0);
    run_at_random(&t, &random, 9, 4, 4);
    CHECK_THAT(counts().in_graphs, ==, 9 * 4);
    for (size_t i = 0; i < TEST_COUNT(others); i++)
        CHECK_OK(gpuctx_destroy(others[i]));
    CHECK_THAT(gx_crowds[0].bursts, ==, 1);
    close_tally(&t);
}

static void graphs_are_bounded_in_number_and_in_rate(void)
{
    enum { STEPS = 2000, LENGTH = 4 };
    tally t = open_tally();
    for (unsigned i = 0; i < STEPS; i++) {
        for (unsigned k = 0; k < LENGTH; k++)
            fold(&t, (i / 2 >> 4 * k) % TEST_FOLDS, i);
        CHECK_OK(gpuctx_burst_flush(t.ctx));
    }
    CHECK_THAT(test_live(TEST_EXECS), ==, GX_CHAINS);
    CHECK_THAT(test_live(TEST_GRAPHS), ==, GX_CHAINS);
    CHECK_THAT(test_calls(CALL(graph_instantiate)), >, 64);
    CHECK_THAT(test_calls(CALL(graph_instantiate)), <=, 64 + STEPS * LENGTH / 1000);
    close_tally(&t);
}

static void they_show_in_the_report(void)
{
    tally t = open_tally();
    char *text = NULL;
    for (int i = 0; i < 3; i++)
        step(&t, 4, 1);
    REQUIRE_OK(gpuctx_report(GPUCTX_TEXT, &text));
    CHECK(strstr(text, "bursts: 1 graphs kept; 8 launches through them, 22 plain"));
    free(text);
    REQUIRE_OK(gpuctx_report(GPUCTX_JSON, &text));
    CHECK(strstr(text, "\"bursts\": {\"graphs\": 1, \"graph_launches\": 8, \"plain_launches\": 22, "
                       "\"resident_ops\": 0}"));
    free(text);
    close_tally(&t);
}

static void they_stay_with_the_stream_and_end_with_it(void)
{
    for (int context = 0; context < 3; context++) {
        tally t = open_tally();
        step(&t, 4, 1);
        step(&t, 4, 1);
        close_tally(&t);
    }
    CHECK_THAT(test_calls(CALL(graph_launch)), >=, 5);
    CHECK_THAT(test_calls(CALL(graph_instantiate)), ==, counts().graphs);
    tally t = open_tally();
    test_option("stream_cache", "0");
    close_tally(&t);
    CHECK_THAT(test_live(TEST_EXECS) + test_live(TEST_GRAPHS), ==, 0);
}

static void any_failure_of_a_graph_falls_back_to_plain_launches(void)
{
    const int calls[] = {CALL(graph_create), CALL(graph_add_launch), CALL(graph_instantiate),
                         CALL(exec_set_launch), CALL(graph_launch)};
    for (size_t i = 0; i < 2 * TEST_COUNT(calls); i++) {
        tally t = open_tally();
        test_fail_call(calls[i / 2], calls[i / 2] == CALL(exec_set_launch) ? 2 : 1,
                       GX_OUT_OF_MEMORY, i % 2 ? TEST_FOR_GOOD : TEST_ONCE);
        for (uint32_t k = 0; k < 8; k++)
            step(&t, 4, k % 2);
        CHECK(test_stop_failing_calls());
        close_tally(&t);
        CHECK_OK(gpuctx_shutdown());
    }
}

static void so_does_a_host_that_is_out_of_memory(void)
{
    test_needs_host("the driver's own allocations cannot be spared");
    test_spare_backend_mallocs();
    for (uint64_t nth = 1;; nth++) {
        tally t = open_tally();
        CHECK_OK(
            gpuctx_adopt_stream(t.ctx, GPUCTX_EXEC, test_stream_create(0), GPUCTX_OWNED, NULL));
        gpuctx_op op;
        REQUIRE_OK(gpuctx_op_begin(t.ctx, 0, 0, 0, &op));
        REQUIRE_OK(gpuctx_op_end(&op, 0, NULL, 0));
        test_fail_malloc(nth, nth % 2 ? TEST_FOR_GOOD : TEST_ONCE);
        for (uint32_t k = 0; k < 6; k++)
            step(&t, 4, k / 2);
        bool failed = test_stop_failing_mallocs();
        close_tally(&t);
        if (!failed) {
            CHECK_THAT(nth, >, 5);
            return;
        }
    }
}

static void a_full_card_loses_no_launch(void)
{
    enum { MOST_BUFFERS = 4096 };
    static void *buffers[MOST_BUFFERS];
    test_option("host_device_size", "256M");
    tally t = open_tally();
    test_random random = test_random_start(3);
    size_t count = 0;
    for (size_t bytes = 64 * GX_GIB; bytes >= 4 * GX_KIB; bytes /= 2)
        while (count < MOST_BUFFERS && (buffers[count] = test_device_buffer_try(0, bytes)))
            count++;
    CHECK_THAT(count, <, MOST_BUFFERS);
    run_at_random(&t, &random, 500, 2, 12);
    while (count)
        test_buffer_destroy(buffers[--count]);
    close_tally(&t);
}

static void a_sealed_device_gets_no_new_graph(void)
{
    tally t = open_tally();
    step(&t, 3, 1);
    step(&t, 3, 1);
    CHECK_OK(gpuctx_set_sealed(0, 1));
    for (unsigned i = 0; i < 8; i++)
        step(&t, 3 + i % 2, 1);
    CHECK_THAT(test_calls(CALL(graph_instantiate)), ==, 1);
    CHECK_THAT(test_calls(CALL(graph_launch)), ==, 5);
    CHECK_OK(gpuctx_set_sealed(0, 0));
    close_tally(&t);
}

static void run_on_thread(size_t index, void *tallies)
{
    test_random random = test_random_start(index);
    run_at_random((tally *)tallies + index, &random, 100, 30, 35);
}

static void sixteen_threads_keep_their_own_order(void)
{
    tally all[16];
    for (size_t i = 0; i < TEST_COUNT(all); i++)
        all[i] = open_tally();
    test_run_threads(TEST_COUNT(all), run_on_thread, all);
    CHECK_THAT(counts().in_graphs, >, counts().plain);
    for (size_t i = 0; i < TEST_COUNT(all); i++)
        close_tally(&all[i]);
}

static void contexts_past_the_table_launch_plainly(void)
{
    static tally all[1500];
    test_needs_host("it takes so many streams");
    size_t holding = 0;
    for (size_t i = 0; i < TEST_COUNT(all); i++) {
        all[i] = open_tally();
        fold(&all[i], 0, (uint32_t)i);
        holding += is_held(&all[i]);
    }
    CHECK_THAT(holding, >, 900);
    CHECK_THAT(holding, <, TEST_COUNT(all));
    for (size_t i = 0; i < TEST_COUNT(all); i++)
        check_tally(&all[i]);
    for (size_t i = 0; i < TEST_COUNT(all); i++)
        close_tally(&all[i]);
}

TEST_MAIN(TEST_CASE(a_step_that_repeats_is_one_graph_launch),
          TEST_CASE(only_what_changes_is_patched_also_behind_queued_launches),
          TEST_CASE(the_next_burst_patches_every_node_once),
          TEST_CASE(kernels_in_any_order_share_a_graph),
          TEST_CASE(few_kernels_share_one_only_in_a_crowd),
          TEST_CASE(graphs_are_bounded_in_number_and_in_rate), TEST_CASE(they_show_in_the_report),
          TEST_CASE(they_stay_with_the_stream_and_end_with_it),
          TEST_CASE(any_failure_of_a_graph_falls_back_to_plain_launches),
          TEST_CASE(so_does_a_host_that_is_out_of_memory), TEST_CASE(a_full_card_loses_no_launch),
          TEST_CASE(a_sealed_device_gets_no_new_graph),
          TEST_CASE(sixteen_threads_keep_their_own_order),
          TEST_CASE(contexts_past_the_table_launch_plainly))
