// What is known of a tensor's block in the pool.
#pragma once

#include "forwarder.hpp"
#include "leases.h"

namespace gx
{
using Context = std::shared_ptr<c10::GatheredContext>;

struct Block {
    void *address;
    size_t requested;
    DeviceIndex device;
    cudaStream_t stream;
    gx_lease *lease;
    Context context; // the stack that allocated it, while a history is being recorded

    // External streams from record_stream. They need live only until the tensor goes, which may be
    // before the block is freed.
    std::vector<cudaStream_t> external_users;

    // As PyTorch's own allocator rounds and sorts it.
    static size_t rounded(size_t bytes)
    {
        return (bytes + 511) / 512 * 512;
    }
    size_t size() const
    {
        return rounded(requested);
    }
    bool is_large() const
    {
        return size() > (1 << 20);
    }
};
} // namespace gx
