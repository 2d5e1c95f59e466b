// Which requests belong to a private pool: a graph's, or a MemPool. PyTorch's own allocator keeps
// those pools, and has the same list.
#pragma once

#include "forwarder.hpp"

#include <algorithm>
#include <mutex>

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
        count = routes.size();
    }

    void remove(DeviceIndex device, MempoolId_t pool)
    {
        const std::lock_guard locked(lock);
        const auto found = std::find_if(routes.begin(), routes.end(), [&](const Route &route) {
            return route.device == device && route.pool == pool;
        });
        if (found != routes.end())
            routes.erase(found);
        count = routes.size();
    }

    bool claim(DeviceIndex device, cudaStream_t stream)
    {
        if (!any())
            return false;
        const std::lock_guard locked(lock);
        return std::any_of(routes.begin(), routes.end(), [&](const Route &route) {
            return route.device == device && route.filter(stream);
        });
    }

    // While there is one, a capture may be under way.
    bool any() const
    {
        return count != 0;
    }

  private:
    struct Route {
        DeviceIndex device;
        MempoolId_t pool;
        Filter filter;
    };

    std::mutex lock;
    std::vector<Route> routes;
    std::atomic<size_t> count{0};
};
} // namespace gx
