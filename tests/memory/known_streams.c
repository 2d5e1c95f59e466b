/* gpuctx_malloc_async on streams that are known to stay alive. */
#include "late_write.h"

#include "stores/seats.h"

static gpuctx_stream declared_stream(void)
{
    gpuctx_stream stream = test_stream_create(0);
    REQUIRE_OK(gpuctx_stream_declare(stream));
    return stream;
}

static void retract_and_destroy(gpuctx_stream stream)
{
    CHECK_OK(gpuctx_stream_retract(stream));
    test_stream_destroy(stream);
}

static uint64_t records_of_a_warm_loop(gpuctx_stream stream)
{
    uint64_t before = 0;
    for (int round = -2; round < 10; round++) {
        before = round ? before : test_calls(CALL(event_record));
        CHECK_OK(gpuctx_free_async(stream, block_on(stream, round % 2 ? 4096 : GX_MIB)));
    }
    return test_calls(CALL(event_record)) - before;
}

static void a_known_stream_costs_no_event(void)
{
    gpuctx *ctx = test_current();
    gpuctx_stream foreign = test_stream_create(0);
    CHECK_THAT(records_of_a_warm_loop(NULL), ==, 0);
    CHECK_THAT(records_of_a_warm_loop(test_exec(ctx)), ==, 0);
    CHECK_THAT(records_of_a_warm_loop(test_special(ctx)), ==, 0);
    CHECK_THAT(records_of_a_warm_loop(foreign), ==, 10);

    for (int declarations = 0; declarations < 2; declarations++)
        CHECK_OK(gpuctx_stream_declare(foreign));
    for (int declarations = 2; declarations > 0; declarations--) {
        CHECK_THAT(records_of_a_warm_loop(foreign), ==, 0);
        CHECK_OK(gpuctx_stream_retract(foreign));
    }
    CHECK_THAT(records_of_a_warm_loop(foreign), ==, 10);
    CHECK_STATUS(gpuctx_stream_retract(foreign), GPUCTX_ERR_NOT_FOUND);
    CHECK_MESSAGE("not been declared");

    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, foreign, GPUCTX_BORROWED, NULL));
    CHECK_THAT(records_of_a_warm_loop(foreign), ==, 0);
    CHECK_STATUS(gpuctx_stream_retract(foreign), GPUCTX_ERR_NOT_FOUND);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(records_of_a_warm_loop(foreign), ==, 10);
    test_stream_destroy(foreign);
}

static test_hold *free_behind_a_hold(gpuctx_stream stream)
{
    CHECK_OK(gpuctx_free_async(stream, block_on(stream, POOL)));
    void *block = block_on(stream, POOL);
    test_hold *hold = write_late(stream, block, POOL);
    CHECK_OK(gpuctx_free_async(stream, block));
    return hold;
}

static void a_retracted_stream_may_go_at_once(void)
{
    confine_pool(POOL);
    gpuctx_stream stream = declared_stream();
    test_hold *hold = free_behind_a_hold(stream);
    retract_and_destroy(stream);
    check_next_owner_waits(&hold, 1);
}

static void a_stream_that_a_context_has_replaced_may_go_at_once(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    gpuctx_stream streams[] = {test_stream_create(0), test_stream_create(0)};
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, streams[0], GPUCTX_BORROWED, NULL));
    test_hold *hold = free_behind_a_hold(streams[0]);
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, streams[1], GPUCTX_BORROWED, NULL));
    test_stream_destroy(streams[0]);
    check_next_owner_waits(&hold, 1);
    CHECK_OK(gpuctx_release(ctx));
    test_stream_destroy(streams[1]);
}

typedef struct visit {
    gpuctx_stream stream;
    test_hold *hold;
} visit;

static void free_and_exit(void *arg)
{
    visit *self = arg;
    test_use_device(0);
    self->hold = free_behind_a_hold(self->stream);
}

static void a_thread_may_exit_with_work_queued(void)
{
    confine_pool(POOL);
    visit visits[] = {{.stream = NULL}, {.stream = declared_stream()}};
    for (size_t i = 0; i < TEST_COUNT(visits); i++) {
        test_thread_join(test_thread_start(free_and_exit, &visits[i]));
        check_next_owner_waits(&visits[i].hold, 1);
    }
    retract_and_destroy(visits[1].stream);
}

