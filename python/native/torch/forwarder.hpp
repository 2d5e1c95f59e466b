// An allocator that passes every call on to PyTorch's own, so that the one on the pool overrides
// only what concerns its blocks.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/headeronly/version.h>

namespace gx
{
namespace caching = c10::cuda::CUDACachingAllocator;
using c10::DeviceIndex;
using c10::MempoolId_t;

class Forwarder : public caching::CUDAAllocator
{
  public:
    explicit Forwarder(caching::CUDAAllocator &native) : native(native)
    {
    }

    bool initialized() override
    {
        return native.initialized();
    }
    void enable(bool value) override
    {
        native.enable(value);
    }
    bool isEnabled() const override
    {
        return native.isEnabled();
    }
    void copy_data(void *to, const void *from, size_t bytes) const override
    {
        native.copy_data(to, from, bytes);
    }
    double getMemoryFraction(DeviceIndex device) override
    {
        return native.getMemoryFraction(device);
    }
    std::vector<caching::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override
    {
        return native.getExpandableSegmentSizes(device);
    }
    void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override
    {
        native.enablePeerAccess(device, peer);
    }
    std::shared_ptr<void> getIpcDevPtr(std::string handle) override
    {
        return native.getIpcDevPtr(std::move(handle));
    }

    void createOrIncrefPool(DeviceIndex device, MempoolId_t pool,
                            std::shared_ptr<caching::CUDAAllocator> segments) override
    {
        native.createOrIncrefPool(device, pool, std::move(segments));
    }
    void releasePool(DeviceIndex device, MempoolId_t pool) override
    {
        native.releasePool(device, pool);
    }
    int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override
    {
        return native.getPoolUseCount(device, pool);
    }
    void setNoSplit(DeviceIndex device, MempoolId_t pool) override
    {
        native.setNoSplit(device, pool);
    }
    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                  const std::unordered_set<void *> &expected) override
    {
        return native.checkPoolLiveAllocations(device, pool, expected);
    }
    std::shared_ptr<caching::AllocatorState> getCheckpointState(DeviceIndex device,
                                                                MempoolId_t pool) override
    {
        return native.getCheckpointState(device, pool);
    }

    bool isHistoryEnabled() override
    {
        return native.isHistoryEnabled();
    }
    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &fields) override
    {
        native.recordAnnotation(fields);
    }
    void setUserMetadata(const std::string &metadata) override
    {
        native.setUserMetadata(metadata);
    }
    std::string getUserMetadata() override
    {
        return native.getUserMetadata();
    }

#if TORCH_VERSION_MINOR >= 12
    void attachOomRejectionObserver(caching::OomRejectionObserver observer) override
    {
        native.attachOomRejectionObserver(std::move(observer));
    }
#endif
#if TORCH_VERSION_MINOR >= 13
    void markCaptureBegin(DeviceIndex device) override
    {
        native.markCaptureBegin(device);
    }
    void markCaptureEnd(DeviceIndex device) override
    {
        native.markCaptureEnd(device);
    }
#endif
#if TORCH_VERSION_MINOR >= 14
    bool supportsUserMetadata() override
    {
        return native.supportsUserMetadata();
    }
#endif
#if TORCH_VERSION_MINOR >= 16
    bool isCaptureContext(DeviceIndex device) override
    {
        return native.isCaptureContext(device);
    }
    void restoreExpandableSegment(DeviceIndex device, cudaStream_t stream, MempoolId_t pool,
                                  bool is_small, size_t address, size_t reserved, size_t piece,
                                  caching::Expandable_Segments_Handle_Type type,
                                  const std::vector<std::pair<size_t, size_t>> &mapped) override
    {
        native.restoreExpandableSegment(device, stream, pool, is_small, address, reserved, piece,
                                        type, mapped);
    }
#endif

  protected:
    caching::CUDAAllocator &native;
};
} // namespace gx
