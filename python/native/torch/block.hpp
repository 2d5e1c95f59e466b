// What is known of a tensor's block in the pool.
#pragma once

#include "blocks.h"
#include "forwarder.hpp"
#include "late.h"
#include "leases.h"

#include <gpuctx/memory.h>

#include <algorithm>

namespace gx
{
using Context = std::shared_ptr<c10::GatheredContext>;

// A stream from record_stream that need live only until the tensor goes, which may be before the
// block is freed: an external one, or a green context's default stream.
struct User {
    cudaStream_t stream;
    uint64_t green_id;

    static User of(cudaStream_t stream)
    {
        return {stream, gx_green_id(stream)};
    }
    bool operator==(const User &other) const
    {
        return stream == other.stream && green_id == other.green_id;
    }
};

inline void add_once(std::vector<User> &users, User user)
{
    if (!std::count(users.begin(), users.end(), user))
        users.push_back(user);
}

// False if only a wait for the whole device covers their work: in a stream callback, or where
// another context is current. Memory that is not the pool's needs no record.
inline bool record_all(const std::vector<User> &users, void *address)
{
    return std::all_of(users.begin(), users.end(), [&](const User &user) {
        if (!(User::of(user.stream) == user))
            return false;
        const gpuctx_status status =
            gpuctx_record_use(gx_on_any_thread(user.stream), address, GPUCTX_USE_QUEUED);
        return gx_is_final(status);
    });
}

struct Block {
    void *address;
    size_t requested;
    DeviceIndex device;
    cudaStream_t stream;
    gx_lease *lease;
    Context context; // the stack that allocated it, while a history is being recorded
    std::vector<User> users;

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
