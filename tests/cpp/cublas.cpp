/* gpuctxx::cublas. */
#include "cpp/expect.hpp"

#include <gpuctx/cublas.hpp>

#include <algorithm>
#include <thread>

using gpuctxx::array;
using gpuctxx::check;

constexpr size_t workspace_bytes = size_t{32} << 20;

/* Of a shape for which cuBLAS splits the sum, and keeps the parts in its workspace. */
struct product {
    static constexpr int side = 64;
    static constexpr int depth = 1 << 15;

    explicit product(int value) : expected(static_cast<float>(value * value * depth))
    {
        const std::vector<float> values(factor.size(), static_cast<float>(value));
        factor.upload(values.data(), values.size());
        check(gpuctx_fill(gpuctxx::current(), sum.data(), 0, sum.size() * sizeof(float)));
    }

    static void queue(gpuctx *ctx, gpuctx_stream, const float *a, float *c)
    {
        const float one = 1;
        check(cublasSgemm(gpuctxx::cublas(ctx), CUBLAS_OP_T, CUBLAS_OP_N, side, side, depth, &one,
                          a, depth, a, depth, &one, c, side));
    }

    void add(gpuctx *ctx = gpuctxx::current())
    {
        queue(ctx, nullptr, factor.data(), sum.data());
    }

    bool was_added(int times)
    {
        const std::vector<float> got = sum.download();
        return std::all_of(got.begin(), got.end(), [&](float each) {
            return each == expected * static_cast<float>(times);
        });
    }

    array<float> factor{size_t{side} * depth};
    array<float> sum{size_t{side} * side};
    float expected;
};

static void the_host_backend_is_refused()
{
    test_needs_host("it has no cuBLAS");
    CHECK_THROWS(gpuctxx::cublas(), GPUCTX_ERR_NO_DEVICE, "host backend");
    CHECK_THROWS(check(CUBLAS_STATUS_NOT_SUPPORTED), GPUCTX_ERR_CUDA, "not supported");
    CHECK_THAT(gpuctx_last_code(), ==, CUBLAS_STATUS_NOT_SUPPORTED);
}

static void the_next_thread_gets_the_handle_as_new()
{
    test_needs_cuda("it calls cuBLAS");
    cublasHandle_t first = nullptr;
    std::thread([&] {
        first = gpuctxx::cublas();
        check(cublasSetStream(first, nullptr));
        check(cublasSetPointerMode(first, CUBLAS_POINTER_MODE_DEVICE));
        check(cublasSetMathMode(first, CUBLAS_TF32_TENSOR_OP_MATH));
        check(cublasSetAtomicsMode(first, CUBLAS_ATOMICS_ALLOWED));
        check(cublasSetSmCountTarget(first, 2));
    }).join();

    cublasHandle_t handle = gpuctxx::cublas();
    cudaStream_t stream = nullptr;
    cublasPointerMode_t pointers{};
    cublasMath_t math{};
    cublasAtomicsMode_t atomics{};
    int multiprocessors = -1;
    CHECK(handle == first);
    CHECK(!cublasGetStream(handle, &stream) && stream == gpuctxx::exec_stream());
    CHECK(!cublasGetPointerMode(handle, &pointers) && pointers == CUBLAS_POINTER_MODE_HOST);
    CHECK(!cublasGetMathMode(handle, &math) && math == CUBLAS_DEFAULT_MATH);
    CHECK(!cublasGetAtomicsMode(handle, &atomics) && atomics == CUBLAS_ATOMICS_NOT_ALLOWED);
    CHECK(!cublasGetSmCountTarget(handle, &multiprocessors) && multiprocessors == 0);
    CHECK_THAT(test_stats(0).live_bytes, ==, workspace_bytes);
}