static void a_capturing_stream_cannot_be_retracted(void)
{
    gpuctx_stream stream = declared_stream();
    void *cached = block_on(stream, 4096);
    CHECK_OK(gpuctx_free_async(stream, cached));
    test_capture_begin(stream, GX_MODE_GLOBAL);
    CHECK(block_on(stream, 4096) != cached);
    CHECK_STATUS(gpuctx_stream_retract(stream), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("capturing");
    CHECK_THAT(test_capture_end(stream, NULL), ==, GX_SUCCESS);
    retract_and_destroy(stream);
}

static void a_graph_gets_what_its_stream_has_cached(void)
{
    confine_pool(POOL);
    gpuctx *ctx = test_current();
    CHECK_OK(gpuctx_free_async(test_exec(ctx), block_on(test_exec(ctx), POOL)));
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    CHECK_OK(gpuctx_malloc_async(test_exec(ctx), POOL, &(void *){NULL}));
    CHECK_OK(gpuctx_graph_end(ctx, NULL));
}

static void the_first_free_on_stream_zero_waits_for_earlier_work(void)
{
    confine_pool(POOL);
    void *block = test_malloc(test_current(), POOL);
    test_hold *hold = write_late(NULL, block, POOL);
    CHECK_OK(gpuctx_free_async(NULL, block));
    check_next_owner_waits(&hold, 1);
}

static void a_cache_that_cannot_be_fenced_fails_nobody(void)
{
    warm_up();
    CHECK_OK(gpuctx_free_async(NULL, block_on(NULL, 2 * POOL)));
    test_fail_call(CALL(event_record), 1, GX_OUT_OF_MEMORY, TEST_FOR_GOOD);
    CHECK_OK(gpuctx_malloc(test_current(), 2 * POOL, &(void *){NULL}));
    CHECK_OK(gpuctx_malloc_async(NULL, 2 * POOL, &(void *){NULL}));
    CHECK(test_stop_failing_calls());
}

static void stream_zero_follows_the_current_device(void)
{
    test_needs_devices(2);
    for (int round = 0; round < 6; round++) {
        test_use_device(round % 2);
        void *block = block_on(round < 3 ? NULL : GX_STREAM_PER_THREAD, 4096);
        CHECK_THAT(test_stats(round % 2).live_bytes, ==, 4096);
        CHECK_OK(gpuctx_free_async(round < 3 ? NULL : GX_STREAM_PER_THREAD, block));
    }
}

static void a_reset_ends_the_cache_of_stream_zero(void)
{
    test_needs_host("it resets the device");
    CHECK_THAT(records_of_a_warm_loop(NULL), ==, 0);
    test_reset_device(0);
    test_use_device(0);
    void *block = block_on(NULL, 4096);
    CHECK_THAT(test_stats(0).live_bytes, ==, 4096);
    test_fill(NULL, block, 1, 4096);
    CHECK_THAT(records_of_a_warm_loop(NULL), ==, 0);
}

static void retract_on_another_thread(void *stream)
{
    test_thread_join(test_thread_start(retract_stream, stream));
}

static void a_retraction_may_come_in_the_middle_of_a_free(void)
{
    confine_pool(POOL);
    gpuctx_stream stream = declared_stream();
    void *block = block_on(stream, POOL);
    test_hold *hold = write_late(stream, block, POOL);
    test_before_call(CALL(capture_status), 1, retract_on_another_thread, stream);
    CHECK_OK(gpuctx_free_async(stream, block));
    test_stream_destroy(stream);
    check_next_owner_waits(&hold, 1);
}

typedef struct race {
    gpuctx_stream stream;
    test_signal done;
} race;

static void churn_or_redeclare(size_t index, void *arg)
{
    race *shared = arg;
    for (int round = 0; index && round < 3000; round++)
        CHECK_OK(gpuctx_free_async(shared->stream, block_on(shared->stream, 4096U << round % 10)));
    if (index)
        test_raise(&shared->done);
    while (!index && test_raised(&shared->done) < 3) {
        CHECK_OK(gpuctx_stream_declare(shared->stream));
        test_sleep_ms(0.05);
        CHECK_OK(gpuctx_stream_retract(shared->stream));
    }
}

static void a_retraction_may_overlap_other_threads_calls(void)
{
    race shared = {.stream = test_stream_create(0)};
    test_run_threads(4, churn_or_redeclare, &shared);
    test_stream_sync(shared.stream);
    test_stream_destroy(shared.stream);
    check_pool_empties(0);
}

static void a_context_and_its_stream_share_large_blocks(void)
{
    warm_up();
    gpuctx *ctx = test_current();
    test_hold *hold = test_hold_stream(test_exec(ctx));
    for (int round = 0; round < 4; round++) {
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, GX_GIB)));
        CHECK_OK(gpuctx_free_async(test_exec(ctx), block_on(test_exec(ctx), GX_GIB)));
    }
    CHECK_THAT(test_stats(0).held_peak, ==, GX_GIB);
    test_release(hold);
}

enum { LAYERS = 60, STEPS = 6 };

typedef struct training {
    void *activations[LAYERS];
    test_signal forward_done, backward_done;
} training;

static size_t activation_bytes(size_t layer)
{
    return (3 + layer % 7 * 4) * GX_MIB;
}

