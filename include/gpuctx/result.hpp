/* A value on its way to the host. */
#ifndef GPUCTX_RESULT_HPP
#define GPUCTX_RESULT_HPP

#include <gpuctx/context.hpp>
#include <gpuctx/elements.hpp>
#include <gpuctx/result.h>

#include <optional>
#include <utility>

namespace gpuctxx
{

/* Owns a token, and discards it if it is never read. One that was made during a capture is the
 * graph's, and can be read after every replay; any other is read once. */
template <typename T> class [[nodiscard]] result
{
  public:
    /* A new token, for a kernel to publish a T to. */
    explicit result(gpuctx *ctx = current()) : ctx_(ctx)
    {
        static_assert(sizeof(T) <= GPUCTX_MAX_RESULT_BYTES,
                      "at most 16 bytes can be published; fetch a larger value");
        check(gpuctx_result_create(ctx, &token_));
    }

    /* Takes over a token from the C calls. */
    result(gpuctx_result token, gpuctx *ctx) noexcept : ctx_(ctx), token_(token)
    {
    }

    result(result &&other) noexcept
        : ctx_(other.ctx_), token_(std::exchange(other.token_, {})),
          unread_(std::exchange(other.unread_, false))
    {
    }

    result &operator=(result &&other) noexcept
    {
        result taken(std::move(other));
        std::swap(ctx_, taken.ctx_);
        std::swap(token_, taken.token_);
        std::swap(unread_, taken.unread_);
        return *this;
    }

    ~result()
    {
        if (unread_)
            (void)gpuctx_result_discard(ctx_, token_);
    }

    /* For gpuctx_kernel_publish. */
    gpuctx_result token() const noexcept
    {
        return token_;
    }

    /* Blocks until the value is there, or throws an error that an op raised. For a graph's token,
     * name the context of the launch if it is not that of the capture. */
    T wait(gpuctx *launched_on = nullptr)
    {
        T value{};
        settle(gpuctx_result_wait(launched_on ? launched_on : ctx_, token_, &value,
                                  detail::bytes_of<T>(1)));
        return value;
    }

    /* The same, but gives nothing where that would wait. */
    [[nodiscard]] std::optional<T> poll(gpuctx *launched_on = nullptr)
    {
        T value{};
        const gpuctx_status status = gpuctx_result_poll(launched_on ? launched_on : ctx_, token_,
                                                        &value, detail::bytes_of<T>(1));
        if (status == GPUCTX_NOT_READY)
            return std::nullopt;
        settle(status);
        return value;
    }

  private:
    void settle(gpuctx_status status)
    {
        if (status == GPUCTX_OK || status == GPUCTX_ERR_KERNEL)
            unread_ = false;
        check(status);
    }

    gpuctx *ctx_;
    gpuctx_result token_{};
    bool unread_ = true;
};

/* The value, of any size, that the work queued so far leaves at a device address. The memory may be
 * freed at once. */
template <typename T> result<T> fetch(const T *source, gpuctx *ctx = current())
{
    gpuctx_result token{};
    check(gpuctx_result_fetch(ctx, source, detail::bytes_of<T>(1), &token));
    return {token, ctx};
}

} // namespace gpuctxx

#endif
