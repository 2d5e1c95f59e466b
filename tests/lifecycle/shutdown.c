/* gpuctx_shutdown, and starting again. */
#include "faults/scene.h"

#include <stdatomic.h>

static void check_nothing_is_held(void)
{
    CHECK_THAT(test_live(TEST_ALL_HANDLES), ==, 0);
    gpuctx_stats stats = test_stats(0);
    CHECK_THAT(stats.live_bytes + stats.held_bytes, ==, 0);
    CHECK_THAT(stats.pinned_live_bytes + stats.pinned_held_bytes, ==, 0);
    CHECK_THAT(stats.contexts + stats.streams + stats.events, ==, 0);
    CHECK_OK(gpuctx_shutdown());
}

/* Frees nothing, and leaves work queued. */
static void use_everything(void)
{
    gpuctx *ctx = test_current(), *children[2];
    void *ptr;
    gpuctx_result result;
    for (gpuctx_slot slot = GPUCTX_REDUCTION; slot <= GPUCTX_ALLOCATION; slot++)
        CHECK_OK(gpuctx_scratch(ctx, slot, 0, &ptr));
    test_special(ctx);
    CHECK_OK(gpuctx_scratch_push(ctx, 4096, &ptr));
    CHECK_OK(gpuctx_host_alloc(ctx, 1 << 20, &ptr));
    CHECK_OK(gpuctx_result_create(ctx, &result));
    CHECK_OK(gpuctx_access_begin(ctx, 1, &(gpuctx_intent){ptr, GPUCTX_WRITE}));
    CHECK_OK(gpuctx_access_end(ctx));
    REQUIRE_OK(gpuctx_fork(ctx, 2, children));
    CHECK_OK(gpuctx_join(ctx, 2, children, GPUCTX_JOIN_RELEASE));
    ptr = test_malloc(ctx, 5 << 20);
    test_hold_for(test_exec(ctx), 5);
    CHECK_OK(gpuctx_fill(ctx, ptr, 1, 5 << 20));
}

static void returns_every_byte_and_handle_and_starts_again(void)
{
    int64_t live_mallocs = 0;
    for (int round = 0; round < 4; round++) {
        use_everything();
        CHECK_THAT(test_live(TEST_ALL_HANDLES), >, 0);
        CHECK_OK(gpuctx_shutdown());
        check_nothing_is_held();
        if (round == 0)
            live_mallocs = test_live_mallocs();
        CHECK_THAT(test_live_mallocs(), <=, live_mallocs);
    }
}

static void before_first_use_it_does_nothing(void)
{
    CHECK_OK(gpuctx_shutdown());
    CHECK_OK(gpuctx_shutdown());
    CHECK_THAT(test_calls(ANY_CALL), ==, 0);
}

/* Unmapping waits for nothing, and no context knows this stream. */
static void waits_for_work_on_a_foreign_stream(void)
{
    gpuctx_stream stream = test_stream_create(0);
    void *block = NULL;
    REQUIRE_OK(gpuctx_malloc_async(stream, SCENE_BYTES, &block));
    /* On CUDA the first fill may wait for a held stream. */
    test_fill(stream, block, 1, SCENE_BYTES);
    test_hold *hold = test_hold_for(stream, 50);
    test_fill(stream, block, 2, SCENE_BYTES);
    CHECK_OK(gpuctx_free_async(stream, block));
    CHECK_OK(gpuctx_shutdown());
    CHECK(!test_is_held(hold));
    test_start_library();
    test_stream_sync(stream);
    test_stream_destroy(stream);
}

static void what_outlives_it_can_be_destroyed(void)
{
    static scene s;
    scene_open(&s, 0, RECORDED | TIMER | GRAPH | BUFFER | HOST_BUFFER | TABLE_CHANGED | BLOCK);
    REQUIRE_OK(gpuctx_destroy(s.ctx));
    CHECK_OK(gpuctx_shutdown());
    check_nothing_is_held();

    gpuctx *ctx = test_current();
    CHECK_STATUS(gpuctx_free(ctx, s.block), GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_event_record(s.event, test_exec(ctx)), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_graph_launch(ctx, s.graph), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_buffer_resize(ctx, s.buffer, 1 << 20), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_table_update(ctx, s.table), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_event_destroy(ctx, s.event));
    CHECK_OK(gpuctx_event_destroy(NULL, s.later_event));
    CHECK_OK(gpuctx_timer_stop(NULL, s.timer, NULL));
    CHECK_OK(gpuctx_graph_destroy(s.graph));
    CHECK_OK(gpuctx_buffer_release(ctx, s.buffer));
    CHECK_OK(gpuctx_buffer_release(NULL, s.host_buffer));
    CHECK_OK(gpuctx_table_destroy(NULL, s.table));
}

