/* RMM's pool, binning and arena resources, and its pool over pinned memory. */
#include "allocator.h"
#include "require.h"

#include <rmm/mr/device/arena_memory_resource.hpp>
#include <rmm/mr/device/binning_memory_resource.hpp>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>
#include <rmm/mr/pinned_host_memory_resource.hpp>

namespace
{

namespace mr = rmm::mr;
using device_pool = mr::pool_memory_resource<mr::cuda_memory_resource>;

constexpr size_t MIB = size_t{1} << 20;

/* Enough that no resource grows or defragments while it is timed. */
size_t room_for(size_t live_bytes, size_t extra_bytes)
{
    size_t free_bytes = rmm::available_device_memory().first;
    size_t wanted = live_bytes ? 3 * live_bytes + extra_bytes : 0;
    return rmm::align_down(std::min(wanted, free_bytes / 4 * 3), MIB);
}

struct pool {
    mr::cuda_memory_resource driver;
    device_pool resource;
    explicit pool(size_t live_bytes) : resource(&driver, room_for(live_bytes, 256 * MIB))
    {
    }
};

struct binning {
    mr::cuda_memory_resource driver;
    device_pool upstream;
    mr::binning_memory_resource<device_pool> resource; /* a bin for each of 2^8 to 2^22 bytes */
    explicit binning(size_t live_bytes)
        : upstream(&driver, room_for(live_bytes, 2048 * MIB)), resource(&upstream, 8, 22)
    {
    }
};

struct arena {
    mr::cuda_memory_resource driver;
    mr::arena_memory_resource<mr::cuda_memory_resource> resource;
    explicit arena(size_t live_bytes) : resource(&driver, room_for(live_bytes, 2048 * MIB))
    {
    }
};

struct pinned_pool {
    mr::pinned_host_memory_resource driver;
    mr::pool_memory_resource<mr::pinned_host_memory_resource> resource;
    explicit pinned_pool(size_t live_bytes) : resource(&driver, room_for(live_bytes, 16 * MIB))
    {
    }
};

template <typename Stack>
constexpr bench_allocator describe(const char *name, bench_memory memory,
                                   size_t (*held_peak)(void *) = nullptr)
{
    return {name,
            memory,
            [](size_t live_bytes) -> void * { return new Stack(live_bytes); },
            [](void *stack) {
                require(cudaDeviceSynchronize());
                delete static_cast<Stack *>(stack);
            },
            [](const bench_lane *lane, bench_block *block) {
                block->ptr =
                    static_cast<Stack *>(lane->pool)
                        ->resource.allocate(block->bytes, rmm::cuda_stream_view{lane->stream});
            },
            [](const bench_lane *lane, const bench_block *block) {
                static_cast<Stack *>(lane->pool)
                    ->resource.deallocate(block->ptr, block->bytes,
                                          rmm::cuda_stream_view{lane->stream});
            },
            held_peak};
}

size_t pool_size(void *stack)
{
    return static_cast<pool *>(stack)->resource.pool_size();
}

} // namespace

const bench_allocator bench_allocators[] = {
    describe<pool>("RMM pool", BENCH_DEVICE, pool_size),
    describe<binning>("RMM binning", BENCH_DEVICE),
    describe<arena>("RMM arena", BENCH_DEVICE),
    describe<pinned_pool>("RMM pinned pool", BENCH_PINNED_ORDERED),
    {}};
