/* Typed attachments: one object of a class for each exec stream, such as a cuBLAS handle. */
#ifndef GPUCTX_ATTACHMENT_HPP
#define GPUCTX_ATTACHMENT_HPP

#include <gpuctx/context.hpp>

#include <exception>
#include <type_traits>
#include <utility>

namespace gpuctxx
{

namespace detail
{

/* An exception that left `create` would skip the library's second try on a full device, so it is
 * carried around the C call. */
template <typename T> struct attached {
    static inline thread_local std::exception_ptr *thrown = nullptr;

    static gpuctx_status create(gpuctx *ctx, void *, void **object) noexcept
    {
        try {
            *object = new T(exec_stream(ctx));
            return GPUCTX_OK;
        } catch (const std::bad_alloc &) {
            *thrown = std::current_exception();
            return GPUCTX_ERR_NO_MEMORY;
        } catch (...) {
            *thrown = std::current_exception();
            return GPUCTX_ERR_STATE;
        }
    }

    static void destroy(void *object, void *) noexcept
    {
        delete static_cast<T *>(object);
    }

    static constexpr gpuctx_attachment_type type = {sizeof(gpuctx_attachment_type), create, destroy,
                                                    nullptr};
};

} // namespace detail

/* The context's T, made on first use as T(exec stream). What that throws is passed on. The object
 * is recycled with the stream, so it may come as another thread left it. */
template <typename T> T &attachment(gpuctx *ctx = current())
{
    static_assert(std::is_constructible_v<T, gpuctx_stream>,
                  "an attachment has a constructor that takes its stream");

    std::exception_ptr thrown;
    void *object = nullptr;
    std::exception_ptr *outer = std::exchange(detail::attached<T>::thrown, &thrown);
    const gpuctx_status status = gpuctx_attachment(ctx, &detail::attached<T>::type, &object);
    detail::attached<T>::thrown = outer;
    if (status != GPUCTX_OK && thrown)
        std::rethrow_exception(thrown);
    check(status);
    return *static_cast<T *>(object);
}

} // namespace gpuctxx

#endif
