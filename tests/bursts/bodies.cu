/* Bodies from C++, on a GPU: what they see, and that their route changes no answer. */
#include "cpp/expect.hpp"

#include <gpuctx/device.cuh>

#include <cub/block/block_reduce.cuh>
#include <string>
#include <vector>

/* In bodies_constant.cu. */
void set_scale(float scale, cudaStream_t stream);
float scaled(float value);

constexpr int STEPS = 300;

static size_t resident_ops()
{
    char *text = nullptr;
    gpuctxx::check(gpuctx_report(GPUCTX_JSON, &text));
    const std::string report = text;
    const std::string name = "\"resident_ops\": ";
    std::free(text);
    return std::stoul(report.substr(report.find(name) + name.size()));
}

static void start()
{
    test_needs_cuda("it has kernels");
    test_bodies_prepare();
    test_use_device(0);
}

template <typename Body, typename... Arguments>
static void run(unsigned blocks, const Body &body, Arguments... arguments)
{
    gpuctxx::op op;
    test_favour_resident(test_current());
    op.run(blocks, body, arguments...);
    op.end();
}

struct sum_of {
    __device__ void operator()(const float *x, size_t count, const gpuctx_op &op) const
    {
        using reduce = cub::BlockReduce<float, GPUCTX_BODY_THREADS>;
        __shared__ reduce::TempStorage room;
        auto *parts = static_cast<float *>(op.workspace);
        float total = 0;
        for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
             i += size_t{gridDim.x} * blockDim.x)
            total += __ldg(x + i);
        total = reduce(room).Sum(total);
        if (threadIdx.x == 0)
            parts[blockIdx.x] = total;
        if (!gpuctx_last_block(op.tickets) || threadIdx.x > 0)
            return;
        total = 0;
        for (unsigned block = 0; block < gridDim.x; block++)
            total += parts[block];
        gpuctx_kernel_publish(op.result, total);
    }
};

static float sum(const float *x, size_t count)
{
    const unsigned blocks = gpuctxx::blocks_for(count);
    gpuctxx::op<float> op(blocks * sizeof(float), 1);
    test_favour_resident(test_current());
    op.run(blocks, sum_of{}, x, count, op);
    return op.end();
}

/* Each step feeds its rounding errors to the next. */
std::vector<float> iterate(size_t count)
{
    std::vector<float> sums;
    gpuctxx::array<float> x(count);
    CHECK_OK(gpuctx_fill(test_current(), x.data(), 0, count * sizeof(float)));
    for (int step = 0; step < STEPS; step++) {
        gpuctxx::array<float> next(count);
        const float *in = x.data();
        float *out = next.data();
        const float a = 1 / (3 + (step ? sums.back() / static_cast<float>(count) : 0));
        run(gpuctxx::blocks_for(count), [=] __device__() {
            for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count;
                 i += size_t{gridDim.x} * blockDim.x)
                out[i] = a * in[count - 1 - i] + 0.37F * in[i] + sinf(static_cast<float>(i) * a);
        });
        x = std::move(next);
        sums.push_back(sum(x.data(), count));
    }
    return sums;
}

static void every_route_gives_the_same_bits()
{
    start();
    for (const size_t count : {1U, 4097U, 8192U, 8193U, 1U << 20}) {
        const std::vector<float> launched = iterate(count);
        const size_t before = resident_ops();
        gpuctxx::burst burst;
        CHECK(iterate(count) == launched);
        CHECK((resident_ops() - before > STEPS) == (count <= GPUCTX_ONE_BLOCK_ELEMENTS));
    }
    const std::vector<float> ones(1 << 20, 1);
    gpuctxx::array<float> x(ones.size());
    x.upload(ones.data(), ones.size());
    CHECK(sum(x.data(), 5000) == 5000 && sum(x.data(), x.size()) == 1 << 20);
}

struct add_one {
    __device__ void operator()(float *x, bool atomically) const
    {
        float *other = x + GPUCTX_BODY_THREADS - 1 - threadIdx.x;
        if (atomically)
            atomicAdd(other, 1);
        else
            *other += 1;
    }
};

static void check_all(const float *x, int value)
{
    CHECK(sum(x, GPUCTX_BODY_THREADS) == static_cast<float>(value * GPUCTX_BODY_THREADS));
}

/* The sums read through the cache that no store is promised to reach. */
static void a_body_sees_what_earlier_bodies_wrote()
{
    start();
    gpuctxx::array<float> x(GPUCTX_BODY_THREADS);
    gpuctxx::array<int> wrong(1);
    CHECK_OK(gpuctx_fill(test_current(), x.data(), 0, x.size() * sizeof(float)));
    CHECK_OK(gpuctx_fill(test_current(), wrong.data(), 0, sizeof(int)));
    const auto compare = [] __device__(const float *found, float expected, int *count) {
        if (__ldg(found + threadIdx.x) != expected)
            atomicAdd(count, 1);
    };
    gpuctxx::burst burst;
    for (int step = 1; step <= 10 * STEPS; step++) {
        run(1, add_one{}, x.data(), step % 2 == 0);
        run(1, compare, x.data(), static_cast<float>(step), wrong.data());
    }
    check_all(x.data(), 10 * STEPS);
    CHECK(gpuctxx::fetch(wrong.data()).wait() == 0);
    CHECK_THAT(resident_ops(), >, 10 * STEPS);
}

