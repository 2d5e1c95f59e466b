/* Memory keeps its place behind queued work while it, its cache or its context changes hands. */
#include "touches.h"

#include "context/state.h"
#include "heap/heaps.h"

typedef struct late_free {
    gpuctx_stream stream;
    void *block;
    bool on_stream;
    test_hold *hold;
} late_free;

static gx_code (*plain_sync)(gpuctx_stream stream);
static late_free *after_next_sync;

static void write_late_and_free(void *arg)
{
    late_free *self = arg;
    self->hold = write_late(self->stream, self->block, POOL);
    CHECK_OK(self->on_stream ? gpuctx_free_async(self->stream, self->block)
                             : gpuctx_free_anywhere(self->block));
}

static gx_code sync_and_let_a_free_in(gpuctx_stream stream)
{
    gx_code code = plain_sync(stream);
    gx_driver.stream_sync = plain_sync;
    test_thread_join(test_thread_start(write_late_and_free, after_next_sync));
    return code;
}

/* Another thread makes the free just as the driver's next sync returns. */
static void free_after_next_sync(late_free *late)
{
    after_next_sync = late;
    plain_sync = gx_driver.stream_sync;
    gx_driver.stream_sync = sync_and_let_a_free_in;
}

static void a_sync_answers_no_message_that_came_during_it(void)
{
    start_watching();
    gpuctx *ctx = watched_context();
    late_free late = {.stream = test_exec(ctx), .block = test_malloc(ctx, POOL)};
    free_after_next_sync(&late);
    CHECK_OK(gpuctx_sync(ctx));
    check_next_owner_waits(&late.hold, 1);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void a_release_does_not_speak_for_the_streams_other_users(void)
{
    start_watching();
    gpuctx *ctx = test_create(0);
    late_free late = {.stream = test_stream_create(0), .on_stream = true};
    REQUIRE_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, late.stream, GPUCTX_BORROWED, NULL));
    late.block = block_on(late.stream, POOL);
    free_after_next_sync(&late);
    CHECK_OK(gpuctx_destroy(ctx));
    check_next_owner_waits(&late.hold, 1);
    test_stream_destroy(late.stream);
}

static void a_replaced_stream_is_not_taken_for_idle(void)
{
    start_watching();
    gpuctx *ctx = test_create(0);
    gpuctx_stream streams[] = {test_stream_create(0), test_stream_create(0)};
    REQUIRE_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, streams[0], GPUCTX_BORROWED, NULL));
    gpuctx_graph *graph = NULL;
    REQUIRE_OK(gpuctx_graph_begin(test_current()));
    CHECK_OK(gpuctx_free(test_current(), test_malloc(test_current(), POOL)));
    REQUIRE_OK(gpuctx_graph_end(test_current(), &graph));
    test_hold *hold = test_hold_stream(streams[0]);
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    REQUIRE_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, streams[1], GPUCTX_BORROWED, NULL));
    CHECK_OK(gpuctx_graph_destroy(graph));
    CHECK_THAT(test_stats(0).live_bytes, ==, POOL);
    test_release(hold);
    CHECK(live_falls_to_zero());
    CHECK_OK(gpuctx_destroy(ctx));
    test_stream_destroy(streams[0]);
    test_stream_destroy(streams[1]);
}

static void a_sync_of_a_blocking_stream_does_not_cover_stream_zero(void)
{
    test_option("blocking_streams", "on");
    start_watching();
    gpuctx_stream blocking = test_blocking_stream_create(0);
    for (int adopted = 0; adopted < 2; adopted++) {
        gpuctx *ctx = test_create(0);
        if (adopted)
            REQUIRE_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, blocking, GPUCTX_BORROWED, NULL));
        watch(test_exec(ctx));
        CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, POOL)));
        CHECK_OK(gpuctx_sync(ctx));
        check_pool_empties(0);
        CHECK_THAT(touches, ==, 1);
        CHECK_OK(gpuctx_destroy(ctx));
    }
    test_stream_destroy(blocking);
}

static void nor_does_the_detaching_of_stream_zero(void)
{
    start_watching();
    gpuctx *ctx = on_stream_zero(test_current());
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, POOL)));
    watch(GX_STREAM_LEGACY);
    CHECK_OK(gpuctx_detach(ctx, GPUCTX_RESOURCE_EXEC_STREAM, &(void *){NULL}));
    CHECK_THAT(touches, ==, 1);
}

static void and_small_blocks_leave_behind_that_fence_too(void)
{
    gpuctx *ctx = on_stream_zero(test_current());
    void *neighbour = test_malloc(ctx, 1);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 1)));
    CHECK_OK(gpuctx_detach(ctx, GPUCTX_RESOURCE_EXEC_STREAM, &(void *){NULL}));
    CHECK_THAT(gx_store_cached(&ctx->stores.cache->store), ==, 0);
    CHECK_OK(gpuctx_free(ctx, neighbour));
}

