/* RMM over our resources, and CUB in our environment, with the CCCL that RMM brings. */
#include "cpp/expect.hpp"

#include <gpuctx/cccl.hpp>

#include <cub/device/device_reduce.cuh>
#include <rmm/cuda_stream.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/exec_policy.hpp>
#include <rmm/mr/per_device_resource.hpp>
#include <thrust/sequence.h>

#include <thread>

constexpr int COUNT = 1 << 20;
constexpr long SUM_BELOW_COUNT = long{COUNT} * (COUNT - 1) / 2;

/* RMM keeps its copy until the process exits. */
static void give_rmm_our_pool()
{
    test_needs_cuda("RMM calls CUDA");
    REQUIRE_OK(gpuctx_set_device(0));
    rmm::mr::set_current_device_resource(gpuctxx::memory_resource());
}

static void rmm_and_cub_share_the_pool()
{
    give_rmm_our_pool();
    const cuda::stream_ref stream(gpuctxx::exec_stream());
    {
        rmm::device_uvector<long> values(COUNT, stream);
        rmm::device_uvector<long> total(1, stream);
        const size_t before = live_bytes();
        CHECK_THAT(before, >, COUNT * sizeof(long));

        thrust::sequence(rmm::exec_policy_nosync(stream), values.begin(), values.end());
        CHECK_THAT(cub::DeviceReduce::Sum(values.data(), total.data(), COUNT, gpuctxx::cub_env()),
                   ==, cudaSuccess);
        CHECK_THAT(total.front_element(stream), ==, SUM_BELOW_COUNT);
        CHECK_THAT(test_stats(0).live_peak, >, before);
    }
    CHECK_THAT(live_bytes(), ==, 0);
}

static void a_vector_on_rmms_stream_ends_on_another_thread()
{
    give_rmm_our_pool();
    const rmm::cuda_stream stream;
    auto values = std::make_unique<rmm::device_uvector<long>>(COUNT, stream);
    thrust::sequence(rmm::exec_policy_nosync(stream), values->begin(), values->end());
    values->resize(2 * COUNT, stream);
    CHECK_THAT(values->element(COUNT - 1, stream), ==, COUNT - 1);
    CHECK_THAT(live_bytes(), ==, 2 * COUNT * sizeof(long));
    std::thread([&] { values.reset(); }).join();
    CHECK_THAT(live_bytes(), ==, 0);
}

static void rmm_takes_the_pinned_resource()
{
    give_rmm_our_pool();
    const cuda::stream_ref stream(gpuctxx::exec_stream());
    {
        rmm::device_uvector<long> values(COUNT, stream, gpuctxx::pinned_memory_resource());
        CHECK_THAT(test_stats(0).pinned_live_bytes, >=, COUNT * sizeof(long));
        thrust::sequence(rmm::exec_policy_nosync(stream), values.begin(), values.end());
        gpuctxx::sync();
        CHECK_THAT(values.data()[COUNT - 1], ==, COUNT - 1);
    }
    CHECK_THAT(test_stats(0).pinned_live_bytes, ==, 0);
}

static void a_full_pool_comes_through_rmm()
{
    test_option("device_limit", "64M");
    give_rmm_our_pool();
    const cuda::stream_ref stream(gpuctxx::exec_stream());
    CHECK_THROWS(rmm::device_uvector<char>(128 * GX_MIB, stream), GPUCTX_ERR_NO_MEMORY, "limit");
}

TEST_MAIN(TEST_CASE(rmm_and_cub_share_the_pool),
          TEST_CASE(a_vector_on_rmms_stream_ends_on_another_thread),
          TEST_CASE(rmm_takes_the_pinned_resource), TEST_CASE(a_full_pool_comes_through_rmm))
