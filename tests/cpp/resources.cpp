/* The memory resources, through CCCL's own type-erased references. They launch no kernel. */
#include "cpp/expect.hpp"

#ifdef HAVE_CCCL

#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#include <gpuctx/cccl.hpp>

#if CCCL_VERSION >= 3005000
#include <cuda/buffer>
#endif

#include <set>
#include <thread>

using cuda::mr::device_accessible;
using cuda::mr::host_accessible;
using gpuctxx::memory_resource;
using gpuctxx::pinned_memory_resource;

static_assert(!cuda::has_property<memory_resource, host_accessible>);
static_assert(memory_resource() == memory_resource());

#if CCCL_VERSION >= 3001000
static_assert(cuda::mr::resource_with<memory_resource, device_accessible>);
static_assert(cuda::mr::resource_with<pinned_memory_resource, device_accessible, host_accessible>);
#else
static_assert(cuda::mr::async_resource_with<memory_resource, device_accessible>);
static_assert(
    cuda::mr::async_resource_with<pinned_memory_resource, device_accessible, host_accessible>);
#endif

/* One spelling for both generations of CCCL. */
template <typename Resource> struct erased {
    Resource resource;
#if CCCL_VERSION >= 3002000
    cuda::mr::resource_ref<device_accessible> ref{resource};
#elif CCCL_VERSION >= 3001000
    Resource &ref = resource; /* CCCL 3.1 has only experimental references */
#else
    cuda::mr::async_resource_ref<device_accessible> ref{resource};
#endif

    void *allocate(gpuctx_stream stream, size_t bytes, size_t alignment = 256)
    {
#if CCCL_VERSION >= 3001000
        return ref.allocate(cuda::stream_ref(stream), bytes, alignment);
#else
        return ref.allocate_async(bytes, alignment, stream);
#endif
    }

    void deallocate(gpuctx_stream stream, void *block, size_t bytes)
    {
#if CCCL_VERSION >= 3001000
        ref.deallocate(cuda::stream_ref(stream), block, bytes, 256);
#else
        ref.deallocate_async(block, bytes, 256, stream);
#endif
    }
};

static size_t all_live_bytes()
{
    return live_bytes() + test_stats(0).pinned_live_bytes;
}

template <typename Resource> static void alignments_are_honoured_or_refused()
{
    gpuctx_stream stream = test_exec(test_current());
    erased<Resource> pool;
    for (size_t alignment = 1; alignment <= 512; alignment *= 2) {
        void *blocks[] = {pool.allocate(stream, 3, alignment), pool.allocate(stream, 3, alignment)};
        for (void *block : blocks) {
            CHECK(block && reinterpret_cast<uintptr_t>(block) % alignment == 0);
            pool.deallocate(stream, block, 3);
        }
    }
    CHECK_THROWS(pool.allocate(stream, 3, 1024), GPUCTX_ERR_INVALID, "alignment 1024");
    CHECK_THROWS(pool.resource.allocate_sync(3, 24), GPUCTX_ERR_INVALID, "alignment 24");
    CHECK_THROWS(pool.resource.allocate_sync(3, 0), GPUCTX_ERR_INVALID, "alignment 0");
    CHECK(!pool.allocate(stream, 0));
    pool.deallocate(stream, nullptr, 0);
    CHECK_THAT(all_live_bytes(), ==, 0);
}

template <typename Resource> static void a_block_is_not_reused_before_its_streams_work()
{
    constexpr size_t bytes = 4096;
    test_current();
    gpuctx_stream stream = test_stream_create(0);
    erased<Resource> pool;
    void *block = pool.allocate(stream, bytes);
    test_hold *hold = test_hold_stream(stream);
    test_fill(stream, block, 1, bytes);
    pool.deallocate(stream, block, bytes);

    std::set<void *> later;
    for (int i = 0; i < 16; i++)
        later.insert(pool.resource.allocate_sync(bytes));
    CHECK(test_is_held(hold) && later.count(block) == 0);
    test_release(hold);
    test_stream_sync(stream);
    test_stream_destroy(stream);
    for (void *each : later)
        pool.resource.deallocate_sync(each, bytes);
    CHECK_THAT(all_live_bytes(), ==, 0);
}

template <typename Resource> static void a_block_freed_in_a_capture_lives_as_long_as_the_graph()
{
    constexpr size_t bytes = 4096;
    test_current();
    gpuctx_stream stream = test_stream_create(0);
    erased<Resource> pool;
    void *block = pool.allocate(stream, bytes);
    test_capture_begin(stream, GX_MODE_GLOBAL);
    test_fill(stream, block, 1, bytes);
    pool.deallocate(stream, block, bytes);
    test_graph graph;
    REQUIRE(CHECK_THAT(test_capture_end(stream, &graph), ==, GX_SUCCESS));

    void *next = pool.allocate(stream, bytes);
    CHECK(next != block);
    pool.deallocate(stream, next, bytes);
    CHECK_STATUS(gpuctx_record_use(stream, block, GPUCTX_USE_QUEUED), GPUCTX_ERR_INVALID);
    test_graph_destroy(&graph);
    test_stream_sync(stream);
    test_stream_destroy(stream);
}

/* Work on a stream that the library never hears of, as an RMM pool's users queue it. */
static test_hold *unseen_work(int device, void *block, size_t bytes)
{
    gpuctx_stream stream = test_stream_create(device);
    test_hold *hold = test_hold_for(stream, 100);
    test_fill(stream, block, 1, bytes);
    test_stream_destroy(stream);
    return hold;
}

