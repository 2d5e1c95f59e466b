// Running out of memory, as PyTorch's users and tools expect to hear of it.
#pragma once

#include "fraction.hpp"
#include "history.hpp"

namespace gx
{
class Refusals
{
  public:
    Refusals(caching::CUDAAllocator &native, Ledger &ledger, const Fraction &fraction,
             History &history)
        : native(native), ledger(ledger), fraction(fraction), history(history)
    {
    }

    void observe(caching::OutOfMemoryObserver observer)
    {
        const std::lock_guard locked(lock);
        observers.push_back(std::move(observer));
    }

    void report(DeviceIndex device, size_t bytes)
    {
        ledger.with_statistics(device, std::mem_fn(&Statistics::count_refusal));
        const auto [free, total] = native.getMemoryInfo(device);
        std::unique_lock locked(lock);
        const std::vector<caching::OutOfMemoryObserver> to_call = observers;
        locked.unlock();
        for (const caching::OutOfMemoryObserver &observer : to_call)
            observer(device, bytes, std::min(total, fraction.limit(device)), free);
    }

    [[noreturn]] void refuse(Block block, const std::string &reason)
    {
        using c10::CachingAllocator::format_size;
        const auto [free, total] = native.getMemoryInfo(block.device);
        if (history.is_enabled()) {
            // In this event, the address is the device's free memory.
            block.address = reinterpret_cast<void *>(free);
            history.add(caching::TraceEntry::OOM, block, block.context, native.getUserMetadata());
        }
        const auto [allocated, reserved] = ledger.totals(block.device);
        c10::reportOutOfMemoryToProfiler(int64_t(block.size()), allocated, reserved,
                                         {c10::kCUDA, block.device});
        report(block.device, block.size());
        // Batch-size finders look for PyTorch's own opening words.
        C10_THROW_ERROR(OutOfMemoryError,
                        c10::str("CUDA out of memory. Tried to allocate ",
                                 format_size(block.size()), ". GPU ", int(block.device),
                                 " has a total capacity of ", format_size(total), " of which ",
                                 format_size(free), " is free. ", reason));
    }

  private:
    caching::CUDAAllocator &native;
    Ledger &ledger;
    const Fraction &fraction;
    History &history;

    std::mutex lock;
    std::vector<caching::OutOfMemoryObserver> observers;
};
} // namespace gx
