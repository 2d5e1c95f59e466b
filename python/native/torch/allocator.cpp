// PyTorch's global allocator, on the pool. gpuctx/_torch_build.py compiles it on the user's
// machine, because it has to match the PyTorch that is installed there.
#include "refusals.hpp"
#include "routes.hpp"
#include "users.hpp"

#include <c10/core/impl/GPUTrace.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/env.h>

#include <gpuctx/gpuctx.h>

namespace gx
{
namespace
{
using Entry = caching::TraceEntry;
using When = caching::RecordContext;

class PoolAllocator final : public Forwarder
{
  public:
    static inline PoolAllocator *installed = nullptr;

    explicit PoolAllocator(caching::CUDAAllocator &native)
        : Forwarder(native), delete_private(native.raw_deleter())
    {
    }

    std::string name() override
    {
        return "pluggable";
    }

    void init(int count) override
    {
        native.init(count);
        device_count = DeviceIndex(count);
        // PYTORCH_ALLOC_CONF can set a fraction too.
        for (DeviceIndex device = 0; device < device_count; device++)
            fraction.set(device, native.getMemoryFraction(device));
    }

    c10::DataPtr allocate(size_t bytes) override
    {
        // PyTorch's own serves when caching is switched off, and refuses an exabyte in its words.
        if (!native.isEnabled() || bytes >= size_t(1) << 60)
            return native.allocate(bytes);
        const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
        const bool lasting = stream.stream() && is_pytorchs_own(stream); // stream 0 may be green
        void *address = take(stream.device_index(), stream, lasting, bytes);
        return {address, address, delete_tensor, stream.device()};
    }

    void *raw_alloc(size_t bytes) override
    {
        return allocate(bytes).release_context();
    }

    void *raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override
    {
        if (!native.isEnabled())
            return native.raw_alloc_with_stream(bytes, stream);
        return take(c10::cuda::current_device(), stream, false, bytes);
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return native.isEnabled() ? delete_tensor : native.raw_deleter();
    }

    void raw_delete(void *address) override
    {
        if (!address || free_in_pool(address))
            return;
        native.raw_delete(address);
        follow_private_pools();
    }

    using Forwarder::recordStream;
    void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override
    {
        if (!data.get())
            return;
        const Recording recording(stream);
        bool is_other_stream = true;
        const bool ours = ledger.with_block(
            data.get(), [&](Block &block) { is_other_stream = recording.add_to(block); });
        if (!ours && data.get_deleter() == delete_tensor) {
            c10::DataPtr as_native(data.get(), data.get(), delete_private, data.device());
            const auto disown = c10::make_scope_exit([&] { as_native.release_context(); });
            return native.recordStream(as_native, stream);
        }
        if (is_other_stream)
            recording.tell_pool(data, ours);
    }

    void emptyCache(MempoolId_t pool) override
    {
        native.emptyCache(pool);
        if (pool != MempoolId_t{})
            return;
        for (DeviceIndex device = 0; device < device_count; device++)
            ledger.follow_pool(device); // for the peak
        check(gx_framework_empty_cache());
    }

    void setMemoryFraction(double share, DeviceIndex device) override
    {
        native.setMemoryFraction(share, device);
        fraction.set(device, native.getMemoryFraction(device));
    }

    // cuDNN sizes its workspace by this, and halves it after a refusal.
    void cacheInfo(DeviceIndex device, size_t *largest) override
    {
        const gpuctx_stats pool = pool_stats(device).value_or(gpuctx_stats{});
        *largest = std::max(*largest, std::min(getMemoryInfo(device).first + pool.held_bytes -
                                                   std::min(pool.live_bytes, pool.held_bytes),
                                               fraction.room(device)));
    }

    void *getBaseAllocation(void *address, size_t *size) override
    {
        const bool ours = ledger.with_block(address, [&](const Block &block) {
            if (size)
                *size = block.size();
        });
        return ours ? address : native.getBaseAllocation(address, size);
    }

    // gpuctx/_torch_sharing.py puts the real handle in the place of this mark.
    caching::ShareableHandle shareIpcHandle(void *address) override
    {
        if (ledger.with_block(address, [](const Block &) {}))
            return {0, "gpuctx"};
        return native.shareIpcHandle(address);
    }

    // Without peer access, only the second call can copy mapped memory between devices.
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device,
                            size_t bytes, cudaStream_t stream, bool peers) override
    {
        return peers || to_device == from_device
                   ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
                   : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
    }

    void beginAllocateToPool(DeviceIndex device, MempoolId_t pool, Routes::Filter filter) override
    {
        native.beginAllocateToPool(device, pool, filter);
        routes.add(device, pool, std::move(filter));
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override
    {
        routes.remove(device, pool);
        native.endAllocateToPool(device, pool);
    }

    void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool use) override
    {
        native.setUseOnOOM(device, pool, use);
        routes.set_lender(device, pool, use);
    }

