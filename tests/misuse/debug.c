/* What option `debug` catches. */
#include "faults/scene.h"

#include <string.h>

enum { FREED_BYTE = 0xDD };

static gpuctx *debug_context(void)
{
    test_option("debug", "on");
    return test_current();
}

static void an_overrun_is_refused_at_free(void)
{
    gpuctx *ctx = debug_context();
    const size_t sizes[] = {1, 255, 256, 1000, 4096, GX_PAGE_BYTES - 1, GX_PAGE_BYTES};
    for (size_t i = 0; i < TEST_COUNT(sizes); i++) {
        char *block = test_malloc(ctx, sizes[i]);
        CHECK_OK(gpuctx_fill(ctx, block, 1, sizes[i]));
        CHECK_OK(gpuctx_free(ctx, block));

        /* The free must wait for the write, which is still queued. */
        block = test_malloc(ctx, sizes[i]);
        size_t live_bytes = test_stats(0).live_bytes;
        test_hold_for(test_exec(ctx), 3);
        test_fill(test_exec(ctx), block + sizes[i], 1, 1);
        CHECK_STATUS(gpuctx_free(ctx, block), GPUCTX_ERR_INVALID);
        CHECK_MESSAGE("guard bytes");
        CHECK_THAT(test_stats(0).live_bytes, ==, live_bytes);
        CHECK_OK(gpuctx_free(ctx, block));
    }
}

static void an_overrun_is_refused_by_the_other_frees(void)
{
    gpuctx *ctx = debug_context();
    gpuctx_stream stream = test_stream_create(0);
    void *block;
    REQUIRE_OK(gpuctx_malloc_async(stream, 100, &block));
    test_fill(stream, (char *)block + 100, 1, 1);
    CHECK_STATUS(gpuctx_free_async(stream, block), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_free_async(stream, block));
    test_stream_destroy(stream);

    REQUIRE_OK(gpuctx_host_alloc(ctx, 100, &block));
    ((char *)block)[100] = 1;
    CHECK_STATUS(gpuctx_host_free(ctx, block), GPUCTX_ERR_INVALID);
    CHECK_OK(gpuctx_host_free(ctx, block));
}

static void freed_memory_is_poisoned(void)
{
    gpuctx *ctx = debug_context();
    void *block = test_malloc(ctx, SCENE_BYTES);
    CHECK_OK(gpuctx_fill(ctx, block, 1, SCENE_BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK(test_all_bytes(test_exec(ctx), block, FREED_BYTE, SCENE_BYTES));
}

static void a_capture_stays_valid(void)
{
    static scene s;
    debug_context();
    scene_open(&s, 0, GRAPH);
    CHECK_OK(gpuctx_graph_launch(s.ctx, s.graph));
    scene_verify(&s);
    scene_close(&s, false);
}

static void check_ticket_is_watched(gpuctx *ctx, void *ticket)
{
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_fill(ctx, ticket, 1, 1));
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("ticket");
    CHECK_OK(gpuctx_fill(ctx, ticket, 0, 1));
    CHECK_OK(gpuctx_sync(ctx));
}

static void a_ticket_left_non_zero_fails_the_sync(void)
{
    gpuctx *ctx = debug_context();
    unsigned *tickets;
    void *reduction;
    REQUIRE_OK(gpuctx_tickets(ctx, 5, &tickets));
    check_ticket_is_watched(ctx, &tickets[4]);
    REQUIRE_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 0, &reduction));
    CHECK_OK(gpuctx_fill(ctx, reduction, 1, GPUCTX_REDUCTION_TICKET_OFFSET));
    check_ticket_is_watched(ctx, (char *)reduction + GPUCTX_REDUCTION_TICKET_OFFSET);
}

static void allocate(void *ctx)
{
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 16 << 20)));
}