static void the_target_of_a_move_is_still_its_own_blocks_home(void)
{
    start_watching();
    gpuctx *target = test_create(0);
    void *block = test_malloc(target, POOL);
    CHECK_OK(gpuctx_sync(target));
    for (int has_home = 0; has_home < 3; has_home++) {
        gpuctx *source = test_create(0);
        test_exec(source);
        if (has_home)
            CHECK_OK(gpuctx_host_free(source, pinned_block(source, 1)));
        CHECK_OK(gpuctx_move(target, source));
        CHECK_OK(gpuctx_destroy(source));
    }
    test_hold *hold = write_late(test_exec(target), block, POOL);
    free_anywhere(block);
    check_next_owner_waits(&hold, 1);
    CHECK_OK(gpuctx_destroy(target));
}

static void a_move_leaves_one_home_of_two(void)
{
    gpuctx *target = test_create(0);
    gpuctx *source = test_create(0);
    CHECK_OK(gpuctx_free(target, test_malloc(target, 1)));
    for (int move = 0; move < 3; move++) {
        CHECK_OK(gpuctx_free(source, test_malloc(source, 1)));
        gx_id targets = target->streams.home_id;
        gx_id sources = source->streams.home_id;
        CHECK_OK(gpuctx_move(target, source));
        CHECK(gx_home_is_gone(targets) != gx_home_is_gone(sources));
    }
    CHECK_OK(gpuctx_destroy(source));
    CHECK_OK(gpuctx_destroy(target));
}

static void a_second_loan_in_a_capture_keeps_the_first(void)
{
    start_watching();
    gpuctx_stream stream = test_stream_create(0);
    void *block = test_malloc(test_current(), POOL);
    CHECK_OK(gpuctx_record_use(stream, block, GPUCTX_USE_UNTIL_FREE));
    test_hold *hold = test_hold_for(stream, 20 * SETTLE_MS);
    test_capture_begin(stream, GX_MODE_RELAXED);
    CHECK_OK(gpuctx_record_use(stream, block, GPUCTX_USE_UNTIL_FREE));
    free_anywhere(block);
    CHECK_THAT(test_capture_end(stream, NULL), ==, GX_SUCCESS);
    CHECK(live_falls_to_zero());
    check_next_owner_blocks(hold);
    test_stream_destroy(stream);
}

static void a_child_with_an_adopted_stream_is_not_released_in_a_capture(void)
{
    gpuctx *parent = test_current();
    gpuctx *child = NULL;
    gpuctx_stream stream = test_stream_create(0);
    REQUIRE_OK(gpuctx_fork(parent, 1, &child));
    REQUIRE_OK(gpuctx_adopt_stream(child, GPUCTX_EXEC, stream, GPUCTX_BORROWED, NULL));
    REQUIRE_OK(gpuctx_graph_begin(parent));
    CHECK_OK(gpuctx_wait(child, parent));
    CHECK_STATUS(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_RELEASE), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("GPUCTX_JOIN_KEEP");
    CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_KEEP));
    CHECK_OK(gpuctx_graph_end(parent, NULL));
    CHECK_OK(gpuctx_join(parent, 1, &child, GPUCTX_JOIN_RELEASE));
    test_stream_destroy(stream);
}

static void a_capture_of_ours_gets_what_was_freed_for_its_stream_before(void)
{
    start_watching();
    gpuctx *maker = watched_context();
    void *block = test_malloc(maker, POOL);
    test_exec(test_current());
    test_hold *hold = test_hold_for(test_exec(maker), 4 * SETTLE_MS);
    CHECK_OK(gpuctx_free(test_current(), block));
    REQUIRE_OK(gpuctx_graph_begin(maker));
    test_malloc(maker, POOL);
    CHECK(!test_is_held(hold));
    CHECK_OK(gpuctx_graph_end(maker, NULL));
    CHECK_OK(gpuctx_destroy(maker));
}

/* It becomes pending behind a fence of its own. */
static void free_behind_fence(gpuctx_stream stream, void *block)
{
    CHECK_OK(gpuctx_record_use(stream, block, GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_free_anywhere(block));
}

static void a_run_waits_for_the_later_of_two_fences_on_one_stream(void)
{
    start_watching();
    gpuctx_stream stream = test_stream_create(0);
    for (size_t first = 0; first < 2; first++) {
        void *halves[] = {test_malloc(test_current(), POOL / 2),
                          test_malloc(test_current(), POOL / 2)};
        test_hold *holds[2];
        for (size_t i = 0; i < 2; i++) {
            holds[i] = write_late(stream, halves[i ^ first], POOL / 2);
            free_behind_fence(stream, halves[i ^ first]);
        }
        check_next_owner_waits(holds, 2);
    }
    test_stream_destroy(stream);
}

static void an_early_answer_does_not_wait_behind_a_later_fence(void)
{
    start_watching();
    gpuctx *ctx = watched_context();
    void *halves[] = {test_malloc(ctx, POOL / 2), test_malloc(ctx, POOL / 2)};
    test_hold *early = test_hold_stream(test_exec(ctx));
    free_anywhere(halves[0]);
    make_a_call(ctx);
    test_hold *late = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_record_use(test_exec(ctx), halves[1], GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_free(ctx, halves[1]));
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    test_release(early);
    for (double start = test_now_ms(); gx_heap_if_made(0, false)->idle.bytes < POOL / 2;) {
        REQUIRE(test_keep_waiting(start, TEST_PATIENCE_MS));
        CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    }
    test_release(late);
    CHECK_OK(gpuctx_destroy(ctx));
}

static void check_a_new_context_waits_for(size_t bytes, test_hold *hold)
{
    gpuctx *next = test_create(0);
    test_malloc(next, bytes);
    CHECK(!test_stream_finishes(test_exec(next), SETTLE_MS));
    test_release(hold);
    CHECK_OK(gpuctx_destroy(next));
}

static void blocks_that_move_to_the_common_cache_keep_their_turn(void)
{
    const size_t large = POOL - GX_PAGE_BYTES;
    start_watching();
    gpuctx *ctx = watched_context();
    void *block = test_malloc(ctx, large);
    void *small = test_malloc(ctx, 256);
    CHECK_OK(gpuctx_sync(ctx));
    test_hold *hold = write_late(test_exec(ctx), block, large);
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_free_async(test_exec(ctx), small));
    check_a_new_context_waits_for(large, hold);
    CHECK_OK(gpuctx_destroy(ctx));
}