static void forward_or_backward(size_t backward, void *arg)
{
    training *run = arg;
    test_use_device(0);
    for (unsigned step = 0; step < STEPS; step++) {
        test_await(backward ? &run->forward_done : &run->backward_done, step + (backward > 0));
        for (size_t i = 0; i < LAYERS; i++)
            if (backward)
                CHECK_OK(gpuctx_free_async(NULL, run->activations[LAYERS - 1 - i]));
            else
                run->activations[i] = block_on(NULL, activation_bytes(i));
        test_raise(backward ? &run->backward_done : &run->forward_done);
    }
}

/* As PyTorch's do, with the device far behind. */
static void threads_that_take_turns_on_a_stream_hold_what_one_would(void)
{
    warm_up();
    CHECK_OK(gpuctx_free_async(NULL, block_on(NULL, GX_MIB)));
    test_hold *hold = test_hold_stream(GX_STREAM_LEGACY);
    uint64_t records = test_calls(CALL(event_record));
    test_run_threads(2, forward_or_backward, &(training){0});
    CHECK_THAT(test_stats(0).held_peak, <=, test_stats(0).live_peak + GX_PAGE_BYTES);
    CHECK_THAT(test_calls(CALL(event_record)), ==, records);
    test_release(hold);
}

static void small_blocks_do_not_come_between_the_large_ones(void)
{
    warm_up();
    uintptr_t lowest = UINTPTR_MAX;
    uintptr_t highest = 0;
    for (int i = 0; i < 16; i++) {
        block_on(NULL, 32 * GX_MIB);
        uintptr_t small = (uintptr_t)block_on(NULL, 64 * GX_KIB);
        lowest = gx_min(lowest, small);
        highest = gx_max(highest, small);
    }
    CHECK_THAT(highest - lowest, <, GX_PAGE_BYTES);
}

enum { CROWD = 100 };

/* In turn: a thread that comes during another's growth does not wait for it. */
static void keep_a_small_block(size_t index, void *allocated)
{
    test_await(allocated, (unsigned)index);
    block_on(NULL, 256);
    test_raise(allocated);
    test_await(allocated, CROWD);
}

static void a_crowd_of_threads_does_not_take_a_page_each(void)
{
    warm_up();
    block_on(NULL, 32 * GX_MIB);
    test_run_threads(CROWD, keep_a_small_block, &(test_signal){0});
    CHECK_THAT(test_stats(0).held_peak, <, CROWD * GX_PAGE_BYTES / 2);
}

typedef struct rival {
    gx_lock *lock;
    test_signal *locked;
} rival;

static void keep_locked_a_while(void *arg)
{
    const rival *self = arg;
    gx_lock_take(self->lock);
    test_raise(self->locked);
    test_sleep_ms(SETTLE_MS);
    gx_lock_drop(self->lock);
}

static void a_thread_that_keeps_waiting_for_the_common_cache_goes_alone(void)
{
    warm_up();
    void *block = block_on(NULL, POOL);
    gx_cache *own = gx_seat_last(GX_STREAM_LEGACY)->cache;
    REQUIRE(own->large != NULL);
    for (double start = test_now_ms(); own->large && test_keep_waiting(start, TEST_PATIENCE_MS);) {
        own->contention = UINT16_MAX;
        test_signal locked = {0};
        rival other = {&own->common->store.turns, &locked};
        pthread_t thread = test_thread_start(keep_locked_a_while, &other);
        test_await(&locked, 1);
        CHECK_OK(gpuctx_free_async(NULL, block));
        test_thread_join(thread);
        block = own->large ? block_on(NULL, POOL) : NULL;
    }
    CHECK_THAT(records_of_a_warm_loop(NULL), ==, 0);
    CHECK(!own->large);
}

TEST_MAIN(TEST_CASE(a_known_stream_costs_no_event), TEST_CASE(a_retracted_stream_may_go_at_once),
          TEST_CASE(a_stream_that_a_context_has_replaced_may_go_at_once),
          TEST_CASE(a_thread_may_exit_with_work_queued),
          TEST_CASE(a_capturing_stream_cannot_be_retracted),
          TEST_CASE(a_graph_gets_what_its_stream_has_cached),
          TEST_CASE(the_first_free_on_stream_zero_waits_for_earlier_work),
          TEST_CASE(a_cache_that_cannot_be_fenced_fails_nobody),
          TEST_CASE(stream_zero_follows_the_current_device),
          TEST_CASE(a_reset_ends_the_cache_of_stream_zero),
          TEST_CASE(a_retraction_may_come_in_the_middle_of_a_free),
          TEST_CASE(a_retraction_may_overlap_other_threads_calls),
          TEST_CASE(a_context_and_its_stream_share_large_blocks),
          TEST_CASE(threads_that_take_turns_on_a_stream_hold_what_one_would),
          TEST_CASE(small_blocks_do_not_come_between_the_large_ones),
          TEST_CASE(a_crowd_of_threads_does_not_take_a_page_each),
          TEST_CASE(a_thread_that_keeps_waiting_for_the_common_cache_goes_alone))
