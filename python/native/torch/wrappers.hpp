// Tensors that wrap a block of another user of the pool, as from DLPack. A stream that is recorded
// on one need live only until the tensor goes, and the block may be freed long after that.
#pragma once

#include "block.hpp"
#include "blocks.h"

#include <gpuctx/memory.h>

#include <map>
#include <mutex>
#include <set>

namespace gx
{
class Wrappers
{
  public:
    // Records the stream's work on the block when the tensor goes. False unless the tensor is from
    // from_blob with a deleter: other kinds are told apart by theirs, or have none.
    static bool follow(const c10::DataPtr &data, cudaStream_t stream)
    {
        const std::lock_guard locked(lock);
        (void)const_cast<c10::DataPtr &>(data).compare_exchange_deleter(delete_blob(),
                                                                        record_and_delete);
        if (data.get_deleter() != record_and_delete)
            return false;
        Wrapper &wrapper = by_context()[data.get_context()];
        wrapper.address = data.get();
        wrapper.users.insert(stream);
        return true;
    }

  private:
    struct Wrapper {
        void *address;
        std::set<cudaStream_t> users;
    };

    // It is never destroyed, because tensors go at any time during exit.
    static std::map<void *, Wrapper> &by_context()
    {
        static auto *const wrappers = new std::map<void *, Wrapper>;
        return *wrappers;
    }

    static c10::DeleterFnPtr delete_blob()
    {
        static const c10::DeleterFnPtr deleter = c10::InefficientStdFunctionContext::makeDataPtr(
                                                     nullptr, [](void *) {}, c10::kCPU)
                                                     .get_deleter();
        return deleter;
    }

    static void record_and_delete(void *context)
    {
        std::unique_lock locked(lock);
        const Wrapper wrapper = std::move(by_context().extract(context).mapped());
        locked.unlock();
        for (cudaStream_t user : wrapper.users)
            (void)gpuctx_record_use(gx_on_any_thread(user), wrapper.address, GPUCTX_USE_QUEUED);
        delete_blob()(context);
    }

    static inline std::mutex lock;
};
} // namespace gx