static void two_threads_in_one_context_are_refused(void)
{
    debug_context();
    gpuctx *ctx = test_create(0);
    gpuctx_stream stream = test_exec(ctx);
    void *ptr, *warm = test_malloc(ctx, 256);
    CHECK_OK(gpuctx_scratch(ctx, GPUCTX_SCALAR, 0, &ptr));
    test_stall_call(ANY_ALLOCATION, 1);
    pthread_t thread = test_thread_start(allocate, ctx);
    CHECK(test_await_stall());
    CHECK_STATUS(gpuctx_exec_stream(ctx, &stream), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("thread");
    CHECK_STATUS(gpuctx_scratch(ctx, GPUCTX_SCALAR, 0, &ptr), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_malloc(ctx, 256, &ptr), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_free(ctx, warm), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_destroy(ctx), GPUCTX_ERR_STATE);
    test_end_stall();
    test_thread_join(thread);
    CHECK_OK(gpuctx_free(ctx, warm));
    CHECK_OK(gpuctx_destroy(ctx));
}

static void expect_refusal(void *ctx)
{
    int capturing = 0;
    CHECK_STATUS(gpuctx_is_capturing(ctx, &capturing), GPUCTX_ERR_STATE);
}

static void try_from_another_thread(void *ctx)
{
    test_thread_join(test_thread_start(expect_refusal, ctx));
}

/* This call has an entry of its own. It looks for a reset when its table is from before one. */
static void a_thread_inside_table_set_is_noticed(void)
{
    test_needs_host("a reset would disturb others who use the GPU");
    debug_context();
    gpuctx *ctx = test_create(0);
    gpuctx_table *table = NULL;
    REQUIRE_OK(gpuctx_table_create(ctx, 1, &table));
    test_reset_device(0);
    CHECK_OK(gpuctx_sync(ctx));
    uint64_t before = test_calls(CALL(context_id));
    CHECK_STATUS(gpuctx_table_set(ctx, table, "name", NULL, 0, 0), GPUCTX_ERR_DEVICE_LOST);
    test_before_call(CALL(context_id), test_calls(CALL(context_id)) - before,
                     try_from_another_thread, ctx);
    CHECK_STATUS(gpuctx_table_set(ctx, table, "name", NULL, 0, 0), GPUCTX_ERR_DEVICE_LOST);
    CHECK_OK(gpuctx_table_destroy(ctx, table));
    CHECK_OK(gpuctx_destroy(ctx));
}

static void use_after_destroy_is_refused(void)
{
    debug_context();
    gpuctx *dead = test_create(0);
    gpuctx_stream stream = test_exec(dead);
    void *ptr, *block = test_malloc(dead, 256);
    CHECK_OK(gpuctx_destroy(dead));
    gpuctx *next = test_create(0); /* must not bring the old handle back to life */
    CHECK_STATUS(gpuctx_exec_stream(dead, &stream), GPUCTX_ERR_INVALID);
    CHECK_MESSAGE("destroyed");
    CHECK_STATUS(gpuctx_scratch(dead, GPUCTX_SCALAR, 0, &ptr), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_malloc(dead, 256, &ptr), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_free(dead, block), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_bind(dead), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_wait(next, dead), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_destroy(dead), GPUCTX_ERR_INVALID);
    CHECK_THAT(gpuctx_device(dead), ==, -1);
    CHECK_OK(gpuctx_free(next, block));
    CHECK_OK(gpuctx_destroy(next));
}

static void leak_and_shut_down(void)
{
    void *pinned;
    test_malloc(test_current(), 3 << 20);
    CHECK_OK(gpuctx_host_alloc(test_current(), 5 << 20, &pinned));
    CHECK_OK(gpuctx_shutdown());
}

static void free_all_and_shut_down(void)
{
    static scene s;
    void *scratch;
    CHECK_OK(gpuctx_scratch(test_current(), GPUCTX_REDUCTION, 0, &scratch));
    scene_open(&s, 0, SCRATCH | BLOCK | PINNED | RESULT | GRAPH | CHILDREN | TABLE | BUFFER);
    scene_close(&s, false);
    CHECK_OK(gpuctx_shutdown());
}

static const char *output_of(void (*body)(void), const char *debug)
{
    static test_outcome outcome;
    test_setenv("GPUCTX_DEBUG", debug);
    test_subprocess(body, &outcome);
    CHECK_THAT(outcome.status, ==, 0);
    return outcome.output;
}

static void shutdown_reports_leaks(void)
{
    test_needs_host("the report does not depend on the backend");
    const char *report = output_of(leak_and_shut_down, "on");
    if (!strstr(report, "leak") || !strstr(report, "device 0") || !strstr(report, "pinned"))
        FAIL("the report is \"%s\"", report);
    if (*(report = output_of(free_all_and_shut_down, "on")))
        FAIL("nothing leaked, but the report is \"%s\"", report);
    if (*(report = output_of(leak_and_shut_down, "off")))
        FAIL("`debug` is off, but the report is \"%s\"", report);
}

TEST_MAIN(TEST_CASE(an_overrun_is_refused_at_free),
          TEST_CASE(an_overrun_is_refused_by_the_other_frees), TEST_CASE(freed_memory_is_poisoned),
          TEST_CASE(a_capture_stays_valid), TEST_CASE(a_ticket_left_non_zero_fails_the_sync),
          TEST_CASE(two_threads_in_one_context_are_refused),
          TEST_CASE(a_thread_inside_table_set_is_noticed), TEST_CASE(use_after_destroy_is_refused),
          TEST_CASE(shutdown_reports_leaks))
