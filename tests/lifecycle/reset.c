/* The user's cudaDeviceReset, as the host backend models it. The runner fails a case that uses or
 * frees a dead handle, or leaves a live one. */
#include "faults/scene.h"
#include "heap/map.h"

static void needs_resets(void)
{
    test_needs_host("a reset would disturb others who use the GPU");
    scene_set_options();
}

static void check_works(gpuctx *ctx)
{
    void *reduction, *pinned;
    REQUIRE_OK(gpuctx_scratch(ctx, GPUCTX_REDUCTION, 128 << 10, &reduction));
    CHECK(test_all_bytes(test_exec(ctx), reduction, 0, 128 << 10));
    void *block = test_malloc(ctx, SCENE_BYTES);
    REQUIRE_OK(gpuctx_host_alloc(ctx, SCENE_BYTES, &pinned));
    CHECK_OK(gpuctx_fill(ctx, block, 6, SCENE_BYTES));
    CHECK_OK(gpuctx_copy(ctx, pinned, block, SCENE_BYTES));
    CHECK(test_all_bytes(test_exec(ctx), pinned, 6, SCENE_BYTES));
    CHECK_OK(gpuctx_host_free(ctx, pinned));
    CHECK_OK(gpuctx_free(ctx, block));
    CHECK_OK(gpuctx_order_streams(ctx, GPUCTX_SPECIAL));
    CHECK_OK(gpuctx_sync(ctx));
}

static bool user_restarts_the_device;

static void run_first_after_a_reset(const operation *op)
{
    /* A dead stream or address of the user's own is the user's error. */
    if (op->needs & (FOREIGN_STREAM | FOREIGN_BUFFER | TOUCHES_MEMORY))
        return;
    static scene s;
    test_use_device(0);
    scene_open(&s, 0, op->needs);
    test_reset_device(0);
    if (user_restarts_the_device)
        test_use_device(0);
    gpuctx_status status = op->run(&s);
    CHECK(status != GPUCTX_ERR_CUDA && status != GPUCTX_ERR_NO_MEMORY);
    if (!(op->needs &
          ~(uint64_t)(CONTEXT | OTHER | IDLE_MEMORY | USES_CURRENT_DEVICE | PLACES_THREAD)))
        CHECK_OK(status);
    scene_close(&s, true);
    CHECK_OK(gpuctx_set_device(0));
    check_works(test_current());
    CHECK_OK(gpuctx_shutdown());
    check_no_handle_is_left(0);
}

static void any_call_may_be_the_first_after_it(void)
{
    needs_resets();
    user_restarts_the_device = false;
    for_each_operation(run_first_after_a_reset);
    user_restarts_the_device = true;
    for_each_operation(run_first_after_a_reset);
}

static void contexts_start_afresh_and_old_blocks_are_not_ours(void)
{
    needs_resets();
    gpuctx *created = test_create(0);
    for (int round = 0; round < 3; round++) {
        check_works(test_current());
        check_works(created);
        void *old = test_malloc(created, SCENE_BYTES);
        test_reset_device(0);
        CHECK_STATUS(gpuctx_free(created, old), GPUCTX_ERR_INVALID);
        CHECK(!gpuctx_is_initialized(created));
        CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    }
    CHECK_OK(gpuctx_destroy(created));
}

static void shutdown_may_be_the_first_call_after_it(void)
{
    needs_resets();
    check_works(test_current());
    test_reset_device(0);
}

static void count_release(void *resource, void *calls)
{
    (void)resource;
    test_raise(calls);
}

