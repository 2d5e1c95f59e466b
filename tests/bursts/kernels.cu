/* Bursts from C++, with compiled kernels, cuBLAS and CUB. */
#include "cpp/expect.hpp"
#include "kernels/clusters.cuh"

#include <gpuctx/device.cuh>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <string>

constexpr unsigned THREADS = 128;
constexpr int STEPS = 12;

struct pair {
    char factor;
    double term;
};

static __global__ void scale_and_add(float *x, size_t count, pair by)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        x[i] = x[i] * static_cast<float>(by.factor) + static_cast<float>(by.term);
}

template <typename T> static __global__ void set_all(T *x, size_t count, float value)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        x[i] = static_cast<T>(value);
}

template <typename T> static __global__ void publish(const T *x, gpuctx_op op)
{
    extern __shared__ float passed[];
    passed[0] = static_cast<float>(*x);
    if (passed[0] < 0)
        gpuctx_kernel_raise(op.errors, 5, "a negative value");
    gpuctx_kernel_publish(op.result, passed[0]);
}

static __global__ void nothing()
{
}

template <typename... Parameters, typename... Arguments>
static void map(void (*kernel)(Parameters...), size_t count, Arguments... arguments)
{
    gpuctxx::op op;
    op.launch(kernel, static_cast<unsigned>((count + THREADS - 1) / THREADS), THREADS,
              arguments...);
    op.end();
}

template <typename T> static float value_at(const T *x, size_t shared_bytes = sizeof(float))
{
    gpuctxx::op<float> op;
    op.launch(publish<T>, dim3(1), {1, shared_bytes}, x, op);
    return op.end();
}

static void start()
{
    test_needs_cuda("it runs kernels");
    test_stop_burst_clock();
}

static void shapes_and_scalars_change_at_every_step()
{
    start();
    gpuctxx::burst burst;
    for (int step = 0; step < STEPS; step++) {
        const size_t count = 100 + 1000 * static_cast<size_t>(step);
        gpuctxx::array<float> x(count);
        map(set_all<float>, count, x.data(), count, 1.0F);
        map(scale_and_add, count, x.data(), count, pair{2, 1.0 * step});
        map(nothing, 1);
        CHECK(value_at(x.data() + count - 1, 4096 / static_cast<size_t>(step + 1)) ==
              static_cast<float>(2 + step));
    }
    CHECK_THAT(test_calls(CALL(graph_launch)), >=, STEPS - 2);
    burst.end();
}

static void an_op_of_the_old_kind_stays_in_order()
{
    start();
    gpuctxx::array<float> x(1);
    gpuctxx::burst burst;
    for (int step = 0; step < STEPS; step++) {
        map(set_all<float>, 1, x.data(), size_t{1}, 1.0F);
        map(scale_and_add, 1, x.data(), size_t{1}, pair{2, 0});
        gpuctxx::op op;
        scale_and_add<<<1, 1, 0, op.stream()>>>(x.data(), 1, pair{1, 3});
        op.launch(scale_and_add, 1, 1, x.data(), size_t{1}, pair{2, 0});
        scale_and_add<<<1, 1, 0, op.get().stream>>>(x.data(), 1, pair{1, 1});
        op.end();
        CHECK(value_at(x.data()) == 11);
    }
}

static void errors_and_refusals_are_thrown()
{
    start();
    gpuctxx::array<float> x(1);
    gpuctxx::burst burst;
    for (int step = 0; step < 4; step++) {
        map(set_all<float>, 1, x.data(), size_t{1}, -1.0F);
        CHECK_THROWS(value_at(x.data()), GPUCTX_ERR_KERNEL, "a negative value");
    }
    CHECK_THROWS(value_at(x.data(), size_t{1} << 20), GPUCTX_ERR_CUDA, "publish");
    gpuctxx::op op;
    CHECK_THROWS(op.launch(nothing, 1, 2048), GPUCTX_ERR_CUDA, "nothing");
    CHECK_THROWS(op.launch(
                     +[] {}, 1, 1),
                 GPUCTX_ERR_CUDA, "finding a kernel");
    op.end();
}

static __global__ void count_cluster(float *x)
{
#if __CUDA_ARCH__ >= 900
    *x = static_cast<float>(__clusterSizeInBlocks());
#else
    *x = -1;
#endif
}

