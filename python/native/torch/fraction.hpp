// set_per_process_memory_fraction, over the tensors in the pool and the private pools together.
#pragma once

#include "ledger.hpp"

#include <c10/cuda/CUDAException.h>

namespace gx
{
class Fraction
{
  public:
    explicit Fraction(Ledger &ledger) : ledger(ledger)
    {
    }

    void set(DeviceIndex device, double fraction)
    {
        cudaDeviceProp properties{};
        if (fraction < 1)
            C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
        limits.at(size_t(device)) =
            fraction < 1 ? size_t(fraction * double(properties.totalGlobalMem)) : no_limit;
    }

    size_t limit(DeviceIndex device) const
    {
        return limits[uint8_t(device)];
    }

    size_t room(DeviceIndex device) const
    {
        const size_t most = limit(device);
        return most -
               std::min(most, ledger.with_statistics(device, std::mem_fn(&Statistics::in_use)));
    }

    bool forbids(const Block &wanted) const
    {
        return limit(wanted.device) != no_limit && wanted.size() > room(wanted.device);
    }

    std::string refusal(DeviceIndex device) const
    {
        return "The memory fraction allows PyTorch " +
               c10::CachingAllocator::format_size(limit(device)) + ".";
    }

    // Free memory counts too, as in PyTorch's own allocator. `added` is not in the ledger yet.
    void trim_to_fit(const Block &added) const
    {
        const size_t most = limit(added.device);
        if (most == no_limit || !added.is_large())
            return;
        const size_t reserved =
            ledger.with_fresh_statistics(added.device, std::mem_fn(&Statistics::reserved));
        if (reserved + added.size() > most)
            (void)gpuctx_trim(added.device, 0);
    }

  private:
    static constexpr size_t no_limit = SIZE_MAX;

    Ledger &ledger;
    std::array<std::atomic<size_t>, std::numeric_limits<DeviceIndex>::max()> limits{};
};
} // namespace gx
