/* Plain cudaStreamBeginCapture, in global mode, around ops with real kernels. */
#include "kernels.cuh"

struct recording {
    cudaGraphExec_t graph;
    gpuctx_result result;
    unsigned *input; /* pinned; a replay publishes WORDS * (*input + 1) */
};

static __global__ void spread(unsigned *words, const unsigned *value)
{
    words[blockIdx.x * blockDim.x + threadIdx.x] = *value;
}

static __global__ void add_one(unsigned *out, const unsigned *in)
{
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;

    out[i] = in[i] + 1;
}

static void begin_capture(gpuctx *ctx)
{
    REQUIRE_CUDA(cudaStreamBeginCapture(test_exec(ctx), cudaStreamCaptureModeGlobal));
}

static cudaGraphExec_t end_capture(gpuctx *ctx)
{
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;

    REQUIRE_CUDA(cudaStreamEndCapture(test_exec(ctx), &graph));
    REQUIRE_CUDA(cudaGraphInstantiate(&executable, graph));
    CHECK_CUDA(cudaGraphDestroy(graph));
    return executable;
}

/* Uses a pinned block, a copy, the scalar slot, a temporary, a block, scratch, a ticket and a
 * result. */
static recording queue_ops(gpuctx *ctx)
{
    cudaStream_t stream = test_exec(ctx);
    recording made = {};
    gpuctx_mark mark = 0;
    unsigned *temporary = nullptr;

    REQUIRE_OK(gpuctx_host_alloc(ctx, sizeof(unsigned), reinterpret_cast<void **>(&made.input)));
    unsigned *scalar = scratch_words(ctx, GPUCTX_SCALAR, sizeof(unsigned));
    CHECK_OK(gpuctx_copy(ctx, scalar, made.input, sizeof(unsigned)));

    REQUIRE_OK(gpuctx_scratch_mark(ctx, &mark));
    REQUIRE_OK(gpuctx_scratch_push(ctx, BYTES, reinterpret_cast<void **>(&temporary)));
    unsigned *block = new_words(ctx);
    spread<<<BLOCKS, THREADS, 0, stream>>>(temporary, scalar);
    add_one<<<BLOCKS, THREADS, 0, stream>>>(block, temporary);
    CHECK_OK(gpuctx_scratch_pop(ctx, mark));
    made.result = queue_sum(ctx, block);
    CHECK_OK(gpuctx_free(ctx, block));
    return made;
}

static recording record(gpuctx *ctx)
{
    begin_capture(ctx);
    recording made = queue_ops(ctx);
    made.graph = end_capture(ctx);
    return made;
}

static void check_replays(gpuctx *ctx, const recording &made)
{
    for (unsigned input = 10; input < 15; input++) {
        *made.input = input;
        CHECK_CUDA(cudaGraphLaunch(made.graph, test_exec(ctx)));
        CHECK_THAT(wait_for(ctx, made.result), ==, WORDS * (input + 1));
    }
}

static void destroy(gpuctx *ctx, const recording &made)
{
    CHECK_CUDA(cudaGraphExecDestroy(made.graph));
    CHECK_OK(gpuctx_host_free(ctx, made.input));
}

/* The first case, so that not even a kernel is loaded. */
static void a_capture_can_hold_the_very_first_calls(void)
{
    test_needs_cuda("it launches kernels");

    gpuctx *ctx = test_current();
    const recording made = record(ctx);
    check_replays(ctx, made);
    destroy(ctx, made);
}

static void replays_leave_later_memory_alone(void)
{
    gpuctx *ctx = gpu_context();
    const recording made = record(ctx);
    unsigned *blocks[16];

    scratch_words(ctx, GPUCTX_REDUCTION, 32 << 20);
    scratch_words(ctx, GPUCTX_SCALAR, 1 << 20);
    CHECK_OK(gpuctx_trim(gpuctx_device(ctx), 0));
    for (unsigned *&block : blocks)
        queue_set(test_exec(ctx), block = new_words(ctx), 2);
    check_replays(ctx, made);
    for (unsigned *block : blocks) {
        CHECK_THAT(sum_of(ctx, block), ==, 2 * WORDS);
        CHECK_OK(gpuctx_free(ctx, block));
    }
    destroy(ctx, made);
}

static void a_graph_outlives_its_thread(void)
{
    gpuctx *ctx = gpu_context();
    recording made = {};

    test_run_threads(
        1, [](size_t, void *out) { *static_cast<recording *>(out) = record(test_current()); },
        &made);
    REQUIRE(made.graph);
    CHECK_OK(gpuctx_trim(gpuctx_device(ctx), 0));
    check_replays(ctx, made);
    destroy(ctx, made);
}

