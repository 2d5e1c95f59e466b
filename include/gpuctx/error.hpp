/* Failures as exceptions. */
#ifndef GPUCTX_ERROR_HPP
#define GPUCTX_ERROR_HPP

#include <gpuctx/library.h>

#include <new>
#include <stdexcept>

namespace gpuctxx
{

/* Catches every failure of the library. What is thrown is also a std::bad_alloc if the status is
 * GPUCTX_ERR_NO_MEMORY, and otherwise a std::runtime_error. This class is no std::exception itself,
 * since a handler for that would then find two and catch neither. */
class GPUCTX_API error
{
  public:
    virtual ~error() = default;

    /* What gpuctx_last_error() gave. */
    virtual const char *what() const noexcept = 0;

    gpuctx_status status() const noexcept
    {
        return status_;
    }

    /* What gpuctx_last_code() gave: the op's code, or CUDA's. */
    int code() const noexcept
    {
        return code_;
    }

  protected:
    error(gpuctx_status status, int code) noexcept : status_(status), code_(code)
    {
    }
    error(const error &) = default;
    error &operator=(const error &) = default;

  private:
    gpuctx_status status_;
    int code_;
};

namespace detail
{

class GPUCTX_API failure final : public std::runtime_error, public error
{
  public:
    failure(gpuctx_status status, int code, const char *message)
        : std::runtime_error(message), error(status, code)
    {
    }

    const char *what() const noexcept override
    {
        return std::runtime_error::what();
    }
};

class GPUCTX_API out_of_memory final : public std::bad_alloc, public error
{
  public:
    out_of_memory(int code, const char *message)
        /* NOLINTNEXTLINE(bugprone-throw-keyword-missing): it only holds the text */
        : error(GPUCTX_ERR_NO_MEMORY, code), message_(message)
    {
    }

    const char *what() const noexcept override
    {
        return message_.what();
    }

  private:
    std::runtime_error message_; /* a string whose copy cannot throw */
};

[[noreturn]] __attribute__((cold, noinline)) inline void throw_last(gpuctx_status status)
{
    if (status == GPUCTX_ERR_NO_MEMORY)
        throw out_of_memory(gpuctx_last_code(), gpuctx_last_error());
    if (status == GPUCTX_NOT_READY) /* which leaves no message */
        throw failure(status, 0, "the polled work is still running");
    throw failure(status, gpuctx_last_code(), gpuctx_last_error());
}

} // namespace detail

/* Throws unless `status`, from this thread's latest C call, is GPUCTX_OK. */
inline void check(gpuctx_status status)
{
    if (status != GPUCTX_OK)
        detail::throw_last(status);
}

} // namespace gpuctxx

#endif
