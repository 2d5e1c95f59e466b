// The streams that use a tensor's block besides its own, and the free that waits for them.
#pragma once

#include "block.hpp"
#include "blocks.h"
#include "offers.h"
#include "wrappers.hpp"

#include <c10/cuda/CUDAGuard.h>
#include <gpuctx/gpuctx.h>

namespace gx
{
inline void check(gpuctx_status status)
{
    TORCH_CHECK(status == GPUCTX_OK, gpuctx_last_error());
}

// PyTorch never destroys its own streams. An external one has its handle for an id.
inline bool is_pytorchs_own(c10::cuda::CUDAStream stream)
{
    return !stream.stream() || stream.id() != reinterpret_cast<c10::StreamId>(stream.stream());
}

// What record_stream was given. Its device is current, because stream 0 is that of the context.
class Recording
{
  public:
    explicit Recording(c10::cuda::CUDAStream stream)
        : stream(stream), on_device(stream.device_index()), user(User::of(stream))
    {
    }

    // False if it is the block's own stream.
    bool add_to(Block &block) const
    {
        const User own{block.stream, user.stream ? 0 : gx_lease_id(block.lease)};
        if (user == own && block.device == stream.device_index())
            return false;
        if (may_end())
            add_once(block.users, user);
        return true;
    }

    // Another framework's array may be in the pool too.
    void tell_pool(const c10::DataPtr &data, bool is_ours) const
    {
        const bool records_again = may_end() && (is_ours || Wrappers::follow(data, user));
        const gpuctx_use use = records_again ? GPUCTX_USE_QUEUED : GPUCTX_USE_UNTIL_FREE;
        const gpuctx_status status = gpuctx_record_use(gx_on_any_thread(stream), data.get(), use);
        if (is_ours || status != GPUCTX_ERR_INVALID)
            check(status);
    }

  private:
    bool may_end() const
    {
        return user.green_id || !is_pytorchs_own(stream);
    }

    const c10::cuda::CUDAStream stream;
    const c10::cuda::CUDAGuard on_device;
    const User user;
};

inline void give_back(const Block &block)
{
    gx_offer_withdraw(uintptr_t(block.address));
    if (record_all(block.users, block.address)) {
        gx_lease_free(block.lease, block.address, block.device);
    } else {
        gx_free_after_device_later(block.device, block.address);
        gx_lease_drop(block.lease);
    }
}
} // namespace gx