static void a_graph_replays_while_its_context_runs_other_ops(void)
{
    gpuctx *ctx = gpu_context();
    gpuctx *player = test_create(gpuctx_device(ctx));
    unsigned *words = new_words(ctx);

    queue_set(test_exec(ctx), words, 7);
    CHECK_THAT(sum_of(ctx, words), ==, 7 * WORDS);
    const recording made = record(ctx);
    *made.input = 1;
    for (int round = 0; round < 200 && test_failures() == 0; round++) {
        CHECK_CUDA(cudaGraphLaunch(made.graph, test_exec(player)));
        for (int op = 0; op < 3; op++)
            CHECK_THAT(sum_of(ctx, words), ==, 7 * WORDS);
        CHECK_THAT(wait_for(player, made.result), ==, 2 * WORDS);
    }
    destroy(player, made);
    CHECK_OK(gpuctx_free(ctx, words));
    CHECK_OK(gpuctx_destroy(player));
}

static void memory_returns_when_the_last_executable_goes(void)
{
    gpuctx *ctx = gpu_context();
    const int device = gpuctx_device(ctx);
    const recording made = record(ctx);

    CHECK_OK(gpuctx_release(ctx));
    CHECK_OK(gpuctx_trim(device, 0));
    CHECK_THAT(test_stats(device).held_bytes, >=, BYTES);
    check_replays(ctx, made);
    destroy(ctx, made);
    CHECK_OK(gpuctx_release(ctx));

    const double deadline = test_now_ms() + TEST_PATIENCE_MS;
    while (CHECK_OK(gpuctx_trim(device, 0)) && test_stats(device).held_bytes > 0 &&
           test_now_ms() < deadline)
        test_sleep_ms(1);
    CHECK_THAT(test_stats(device).held_bytes, ==, 0);
}

static void children_of_a_fork_join_the_capture(void)
{
    gpuctx *ctx = gpu_context();
    gpuctx *children[3];
    recording parts[3];

    begin_capture(ctx);
    REQUIRE_OK(gpuctx_fork(ctx, 3, children));
    for (int i = 0; i < 3; i++)
        parts[i] = queue_ops(children[i]);
    CHECK_OK(gpuctx_join(ctx, 3, children, GPUCTX_JOIN_RELEASE));
    cudaGraphExec_t graph = end_capture(ctx);

    for (unsigned round = 0; round < 20; round++) {
        for (unsigned i = 0; i < 3; i++)
            *parts[i].input = round + 100 * i;
        CHECK_CUDA(cudaGraphLaunch(graph, test_exec(ctx)));
        for (const recording &part : parts)
            CHECK_THAT(wait_for(ctx, part.result), ==, WORDS * (*part.input + 1));
    }
    CHECK_CUDA(cudaGraphExecDestroy(graph));
    for (const recording &part : parts)
        CHECK_OK(gpuctx_host_free(ctx, part.input));
}

static void live_a_whole_life(size_t, void *)
{
    gpuctx *ctx = test_current();
    void *pinned = nullptr;
    unsigned *words = static_cast<unsigned *>(test_malloc(ctx, 64 << 20));

    CHECK_OK(gpuctx_host_alloc(ctx, 8 << 20, &pinned));
    queue_set(test_exec(ctx), words, 5);
    CHECK_THAT(sum_of(ctx, words), ==, 5 * WORDS);
    CHECK_OK(gpuctx_free(ctx, words));
    CHECK_OK(gpuctx_host_free(ctx, pinned));
    CHECK_OK(gpuctx_sync(ctx));
    CHECK_OK(gpuctx_trim(gpuctx_device(ctx), 0));
}

static void other_threads_leave_a_capture_valid(void)
{
    gpuctx *ctx = gpu_context();

    begin_capture(ctx);
    test_run_threads(2, live_a_whole_life, nullptr);
    recording made = queue_ops(ctx);
    test_run_threads(2, live_a_whole_life, nullptr);
    made.graph = end_capture(ctx);
    check_replays(ctx, made);
    destroy(ctx, made);
}

static void refusals_leave_a_capture_valid(void)
{
    gpuctx *ctx = gpu_context();
    unsigned value = 0;

    begin_capture(ctx);
    recording made = queue_ops(ctx);
    CHECK_STATUS(gpuctx_sync(ctx), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_result_wait(ctx, made.result, &value, sizeof value), GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_copy(ctx, &value, scratch_words(ctx, GPUCTX_SCALAR, 0), sizeof value),
                 GPUCTX_ERR_STATE);
    CHECK_STATUS(gpuctx_release(ctx), GPUCTX_ERR_STATE);
    made.graph = end_capture(ctx);
    check_replays(ctx, made);
    destroy(ctx, made);
}

static const char *const backings[] = {"backing=pages", "backing=slabs", nullptr};

TEST_MAIN_FOR_EACH(backings, TEST_CASE(a_capture_can_hold_the_very_first_calls),
                   TEST_CASE(replays_leave_later_memory_alone),
                   TEST_CASE(a_graph_outlives_its_thread),
                   TEST_CASE(a_graph_replays_while_its_context_runs_other_ops),
                   TEST_CASE(memory_returns_when_the_last_executable_goes),
                   TEST_CASE(children_of_a_fork_join_the_capture),
                   TEST_CASE(other_threads_leave_a_capture_valid),
                   TEST_CASE(refusals_leave_a_capture_valid))