static __global__ void __launch_bounds__(1) count_blocks(float *x)
{
    *x = static_cast<float>(gridDim.x);
}

static void a_launch_attribute_takes_effect()
{
    start();
    needs_clusters();
    gpuctxx::array<float> x(1);
    gpuctxx::burst burst;
    for (unsigned step = 0; step < STEPS; step++) {
        cudaLaunchAttribute cluster{};
        cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim = {1U << step % 3, 1, 1};
        gpuctxx::op op;
        op.launch(count_blocks, 9, 1, x.data());
        op.launch(count_cluster, 4, {1, 0, &cluster, 1}, x.data());
        op.end();
        CHECK(value_at(x.data()) == static_cast<float>(1U << step % 3));
    }
}

static void each_kernel_runs_with_its_own_cluster()
{
    start();
    needs_clusters();
    void (*const kernels[])(float *) = {add_no_cluster, add_own_cluster<2>, add_own_cluster<4>};
    test_random random = test_random_start(1);
    gpuctxx::array<float> x(1);
    float expected = 0;
    map(set_all<float>, 1, x.data(), size_t{1}, 0.0F);
    gpuctxx::burst burst;
    gpuctxx::op op;
    for (int i = 0; i < 2000; i++) {
        const size_t which = test_random_below(&random, TEST_COUNT(kernels));
        op.launch(kernels[which], 8, 1, x.data());
        expected += static_cast<float>(1 << which);
    }
    op.end();
    CHECK_THAT(value_at(x.data()), ==, expected);
}

#if CUDART_VERSION >= 12080
/* CUDA soon gives a new kernel the handle of one that has been unloaded. */
static void a_kernel_that_is_loaded_anew_runs_its_own_code()
{
    start();
    gpuctxx::array<int> x(1);
    int *address = x.data();
    const gpuctx_argument argument = GPUCTX_ARGUMENT(address);
    for (int version = 0; version < 40; version++) {
        const std::string text = ".version 7.0\n.target sm_70\n.address_size 64\n"
                                 ".visible .entry store(.param .u64 x) { .reg .u64 at;"
                                 "ld.param.u64 at, [x]; st.u32 [at], " +
                                 std::to_string(version) + "; ret; }";
        cudaLibrary_t library = nullptr;
        gpuctx_launch launch = gpuctxx::block_shape(1).launch;
        launch.grid[0] = launch.grid[1] = launch.grid[2] = 1;
        launch.arguments = &argument;
        launch.argument_count = 1;
        REQUIRE(!cudaLibraryLoadData(&library, text.c_str(), nullptr, nullptr, 0, nullptr, nullptr,
                                     0) &&
                !cudaLibraryGetKernel(&launch.kernel, library, "store"));
        gpuctxx::burst burst;
        for (int i = 0; i < 20; i++)
            CHECK_OK(test_op_launch(nullptr, &launch));
        burst.end();
        CHECK_THAT(x.download()[0], ==, version);
        CHECK(!cudaLibraryUnload(library));
    }
}
#else
static void a_kernel_that_is_loaded_anew_runs_its_own_code()
{
    test_skip("it loads PTX through the runtime of CUDA 12.8");
}
#endif

struct blas {
    explicit blas(cudaStream_t stream)
    {
        REQUIRE(!cublasCreate(&handle) && !cublasSetStream(handle, stream) &&
                !cublasSetWorkspace(handle, workspace.data(), workspace.size()));
    }
    blas(const blas &) = delete;
    blas &operator=(const blas &) = delete;
    ~blas()
    {
        cublasDestroy(handle);
    }

    gpuctxx::array<char> workspace{size_t{32} << 20};
    cublasHandle_t handle = nullptr;
};

static int library_calls;

template <typename T>
static void square(gpuctx *ctx, cudaStream_t, int size, const float *alpha, const T *x, T *out)
{
    const cudaDataType type = sizeof(T) == 2 ? CUDA_R_16F : CUDA_R_32F;
    const float zero = 0;
    library_calls++;
    if (cublasGemmEx(gpuctxx::attachment<blas>(ctx).handle, CUBLAS_OP_N, CUBLAS_OP_N, size, size,
                     size, alpha, x, type, size, x, type, size, &zero, out, type, size,
                     CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT))
        throw std::runtime_error("cuBLAS failed");
}

