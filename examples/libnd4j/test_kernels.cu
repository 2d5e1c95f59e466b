/* The classes under a kernel in libnd4j's style, and under cuBLAS. */
#include "support/support.h"

#include "launch_context.hpp"
#include "launch_kernel.cuh"
#include "mmul_helper.hpp"
#include "test_report.hpp"

#include <cublas_v2.h>
#include <gpuctx/device.cuh>
#include <gpuctx/gpuctx.hpp>

#include <vector>

using sd::LaunchContext;

constexpr unsigned BLOCKS = 64;

/* Adds the numbers of all blocks to what the host left in the scalar buffer. */
static __global__ void add_block_numbers(unsigned *reduction, unsigned *scalar)
{
    if (threadIdx.x == 0)
        reduction[blockIdx.x] = blockIdx.x;
    if (gpuctx_last_block(reduction + GPUCTX_REDUCTION_TICKET_OFFSET / sizeof *reduction) &&
        threadIdx.x == 0) {
        unsigned total = *scalar;
        for (unsigned block = 0; block < gridDim.x; block++)
            total += reduction[block];
        *scalar = total;
    }
}

static void reduce_three_times(size_t thread, void *)
{
    const LaunchContext *launch = LaunchContext::defaultContext();

    for (unsigned round = 0; round < 3; round++) {
        const unsigned start = 1000 * static_cast<unsigned>(thread) + round;
        auto *reduction = static_cast<unsigned *>(launch->getReductionPointer());
        auto *scalar = static_cast<unsigned *>(launch->getScalarPointer());
        const cudaStream_t *stream = launch->getCudaStream();

        *scalar = start;
        add_block_numbers<<<BLOCKS, 32, 0, *stream>>>(reduction, scalar);
        CHECK_THAT(cudaGetLastError(), ==, cudaSuccess);
        CHECK_THAT(cudaStreamSynchronize(*stream), ==, cudaSuccess);
        CHECK_THAT(*scalar, ==, start + BLOCKS * (BLOCKS - 1) / 2);
        if (round == 1)
            LaunchContext::releaseBuffers();
    }
}

static void the_host_and_a_kernel_share_the_scalar()
{
    test_needs_cuda("it launches a kernel");
    test_run_threads(4, reduce_three_times, nullptr);
}

static void the_cublas_handle_works_on_the_exec_stream()
{
    test_needs_cuda("it calls cuBLAS");
    const LaunchContext *launch = LaunchContext::defaultContext();
    const auto *handle = static_cast<cublasHandle_t *>(launch->getCublasHandle());
    auto *x = reinterpret_cast<float *>(launch->getAllocationPointer());
    const float values[] = {1, 2, 3};
    cudaStream_t stream = nullptr;
    float dot = 0;

    CHECK(launch->getCublasHandle() == handle);
    CHECK_THAT(cublasGetStream(*handle, &stream), ==, CUBLAS_STATUS_SUCCESS);
    CHECK(stream == *launch->getCudaStream());
    CHECK_OK(gpuctx_copy(test_current(), x, values, sizeof values));
    CHECK_THAT(cublasSdot(*handle, 3, x, 1, x, 1, &dot), ==, CUBLAS_STATUS_SUCCESS);
    CHECK(dot == 14);
}

/* Any other order of these leaves another total. */
static __global__ void fold(unsigned *total, unsigned number)
{
    *total = 31 * *total + number;
}

static void fold_in_a_burst(size_t thread, void *)
{
    const LaunchContext *launch = LaunchContext::defaultContext();
    auto *total = static_cast<unsigned *>(launch->getScalarPointer());
    unsigned expected = *total = static_cast<unsigned>(thread);
    gpuctxx::burst burst;

    for (unsigned number = 1; number <= 240; number++) {
        if (number % 12 == 6) /* an op that has not been ported */
            fold<<<1, 1, 0, *launch->getCudaStream()>>>(total, number);
        else
            sd::launchKernel(launch, fold, dim3(1, 1, 0), total, number);
        expected = 31 * expected + number;
        if (number % 12 == 0) {
            launch->synchronize();
            CHECK_THAT(*total, ==, expected);
        }
    }
    CHECK_THAT(cudaGetLastError(), ==, cudaSuccess);
    burst.end();
}

