/* The classes under a kernel in libnd4j's style, and under cuBLAS. */
#include "support/support.h"

#include "launch_context.hpp"

#include <cublas_v2.h>
#include <gpuctx/device.cuh>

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
          TEST_CASE(the_host_backend_has_no_cublas_handle))
