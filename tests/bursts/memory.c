/* No block that a held launch uses reaches another stream before that launch has run. */
#include "common.h"

typedef struct late {
    tally t;
    void *block;
    test_hold *hold;
} late;

/* The whole pool, with a write that is held in the burst and then waits on the stream. */
static late hold_a_late_write(bool plain_captures, double hold_ms)
{
    confine_pool(POOL);
    late made = {.t = open_tally()};
    if (plain_captures)
        show_a_plain_capture(made.t.ctx);
    made.block = test_malloc(made.t.ctx, POOL);
    CHECK_OK(test_op_set(made.t.ctx, made.block, 0, POOL));
    CHECK_OK(gpuctx_sync(made.t.ctx));
    gpuctx_stream stream = test_exec(made.t.ctx);
    made.hold = hold_ms ? test_hold_for(stream, hold_ms) : test_hold_stream(stream);
    CHECK_OK(test_op_set(made.t.ctx, made.block, LATE, POOL));
    fold(&made.t, 0, 1);
    CHECK(is_held(&made.t));
    return made;
}

static void freed_by_its_own_context(void)
{
    late l = hold_a_late_write(false, 0);
    CHECK_OK(gpuctx_free(l.t.ctx, l.block));
    check_next_owner_waits(&l.hold, 1);
    CHECK(arrives(&l.t));
    close_tally(&l.t);
}

static void free_on_current(void *block)
{
    CHECK_OK(gpuctx_free(test_current(), block));
}

static void freed_by_another_thread(void)
{
    late l = hold_a_late_write(false, 0);
    test_thread_join(test_thread_start(free_on_current, l.block));
    check_next_owner_waits(&l.hold, 1);
    CHECK(arrives(&l.t));
    close_tally(&l.t);
}

static void freed_on_no_stream(void)
{
    late l = hold_a_late_write(false, 0);
    CHECK_OK(gpuctx_free_anywhere(l.block));
    make_a_call(l.t.ctx);
    check_next_owner_waits(&l.hold, 1);
    CHECK(arrives(&l.t));
    close_tally(&l.t);
}

static void trim_all(void *unused)
{
    (void)unused;
    CHECK_OK(gpuctx_trim(0, 0));
}

static void trimmed_by_another_thread(void)
{
    late l = hold_a_late_write(false, SETTLE_MS);
    CHECK_OK(gpuctx_free(l.t.ctx, l.block));
    test_thread_join(test_thread_start(trim_all, NULL));
    CHECK(arrives(&l.t));
    trim_all(NULL);
    CHECK_THAT(test_stats(0).held_bytes, ==, 0);
    close_tally(&l.t);
}

/* Nobody else may fence such a stream, so the device is waited for. */
static void freed_on_a_stream_with_plain_captures(void)
{
    late l = hold_a_late_write(true, SETTLE_MS);
    CHECK_OK(gpuctx_free(l.t.ctx, l.block));
    REQUIRE(is_held(&l.t));
    void *block = test_malloc(test_current(), POOL);
    CHECK_THAT(word_now(&l.t), ==, l.t.expected);
    CHECK_OK(gpuctx_free(test_current(), block));
    close_tally(&l.t);
}

static void freed_by_a_framework_that_names_no_stream(void)
{
    tally t = open_tally();
    void *block = NULL;
    REQUIRE_OK(gpuctx_adapter_malloc(0, POOL, &block));
    for (int i = 0; i < 2; i++)
        CHECK_OK(test_op_set(t.ctx, block, LATE, POOL));
    fold(&t, 0, 1);
    CHECK_OK(gpuctx_adapter_free(0, block));
    CHECK_THAT(word_now(&t), ==, t.expected);
    close_tally(&t);
}

static void a_sleeping_threads_memory_still_ages(void)
{
    if (!on_pages())
        test_skip("slabs do not age");
    test_option("idle_age", "5 ms");
    tally t = open_tally();
    void *block = test_malloc(t.ctx, 8 * POOL);
    for (int i = 0; i < 2; i++)
        CHECK_OK(test_op_set(t.ctx, block, LATE, POOL));
    fold(&t, 0, 1);
    CHECK_OK(gpuctx_free(t.ctx, block));
    for (double start = test_now_ms(); test_stats(0).held_bytes > POOL;)
        REQUIRE(test_keep_waiting(start, TEST_PATIENCE_MS));
    CHECK_THAT(word_now(&t), ==, t.expected);
    close_tally(&t);
}

static void a_pinned_block_waits_too(void)
{
    test_option("pinned_limit", "%zu", POOL);
    tally t = open_tally();
    char *block = pinned_block(t.ctx, POOL);
    for (int i = 0; i < 2; i++)
        CHECK_OK(test_op_set(t.ctx, block, LATE, 1));
    fold(&t, 0, 1);
    CHECK_OK(gpuctx_host_free(t.ctx, block));
    block = pinned_block(test_current(), POOL);
    CHECK_THAT(word_now(&t), ==, t.expected);
    CHECK_OK(gpuctx_host_free(test_current(), block));
    close_tally(&t);
}

ON_BOTH_BACKINGS(TEST_CASE(freed_by_its_own_context), TEST_CASE(freed_by_another_thread),
                 TEST_CASE(freed_on_no_stream), TEST_CASE(trimmed_by_another_thread),
                 TEST_CASE(freed_on_a_stream_with_plain_captures),
                 TEST_CASE(freed_by_a_framework_that_names_no_stream),
                 TEST_CASE(a_sleeping_threads_memory_still_ages),
                 TEST_CASE(a_pinned_block_waits_too))
