/* The guards around real kernels, and Thrust and CUB on a context. */
#include "cpp/expect.hpp"

#include <gpuctx/device.cuh>
#include <gpuctx/thrust.cuh>

#include <cuda/version>
#include <cuda_fp16.h>
#include <thrust/reduce.h>
#include <thrust/sequence.h>

#if CCCL_VERSION >= 3001000
#include <cub/device/device_reduce.cuh>
#include <gpuctx/cccl.hpp>
#endif

constexpr unsigned THREADS = 128;
constexpr int COUNT = 1 << 20;
constexpr long SUM_BELOW_COUNT = long{COUNT} * (COUNT - 1) / 2;

/* Block b adds weights[b]; a negative weight is an error. */
static __global__ void add_weights(const int *weights, gpuctx_op op)
{
    int *partials = static_cast<int *>(op.workspace);
    if (threadIdx.x == 0) {
        partials[blockIdx.x] = weights[blockIdx.x];
        if (weights[blockIdx.x] < 0)
            gpuctx_kernel_raise(op.errors, 5, "a negative weight");
    }
    if (gpuctx_last_block(op.tickets) && threadIdx.x == 0) {
        int total = 0;
        for (unsigned block = 0; block < gridDim.x; block++)
            total += partials[block];
        gpuctx_kernel_publish(op.result, total);
    }
}

static __global__ void publish_halves(gpuctx_op op)
{
    gpuctx_kernel_publish(op.result, __floats2half2_rn(1.5F, -2));
}

static void launch_sum(const gpuctxx::op<int> &op, int last_weight, unsigned threads = THREADS)
{
    const int weights[] = {1, 20, last_weight};
    add_weights<<<3, threads, 0, op.stream()>>>(op.constant(weights, 3), op);
}

static int sum(int last_weight, unsigned threads = THREADS)
{
    gpuctxx::op<int> op(3 * sizeof(int), 1);
    launch_sum(op, last_weight, threads);
    return op.end();
}

static void an_op_runs_its_kernel()
{
    test_needs_cuda("it launches kernels");
    CHECK_THAT(sum(300), ==, 321);
    CHECK_THROWS(sum(-1), GPUCTX_ERR_KERNEL, "a negative weight");
    CHECK_THAT(sum(400), ==, 421);

    gpuctxx::op<__half2> op;
    publish_halves<<<1, 1, 0, op.stream()>>>(op);
    const __half2 halves = op.end();
    CHECK(__low2float(halves) == 1.5F && __high2float(halves) == -2);
}

static void the_end_checks_the_launch()
{
    test_needs_cuda("it launches kernels");
    CHECK_THROWS(sum(300, 4096), GPUCTX_ERR_CUDA, "launch");
    CHECK_THAT(cudaGetLastError(), ==, cudaSuccess);

    gpuctxx::op<int> op(3 * sizeof(int), 1);
    launch_sum(op, 300, 4096);
    CHECK_THROWS(op.end_async(), GPUCTX_ERR_CUDA, "launch");
    CHECK_THAT(sum(300), ==, 321);
}

static void an_op_is_replayed()
{
    test_needs_cuda("it launches kernels");
    gpuctxx::capture capture;
    gpuctxx::op<int> op(3 * sizeof(int), 1);
    launch_sum(op, 500);
    gpuctxx::result<int> total = op.end_async();
    gpuctxx::graph graph = capture.end();
    for (int round = 0; round < 3; round++) {
        graph.launch();
        CHECK_THAT(total.wait(), ==, 521);
    }
}

static void thrust_runs_on_the_contexts_stream_and_pool()
{
    test_needs_cuda("it launches kernels");
    gpuctx *ctx = test_current();
    gpuctxx::array<long> values(COUNT);
    long *first = values.data();
    CHECK_OK(gpuctx_fill(ctx, first, 0, COUNT * sizeof(long))); /* so that it is loaded */
    thrust::sequence(gpuctxx::thrust_policy(), first, first + COUNT);
    CHECK_THAT(thrust::reduce(gpuctxx::thrust_policy(), first, first + COUNT), ==, SUM_BELOW_COUNT);
    CHECK_THAT(test_stats(0).live_peak, >, COUNT * sizeof(long));
    CHECK_THAT(live_bytes(), ==, COUNT * sizeof(long));

    /* On any other stream the sequence would come before the fill. */
    test_hold *hold = test_hold_stream(test_exec(ctx));
    CHECK_OK(gpuctx_fill(ctx, first, 0, COUNT * sizeof(long)));
    thrust::sequence(gpuctxx::thrust_policy(), first, first + COUNT);
    test_sleep_ms(20);
    CHECK(test_is_held(hold));
    test_release(hold);
    CHECK_THAT(values.download().back(), ==, COUNT - 1);
}

static void cub_runs_in_the_environment()
{
#if CCCL_VERSION >= 3001000
    test_needs_cuda("it launches kernels");
    gpuctxx::array<long> values(COUNT);
    gpuctxx::array<long> total(1);
    const size_t before = live_bytes();
    for (long start : {0, 1}) { /* the first round loads the kernels, which waits for the device */
        test_hold_for(gpuctxx::exec_stream(), 50);
        thrust::sequence(gpuctxx::thrust_policy(), values.data(), values.data() + COUNT, start);
        CHECK_THAT(cub::DeviceReduce::Sum(values.data(), total.data(), COUNT, gpuctxx::cub_env()),
                   ==, cudaSuccess);
        CHECK_THAT(gpuctxx::fetch(total.data()).wait(), ==, SUM_BELOW_COUNT + start * COUNT);
    }
    CHECK_THAT(test_stats(0).live_peak, >, before);
    CHECK_THAT(live_bytes(), ==, before);
#else
    test_skip("CUB takes an environment from CCCL 3.1");
#endif
}

TEST_MAIN(TEST_CASE(an_op_runs_its_kernel), TEST_CASE(the_end_checks_the_launch),
          TEST_CASE(an_op_is_replayed), TEST_CASE(thrust_runs_on_the_contexts_stream_and_pool),
          TEST_CASE(cub_runs_in_the_environment))
