/* PyTorch's caching allocator, through its cheapest entry: raw pointers on a given stream. */
#include "allocator.h"

#include <c10/cuda/CUDACachingAllocator.h>

namespace caching = c10::cuda::CUDACachingAllocator;

static void *open_pool(size_t)
{
    caching::init(c10::cuda::device_count());
    caching::resetPeakStats(0);
    return nullptr;
}

static void close_pool(void *)
{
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
    {"PyTorch", BENCH_DEVICE, open_pool, close_pool, allocate, release, held_peak}, {}};
