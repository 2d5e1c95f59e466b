/* RMM's pool, binning and arena resources, and its pool over pinned memory. Each is sized ahead,
 * except that the pool grows from 0 where peak held is measured. */
#include "allocator.h"
#include "require.h"

#include <rmm/cuda_device.hpp>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/binning_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pinned_host_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

namespace
{

namespace mr = rmm::mr;

constexpr size_t MIB = size_t{1} << 20;

/* Enough that no resource grows or defragments while it is timed. */
size_t room_for(size_t live_bytes, size_t extra_bytes)
{
    size_t free_bytes = rmm::available_device_memory().first;
    size_t wanted = live_bytes ? 3 * live_bytes + extra_bytes : 0;
    return rmm::align_down(std::min(wanted, free_bytes / 4 * 3), MIB);
}

mr::pool_memory_resource device_pool(size_t bytes)
{
    return mr::pool_memory_resource(mr::cuda_memory_resource{}, bytes);
}

struct pool {
    mr::pool_memory_resource resource;
    explicit pool(size_t live_bytes) : resource(device_pool(room_for(live_bytes, 256 * MIB)))
    {
    }
};

struct binning {
    mr::binning_memory_resource resource; /* a bin for each of 2^8 to 2^22 bytes */
    explicit binning(size_t live_bytes)
        : resource(device_pool(room_for(live_bytes, 2048 * MIB)), 8, 22)
    {
    }
};

struct arena {
    mr::arena_memory_resource resource;
    explicit arena(size_t live_bytes)
        : resource(mr::cuda_memory_resource{}, room_for(live_bytes, 2048 * MIB))
    {
    }
};

struct pinned_pool {
    mr::pool_memory_resource resource;
    explicit pinned_pool(size_t live_bytes)
        : resource(mr::pinned_host_memory_resource{}, room_for(live_bytes, 16 * MIB))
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
                block->ptr = static_cast<Stack *>(lane->pool)
                                 ->resource.allocate(cuda::stream_ref{lane->stream}, block->bytes,
                                                     rmm::CUDA_ALLOCATION_ALIGNMENT);
            },
            [](const bench_lane *lane, const bench_block *block) {
                static_cast<Stack *>(lane->pool)
                    ->resource.deallocate(cuda::stream_ref{lane->stream}, block->ptr, block->bytes,
                                          rmm::CUDA_ALLOCATION_ALIGNMENT);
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