static void and_what_the_host_and_other_streams_wrote()
{
    start();
    const size_t bytes = GPUCTX_BODY_THREADS * sizeof(float);
    gpuctxx::array<float> x(GPUCTX_BODY_THREADS);
    auto *pinned = static_cast<float *>(test_buffer_create(GX_PINNED, 0, bytes));
    gpuctx_stream other = test_stream_create(0);
    gpuctxx::burst burst;
    for (int step = 1; step <= STEPS; step++) {
        std::fill_n(pinned, GPUCTX_BODY_THREADS, static_cast<float>(step));
        check_all(pinned, step);
        test_write(other, x.data(), pinned, bytes);
        check_all(x.data(), step);
    }
    CHECK_THAT(resident_ops(), >, STEPS);
    burst.end();
    test_stream_destroy(other);
    test_buffer_destroy(pinned);
}

static void a_file_with_constant_variables_keeps_to_launches()
{
    start();
    gpuctx_stream other = test_stream_create(0);
    gpuctxx::burst burst;
    for (int step = 1; step <= STEPS; step++) {
        set_scale(static_cast<float>(step), other);
        CHECK(scaled(2) == static_cast<float>(2 * step));
    }
    CHECK_THAT(resident_ops(), ==, 0);
    test_stream_destroy(other);
}

template <size_t QUADS> struct carried {
    uint4 quads[QUADS];

    __device__ void operator()(uint32_t *word) const
    {
        for (size_t i = 0; threadIdx.x == 0 && i < QUADS; i++)
            *word = *word * 31 + (quads[i].x ^ quads[i].y ^ quads[i].z ^ quads[i].w);
    }
};

template <size_t QUADS> static void fold_quads(uint32_t *word, uint32_t &expected)
{
    carried<QUADS> body{};
    for (uint4 &each : body.quads) {
        each = {expected, expected * 3, expected * 5, expected * 7 + 1};
        expected = test_folded(expected, 0, each.x ^ each.y ^ each.z ^ each.w);
    }
    run(1, body, word);
}

static void bodies_of_any_size_and_from_two_files_keep_their_order()
{
    start();
    constexpr size_t most_quads = GPUCTX_MAX_RESIDENT_BYTES / sizeof(uint4) - 1;
    gpuctxx::array<uint32_t> word(1);
    uint32_t expected = 0;
    CHECK_OK(gpuctx_fill(test_current(), word.data(), 0, sizeof expected));
    gpuctxx::burst burst;
    for (uint32_t step = 0; step < 40; step++) {
        for (uint32_t i = 0; i < step; i++) {
            fold_quads<1>(word.data(), expected);
            fold_quads<10>(word.data(), expected);
            fold_quads<most_quads>(word.data(), expected);
        }
        test_body other{};
        other.word = word.data();
        for (other.a = 0; other.a < step; other.a++) {
            CHECK_OK(test_op_resident(test_current(), other));
            expected = test_folded(expected, 0, other.a);
        }
        fold_quads<most_quads + 1>(word.data(), expected);
    }
    CHECK_THAT(gpuctxx::fetch(word.data()).wait(), ==, expected);
    CHECK_THAT(resident_ops(), >, 2000);
}

/* The compiler cannot size the stack of a kernel that may call this. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static __device__ __attribute__((noinline)) unsigned fibonacci(unsigned index)
{
    return index < 2 ? index : fibonacci(index - 1) + fibonacci(index - 2);
}

struct add_fibonacci {
    __device__ void operator()(float *x, unsigned index) const
    {
        x[threadIdx.x] += static_cast<float>(fibonacci(index));
    }
};

struct add_through_the_stack {
    __device__ void operator()(float *x, unsigned index) const
    {
        volatile float counted[1024];
        for (unsigned i = 0; i < 1024; i++)
            counted[i] = static_cast<float>(i);
        x[threadIdx.x] += counted[index];
    }
};

static void a_body_with_a_large_stack_keeps_to_launches()
{
    start();
    gpuctxx::array<float> x(GPUCTX_BODY_THREADS);
    CHECK_OK(gpuctx_fill(test_current(), x.data(), 0, x.size() * sizeof(float)));
    gpuctxx::burst burst;
    for (int step = 1; step <= STEPS; step++) {
        run(1, add_fibonacci{}, x.data(), 5U);
        check_all(x.data(), 5 * step);
    }
    const size_t before = resident_ops();
    CHECK_THAT(before, >, STEPS);
    for (int step = 0; step < STEPS; step++) {
        run(1, add_through_the_stack{}, x.data(), 3U);
        if (step == 0) /* so that its address could be known */
            CHECK_OK(gpuctx_sync(test_current()));
    }
    CHECK_THAT(resident_ops(), ==, before);
    check_all(x.data(), 8 * STEPS);
}

static void an_empty_grid_is_thrown()
{
    start();
    gpuctxx::burst burst;
    CHECK_THROWS(run(0, add_one{}, nullptr, false), GPUCTX_ERR_CUDA, "add_one");
}

TEST_MAIN(TEST_CASE(every_route_gives_the_same_bits),
          TEST_CASE(a_body_sees_what_earlier_bodies_wrote),
          TEST_CASE(and_what_the_host_and_other_streams_wrote),
          TEST_CASE(a_file_with_constant_variables_keeps_to_launches),
          TEST_CASE(bodies_of_any_size_and_from_two_files_keep_their_order),
          TEST_CASE(a_body_with_a_large_stack_keeps_to_launches),
          TEST_CASE(an_empty_grid_is_thrown))
