/* We leave stream 0 alone while a blocking stream captures, and can copy a graph's own memory. */
#include "memory/late_write.h"

static gpuctx_stream begin_blocking_capture(void)
{
    gpuctx_stream stream = test_blocking_stream_create(0);
    test_capture_begin(stream, GX_MODE_THREAD_LOCAL);
    return stream;
}

static void end_blocking_capture(gpuctx_stream stream)
{
    CHECK_THAT(test_capture_end(stream, NULL), ==, GX_SUCCESS);
    test_stream_destroy(stream);
}

static void trim_and_allocate(void *unused)
{
    (void)unused;
    CHECK_OK(gpuctx_trim(0, POOL));
    CHECK_STATUS(gpuctx_malloc(test_current(), POOL, &(void *){NULL}), GPUCTX_ERR_NO_MEMORY);
}

enum { ASYNC, BY_CONTEXT, WITH_A_USE, USED_QUEUED, USED_UNTIL_FREE, WAYS };

static void free_in_this_way(int way, gpuctx *on_zero, void *block)
{
    if (way == WITH_A_USE)
        CHECK_OK(gpuctx_record_use(test_exec(test_current()), block, GPUCTX_USE_QUEUED));
    if (way == USED_QUEUED || way == USED_UNTIL_FREE)
        CHECK_OK(gpuctx_record_use(NULL, block, (gpuctx_use)(way - USED_QUEUED)));
    if (way == ASYNC || way == WITH_A_USE)
        CHECK_OK(gpuctx_free_async(NULL, block));
    else
        CHECK_OK(gpuctx_free(way == BY_CONTEXT ? on_zero : test_current(), block));
}

static void frees_trims_and_allocations_leave_it_whole(void)
{
    confine_pool(POOL);
    gpuctx *on_zero = on_stream_zero(test_create(0));
    for (int way = 0; way < WAYS; way++) {
        void *block = test_malloc(test_current(), POOL);
        gpuctx_stream capturing = test_blocking_stream_create(0);
        test_hold *hold = write_late(NULL, block, POOL);
        test_capture_begin(capturing, GX_MODE_THREAD_LOCAL);
        free_in_this_way(way, on_zero, block);
        test_thread_join(test_thread_start(trim_and_allocate, NULL));
        CHECK_THAT(test_capture_end(capturing, NULL), ==, GX_SUCCESS);
        make_a_call(on_zero);
        check_next_owner_waits(&hold, 1);
        test_stream_destroy(capturing);
    }
    CHECK_OK(gpuctx_destroy(on_zero));
}

static void begin_capture(void *stream)
{
    test_capture_begin(stream, GX_MODE_RELAXED);
}

static void one_may_begin_as_a_block_of_stream_zero_is_freed_elsewhere(void)
{
    confine_pool(POOL);
    gpuctx *on_zero = on_stream_zero(test_create(0));
    gpuctx_stream freeing = test_exec(test_current());
    for (int by_context = 0; by_context < 2; by_context++) {
        gpuctx_stream capturing = test_blocking_stream_create(0);
        void *block = by_context ? test_malloc(on_zero, POOL) : block_on(NULL, POOL);
        CHECK_OK(gpuctx_record_use(freeing, block, GPUCTX_USE_QUEUED));
        test_hold *hold = write_late(NULL, block, POOL);
        uint64_t records = test_calls(CALL(event_record));
        test_before_call(CALL(event_record), 1, begin_capture, capturing);
        CHECK_OK(gpuctx_free(test_current(), block));
        /* On the freeing stream. */
        CHECK_THAT(test_calls(CALL(event_record)) - records, ==, 1);
        CHECK_THAT(test_capture_end(capturing, NULL), ==, GX_SUCCESS);
        check_next_owner_waits(&hold, 1);
        test_stream_destroy(capturing);
    }
    CHECK_OK(gpuctx_destroy(on_zero));
}

static void stream_zero_gets_new_memory_meanwhile(void)
{
    warm_up();
    void *block = block_on(NULL, POOL);
    gpuctx_stream capturing = test_blocking_stream_create(0);
    test_hold *hold = test_hold_stream(NULL);
    CHECK_OK(gpuctx_free_async(NULL, block));
    CHECK_OK(gpuctx_trim(0, SIZE_MAX));
    test_capture_begin(capturing, GX_MODE_RELAXED);
    CHECK_OK(gpuctx_malloc_async(NULL, POOL, &block));
    CHECK_THAT(test_capture_end(capturing, NULL), ==, GX_SUCCESS);
    test_release(hold);
    test_stream_destroy(capturing);
}

static void free_with_a_use(void *block)
{
    CHECK_OK(gpuctx_record_use(NULL, block, GPUCTX_USE_QUEUED));
    CHECK_OK(gpuctx_free(test_current(), block));
}

static void frees_that_wait_for_its_end_do_not_slow_a_sync(void)
{
    enum { BLOCKS = 1000 };
    static void *blocks[BLOCKS];
    gpuctx *ctx = test_current();
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = test_malloc(ctx, 4096);
    gpuctx_stream capturing = begin_blocking_capture();
    for (size_t i = 0; i < BLOCKS; i++)
        free_with_a_use(blocks[i]);
    uint64_t calls = test_calls(ANY_CALL);
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(test_calls(ANY_CALL) - calls, <, BLOCKS / 10);
    end_blocking_capture(capturing);
    check_pool_empties(0);
}

