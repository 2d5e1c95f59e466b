/* Mixing the library with plain CUDA: its devices, memory, streams and last error. */
#include "kernels.cuh"

static bool is_device_memory(const void *ptr)
{
    cudaPointerAttributes attributes = {};

    CHECK_CUDA(cudaPointerGetAttributes(&attributes, ptr));
    return attributes.type == cudaMemoryTypeDevice;
}

/* The leak check cannot see cudaMalloc, so it is told of a buffer that the library must free. */
static unsigned *cuda_words(gpuctx_ownership ownership)
{
    unsigned *words = nullptr;

    REQUIRE_CUDA(cudaMalloc(&words, BYTES));
    test_adjust_live(TEST_DEVICE_BUFFERS, ownership == GPUCTX_OWNED);
    return words;
}

static void check_op_runs(gpuctx *ctx, unsigned value)
{
    unsigned *words = scratch_words(ctx, GPUCTX_ALLOCATION, BYTES);

    queue_set(test_exec(ctx), words, value);
    CHECK_THAT(sum_of(ctx, words), ==, value * WORDS);
}

static void visit_each_device_twice(size_t, void *)
{
    gpuctx *first_visit[64] = {};
    int count = 0;

    REQUIRE_CUDA(cudaGetDeviceCount(&count));
    for (int step = 0; step < 2 * count; step++) {
        const int device = count - 1 - step % count;
        REQUIRE_CUDA(cudaSetDevice(device));
        gpuctx *ctx = test_current();
        CHECK_THAT(gpuctx_device(ctx), ==, device);
        if (step >= count)
            CHECK_THAT(ctx, ==, first_visit[device % 64]);
        first_visit[device % 64] = ctx;
        check_op_runs(ctx, step + 1);
    }
}

static void the_context_follows_cudaSetDevice(void)
{
    test_needs_cuda("it launches kernels");
    test_option("affinity", "round-robin");
    test_run_threads(3, visit_each_device_twice, nullptr);
}

static void the_last_error_is_left_as_it_was(void)
{
    gpuctx *ctx = gpu_context();
    void *ptr = nullptr;
    alignas(256) static char plain[256];

    CHECK_STATUS(gpuctx_malloc(ctx, size_t{1} << 42, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_STATUS(
        gpuctx_adopt_scratch(ctx, GPUCTX_SCALAR, plain, sizeof plain, GPUCTX_BORROWED, nullptr),
        GPUCTX_ERR_INVALID);
    CHECK_CUDA(cudaGetLastError());

    CHECK_THAT(cudaSetDevice(-1), ==, cudaErrorInvalidDevice);
    CHECK_STATUS(gpuctx_malloc(ctx, size_t{1} << 42, &ptr), GPUCTX_ERR_NO_MEMORY);
    CHECK_OK(gpuctx_free(ctx, test_malloc(ctx, 100 << 20)));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_THAT(cudaGetLastError(), ==, cudaErrorInvalidDevice);
}

static void cudaMalloc_memory_is_freed_only_if_owned(void)
{
    gpuctx *ctx = gpu_context();

    for (gpuctx_ownership ownership : {GPUCTX_BORROWED, GPUCTX_OWNED}) {
        unsigned *words = cuda_words(ownership);
        REQUIRE_OK(gpuctx_adopt_scratch(ctx, GPUCTX_ALLOCATION, words, BYTES, ownership, nullptr));
        CHECK_THAT(scratch_words(ctx, GPUCTX_ALLOCATION, 0), ==, words);
        check_op_runs(ctx, 4);
        CHECK_OK(gpuctx_release(ctx));
        if (CHECK(is_device_memory(words) == (ownership == GPUCTX_BORROWED)) &&
            ownership == GPUCTX_BORROWED)
            CHECK_CUDA(cudaFree(words));
    }
}

static void an_adopted_reduction_buffer_is_zeroed(void)
{
    gpuctx *ctx = gpu_context();
    unsigned *words = cuda_words(GPUCTX_OWNED);
    unsigned *partials = new_words(ctx);
    const gpuctx_result result = new_result(ctx);
    unsigned *ticket = nullptr;

    queue_set(test_exec(ctx), words, 1);
    REQUIRE_OK(gpuctx_adopt_scratch(ctx, GPUCTX_REDUCTION, words, BYTES, GPUCTX_OWNED, nullptr));
    REQUIRE_OK(gpuctx_tickets(ctx, 1, &ticket));
    sum_words<<<BLOCKS, THREADS, 0, test_exec(ctx)>>>(scratch_words(ctx, GPUCTX_REDUCTION, 0),
                                                      partials, ticket, result);
    CHECK_THAT(wait_for(ctx, result), ==, 0);
    CHECK_OK(gpuctx_free(ctx, partials));
}

static void a_created_stream_takes_over_in_order(void)
{
    gpuctx *ctx = gpu_context();
    unsigned *words = new_words(ctx);
    cudaStream_t stream = nullptr;

    REQUIRE_CUDA(cudaStreamCreate(&stream));
    queue_set(test_exec(ctx), words, 1);
    CHECK_THAT(sum_of(ctx, words), ==, WORDS);
    test_hold_for(test_exec(ctx), 50);
    queue_set(test_exec(ctx), words, 6);

    REQUIRE_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, stream, GPUCTX_BORROWED, nullptr));
    CHECK_THAT(test_exec(ctx), ==, stream);
    CHECK_THAT(sum_of(ctx, words), ==, 6 * WORDS);
    CHECK_OK(gpuctx_free(ctx, words));
    CHECK_OK(gpuctx_release(ctx));
    CHECK_CUDA(cudaStreamDestroy(stream));
}

