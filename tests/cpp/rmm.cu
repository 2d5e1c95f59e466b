/* RMM over our resources, and CUB in our environment, with the CCCL that RMM brings. */
#include "cpp/expect.hpp"

/* Before RMM's headers, so that it cannot count on them. */
#include <gpuctx/cccl.hpp>

#include <cub/device/device_reduce.cuh>
#include <rmm/cuda_stream.hpp>
#include <rmm/device_uvector.hpp>
#include <rmm/exec_policy.hpp>
#include <rmm/mr/failure_callback_resource_adaptor.hpp>
#include <rmm/mr/per_device_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <thrust/sequence.h>

#include <thread>
#include <utility>

void *allocate_without_rmm(size_t bytes); /* in rmm_opted_out.cu */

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

/* Sees what an RMM pool's destructor has handed on, before that waits for its own events. */
template <typename Resource> struct watched : Resource {
    test_hold **hold;

    void deallocate_sync(void *block, size_t bytes, size_t alignment) const noexcept
    {
        Resource::deallocate_sync(block, bytes, alignment);
        CHECK(!test_is_held(*hold));
    }
};

template <typename Resource> static void a_pool_that_ends_hands_on_nothing_in_use()
{
    give_rmm_our_pool();
    const rmm::cuda_stream stream;
    test_hold *hold = nullptr;
    {
        rmm::mr::pool_memory_resource pool(watched<Resource>{{}, &hold}, 4 * GX_MIB);
        rmm::device_uvector<char> bytes(GX_MIB, stream, pool);
        hold = test_hold_for(stream.value(), 100);
        test_fill(stream.value(), bytes.data(), 1, GX_MIB);
    }
    CHECK_THAT(live_bytes() + test_stats(0).pinned_live_bytes, ==, 0);
}

/* The cases from here on make RMM call no CUDA, and so run on the host backend too. */

template <typename Exception, typename Body> static bool throws(Body body)
{
    try {
        (void)body();
    } catch (const Exception &) {
        return true;
    } catch (...) {
    }
    return false;
}

template <typename Body> static void check_is_out_of_memory(Body body)
{
    CHECK(throws<rmm::out_of_memory>(body));
    CHECK(throws<std::bad_alloc>(body));
    CHECK(throws<std::exception>(body));
    CHECK_THROWS(body(), GPUCTX_ERR_NO_MEMORY, "out_of_memory");
    CHECK_THROWS(body(), GPUCTX_ERR_NO_MEMORY, gpuctx_last_error());
}

template <typename Resource> static void a_refusal_is_rmms_out_of_memory()
{
    constexpr size_t petabyte = GX_GIB * GX_MIB;
    const cuda::stream_ref stream(test_exec(test_current()));
    Resource resource;
    rmm::device_async_resource_ref ref(resource);
    check_is_out_of_memory([&] { return ref.allocate(stream, petabyte, 256); });
    check_is_out_of_memory([&] { return ref.allocate_sync(petabyte, 256); });
    CHECK(throws<std::runtime_error>([&] { return ref.allocate_sync(1, 1024); }));
}

static void so_is_a_context_that_cannot_be_made()
{
    test_start_library();
    check_is_out_of_memory([] {
        test_fail_malloc(1, TEST_FOR_GOOD);
        return gpuctxx::memory_resource().allocate_sync(1);
    });
}

static void a_file_without_rmm_keeps_its_own_exception()
{
    test_option("device_limit", "64M");
    const auto without = [] { return allocate_without_rmm(128 * GX_MIB); };
    CHECK(throws<std::bad_alloc>(without) && !throws<rmm::bad_alloc>(without));
    check_is_out_of_memory([] { return gpuctxx::memory_resource().allocate_sync(128 * GX_MIB); });
}

static void rmms_callback_spills_and_the_request_succeeds()
{
    constexpr size_t bytes = 40 * GX_MIB;
    test_option("device_limit", "64M");
    const cuda::stream_ref stream(test_exec(test_current()));
    gpuctxx::memory_resource resource;
    void *spillable = resource.allocate(stream, bytes);
    const auto spill = [&](size_t, void *) {
        const bool had_any = spillable != nullptr;
        resource.deallocate(stream, std::exchange(spillable, nullptr), bytes);
        return had_any;
    };
    rmm::mr::failure_callback_resource_adaptor<> spilling(resource, spill, nullptr);
    CHECK(!throws<std::bad_alloc>(
        [&] { spilling.deallocate(stream, spilling.allocate(stream, bytes, 256), bytes, 256); }));
    CHECK(!spillable);
    CHECK_THAT(live_bytes(), ==, 0);
}

TEST_MAIN(TEST_CASE(rmm_and_cub_share_the_pool),
          TEST_CASE(a_vector_on_rmms_stream_ends_on_another_thread),
          TEST_CASE(rmm_takes_the_pinned_resource), TEST_CASE(a_full_pool_comes_through_rmm),
          TEST_CASE(a_pool_that_ends_hands_on_nothing_in_use<gpuctxx::memory_resource>),
          TEST_CASE(a_pool_that_ends_hands_on_nothing_in_use<gpuctxx::pinned_memory_resource>),
          TEST_CASE(a_refusal_is_rmms_out_of_memory<gpuctxx::memory_resource>),
          TEST_CASE(a_refusal_is_rmms_out_of_memory<gpuctxx::pinned_memory_resource>),
          TEST_CASE(so_is_a_context_that_cannot_be_made),
          TEST_CASE(a_file_without_rmm_keeps_its_own_exception),
          TEST_CASE(rmms_callback_spills_and_the_request_succeeds))