/* The aligned request takes the rest of the pool, and leaves the run's start in its cache. */
static void what_a_request_leaves_of_a_run_is_still_behind_its_work(void)
{
    const size_t first = GX_PAGE_BYTES / 4;
    start_watching();
    gpuctx *busy = watched_context();
    gpuctx *taker = test_current();
    test_malloc(busy, first);
    void *rest = test_malloc(busy, POOL - first);
    test_exec(taker);
    test_hold *hold = write_late(test_exec(busy), rest, POOL - first);
    CHECK_OK(gpuctx_free(busy, rest));
    CHECK_OK(gpuctx_malloc_aligned(taker, POOL - GX_PAGE_BYTES, GX_PAGE_BYTES, &rest));
    check_a_new_context_waits_for(GX_PAGE_BYTES - first, hold);
    CHECK_OK(gpuctx_destroy(busy));
}

static void a_retraction_empties_every_threads_cache(void)
{
    start_watching();
    gpuctx_stream stream = test_stream_create(0);
    REQUIRE_OK(gpuctx_stream_declare(stream));
    CHECK_OK(gpuctx_free_async(stream, block_on(stream, POOL)));
    test_thread_join(test_thread_start(retract_stream, stream));
    CHECK_THAT(gx_heap_free(gx_heap_if_made(0, false)), ==, POOL);
    test_stream_destroy(stream);
}

/* The seat from before would give its blocks no home. */
static void a_stream_that_is_declared_later_is_the_home_of_its_new_blocks(void)
{
    start_watching();
    gpuctx_stream stream = test_stream_create(0);
    void *block = block_on(stream, POOL);
    CHECK_OK(gpuctx_free_async(stream, block));
    REQUIRE_OK(gpuctx_stream_declare(stream));
    block = block_on(stream, POOL);
    test_hold *hold = write_late(stream, block, POOL);
    free_anywhere(block);
    check_next_owner_waits(&hold, 1);
    retract_stream(stream);
    test_stream_destroy(stream);
}

static void a_threads_first_free_on_a_passing_stream_is_fenced(void)
{
    start_watching();
    late_free late = {.stream = test_stream_create(0), .on_stream = true};
    late.block = block_on(late.stream, POOL);
    test_thread_join(test_thread_start(write_late_and_free, &late));
    check_next_owner_waits(&late.hold, 1);
    test_stream_destroy(late.stream);
}

TEST_MAIN(TEST_CASE(a_sync_answers_no_message_that_came_during_it),
          TEST_CASE(a_release_does_not_speak_for_the_streams_other_users),
          TEST_CASE(a_replaced_stream_is_not_taken_for_idle),
          TEST_CASE(a_sync_of_a_blocking_stream_does_not_cover_stream_zero),
          TEST_CASE(nor_does_the_detaching_of_stream_zero),
          TEST_CASE(and_small_blocks_leave_behind_that_fence_too),
          TEST_CASE(the_target_of_a_move_is_still_its_own_blocks_home),
          TEST_CASE(a_move_leaves_one_home_of_two),
          TEST_CASE(a_second_loan_in_a_capture_keeps_the_first),
          TEST_CASE(a_child_with_an_adopted_stream_is_not_released_in_a_capture),
          TEST_CASE(a_capture_of_ours_gets_what_was_freed_for_its_stream_before),
          TEST_CASE(a_run_waits_for_the_later_of_two_fences_on_one_stream),
          TEST_CASE(an_early_answer_does_not_wait_behind_a_later_fence),
          TEST_CASE(blocks_that_move_to_the_common_cache_keep_their_turn),
          TEST_CASE(what_a_request_leaves_of_a_run_is_still_behind_its_work),
          TEST_CASE(a_retraction_empties_every_threads_cache),
          TEST_CASE(a_stream_that_is_declared_later_is_the_home_of_its_new_blocks),
          TEST_CASE(a_threads_first_free_on_a_passing_stream_is_fenced))