    // Trackers register segments with NCCL, and only private pools have lasting ones.
    void attachAllocatorTraceTracker(caching::AllocatorTraceTracker tracker) override
    {
        const char *variable = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK";
        TORCH_CHECK(c10::utils::check_env(variable) != true, "gpuctx's pool has no segments for ",
                    variable, " to register: unset it, and register a MemPool instead");
        native.attachAllocatorTraceTracker(std::move(tracker));
    }

    caching::CheckpointDelta
    setCheckpointPoolState(DeviceIndex device,
                           std::shared_ptr<caching::AllocatorState> state) override
    {
        caching::CheckpointDelta delta = native.setCheckpointPoolState(device, std::move(state));
        for (c10::DataPtr &data : delta.dataptrs_allocd)
            adopt(data);
        follow_private_pools(device);
        return delta;
    }

    caching::DeviceStats getDeviceStats(DeviceIndex device) override
    {
        const caching::DeviceStats private_pools = native.getDeviceStats(device);
        return ledger.with_fresh_statistics(device, [&](Statistics &statistics) {
            statistics.follow_native(private_pools);
            return statistics.laid_over(private_pools);
        });
    }

    void resetAccumulatedStats(DeviceIndex device) override
    {
        follow_private_pools(device);
        ledger.with_fresh_statistics(device, std::mem_fn(&Statistics::reset_totals));
    }

    void resetPeakStats(DeviceIndex device) override
    {
        native.resetPeakStats(device);
        follow_private_pools(device);
        ledger.with_fresh_statistics(device, std::mem_fn(&Statistics::reset_peaks));
    }

    caching::SnapshotInfo snapshot(MempoolId_t pool, bool with_traces) override
    {
        caching::SnapshotInfo all = native.snapshot(pool, with_traces);
        for (DeviceIndex device = 0; device < device_count && pool == MempoolId_t{}; device++) {
            ledger.list_segments(device, all.segments);
            if (size_t(device) < all.device_traces.size())
                history.merge_into(device, all.device_traces[size_t(device)]);
        }
        std::sort(all.segments.begin(), all.segments.end(), [](const auto &a, const auto &b) {
            return std::tie(a.device, a.address) < std::tie(b.device, b.address);
        });
        return all;
    }

    void recordHistory(bool enable, caching::CreateContextFn recorder, size_t most_entries,
                       When when, bool clear, const std::vector<std::string> &skipped) override
    {
        native.recordHistory(enable, recorder, most_entries, when, clear, skipped);
        history.configure(enable, recorder, most_entries, when, clear, skipped);
    }

    void pushCompileContext(std::string &context) override
    {
        native.pushCompileContext(context);
        History::compile_contexts.push_back(context);
    }

    void popCompileContext() override
    {
        native.popCompileContext();
        if (!History::compile_contexts.empty())
            History::compile_contexts.pop_back();
    }

    // PyTorch's own allocator does not get them: its refusals are not final here.
    void attachOutOfMemoryObserver(caching::OutOfMemoryObserver observer) override
    {
        refusals.observe(std::move(observer));
    }

#if TORCH_VERSION_MINOR >= 12
    Context getContextForPointer(const void *address) override
    {
        Context context;
        const bool ours =
            ledger.with_block(address, [&](const Block &block) { context = block.context; });
        return ours ? context : native.getContextForPointer(address);
    }
#endif
#if TORCH_VERSION_MINOR >= 13
    c10::DataPtr allocateWithAddress(size_t bytes, void *address) override
    {
        c10::DataPtr data = native.allocateWithAddress(bytes, address);
        adopt(data);
        return data;
    }
#endif
#if TORCH_VERSION_MINOR >= 14
    void annotateMemory(const void *address, const std::string &metadata) override
    {
        const Context context = history.gather(When::ALLOC);
        const bool ours = ledger.with_block(address, [&](const Block &block) {
            if (history.is_enabled())
                history.add(Entry::ANNOTATE, block, context, metadata);
        });
        if (!ours)
            native.annotateMemory(address, metadata);
    }
#endif

  private:
    // CUDA graph trees expect one deleter on every tensor, also on those of private pools.
    static void delete_tensor(void *address)
    {
        if (!address || installed->free_in_pool(address))
            return;
        installed->delete_private(address);
        // So that the peak sees this free before a later allocation in the pool.
        installed->follow_private_pools();
    }

    void *take(DeviceIndex device, cudaStream_t stream, bool lasting, size_t bytes)
    {
        if (!bytes)
            return nullptr;
        if (routes.claim(device, stream))
            return take_from_private_pool(device, stream, bytes);
        Block block{nullptr, bytes, device, stream, nullptr, history.gather(When::STATE), {}};
        check(gx_lease_begin(stream, lasting, &block.lease));
        const auto drop = c10::make_scope_exit([lease = block.lease] { gx_lease_drop(lease); });
        std::string refusal = try_to_take(block);
        if (!block.address) {
            make_room(device);
            refusal = try_to_take(block);
        }
        if (!block.address) {
            if (void *borrowed = routes.borrow(native, block)) {
                follow_private_pools(device);
                return borrowed;
            }
            refusals.refuse(block, refusal);
        }
        void *address = block.address;
        if (history.is_enabled())
            history.add(Entry::ALLOC, block, block.context, native.getUserMetadata());
        const int64_t size = int64_t(block.size());
        ledger.add(std::move(block));
        tell_tools(address, size, device);
        return address;
    }