template <typename T> static float square_of_all(float value, int size, const float *alpha)
{
    const size_t count = static_cast<size_t>(size) * static_cast<size_t>(size);
    gpuctxx::array<T> x(count);
    gpuctxx::array<T> out(count);
    map(set_all<T>, count, x.data(), count, value);
    gpuctxx::op op;
    op.call(square<T>, size, alpha, x.data(), out.data());
    op.end();
    return value_at(out.data() + count - 1);
}

static void multiply_in_steps()
{
    static const float one = 1;
    for (const int size : {16, 512})
        for (int step = 0; step < STEPS; step++) {
            const auto value = static_cast<float>(step % 3);
            const float expected = value * value * static_cast<float>(size);
            CHECK(square_of_all<float>(value, size, &one) == expected);
            CHECK(square_of_all<__half>(value, size, &one) == expected);
        }
}

static void sort_and_sum(gpuctx *, cudaStream_t stream, float *x, int count, void *workspace,
                         size_t bytes)
{
    library_calls++;
    CHECK(!cub::DeviceRadixSort::SortKeys(workspace, bytes, x, x + count, count, 0, 32, stream));
    CHECK(!cub::DeviceReduce::Sum(workspace, bytes, x + count, x, count, stream));
}

static void sum_in_steps()
{
    constexpr int count = 1 << 18;
    constexpr size_t bytes = size_t{8} << 20;
    gpuctxx::array<float> x(size_t{2} * count);
    for (int step = 0; step < STEPS; step++) {
        map(set_all<float>, count, x.data(), size_t{count}, static_cast<float>(step));
        gpuctxx::op op(bytes);
        op.call(sort_and_sum, x.data(), count, op.workspace(), bytes);
        op.end();
        CHECK(value_at(x.data()) == static_cast<float>(step * count));
    }
}

static void cublas_and_cub_join()
{
    start();
    gpuctxx::burst burst;
    library_calls = 0;
    multiply_in_steps();
    CHECK_THAT(library_calls, <=, 2 * STEPS);
    library_calls = 0;
    sum_in_steps();
    CHECK_THAT(library_calls, <=, 4);
}

static void a_call_that_waits_leaves_no_error_behind()
{
    start();
    gpuctxx::array<float> x(1);
    map(set_all<float>, 1, x.data(), size_t{1}, 0.0F);
    gpuctxx::burst burst;
    for (int step = 0; step < 4; step++) {
        gpuctxx::op op;
        op.call(
            [](gpuctx *, cudaStream_t stream, float *total) {
                scale_and_add<<<1, 1, 0, stream>>>(total, 1, pair{1, 1});
                if (cudaStreamSynchronize(stream))
                    throw std::runtime_error("the wait failed");
            },
            x.data());
        op.end();
    }
    CHECK(value_at(x.data()) == 4);
}

static void debug_accepts_their_right_keys_and_catches_a_scalar_by_address()
{
    test_option("debug", "on");
    start();
    gpuctxx::burst burst;
    multiply_in_steps();
    sum_in_steps();
    gpuctxx::array<float> x(512);
    gpuctxx::op op;
    float alpha = 1;
    for (int i = 0; i < 3; i++)
        op.call(square<float>, 16, &alpha, x.data(), x.data() + 256);
    alpha = 2;
    CHECK_THROWS(op.call(square<float>, 16, &alpha, x.data(), x.data() + 256), GPUCTX_ERR_INVALID,
                 "same key");
}

TEST_MAIN(TEST_CASE(shapes_and_scalars_change_at_every_step),
          TEST_CASE(an_op_of_the_old_kind_stays_in_order),
          TEST_CASE(errors_and_refusals_are_thrown), TEST_CASE(a_launch_attribute_takes_effect),
          TEST_CASE(each_kernel_runs_with_its_own_cluster),
          TEST_CASE(a_kernel_that_is_loaded_anew_runs_its_own_code), TEST_CASE(cublas_and_cub_join),
          TEST_CASE(a_call_that_waits_leaves_no_error_behind),
          TEST_CASE(debug_accepts_their_right_keys_and_catches_a_scalar_by_address))