static void a_shutdown_is_refused_meanwhile(void)
{
    void *block = test_malloc(test_current(), 4096);
    gpuctx_stream capturing = begin_blocking_capture();
    free_with_a_use(block);
    CHECK_STATUS(gpuctx_shutdown(), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("blocking stream");
    end_blocking_capture(capturing);
    test_fail_call(CALL(event_record), 1, GX_INVALID_VALUE, TEST_FOR_GOOD);
    CHECK_OK(gpuctx_shutdown());
    CHECK(test_stop_failing_calls() == NULL);
}

static void work_for_stream_zero_is_refused(void)
{
    gpuctx *ctx = on_stream_zero(test_current());
    char *block = test_malloc(ctx, 4096);
    gpuctx_stream capturing = begin_blocking_capture();
    CHECK_STATUS(gpuctx_fill(ctx, block, 0, 1), GPUCTX_ERR_STATE);
    CHECK_MESSAGE("blocking stream captures");
    CHECK_STATUS(gpuctx_copy(ctx, block, block + 1, 1), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_release(ctx), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_thread_release(), GPUCTX_ERR_STATE);
    end_blocking_capture(capturing);
    CHECK_OK(gpuctx_sync(ctx));
}

typedef struct leaver {
    test_signal ready, go;
    test_hold *hold;
} leaver;

static void leave_scratch_in_use(void *arg)
{
    leaver *self = arg;
    void *scratch = NULL;
    CHECK_OK(gpuctx_scratch(on_stream_zero(test_current()), GPUCTX_ALLOCATION, POOL, &scratch));
    self->hold = write_late(NULL, scratch, POOL);
    test_raise(&self->ready);
    test_await(&self->go, 1);
}

static void use_the_library(void *unused)
{
    (void)unused;
    test_current();
}

static void a_thread_on_stream_zero_may_exit(void)
{
    confine_pool(POOL);
    for (int at_shutdown = 0; at_shutdown < 2; at_shutdown++) {
        leaver other = {0};
        gpuctx_stream capturing = test_blocking_stream_create(0);
        pthread_t thread = test_thread_start(leave_scratch_in_use, &other);
        test_await(&other.ready, 1);
        test_capture_begin(capturing, GX_MODE_THREAD_LOCAL);
        test_raise(&other.go);
        test_thread_join(thread);
        CHECK_THAT(test_stats(0).live_bytes, ==, POOL);
        test_release(other.hold);
        end_blocking_capture(capturing);
        if (at_shutdown)
            CHECK_OK(gpuctx_shutdown());
        else
            test_thread_join(test_thread_start(use_the_library, NULL));
        CHECK_THAT(test_stats(0).live_bytes, ==, 0);
    }
}

static void a_graphs_own_memory_can_be_filled_and_copied(void)
{
    enum { BYTES = 1 << 20 };
    static char host[BYTES];
    test_needs_no_emulator("the library knows such memory by process_vm_readv, which qemu lacks");
    warm_up();
    gpuctx *ctx = test_current();
    char *ours = test_malloc(ctx, 3 * (size_t)BYTES);
    gpuctx_graph *graph = NULL;
    gpuctx_buffer *buffer = NULL;
    gpuctx_buffer_info info = {.struct_size = sizeof info};
    memset(host, 8, BYTES);
    REQUIRE_OK(gpuctx_graph_begin(ctx));
    char *theirs = test_capture_alloc(test_exec(ctx), BYTES);
    CHECK_OK(gpuctx_fill(ctx, theirs, 7, BYTES));
    CHECK_OK(gpuctx_copy(ctx, ours, theirs, BYTES));
    CHECK_OK(gpuctx_copy(ctx, theirs, host, BYTES));
    CHECK_OK(gpuctx_copy_2d(ctx, GPUCTX_EXEC, ours + BYTES, 1024, theirs, 1024, 1024, 1024));
    CHECK_OK(gpuctx_copy_batch(ctx, GPUCTX_EXEC, 1,
                               &(gpuctx_copy_item){ours + 2 * (size_t)BYTES, theirs, BYTES}));
    REQUIRE_OK(gpuctx_buffer_wrap(ctx, theirs, BYTES, GPUCTX_BORROWED, NULL, &buffer));
    CHECK_OK(gpuctx_buffer_get_info(buffer, &info));
    CHECK_THAT(info.kind, ==, GPUCTX_MEMORY_DEVICE);
    CHECK_OK(gpuctx_buffer_release(NULL, buffer));
    REQUIRE_OK(gpuctx_graph_end(ctx, &graph));
    CHECK_OK(gpuctx_graph_launch(ctx, graph));
    CHECK(test_all_bytes(test_exec(ctx), ours, 7, BYTES));
    CHECK(test_all_bytes(test_exec(ctx), ours + BYTES, 8, 2 * (size_t)BYTES));
    test_buffer_destroy(theirs);
    CHECK_OK(gpuctx_graph_destroy(graph));
}

TEST_MAIN(TEST_CASE(frees_trims_and_allocations_leave_it_whole),
          TEST_CASE(one_may_begin_as_a_block_of_stream_zero_is_freed_elsewhere),
          TEST_CASE(stream_zero_gets_new_memory_meanwhile),
          TEST_CASE(frees_that_wait_for_its_end_do_not_slow_a_sync),
          TEST_CASE(a_shutdown_is_refused_meanwhile), TEST_CASE(work_for_stream_zero_is_refused),
          TEST_CASE(a_thread_on_stream_zero_may_exit),
          TEST_CASE(a_graphs_own_memory_can_be_filled_and_copied))