typedef struct handshake {
    test_signal holding, refused;
} handshake;

static void hold_a_context(void *arg)
{
    handshake *steps = arg;
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, SCENE_BYTES);
    CHECK_OK(gpuctx_fill(ctx, block, 7, SCENE_BYTES));
    test_raise(&steps->holding);
    test_await(&steps->refused, 1);
    CHECK(test_all_bytes(test_exec(ctx), block, 7, SCENE_BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
}

static void is_refused_while_another_thread_has_a_context(void)
{
    handshake steps = {{0}, {0}};
    gpuctx *mine = test_current();
    gpuctx_stream stream = test_exec(mine);
    pthread_t thread = test_thread_start(hold_a_context, &steps);
    test_await(&steps.holding, 1);
    int64_t handles = test_live(TEST_ALL_HANDLES);
    CHECK_STATUS(gpuctx_shutdown(), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("context");
    CHECK_THAT(test_live(TEST_ALL_HANDLES), ==, handles);
    CHECK(test_current() == mine && test_exec(mine) == stream);
    test_raise(&steps.refused);
    test_thread_join(thread);
    CHECK_OK(gpuctx_shutdown());
    check_nothing_is_held();
}

static void is_refused_while_a_created_or_forked_context_exists(void)
{
    gpuctx *ctx = test_create(0);
    CHECK_STATUS(gpuctx_shutdown(), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_destroy(ctx));
    REQUIRE_OK(gpuctx_fork(test_current(), 1, &ctx));
    CHECK_STATUS(gpuctx_shutdown(), GPUCTX_ERR_STATE);
    CHECK_OK(gpuctx_join(test_current(), 1, &ctx, GPUCTX_JOIN_RELEASE));
}

static void reserve(void *arg)
{
    (void)arg;
    CHECK_OK(gpuctx_reserve(0, 8 << 20));
}

static void is_refused_while_a_thread_is_inside_a_call(void)
{
    test_use_device(0);
    test_stall_call(ANY_ALLOCATION, 1);
    pthread_t thread = test_thread_start(reserve, NULL);
    CHECK(test_await_stall());
    CHECK_STATUS(gpuctx_shutdown(), GPUCTX_ERR_STATE);
    test_end_stall();
    test_thread_join(thread);
}

static void use_briefly(void *arg)
{
    (void)arg;
    (void)test_stats(0);
    gpuctx *ctx = test_current();
    void *block = test_malloc(ctx, SCENE_BYTES);
    CHECK_OK(gpuctx_fill(ctx, block, 3, SCENE_BYTES));
    CHECK(test_all_bytes(test_exec(ctx), block, 3, SCENE_BYTES));
    CHECK_OK(gpuctx_free(ctx, block));
}

enum { USERS = 2 };

static void race(size_t index, void *users_done)
{
    if (index < USERS) {
        for (int i = 0; i < (test_on_host() ? 100 : 20); i++) {
            test_thread_join(test_thread_start(use_briefly, NULL));
            test_sleep_ms(0.2);
        }
        test_raise(users_done);
    }
    while (test_raised(users_done) < USERS) {
        gpuctx_status status = index < USERS ? GPUCTX_OK : gpuctx_shutdown();
        if (status != GPUCTX_OK)
            CHECK_STATUS(status, GPUCTX_ERR_STATE);
        test_sleep_ms(0.02);
    }
}

static void races_safely_with_first_use_and_thread_exit(void)
{
    test_signal users_done = {0};
    test_run_threads(USERS + 2, race, &users_done);
}

static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(returns_every_byte_and_handle_and_starts_again),
                   TEST_CASE(before_first_use_it_does_nothing),
                   TEST_CASE(waits_for_work_on_a_foreign_stream),
                   TEST_CASE(what_outlives_it_can_be_destroyed),
                   TEST_CASE(is_refused_while_another_thread_has_a_context),
                   TEST_CASE(is_refused_while_a_created_or_forked_context_exists),
                   TEST_CASE(is_refused_while_a_thread_is_inside_a_call),
                   TEST_CASE(races_safely_with_first_use_and_thread_exit))
