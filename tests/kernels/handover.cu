/* A block that was freed with a kernel still queued on it goes to another stream, whose kernel must
 * run second. The pool has room for that one block only, and the first kernel is behind a hold, so
 * without the library's ordering it would run last and overwrite the second one's words.
 *
 * On the host backend a fill stands in for the kernel. */
#include "kernels.cuh"

constexpr size_t POOL = GX_PAGE_BYTES;
constexpr int LATE = 1, NEXT = 2;

/* Long enough for a kernel that is wrongly free to run to finish. */
constexpr double SETTLE_MS = 50;

/* The hold ends by itself, because a driver may wait for it, as at a thread's exit. */
constexpr double LONGEST_HOLD_MS = 2000;

struct handover {
    void *spare; /* from the driver, for kernels that do not concern the pool */
    void *block;
    test_hold *hold;
    bool hold_lasted;
};

static void queue_write(cudaStream_t stream, void *block, int byte)
{
    if (test_on_host())
        test_fill(stream, block, byte, BYTES);
    else
        queue_set(stream, static_cast<unsigned *>(block), 0x01010101U * byte);
}

static void run_a_kernel(const handover &state, cudaStream_t stream)
{
    queue_write(stream, state.spare, NEXT);
    test_stream_sync(stream);
}

/* A kernel's first launch may wait for the whole device, so it comes before the hold. */
static handover start()
{
    handover state = {};

    test_option("device_limit", "%zu", POOL);
    test_use_device(0);
    REQUIRE_OK(gpuctx_reserve(0, POOL));
    state.spare = test_buffer_create(GX_DEVICE, 0, BYTES);
    run_a_kernel(state, cudaStreamPerThread);
    run_a_kernel(state, test_exec(test_current()));
    return state;
}

static void finish(const handover &state)
{
    test_buffer_destroy(state.spare);
    if (!state.hold_lasted)
        test_skip("the hold ended too soon to show anything: did the driver wait for it?");
}

static void *whole_pool_on(cudaStream_t stream)
{
    void *block = nullptr;

    REQUIRE_OK(gpuctx_malloc_async(stream, POOL, &block));
    return block;
}

static void write_late(handover &state, cudaStream_t stream)
{
    state.hold = test_hold_for(stream, LONGEST_HOLD_MS * test_time_scale());
    queue_write(stream, state.block, LATE);
}

static void free_while_busy(handover &state, cudaStream_t stream)
{
    state.block = whole_pool_on(stream);
    write_late(state, stream);
    CHECK_OK(gpuctx_free_async(stream, state.block));
}

static void take_over(handover &state, cudaStream_t stream, void *(*allocate)(cudaStream_t))
{
    /* If anything but the library orders the two streams, this outlasts the hold. */
    run_a_kernel(state, stream);

    REQUIRE(CHECK_THAT(allocate(stream), ==, state.block));
    queue_write(stream, state.block, NEXT);
    const bool finished = test_stream_finishes(stream, SETTLE_MS);
    state.hold_lasted = test_is_held(state.hold);
    CHECK(!(finished && state.hold_lasted));

    test_release(state.hold);
    REQUIRE(gx_driver.context_sync() == GX_SUCCESS);
    CHECK(test_all_bytes(stream, state.block, NEXT, BYTES));
    CHECK_OK(gpuctx_free_async(stream, state.block));
}

static void free_on_own_stream(size_t, void *state)
{
    test_use_device(0);
    free_while_busy(*static_cast<handover *>(state), cudaStreamPerThread);
}

static void take_over_on_own_stream(size_t, void *state)
{
    test_use_device(0);
    take_over(*static_cast<handover *>(state), cudaStreamPerThread, whole_pool_on);
}

static void two_per_thread_streams_are_not_one(void)
{
    handover state = start();

    free_while_busy(state, cudaStreamPerThread);
    test_run_threads(1, take_over_on_own_stream, &state);
    finish(state);
}

/* The taker's stream is the older one, so it cannot be the ended one, recycled. */
static void a_per_thread_stream_may_end_with_a_free_in_flight(void)
{
    handover state = start();

    test_run_threads(1, free_on_own_stream, &state);
    take_over(state, cudaStreamPerThread, whole_pool_on);
    finish(state);
}

static void a_context_waits_for_a_block_freed_on_stream_0(void)
{
    handover state = start();

    free_while_busy(state, nullptr);
    take_over(state, test_exec(test_current()),
              [](cudaStream_t) { return test_malloc(test_current(), POOL); });
    finish(state);
}

static void check_reuse_waits_for(gpuctx_use use)
{
    handover state = start();
    cudaStream_t owner = test_exec(test_current());

    state.block = whole_pool_on(owner);
    write_late(state, cudaStreamLegacy);
    CHECK_OK(gpuctx_record_use(cudaStreamLegacy, state.block, use));
    CHECK_OK(gpuctx_free_async(owner, state.block));
    take_over(state, owner, whole_pool_on);
    finish(state);
}

static void the_freeing_stream_waits_for_a_queued_use(void)
{
    check_reuse_waits_for(GPUCTX_USE_QUEUED);
}

static void the_freeing_stream_waits_for_a_use_until_the_free(void)
{
    check_reuse_waits_for(GPUCTX_USE_UNTIL_FREE);
}

TEST_MAIN(TEST_CASE(two_per_thread_streams_are_not_one),
          TEST_CASE(a_per_thread_stream_may_end_with_a_free_in_flight),
          TEST_CASE(a_context_waits_for_a_block_freed_on_stream_0),
          TEST_CASE(the_freeing_stream_waits_for_a_queued_use),
          TEST_CASE(the_freeing_stream_waits_for_a_use_until_the_free))
