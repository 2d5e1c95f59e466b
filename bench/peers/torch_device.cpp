/* PyTorch's caching allocator, through its cheapest entry: raw pointers on a given stream. */
#include "allocator.h"

#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

namespace caching = c10::cuda::CUDACachingAllocator;

/* The setting is the process's, but it is read whenever the allocator grows. So the expandable peer
 * is only in rows where one peer runs at a time. */
template <bool Expandable> static void *open_pool(size_t)
{
    caching::init(c10::cuda::device_count());
    c10::CachingAllocator::setAllocatorSettings(Expandable ? "expandable_segments:True"
                                                           : "expandable_segments:False");
    caching::resetPeakStats(0);
    return nullptr;
}

template <bool Expandable> static void close_pool(void *)
{
    for (const auto &segment : caching::snapshot().segments)
        TORCH_CHECK(segment.is_expandable == Expandable, "expandable_segments had no effect");
    caching::emptyCache();
}

static void allocate(const bench_lane *lane, bench_block *block)
{
    block->ptr = caching::raw_alloc_with_stream(block->bytes, lane->stream);
}

static void release(const bench_lane *, const bench_block *block)
{
    caching::raw_delete(block->ptr);
}

static size_t held_peak(void *)
{
    return static_cast<size_t>(caching::getDeviceStats(0).reserved_bytes[0].peak);
}

const bench_allocator bench_allocators[] = {
    {"PyTorch", BENCH_DEVICE, open_pool<false>, close_pool<false>, allocate, release, held_peak},
    {"PyTorch expandable", BENCH_DEVICE, open_pool<true>, close_pool<true>, allocate, release,
     held_peak, nullptr, nullptr, true},
    {}};
