// The events behind torch.cuda.memory._record_memory_history, for the tensors in the pool.
#pragma once

#include "block.hpp"

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>

namespace gx
{
class History
{
    using Entry = caching::TraceEntry;
    using When = caching::RecordContext;

  public:
    static inline thread_local std::vector<std::string> compile_contexts;

    void configure(bool enable, caching::CreateContextFn new_recorder, size_t most_entries,
                   When new_when, bool clear, const std::vector<std::string> &skipped_actions)
    {
        const std::lock_guard locked(lock);
        skipped.clear();
        for (const std::string &action : skipped_actions)
            skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
        most = std::max<size_t>(most_entries, 1);
        if (clear || !enable)
            entries.clear();
        recorder = new_recorder;
        when = enable ? new_when : When::NEVER;
        enabled = enable;
    }

    bool is_enabled() const
    {
        return enabled;
    }

    // It takes the interpreter's lock, so none of ours may be held.
    Context gather(When least) const
    {
        const caching::CreateContextFn record = when >= least ? recorder.load() : nullptr;
        return record ? record() : nullptr;
    }

    void add(Entry::Action action, const Block &block, const Context &context,
             const std::string &metadata)
    {
        const std::lock_guard locked(lock);
        if (std::count(skipped.begin(), skipped.end(), action))
            return;
        std::deque<Entry> &ring = entries[block.device];
        Entry &added = ring.emplace_back(
            action, block.device, size_t(block.address), block.requested, block.stream,
            MempoolId_t{}, 0, when >= When::ALLOC ? context : nullptr,
            compile_contexts.empty() ? "N/A" : compile_contexts.back(), metadata);
        added.time_.t_ = microseconds_now();
        while (ring.size() > most)
            ring.pop_front();
    }

    // Merges ours into the private pools' events, by time. The viewer wants each block inside a
    // segment, so one begins before each allocation and ends after each free.
    void merge_into(DeviceIndex device, std::vector<Entry> &trace)
    {
        const std::lock_guard locked(lock);
        for (const Entry &entry : entries[device]) {
            if (entry.action_ == Entry::ALLOC)
                add_segment(trace, entry, Entry::SEGMENT_ALLOC);
            trace.push_back(entry);
            if (entry.action_ == Entry::FREE_COMPLETED)
                add_segment(trace, entry, Entry::SEGMENT_FREE);
        }
        std::stable_sort(trace.begin(), trace.end(),
                         [](const Entry &a, const Entry &b) { return a.time_.t_ < b.time_.t_; });
        if (trace.size() > most)
            trace.erase(trace.begin(), trace.end() - ptrdiff_t(most));
    }

  private:
    static time_t microseconds_now()
    {
        const auto now = std::chrono::system_clock::now().time_since_epoch();
        return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
    }

    void add_segment(std::vector<Entry> &trace, Entry entry, Entry::Action action) const
    {
        entry.action_ = action;
        entry.size_ = Block::rounded(entry.size_);
        if (!std::count(skipped.begin(), skipped.end(), action))
            trace.push_back(std::move(entry));
    }

    std::atomic<bool> enabled{false};
    std::atomic<When> when{When::NEVER};
    std::atomic<caching::CreateContextFn> recorder{nullptr};

    std::mutex lock;
    size_t most = 1;
    std::vector<Entry::Action> skipped;
    std::map<DeviceIndex, std::deque<Entry>> entries;
};
} // namespace gx