static void kernels_in_a_burst_run_in_order_through_a_graph()
{
    test_needs_cuda("it launches a kernel");
    test_stop_burst_clock();
    fold_in_a_burst(0, nullptr);
    CHECK_THAT(graph_launches(), >, 110);
    test_run_threads(4, fold_in_a_burst, nullptr);
}

constexpr int SIDE = 16;
constexpr int ELEMENTS = SIDE * SIDE;

static __global__ void count_from(float *x, int first)
{
    x[threadIdx.x] = static_cast<float>(first + threadIdx.x);
}

/* The product of a and b is 2 b. All values are small whole numbers, so the sums are exact. */
struct Matrices {
    gpuctxx::array<float> a{ELEMENTS}, b{ELEMENTS}, c{ELEMENTS};

    Matrices()
    {
        std::vector<float> values(ELEMENTS);

        c.upload(values.data(), ELEMENTS);
        for (int i = 0; i < SIDE; i++)
            values[i * SIDE + i] = 2;
        a.upload(values.data(), ELEMENTS);
    }

    void count_b_from(int first)
    {
        sd::launchKernel(LaunchContext::defaultContext(), count_from, dim3(1, ELEMENTS, 0),
                         b.data(), first);
    }

    void add_product(float alpha)
    {
        sd::MmulHelper::gemm(SIDE, SIDE, SIDE, alpha, a.data(), b.data(), 1, c.data());
    }

    void check_c(int first, int stride)
    {
        const std::vector<float> values = c.download();

        for (int i = 0; i < ELEMENTS; i++)
            if (!CHECK(values[i] == static_cast<float>(first + stride * i)))
                return;
    }
};

static void products_in_a_burst_go_through_a_graph()
{
    test_needs_cuda("it calls cuBLAS");
    test_stop_burst_clock();
    constexpr int products = 64;
    Matrices matrices;

    matrices.count_b_from(1);
    gpuctxx::burst burst;
    for (int product = 0; product < products; product++)
        matrices.add_product(1);
    burst.end();
    matrices.check_c(2 * products, 2 * products);
    CHECK_THAT(graph_launches(), >, products / 2);
}

static void products_keep_their_order_with_kernels()
{
    test_needs_cuda("it calls cuBLAS");
    test_stop_burst_clock();
    Matrices matrices;
    int first = 0;
    int stride = 0;
    gpuctxx::burst burst;

    for (int step = 0; step < 64; step++) {
        const int alpha = 1 + step % 2;
        matrices.count_b_from(step);
        matrices.add_product(static_cast<float>(alpha));
        first += 2 * alpha * step;
        stride += 2 * alpha;
    }
    burst.end();
    matrices.check_c(first, stride);
    CHECK_THAT(graph_launches(), >, 0);
}

static void the_host_backend_has_no_product()
{
    test_needs_host("its streams are not CUDA's");
    try {
        Matrices().add_product(1);
        FAIL("there is a product");
    } catch (const std::runtime_error &) {
        CHECK_MESSAGE("needs a GPU");
    }
}

static void the_host_backend_has_no_cublas_handle()
{
    test_needs_host("its streams are not CUDA's");
    try {
        LaunchContext::defaultContext()->getCublasHandle();
        FAIL("there is a handle");
    } catch (const std::runtime_error &) {
        CHECK_MESSAGE("needs a GPU");
    }
}

TEST_MAIN(TEST_CASE(the_host_and_a_kernel_share_the_scalar),
          TEST_CASE(the_cublas_handle_works_on_the_exec_stream),
          TEST_CASE(kernels_in_a_burst_run_in_order_through_a_graph),
          TEST_CASE(products_in_a_burst_go_through_a_graph),
          TEST_CASE(products_keep_their_order_with_kernels),
          TEST_CASE(the_host_backend_has_no_product),
          TEST_CASE(the_host_backend_has_no_cublas_handle))