static void the_product_uses_the_pools_workspace()
{
    test_needs_cuda("it calls cuBLAS");
    product job(1);
    void *workspace = nullptr;
    size_t bytes = 0;
    check(gpuctx_library_workspace(gpuctxx::current(), &workspace, &bytes));
    check(gpuctx_fill(gpuctxx::current(), workspace, 0, bytes));
    job.add();
    std::vector<char> left(bytes);
    check(gpuctx_copy(gpuctxx::current(), left.data(), workspace, bytes));
    CHECK(std::any_of(left.begin(), left.end(), [](char byte) { return byte != 0; }));
    CHECK(job.was_added(1));
}

/* The first capture also makes the handle. */
static void twenty_graphs_share_a_workspace_and_run_on_any_thread()
{
    test_needs_cuda("it calls cuBLAS");
    constexpr int replays = 50;
    std::vector<product> jobs;
    std::vector<gpuctxx::graph> graphs;
    jobs.reserve(20);
    for (int i = 0; i < 20; i++)
        jobs.emplace_back(1 + i % 3);
    product eager(2);
    const size_t before = test_stats(0).live_bytes;
    for (product &job : jobs) {
        gpuctxx::capture capturing;
        job.add();
        graphs.push_back(capturing.end());
    }
    CHECK_THAT(test_stats(0).live_bytes - before, ==, workspace_bytes);

    check(gpuctx_sync(gpuctxx::current()));
    std::vector<std::thread> threads;
    threads.reserve(graphs.size());
    for (gpuctxx::graph &each : graphs)
        threads.emplace_back([&each] {
            for (int i = 0; i < replays; i++)
                each.launch();
            check(gpuctx_sync(gpuctxx::current()));
        });
    for (int i = 0; i < replays; i++)
        eager.add();
    for (std::thread &each : threads)
        each.join();
    CHECK(eager.was_added(replays));
    for (product &job : jobs)
        CHECK(job.was_added(replays));
}

static void a_plain_capture_may_make_the_handle()
{
    test_needs_cuda("it calls cuBLAS");
    product job(3);
    test_graph graph{};
    test_capture_begin(gpuctxx::exec_stream(), GX_MODE_GLOBAL);
    job.add();
    REQUIRE(CHECK_THAT(test_capture_end(gpuctxx::exec_stream(), &graph), ==, GX_SUCCESS));
    test_graph_launch(&graph, gpuctxx::exec_stream());
    job.add();
    CHECK(job.was_added(2));
    test_graph_destroy(&graph);
}

static void multiply_in_a_burst(size_t index, void *)
{
    static thread_local int calls = 0;
    constexpr int steps = 50;
    product job(1 + static_cast<int>(index % 3));
    gpuctxx::burst burst;
    for (int i = 0; i < steps; i++) {
        gpuctxx::op<> op;
        op.call(
            [](gpuctx *ctx, gpuctx_stream stream, const float *a, float *c) {
                calls++;
                product::queue(ctx, stream, a, c);
            },
            job.factor.data(), job.sum.data());
        op.end(0);
    }
    burst.end();
    CHECK(job.was_added(steps));
    CHECK_THAT(calls, <, steps / 2);
}

static void products_join_bursts_on_many_threads()
{
    test_needs_cuda("it calls cuBLAS");
    for (int wave = 0; wave < 2; wave++)
        test_run_threads(16, multiply_in_a_burst, nullptr);
}

static void a_handle_can_be_made_when_the_pool_has_the_whole_card()
{
    test_needs_cuda("it calls cuBLAS");
    product job(2);
    size_t bytes = 0;
    check(gpuctx_get_available(0, &bytes));
    check(gpuctx_free(gpuctxx::current(), test_malloc(gpuctxx::current(), bytes)));
    job.add();
    CHECK(job.was_added(1));
}

TEST_MAIN(TEST_CASE(the_host_backend_is_refused), TEST_CASE(the_next_thread_gets_the_handle_as_new),
          TEST_CASE(the_product_uses_the_pools_workspace),
          TEST_CASE(twenty_graphs_share_a_workspace_and_run_on_any_thread),
          TEST_CASE(a_plain_capture_may_make_the_handle),
          TEST_CASE(products_join_bursts_on_many_threads),
          TEST_CASE(a_handle_can_be_made_when_the_pool_has_the_whole_card))