static void adopted_resources_that_died_are_not_freed(void)
{
    needs_resets();
    gpuctx *ctx = test_current();
    test_signal released = {0};
    const gpuctx_deleter deleter = {count_release, &released};
    CHECK_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, test_stream_create(0), GPUCTX_OWNED, NULL));
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, test_buffer_create(GX_DEVICE, 0, 256), 256,
                                  GPUCTX_OWNED, NULL));
    CHECK_OK(gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, test_buffer_create(GX_DEVICE, 0, 256),
                                  256, GPUCTX_OWNED, &deleter));
    test_reset_device(0);
    check_works(ctx);
    CHECK_OK(gpuctx_release(ctx));
    CHECK_THAT(test_raised(&released), ==, 0);
}

typedef struct handshake {
    test_signal ready, reset;
} handshake;

static void exit_after_the_reset(void *arg)
{
    handshake *steps = arg;
    check_works(test_current());
    test_raise(&steps->ready);
    test_await(&steps->reset, 1);
}

static void work_after_the_reset(void *arg)
{
    exit_after_the_reset(arg);
    check_works(test_current());
}

static void other_threads_exit_or_go_on(void)
{
    needs_resets();
    handshake steps = {{0}, {0}};
    pthread_t exits = test_thread_start(exit_after_the_reset, &steps);
    pthread_t works = test_thread_start(work_after_the_reset, &steps);
    test_await(&steps.ready, 2);
    test_reset_device(0);
    test_raise(&steps.reset);
    check_works(test_current());
    test_thread_join(exits);
    test_thread_join(works);
}

/* Pinned memory dies with the device that allocated it, though any device may have cached it. */
static void other_devices_keep_their_memory_and_work(void)
{
    needs_resets();
    check_works(test_current());
    gpuctx *other = test_create(1);
    check_works(other);
    gpuctx_stream stream = test_exec(other);
    void *block = test_malloc(other, SCENE_BYTES);
    CHECK_OK(gpuctx_fill(other, block, 8, SCENE_BYTES));
    CHECK_OK(gpuctx_wait(test_current(), other));
    CHECK_OK(gpuctx_free(test_current(), test_malloc(other, SCENE_BYTES)));
    test_reset_device(0);
    check_works(other);
    CHECK(test_exec(other) == stream);
    CHECK(test_all_bytes(stream, block, 8, SCENE_BYTES));
    CHECK_OK(gpuctx_destroy(other));
}

static void a_reset_ends_a_sticky_fault(void)
{
    needs_resets();
    gpuctx *ctx = test_current();
    check_works(ctx);
    gx_host_inject_fault(0, GX_ILLEGAL_ADDRESS);
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_DEVICE_LOST);
    test_reset_device(0);
    check_works(test_current());
}

/* A new heap may get the old one's addresses, and would take such a block for its neighbour. */
static void the_map_leads_to_no_pending_block_afterwards(void)
{
    needs_resets();
    gpuctx *ctx = test_current();
    gpuctx_stream user = test_stream_create(0);
    void *block = test_malloc(ctx, SCENE_BYTES);
    test_hold *hold = test_hold_stream(user);
    CHECK_OK(gpuctx_record_use(user, block, GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_free(ctx, block));
    const gx_block *record = gx_map_peek((uintptr_t)block);
    CHECK_THAT(gx_state_of(record), ==, GX_PENDING);
    test_release(hold);
    test_stream_sync(user);
    test_reset_device(0);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(gx_state_of(record), ==, GX_UNUSED);
    check_works(ctx);
}

static const char *const settings[] = {"backing=pages", "backing=slabs", NULL};

TEST_MAIN_FOR_EACH(settings, TEST_CASE(any_call_may_be_the_first_after_it),
                   TEST_CASE(contexts_start_afresh_and_old_blocks_are_not_ours),
                   TEST_CASE(shutdown_may_be_the_first_call_after_it),
                   TEST_CASE(adopted_resources_that_died_are_not_freed),
                   TEST_CASE(other_threads_exit_or_go_on),
                   TEST_CASE(other_devices_keep_their_memory_and_work),
                   TEST_CASE(the_map_leads_to_no_pending_block_afterwards),
                   TEST_CASE(a_reset_ends_a_sticky_fault))