static void destroy_idle_stream(void *stream, void *calls)
{
    CHECK_CUDA(cudaStreamQuery(static_cast<cudaStream_t>(stream)));
    CHECK_CUDA(cudaStreamDestroy(static_cast<cudaStream_t>(stream)));
    ++*static_cast<int *>(calls);
}

static void own_a_busy_stream(size_t, void *calls)
{
    const gpuctx_deleter deleter = {destroy_idle_stream, calls};
    gpuctx *ctx = test_current();
    cudaStream_t stream = nullptr;

    REQUIRE_CUDA(cudaStreamCreate(&stream));
    REQUIRE_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, stream, GPUCTX_OWNED, &deleter));
    check_op_runs(ctx, 2);
    test_hold_for(stream, 50);
}

static void an_owned_stream_is_deleted_at_thread_exit(void)
{
    int calls = 0;

    gpu_context();
    test_run_threads(1, own_a_busy_stream, &calls);
    CHECK_THAT(calls, ==, 1);
}

static void stream_0_can_be_borrowed_but_not_the_per_thread_stream(void)
{
    gpuctx *ctx = gpu_context();

    CHECK_STATUS(
        gpuctx_adopt_stream(ctx, GPUCTX_EXEC, cudaStreamPerThread, GPUCTX_BORROWED, nullptr),
        GPUCTX_ERR_INVALID);
    CHECK_STATUS(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, nullptr, GPUCTX_OWNED, nullptr),
                 GPUCTX_ERR_INVALID);
    REQUIRE_OK(gpuctx_adopt_stream(ctx, GPUCTX_EXEC, nullptr, GPUCTX_BORROWED, nullptr));
    check_op_runs(ctx, 3);
}

static void blocking_streams_wait_for_stream_0(void)
{
    test_option("blocking_streams", "on");

    gpuctx *ctx = gpu_context();
    unsigned *words = new_words(ctx);
    queue_set(test_exec(ctx), words, 1);
    CHECK_THAT(sum_of(ctx, words), ==, WORDS);
    test_hold_for(nullptr, 50);
    queue_set(nullptr, words, 9);
    CHECK_THAT(sum_of(ctx, words), ==, 9 * WORDS);
    CHECK_OK(gpuctx_free(ctx, words));
}

static void a_block_of_a_slab_has_a_legacy_ipc_handle(void)
{
    test_option("backing", "slabs");

    gpuctx *ctx = gpu_context();
    unsigned *words = new_words(ctx);
    cudaIpcMemHandle_t handle;
    CHECK_CUDA(cudaIpcGetMemHandle(&handle, words));
    CHECK_OK(gpuctx_free(ctx, words));
}

static unsigned *words_on(cudaStream_t stream)
{
    void *words = nullptr;

    REQUIRE_OK(gpuctx_malloc_async(stream, BYTES, &words));
    return static_cast<unsigned *>(words);
}

/* Frees a block on `stream` behind a slow write. */
static void free_while_busy(cudaStream_t stream)
{
    unsigned *words = words_on(stream);

    test_hold_for(stream, 100);
    queue_set(stream, words, 1);
    CHECK_OK(gpuctx_free_async(stream, words));
}

/* Takes enough blocks to meet the freed one, if it is on offer. The late write must reach none. */
static void check_blocks_keep_their_values(cudaStream_t stream)
{
    unsigned *blocks[64];

    for (unsigned *&block : blocks)
        queue_set(stream, block = words_on(stream), 2);
    test_sleep_ms(150);
    CHECK_CUDA(cudaStreamSynchronize(stream));
    for (unsigned *block : blocks) {
        CHECK_THAT(sum_of(test_current(), block), ==, 2 * WORDS);
        CHECK_OK(gpuctx_free(test_current(), block));
    }
}

static void cuda_knows_the_device_address_of_every_pinned_byte(void)
{
    gpuctx *ctx = gpu_context();
    for (size_t bytes = 256; bytes < 128 * GX_MIB; bytes *= 8) {
        void *block = nullptr;
        REQUIRE_OK(gpuctx_host_alloc(ctx, bytes, &block));
        for (size_t offset : {size_t{0}, bytes - 1}) {
            char *byte = static_cast<char *>(block) + offset;
            void *ours = nullptr;
            void *theirs = nullptr;
            CHECK_OK(gpuctx_host_device_address(ctx, byte, &ours));
            CHECK_CUDA(cudaHostGetDevicePointer(&theirs, byte, 0));
            CHECK_THAT(theirs, ==, ours);
        }
    }
}

static void the_twins_reuse_a_block_on_a_default_stream(void)
{
    gpu_context();
    for (cudaStream_t stream : {cudaStream_t{}, cudaStreamLegacy, cudaStreamPerThread}) {
        free_while_busy(stream);
        check_blocks_keep_their_values(stream);
    }
}

TEST_MAIN(TEST_CASE(the_context_follows_cudaSetDevice), TEST_CASE(the_last_error_is_left_as_it_was),
          TEST_CASE(cudaMalloc_memory_is_freed_only_if_owned),
          TEST_CASE(an_adopted_reduction_buffer_is_zeroed),
          TEST_CASE(a_created_stream_takes_over_in_order),
          TEST_CASE(an_owned_stream_is_deleted_at_thread_exit),
          TEST_CASE(stream_0_can_be_borrowed_but_not_the_per_thread_stream),
          TEST_CASE(blocking_streams_wait_for_stream_0),
          TEST_CASE(a_block_of_a_slab_has_a_legacy_ipc_handle),
          TEST_CASE(cuda_knows_the_device_address_of_every_pinned_byte),
          TEST_CASE(the_twins_reuse_a_block_on_a_default_stream))