    // Gives the block an address, or says why not.
    std::string try_to_take(Block &block)
    {
        if (fraction.forbids(block))
            return fraction.refusal(block.device);
        const gpuctx_status status =
            gx_lease_malloc(block.lease, block.device, block.requested, &block.address);
        if (status == GPUCTX_ERR_NO_MEMORY)
            return gpuctx_last_error();
        check(status);
        fraction.trim_to_fit(block);
        return {};
    }

    // False if the block is not ours.
    bool free_in_pool(void *address)
    {
        const std::optional<Block> found = ledger.remove(address);
        if (!found)
            return false;
        const Block &block = *found;
        tell_tools(block.address, -int64_t(block.size()), block.device);
        if (history.is_enabled()) {
            const Context here = history.gather(When::ALL);
            for (Entry::Action action : {Entry::FREE_REQUESTED, Entry::FREE_COMPLETED})
                history.add(action, block, here ? here : block.context, native.getUserMetadata());
        }
        give_back(block);
        return true;
    }

    // The profiler and the stream sanitizer. A negative size is a free.
    void tell_tools(void *address, int64_t size, DeviceIndex device)
    {
        if (const c10::impl::PyInterpreter *sanitizer = c10::impl::GPUTrace::get_trace()) {
            if (size > 0)
                (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, uintptr_t(address));
            else
                (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, uintptr_t(address));
        }
        if (c10::memoryProfilingEnabled()) {
            const auto [allocated, reserved] = ledger.totals(device);
            c10::reportMemoryUsageToProfiler(address, size, allocated, reserved,
                                             {c10::kCUDA, device});
        }
    }

    // What the pool cannot reach by itself: tensors that other processes have finished with, and
    // the pools of dead graphs, whose release would break a capture.
    void make_room(DeviceIndex device)
    {
        ledger.with_statistics(device, std::mem_fn(&Statistics::count_retry));
        for (const std::string &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
            c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
        if (routes.any())
            return;
        native.emptyCache();
        follow_private_pools(device);
    }

    void *take_from_native(DeviceIndex device, cudaStream_t stream, size_t bytes)
    {
        try {
            return native.raw_alloc_with_stream(bytes, stream);
        } catch (const c10::OutOfMemoryError &) {
            // Its cudaMalloc cannot take what idles in the pool.
            check(gpuctx_adapter_trim(device));
        }
        try {
            return native.raw_alloc_with_stream(bytes, stream);
        } catch (const c10::OutOfMemoryError &) {
            refusals.report(device, bytes);
            throw;
        }
    }

    // PyTorch's own allocator applies the fraction to the private pools alone.
    void *take_from_private_pool(DeviceIndex device, cudaStream_t stream, size_t bytes)
    {
        Block wanted{nullptr, bytes, device, stream, nullptr, nullptr, {}};
        if (fraction.forbids(wanted) && !routes.have_room(native, wanted)) {
            wanted.context = history.gather(When::STATE);
            refusals.refuse(wanted, fraction.refusal(device));
        }
        void *address = take_from_native(device, stream, bytes);
        follow_private_pools(device);
        return address;
    }

    void adopt(c10::DataPtr &data) const
    {
        (void)data.compare_exchange_deleter(delete_private, delete_tensor);
    }

    void follow_private_pools(DeviceIndex device)
    {
        const caching::DeviceStats now = native.getDeviceStats(device);
        ledger.with_statistics(device,
                               [&](Statistics &statistics) { statistics.follow_native(now); });
    }

    void follow_private_pools()
    {
        for (DeviceIndex device = 0; device < device_count; device++)
            follow_private_pools(device);
    }

    const c10::DeleterFnPtr delete_private; // it differs once caching is switched off
    Ledger ledger;
    Fraction fraction{ledger};
    History history;
    Routes routes;
    Refusals refusals{native, ledger, fraction, history};
    std::atomic<DeviceIndex> device_count{0};
};
} // namespace
} // namespace gx

// False if PyTorch's allocator is at work already.
extern "C" GPUCTX_API bool gx_torch_install()
{
    gx::caching::CUDAAllocator *native = gx::caching::get();
    if (native->initialized())
        return false;
    // It is never destroyed, because tensors go at any time during exit.
    gx::PoolAllocator::installed = new gx::PoolAllocator(*native);
    gx::caching::allocator = gx::PoolAllocator::installed;
    c10::SetAllocator(c10::kCUDA, gx::PoolAllocator::installed);
    return true;
}
