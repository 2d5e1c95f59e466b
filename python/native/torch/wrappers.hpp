// Tensors that wrap a block of another user of the pool, as from DLPack. A stream that is recorded
// on one need live only until the tensor goes, and the block may be freed long after that.
#pragma once

#include "block.hpp"

#include <gpuctx/adapters.h>

#include <map>
#include <mutex>

namespace gx
{
class Wrappers
{
  public:
    // Records the stream's work on the block when the tensor goes. False unless the tensor is from
    // from_blob with a deleter: other kinds are told apart by theirs, or have none.
    static bool follow(const c10::DataPtr &data, User user)
    {
        const std::lock_guard locked(lock);
        (void)const_cast<c10::DataPtr &>(data).compare_exchange_deleter(delete_blob(),
                                                                        record_and_delete);
        if (data.get_deleter() != record_and_delete)
            return false;
        Wrapper &wrapper = by_context()[data.get_context()];
        wrapper.address = data.get();
        wrapper.device = data.device().index();
        add_once(wrapper.users, user);
        return true;
    }

  private:
    struct Wrapper {
        void *address;
        DeviceIndex device;
        std::vector<User> users;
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
        if (record_all(wrapper.users, wrapper.address))
            delete_blob()(context);
        else
            gx_free_later({await_device, nullptr, context, wrapper.device,
                           std::max(gx_bytes_around(wrapper.address), size_t(1))});
    }

    // The free of a block is the one wait for the device that breaks no capture.
    static gpuctx_status await_device(const gx_free *what)
    {
        void *block = nullptr;
        const gpuctx_status status = gpuctx_adapter_malloc(what->device, 1, &block);
        if (status != GPUCTX_OK)
            return status;
        if (gx_free_after_device(what->device, block))
            return GPUCTX_NOT_READY;
        // The deleter may need the interpreter's lock, so it runs where no other is held.
        gx_free_later({run_deleter, nullptr, what->ptr, what->device, 0});
        return GPUCTX_OK;
    }

    static gpuctx_status run_deleter(const gx_free *what)
    {
        delete_blob()(what->ptr);
        return GPUCTX_OK;
    }

    static inline std::mutex lock;
};
} // namespace gx