template <typename Resource> static void deallocate_sync_waits_and_spares_a_capture()
{
    test_current();
    gpuctx_stream stranger = test_stream_create(0);
    erased<Resource> pool;
    void *block = pool.allocate(test_exec(test_current()), GX_MIB);
    test_hold *hold = unseen_work(0, block, GX_MIB);
    test_capture_begin(stranger, GX_MODE_GLOBAL);
    std::thread([&] { pool.resource.deallocate_sync(block, GX_MIB); }).join();
    CHECK(!test_is_held(hold));
    CHECK_THAT(test_capture_end(stranger, nullptr), ==, GX_SUCCESS);
    CHECK_THAT(all_live_bytes(), ==, 0);
    test_stream_destroy(stranger);
}

static bool is_initialized(int device)
{
    gpuctx_device_info info{};
    info.struct_size = sizeof info;
    return CHECK_OK(gpuctx_get_device_info(device, &info)) && info.initialized;
}

static void deallocate_sync_finds_the_blocks_device()
{
    test_needs_devices(3);
    REQUIRE_OK(gpuctx_set_device(2));
    void *block = erased<memory_resource>().allocate(test_exec(test_current()), GX_MIB);
    REQUIRE_OK(gpuctx_set_device(1));
    test_current();
    test_hold *hold = unseen_work(2, block, GX_MIB);
    memory_resource().deallocate_sync(block, GX_MIB);
    CHECK(!test_is_held(hold));
    CHECK_THAT(test_stats(2).live_bytes, ==, 0);
    CHECK(!is_initialized(0));
}

static void a_pinned_block_waits_for_every_device_in_use()
{
    test_needs_devices(2);
    REQUIRE_OK(gpuctx_set_device(1));
    test_exec(test_current());
    REQUIRE_OK(gpuctx_set_device(0));
    void *block = pinned_memory_resource().allocate_sync(GX_MIB);
    test_hold *hold = unseen_work(1, block, GX_MIB);
    pinned_memory_resource().deallocate_sync(block, GX_MIB);
    CHECK(!test_is_held(hold));
    CHECK_THAT(all_live_bytes(), ==, 0);
}

static void a_full_pool_throws_bad_alloc()
{
    test_option("device_limit", "64M");
    erased<memory_resource> pool;
    CHECK_THROWS(pool.allocate(test_exec(test_current()), 128 * GX_MIB), GPUCTX_ERR_NO_MEMORY,
                 "limit");
}

template <typename Resource, typename... Properties> static void make_buffer_takes_the_resource()
{
#if CCCL_VERSION >= 3005000
    const cuda::stream_ref stream(test_exec(test_current()));
    {
        auto values = cuda::make_buffer<int>(stream, Resource(), 1024, cuda::no_init);
        static_assert(std::is_same_v<decltype(values), cuda::buffer<int, Properties...>>);
        CHECK_THAT(all_live_bytes(), ==, values.size() * sizeof(int));
    }
    CHECK_THAT(all_live_bytes(), ==, 0);
#else
    test_skip("before CCCL 3.5, cuda::buffer is missing or needs nvcc");
#endif
}

static void make_buffer_takes_both_resources()
{
    make_buffer_takes_the_resource<memory_resource, device_accessible>();
    make_buffer_takes_the_resource<pinned_memory_resource, device_accessible, host_accessible>();
}

static void the_environment_names_the_stream_and_the_pool()
{
#if CCCL_VERSION >= 3001000
    gpuctx *ctx = test_create(0);
    const gpuctxx::cub_env env(ctx);
    CHECK(cuda::get_stream(env).get() == test_exec(ctx));
    CHECK(cuda::get_stream(gpuctxx::cub_env()).get() == test_exec(test_current()));

    /* Joined with another, an environment is reached only through its queries. */
    const cuda::std::execution::env joined{env, cuda::std::execution::env<>{}};
    CHECK(cuda::get_stream(joined).get() == test_exec(ctx));
    CHECK(cuda::mr::get_memory_resource(joined) == memory_resource());
    CHECK_OK(gpuctx_destroy(ctx));
#else
    test_skip("CUB takes an environment from CCCL 3.1");
#endif
}

TEST_MAIN(TEST_CASE(alignments_are_honoured_or_refused<memory_resource>),
          TEST_CASE(alignments_are_honoured_or_refused<pinned_memory_resource>),
          TEST_CASE(a_block_is_not_reused_before_its_streams_work<memory_resource>),
          TEST_CASE(a_block_is_not_reused_before_its_streams_work<pinned_memory_resource>),
          TEST_CASE(a_block_freed_in_a_capture_lives_as_long_as_the_graph<memory_resource>),
          TEST_CASE(a_block_freed_in_a_capture_lives_as_long_as_the_graph<pinned_memory_resource>),
          TEST_CASE(deallocate_sync_waits_and_spares_a_capture<memory_resource>),
          TEST_CASE(deallocate_sync_waits_and_spares_a_capture<pinned_memory_resource>),
          TEST_CASE(deallocate_sync_finds_the_blocks_device),
          TEST_CASE(a_pinned_block_waits_for_every_device_in_use),
          TEST_CASE(a_full_pool_throws_bad_alloc), TEST_CASE(make_buffer_takes_both_resources),
          TEST_CASE(the_environment_names_the_stream_and_the_pool))

#else

static void memory_resources()
{
    test_skip("they need CCCL 3, which comes with CUDA 13");
}

TEST_MAIN(TEST_CASE(memory_resources))

#endif
