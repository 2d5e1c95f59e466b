// One device's figures for torch.cuda.memory_stats: those of the tensors in the pool, and those of
// the private pools that PyTorch's own allocator keeps. The caller locks.
#pragma once

#include "block.hpp"
#include "blocks.h"

#include <gpuctx/pool.h>

namespace gx
{
class Statistics
{
    using Stats = caching::DeviceStats;
    using Stat = c10::CachingAllocator::Stat;
    using StatArray = c10::CachingAllocator::StatArray;
    enum { ALL, SMALL, LARGE }; // the indices of a StatArray

  public:
    void count_allocation(const Block &block)
    {
        count(block, &Stat::increase);
        blocks[block.is_large() ? LARGE : SMALL]++;
        bytes[block.is_large() ? LARGE : SMALL] += block.size();
        bytes_in_pool += gx_framework_block_bytes(block.requested);
    }

    void count_free(const Block &block)
    {
        count(block, &Stat::decrease);
        blocks[block.is_large() ? LARGE : SMALL]--;
        bytes[block.is_large() ? LARGE : SMALL] -= block.size();
        bytes_in_pool -= gx_framework_block_bytes(block.requested);
    }

    void count_retry()
    {
        total.num_alloc_retries++;
    }

    void count_refusal()
    {
        total.num_ooms++;
    }

    // The pool has other users, so PyTorch reserves what that holds, less what they have live. A
    // snapshot shows each tensor as a segment, and the free memory as one more.
    void follow_pool(const gpuctx_stats &pool)
    {
        const size_t of_others = excess(pool.live_bytes, bytes_in_pool);
        if (pool.held_peak > seen_pool.held_peak)
            set_reserved(excess(pool.held_peak, of_others));
        set_reserved(excess(pool.held_bytes, of_others));
        total.num_device_alloc += news(pool.driver_allocations, seen_pool.driver_allocations);
        total.num_device_free += pool.held_bytes < seen_pool.held_bytes;
        seen_pool.held_bytes = pool.held_bytes;
        seen_pool.held_peak = std::max(pool.held_peak, seen_pool.held_peak);
    }

    // Its running totals are never reset, so figures that arrive late change nothing.
    void follow_native(const Stats &native)
    {
        for (StatArray Stats::*field : fields)
            for (size_t kind : {ALL, SMALL, LARGE}) {
                Stat &seen = (seen_native.*field)[kind];
                const Stat &now = (native.*field)[kind];
                Stat &sum = (total.*field)[kind];
                const int64_t allocated = news(now.allocated, seen.allocated);
                const int64_t freed = news(now.freed, seen.freed);
                sum.allocated += allocated;
                sum.freed += freed;
                sum.current += allocated - freed;
                sum.peak = std::max(sum.peak, sum.current);
            }
        total.num_device_alloc += news(native.num_device_alloc, seen_native.num_device_alloc);
        total.num_device_free += news(native.num_device_free, seen_native.num_device_free);
    }

    void reset_peaks()
    {
        for (StatArray Stats::*field : fields)
            for (Stat &stat : total.*field)
                stat.reset_peak();
    }

    void reset_totals()
    {
        for (StatArray Stats::*field : fields)
            for (Stat &stat : total.*field)
                stat.reset_accumulated();
        for (int64_t Stats::*counter : counters)
            total.*counter = 0;
    }

    // The fields that are not kept here stay as `native` has them.
    Stats laid_over(Stats native) const
    {
        for (StatArray Stats::*field : fields)
            native.*field = total.*field;
        for (int64_t Stats::*counter : counters)
            native.*counter = total.*counter;
        return native;
    }

    size_t allocated() const
    {
        return size_t(total.allocated_bytes[ALL].current);
    }

    size_t reserved() const
    {
        return size_t(total.reserved_bytes[ALL].current);
    }

    size_t free_in_pool() const
    {
        return excess(own_reserved[ALL], bytes[SMALL] + bytes[LARGE]);
    }

    // What no trim could give back.
    size_t in_use() const
    {
        return bytes[SMALL] + bytes[LARGE] + reserved() - own_reserved[ALL];
    }

    bool pool_has_grown() const
    {
        return bytes[SMALL] + bytes[LARGE] > own_reserved[ALL];
    }

  private:
    static constexpr StatArray Stats::*fields[] = {
        &Stats::allocation,     &Stats::segment,         &Stats::active,
        &Stats::inactive_split, &Stats::allocated_bytes, &Stats::reserved_bytes,
        &Stats::active_bytes,   &Stats::requested_bytes, &Stats::inactive_split_bytes};
    static constexpr int64_t Stats::*counters[] = {&Stats::num_alloc_retries, &Stats::num_ooms,
                                                   &Stats::num_device_alloc,
                                                   &Stats::num_device_free};

    static size_t excess(size_t amount, size_t over)
    {
        return amount > over ? amount - over : 0;
    }

    template <class Counter> static int64_t news(Counter now, Counter &seen)
    {
        const Counter before = std::exchange(seen, std::max(now, seen));
        return int64_t(seen - before);
    }

    void count(const Block &block, void (Stat::*change)(size_t))
    {
        for (size_t kind : {ALL, block.is_large() ? LARGE : SMALL}) {
            (total.allocation[kind].*change)(1);
            (total.active[kind].*change)(1);
            (total.allocated_bytes[kind].*change)(block.size());
            (total.active_bytes[kind].*change)(block.size());
            (total.requested_bytes[kind].*change)(block.requested);
        }
    }

    static void set_share(StatArray &stats, std::array<size_t, 3> &share, size_t small,
                          size_t large)
    {
        const std::array<size_t, 3> now = {small + large, small, large};
        for (size_t kind : {ALL, SMALL, LARGE}) {
            stats[kind].decrease(excess(share[kind], now[kind]));
            stats[kind].increase(excess(now[kind], share[kind]));
        }
        share = now;
    }

    void set_reserved(size_t reserved)
    {
        const size_t free = excess(reserved, bytes[SMALL] + bytes[LARGE]);
        set_share(total.reserved_bytes, own_reserved, bytes[SMALL], bytes[LARGE] + free);
        set_share(total.segment, own_segments, blocks[SMALL], blocks[LARGE] + (free > 0));
    }

    Stats total, seen_native;
    gpuctx_stats seen_pool{};
    std::array<size_t, 3> blocks{}, bytes{};              // of the live tensors in the pool
    std::array<size_t, 3> own_reserved{}, own_segments{}; // the pool's share in `total`
    size_t bytes_in_pool = 0;                             // those tensors, as the pool rounds them
};
} // namespace gx
