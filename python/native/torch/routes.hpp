// Which requests belong to a private pool: a graph's, or a MemPool. PyTorch's own allocator keeps
// those pools, and has the same list.
#pragma once

#include "block.hpp"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <thread>

namespace gx
{
class Routes
{
  public:
    using Filter = std::function<bool(cudaStream_t)>;

    void add(DeviceIndex device, MempoolId_t pool, Filter filter)
    {
        const std::lock_guard locked(lock);
        routes.push_back({device, pool, std::move(filter)});
        count++;
    }

    void remove(DeviceIndex device, MempoolId_t pool)
    {
        const std::lock_guard locked(lock);
        const auto found = std::find_if(routes.begin(), routes.end(), [&](const Route &route) {
            return route.device == device && route.pool == pool;
        });
        if (found == routes.end())
            return;
        routes.erase(found);
        count--;
    }

    bool claim(DeviceIndex device, cudaStream_t stream)
    {
        if (!any())
            return false;
        const std::lock_guard locked(lock);
        return std::any_of(routes.begin(), routes.end(),
                           [&](const Route &route) { return route.claims(device, stream); });
    }

    // Whether a pool that claims the request can serve it without growing.
    bool have_room(caching::CUDAAllocator &native, const Block &wanted)
    {
        std::unique_lock locked(lock);
        std::vector<MempoolId_t> pools;
        for (const Route &route : routes)
            if (route.claims(wanted.device, wanted.stream))
                pools.push_back(route.pool);
        locked.unlock();
        return std::any_of(pools.begin(), pools.end(), [&](MempoolId_t pool) {
            return has_room(native.snapshot(pool, false), wanted);
        });
    }

    // While there is one, a capture may be under way.
    bool any() const
    {
        return count != 0;
    }

    // For MemPool(use_on_oom=True).
    void set_lender(DeviceIndex device, MempoolId_t pool, bool lends)
    {
        const std::lock_guard locked(lock);
        if (lends)
            lenders.insert({device, pool});
        else
            lenders.erase({device, pool});
    }

    // Free memory of such a pool, or null.
    void *borrow(caching::CUDAAllocator &native, const Block &wanted)
    {
        std::unique_lock locked(lock);
        const auto candidates = routes.empty() ? lenders : decltype(lenders){};
        locked.unlock();
        for (const auto &[device, pool] : candidates)
            if (device == wanted.device && has_room(native.snapshot(pool, false), wanted))
                return take_from(native, pool, wanted);
        return nullptr;
    }

  private:
    static bool has_room(const caching::SnapshotInfo &pool, const Block &wanted)
    {
        for (const caching::SegmentInfo &segment : pool.segments)
            for (const caching::BlockInfo &block : segment.blocks)
                if (segment.stream == wanted.stream && segment.is_large == wanted.is_large() &&
                    !block.active && block.size >= wanted.size())
                    return true;
        return false;
    }

    static void *take_from(caching::CUDAAllocator &native, MempoolId_t pool, const Block &wanted)
    {
        const std::thread::id asker = std::this_thread::get_id();
        native.beginAllocateToPool(wanted.device, pool, [asker](cudaStream_t) {
            return std::this_thread::get_id() == asker;
        });
        const auto end = c10::make_scope_exit([&] {
            native.endAllocateToPool(wanted.device, pool);
            native.releasePool(wanted.device, pool);
        });
        return native.raw_alloc_with_stream(wanted.requested, wanted.stream);
    }

    struct Route {
        DeviceIndex device;
        MempoolId_t pool;
        Filter filter;

        bool claims(DeviceIndex asked_on, cudaStream_t stream) const
        {
            return device == asked_on && filter(stream);
        }
    };

    std::mutex lock;
    std::vector<Route> routes;
    std::atomic<size_t> count{0};
    std::set<std::pair<DeviceIndex, MempoolId_t>> lenders;
};
} // namespace gx
