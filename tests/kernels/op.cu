/* Ops with real kernels. */
#include "kernels.cuh"

#include <cuda_fp16.h>

#include <initializer_list>

struct span {
    unsigned first, step;
};

static __global__ void sum_span(const span *numbers, gpuctx_op op)
{
    auto *partials = static_cast<unsigned *>(op.workspace);

    if (threadIdx.x == 0)
        partials[blockIdx.x] = numbers->first + blockIdx.x * numbers->step;
    if (gpuctx_last_block(op.tickets) && threadIdx.x == 0) {
        unsigned sum = 0;
        for (unsigned block = 0; block < gridDim.x; block++)
            sum += partials[block];
        gpuctx_kernel_publish(op.result, sum);
    }
}

static unsigned expected_sum(span numbers, unsigned blocks)
{
    return blocks * numbers.first + blocks * (blocks - 1) / 2 * numbers.step;
}

static gpuctx_op launch_sum(span numbers, unsigned blocks, unsigned threads)
{
    gpuctx_op op;
    const void *on_device = nullptr;

    REQUIRE_OK(gpuctx_op_begin(nullptr, blocks * sizeof(unsigned), 1, GPUCTX_OP_RESULT, &op));
    REQUIRE_OK(gpuctx_op_constant(&op, &numbers, sizeof numbers, &on_device));
    sum_span<<<blocks, threads, 0, op.stream>>>(static_cast<const span *>(on_device), op);
    return op;
}

static void sum_many_spans(size_t thread, void *)
{
    for (unsigned i = 0; i < 1000; i++) {
        const span numbers = {i % 300, static_cast<unsigned>(thread % 3)};
        const gpuctx_op op = launch_sum(numbers, BLOCKS, THREADS);
        unsigned sum = 0;

        CHECK_OK(gpuctx_op_end(&op, cudaGetLastError(), &sum, sizeof sum));
        CHECK_THAT(sum, ==, expected_sum(numbers, BLOCKS));
    }
}

static void kernels_read_constants_that_other_threads_upload_and_evict()
{
    gpu_context();
    test_option("constant_limit", "2K");
    test_run_threads(16, sum_many_spans, nullptr);
}

static void a_bad_launch_is_reported_by_the_end()
{
    gpu_context();
    const gpuctx_op op = launch_sum({1, 1}, BLOCKS, 5000);
    unsigned sum = 0;

    CHECK_STATUS(gpuctx_op_end(&op, cudaGetLastError(), &sum, sizeof sum), GPUCTX_ERR_CUDA);
    CHECK_MESSAGE("the op's launch failed");
    CHECK_OK(gpuctx_sync(op.ctx));
}

static void an_update_changes_the_grid_and_the_arguments()
{
    gpuctx *ctx = gpu_context();
    gpuctx_graph *graph = nullptr;

    for (unsigned blocks = 1; blocks < 2000; blocks *= 3) {
        unsigned sum = 0;

        REQUIRE_OK(gpuctx_graph_begin_sharing(ctx, graph));
        const gpuctx_op op = launch_sum({blocks, 2}, blocks, THREADS);
        CHECK_OK(gpuctx_op_end(&op, cudaGetLastError(), nullptr, 0));
        REQUIRE_OK(graph ? gpuctx_graph_update(ctx, graph) : gpuctx_graph_end(ctx, &graph));
        CHECK_OK(gpuctx_graph_launch(ctx, graph));
        CHECK_OK(gpuctx_result_wait(ctx, op.result, &sum, sizeof sum));
        CHECK_THAT(sum, ==, expected_sum({blocks, 2}, blocks));
    }
    CHECK_OK(gpuctx_graph_destroy(graph));
}

static void a_fetch_sees_all_that_the_kernel_wrote()
{
    gpuctx *ctx = gpu_context();
    static unsigned words[WORDS];

    for (unsigned round = 1; round <= 2000; round++) {
        const size_t count = round % 2 ? WORDS : 1;
        gpuctx_op op;

        REQUIRE_OK(gpuctx_op_begin(ctx, BYTES, 0, 0, &op));
        set_words<<<BLOCKS, THREADS, 0, op.stream>>>(static_cast<unsigned *>(op.workspace), round);
        REQUIRE_OK(gpuctx_result_fetch(ctx, op.workspace, count * sizeof *words, &op.result));
        REQUIRE_OK(gpuctx_op_end(&op, cudaGetLastError(), words, count * sizeof *words));
        REQUIRE(words[0] == round && words[count - 1] == round);
    }
}

static void a_half2_can_be_published()
{
    gpuctx *ctx = gpu_context();
    const gpuctx_result result = new_result(ctx);
    __half2 got;

    publish_value<<<1, 1, 0, test_exec(ctx)>>>(result, __floats2half2_rn(1.5F, -2.0F));
    CHECK_OK(gpuctx_result_wait(ctx, result, &got, sizeof got));
    CHECK(__low2float(got) == 1.5F && __high2float(got) == -2.0F);
}

static void debug_catches_a_kernel_that_publishes_twice()
{
    test_option("debug", "on");
    gpuctx *ctx = gpu_context();

    for (const dim3 launch : {dim3(1, 1), dim3(1, 2), dim3(2, 1), dim3(1, 1)}) {
        const gpuctx_result result = new_result(ctx);

        publish_value<<<launch.x, launch.y, 0, test_exec(ctx)>>>(result, 1);
        test_stream_sync(test_exec(ctx));
        CHECK_STATUS(gpuctx_result_wait(ctx, result, nullptr, 0),
                     launch.x * launch.y > 1 ? GPUCTX_ERR_KERNEL : GPUCTX_OK);
    }
    CHECK_MESSAGE("published twice");
    CHECK_OK(gpuctx_sync(ctx));
}

TEST_MAIN(TEST_CASE(kernels_read_constants_that_other_threads_upload_and_evict),
          TEST_CASE(a_bad_launch_is_reported_by_the_end),
          TEST_CASE(an_update_changes_the_grid_and_the_arguments),
          TEST_CASE(a_fetch_sees_all_that_the_kernel_wrote), TEST_CASE(a_half2_can_be_published),
          TEST_CASE(debug_catches_a_kernel_that_publishes_twice))
