/* Kernels and checks that the tests on real kernels share. */
#ifndef TEST_KERNELS_CUH
#define TEST_KERNELS_CUH

#include "support/support.h"

#include <gpuctx/device.cuh>

#include <cuda_runtime.h>

#define CHECK_CUDA(call) CHECK_THAT(call, ==, cudaSuccess)
#define REQUIRE_CUDA(call) REQUIRE(CHECK_CUDA(call))

constexpr unsigned THREADS = 128;
constexpr unsigned BLOCKS = 300;

/* A test's usual array: one word for each thread of the grid. */
constexpr unsigned WORDS = BLOCKS * THREADS;
constexpr size_t BYTES = WORDS * sizeof(unsigned);

template <typename T> __global__ void publish_value(gpuctx_result result, T value)
{
    gpuctx_kernel_publish(result, value);
}

template <typename T> __global__ void set_words(T *words, T value)
{
    words[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

template <typename T>
__global__ void sum_words(const T *words, T *partials, unsigned *ticket, gpuctx_result result)
{
    T sum = 0;

    if (threadIdx.x == 0) {
        for (unsigned i = 0; i < blockDim.x; i++)
            sum += words[blockIdx.x * blockDim.x + i];
        partials[blockIdx.x] = sum;
    }
    if (gpuctx_last_block(ticket) && threadIdx.x == 0) {
        sum = 0;
        for (unsigned block = 0; block < gridDim.x; block++)
            sum += partials[block];
        gpuctx_kernel_publish(result, sum);
    }
}

/* A kernel's first launch may wait for the whole device, and so for a hold. */
template <typename Kernel> static void load_kernel(Kernel *kernel)
{
    cudaFuncAttributes attributes;

    REQUIRE_CUDA(cudaFuncGetAttributes(&attributes, kernel));
}

static inline gpuctx *gpu_context()
{
    test_needs_cuda("it launches kernels");

    gpuctx *ctx = test_current();
    load_kernel(set_words<unsigned>);
    load_kernel(sum_words<unsigned>);
    load_kernel(publish_value<unsigned>);
    return ctx;
}

static inline gpuctx_result new_result(gpuctx *ctx)
{
    gpuctx_result result = {};

    REQUIRE_OK(gpuctx_result_create(ctx, &result));
    return result;
}

static inline unsigned wait_for(gpuctx *ctx, gpuctx_result result)
{
    unsigned value = 0;

    CHECK_OK(gpuctx_result_wait(ctx, result, &value, sizeof value));
    return value;
}

static inline unsigned *scratch_words(gpuctx *ctx, gpuctx_slot slot, size_t bytes)
{
    void *scratch = nullptr;

    REQUIRE_OK(gpuctx_scratch(ctx, slot, bytes, &scratch));
    return static_cast<unsigned *>(scratch);
}

static inline unsigned *new_words(gpuctx *ctx)
{
    return static_cast<unsigned *>(test_malloc(ctx, BYTES));
}

static inline void queue_set(cudaStream_t stream, unsigned *words, unsigned value)
{
    set_words<<<BLOCKS, THREADS, 0, stream>>>(words, value);
    CHECK_CUDA(cudaGetLastError());
}

/* An op as users write it: stream, scratch, ticket and result all come from the context. */
static inline gpuctx_result queue_sum(gpuctx *ctx, const unsigned *words)
{
    unsigned *partials = scratch_words(ctx, GPUCTX_REDUCTION, BLOCKS * sizeof(unsigned));
    const gpuctx_result result = new_result(ctx);
    unsigned *ticket = nullptr;

    REQUIRE_OK(gpuctx_tickets(ctx, 1, &ticket));
    sum_words<<<BLOCKS, THREADS, 0, test_exec(ctx)>>>(words, partials, ticket, result);
    CHECK_CUDA(cudaGetLastError());
    return result;
}

static inline unsigned sum_of(gpuctx *ctx, const unsigned *words)
{
    return wait_for(ctx, queue_sum(ctx, words));
}

#endif
