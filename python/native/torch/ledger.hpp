// The tensors that are in the pool, and what PyTorch can ask about them. It is never locked over a
// call of the library or of PyTorch's own allocator, since either may free tensors.
#pragma once

#include "statistics.hpp"

#include <c10/util/flat_hash_map.h>

#include <mutex>
#include <optional>

namespace gx
{
// There are none at exit, when tensors still go.
inline std::optional<gpuctx_stats> pool_stats(DeviceIndex device)
{
    gpuctx_stats stats{};
    stats.struct_size = sizeof stats;
    return gpuctx_get_stats(device, &stats) == GPUCTX_OK ? std::optional(stats) : std::nullopt;
}

class Ledger
{
  public:
    void add(Block block)
    {
        const DeviceIndex device = block.device;
        const bool pool_has_grown = with_statistics(device, [&](Statistics &statistics) {
            statistics.count_allocation(block);
            blocks.emplace(block.address, std::move(block));
            return statistics.pool_has_grown();
        });
        if (pool_has_grown)
            follow_pool(device);
    }

    std::optional<Block> remove(void *address)
    {
        const std::lock_guard locked(lock);
        const auto found = blocks.find(address);
        if (found == blocks.end())
            return std::nullopt;
        std::optional<Block> block = std::move(found->second);
        blocks.erase(found);
        of_device[block->device].count_free(*block);
        return block;
    }

    // False if there is no such block.
    template <class Use> bool with_block(const void *address, Use use)
    {
        const std::lock_guard locked(lock);
        const auto found = blocks.find(address);
        if (found != blocks.end())
            use(found->second);
        return found != blocks.end();
    }

    template <class Use>
    std::invoke_result_t<Use, Statistics &> with_statistics(DeviceIndex device, Use use)
    {
        const std::lock_guard locked(lock);
        return use(of_device[device]);
    }

    // The same, brought up to date with the pool.
    template <class Use>
    std::invoke_result_t<Use, Statistics &> with_fresh_statistics(DeviceIndex device, Use use)
    {
        const std::optional<gpuctx_stats> pool = pool_stats(device);
        return with_statistics(device, [&](Statistics &statistics) {
            if (pool)
                statistics.follow_pool(*pool);
            return use(statistics);
        });
    }

    void follow_pool(DeviceIndex device)
    {
        with_fresh_statistics(device, [](const Statistics &) {});
    }

    // What is allocated, and what is reserved.
    std::pair<size_t, size_t> totals(DeviceIndex device)
    {
        return with_fresh_statistics(device, [](const Statistics &statistics) {
            return std::pair(statistics.allocated(), statistics.reserved());
        });
    }

    // Blocks move between streams and frameworks, so no lasting segment holds them.
    void list_segments(DeviceIndex device, std::vector<caching::SegmentInfo> &segments)
    {
        with_fresh_statistics(device, [&](const Statistics &statistics) {
            for (const auto &[address, block] : blocks)
                if (block.device == device)
                    segments.push_back(segment_of(block));
            if (statistics.free_in_pool())
                segments.push_back(free_segment(device, statistics.free_in_pool()));
        });
    }

  private:
    static constexpr size_t past_every_address = size_t(1) << 52;

    static caching::SegmentInfo free_segment(DeviceIndex device, size_t bytes)
    {
        caching::SegmentInfo segment;
        segment.device = device;
        segment.address = past_every_address;
        segment.is_large = true;
        segment.total_size = segment.blocks.emplace_back().size = bytes;
        return segment;
    }

    static caching::SegmentInfo segment_of(const Block &block)
    {
        caching::SegmentInfo segment = free_segment(block.device, block.size());
        caching::BlockInfo &inside = segment.blocks.front();
        segment.address = size_t(block.address);
        segment.stream = block.stream;
        segment.is_large = block.is_large();
        segment.allocated_size = segment.active_size = block.size();
        segment.requested_size = inside.requested_size = block.requested;
        segment.context_when_allocated = inside.context_when_allocated = block.context;
        inside.allocated = inside.active = true;
        return segment;
    }

    std::mutex lock;
    ska::flat_hash_map<const void *, Block> blocks;
    ska::flat_hash_map<DeviceIndex, Statistics> of_device;
};
} // namespace gx
