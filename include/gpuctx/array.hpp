/* An owner of device memory. */
#ifndef GPUCTX_ARRAY_HPP
#define GPUCTX_ARRAY_HPP

#include <gpuctx/context.hpp>
#include <gpuctx/copy.h>
#include <gpuctx/elements.hpp>
#include <gpuctx/memory.h>

#include <utility>
#include <vector>

namespace gpuctxx
{

/* Elements in a block of the pool, not initialised. It may be destroyed on any thread and at any
 * time before gpuctx_shutdown, also during exit: the block is reused after the work queued on the
 * context that made it, and on the current one of each thread that has called data() or destroys
 * it. */
template <typename T> class array
{
  public:
    array() noexcept = default;

    /* Ordered on the exec stream: work queued there from now on may use it. */
    explicit array(size_t count, gpuctx *ctx = current()) : size_(count)
    {
        void *block = nullptr;
        check(gpuctx_malloc(ctx, detail::bytes_of<T>(count), &block));
        data_ = static_cast<T *>(block);
    }

    /* Leaves `other` empty. */
    array(array &&other) noexcept
        : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0))
    {
    }

    array &operator=(array &&other) noexcept
    {
        array taken(std::move(other));
        std::swap(data_, taken.data_);
        std::swap(size_, taken.size_);
        return *this;
    }

    ~array()
    {
        if (data_)
            (void)gpuctx_free_anywhere(data_);
    }

    /* A device address; NULL if the array is empty. Call it on the thread that queues the work. */
    T *data() noexcept
    {
        (void)gpuctx_record_user(nullptr, data_);
        return data_;
    }

    const T *data() const noexcept
    {
        (void)gpuctx_record_user(nullptr, data_);
        return data_;
    }

    size_t size() const noexcept
    {
        return size_;
    }

    /* Queues a copy to the first `count` elements. As with gpuctx_copy, a pageable source may be
     * reused at once, and a pinned one is read when the copy runs. */
    void upload(const T *source, size_t count, gpuctx *ctx = current())
    {
        check(gpuctx_record_user(ctx, data_));
        check(gpuctx_copy(ctx, data_, source, bytes_of_first(count)));
    }

    /* Copies the first `count` elements, and blocks as sync() does. So it throws an error that an
     * op has raised, and does not pass that op's output off as good. */
    void download(T *destination, size_t count, gpuctx *ctx = current()) const
    {
        check(gpuctx_copy(ctx, destination, data_, bytes_of_first(count)));
        gpuctxx::sync(ctx);
    }

    /* The same for all elements. */
    [[nodiscard]] std::vector<T> download(gpuctx *ctx = current()) const
    {
        std::vector<T> values(size_);
        download(values.data(), size_, ctx);
        return values;
    }

  private:
    size_t bytes_of_first(size_t count) const
    {
        if (count > size_)
            check(gpuctx_fail(GPUCTX_ERR_INVALID, 0,
                              "cannot copy %zu elements, because the array has %zu", count, size_));
        return detail::bytes_of<T>(count);
    }

    T *data_ = nullptr;
    size_t size_ = 0;
};

} // namespace gpuctxx

#endif
